"""A nightly job: its state, runs that overlap, and a resume after an edit."""

import asyncio
from pathlib import Path

import pytest
from support.command import codexmcp

from codexmcp import AsyncCodexMCP

pytestmark = pytest.mark.anyio
NIGHTLY = """
def main(tag=""):
    state = job_state()
    for item in call_mcp_tool("store__get", {"key": "items"}, parse=True):
        if item > state.get("last", 0):
            call_mcp_tool("store__put", {"key": f"done {item}", "value": tag, "id": str(item)})
            job_state()["last"] = item
    return state
"""
JOB = Path("nightly.py")


@pytest.fixture
async def mcp(store):
    store.edit(items=[1, 2, 3])
    JOB.write_text(NIGHTLY)
    async with AsyncCodexMCP(allow=["*"]) as opened:
        yield opened


def done(store):
    return [int(entry["id"]) for entry in store.log]


async def test_a_watermark_is_kept_by_real_runs_only_and_can_be_reset(mcp, store):
    assert (await mcp.run_snippet(JOB, dry_run=True)).result == {"last": 3}
    await mcp.run_snippet(JOB)
    store.edit(items=[1, 2, 3, 4])
    run = await mcp.run_snippet(JOB)
    assert done(store) == [1, 2, 3, 4]
    shown = codexmcp("snippets", "state", JOB, "--reset")
    assert (shown.json, run.result) == ({"last": 4}, {"last": 4})
    await mcp.run_snippet(JOB)
    assert done(store) == [1, 2, 3, 4] * 2


async def test_a_failed_run_saves_nothing_and_its_resume_is_exact(mcp, store):
    store.plant(refuse=["3"])
    failed = await mcp.run_snippet(JOB)
    assert (await mcp.run_snippet(JOB, dry_run=True)).writes()[0]["arguments"]["id"] == "1"
    store.plant()
    for _ in range(2):
        assert (await mcp.run(resume=failed.run)).result == {"last": 3}
    await mcp.run_snippet(JOB)
    assert done(store) == [1, 2, 3]


async def test_a_proposal_is_not_applied_once_another_run_has_moved_on(mcp, store):
    first, second = [await mcp.run_snippet(JOB, dry_run=True) for _ in range(2)]
    assert (await mcp.run(apply=first.run)).result == {"last": 3}
    assert f"saved by run {first.run}" in (await mcp.run(apply=second.run)).error
    assert done(store) == [1, 2, 3]


async def test_a_run_does_not_write_beside_its_twin(mcp, store):
    JOB.write_text('call_mcp_tool("store__put", {"key": "a", "value": 1, "id": "1"})')
    asked, may_go = asyncio.Event(), asyncio.Event()

    async def consent(question):
        asked.set()
        await may_go.wait()
        return True

    async with AsyncCodexMCP(consent=consent) as other:
        first = asyncio.create_task(other.run_snippet(JOB))
        await asked.wait()
        second = await asyncio.to_thread(codexmcp, "run", JOB, "--allow", "*", code=1)
        may_go.set()
        assert f"Run {(await first).run} of 'nightly.py' was under way" in second.err and done(store) == [1]
    assert (await mcp.run_snippet(JOB)).error is None


async def test_runs_with_other_arguments_take_turns_with_the_state(mcp, store, home):
    runs = await asyncio.gather(*(mcp.run_snippet(JOB, {"tag": tag}) for tag in "abc"))
    assert [run.result for run in runs] == [{"last": 3}] * 3 and done(store) == [1, 2, 3]
    assert [path.suffix for path in (home / "jobs").iterdir()] == [".json"]


async def test_a_nested_snippet_has_its_own_state_which_is_saved_with_the_run(mcp):
    codexmcp("snippets", "add", "count", input='state = job_state()\nstate["n"] = state.get("n", 0) + 1\nstate["n"]')
    assert (await mcp.run("run_snippet('count')\n1 / 0")).status == "failed"
    assert (await mcp.run("[run_snippet('count') for _ in range(2)]")).result == [1, 2]
    assert (await mcp.run_snippet("count")).result == 3
    assert "has no name" in (await mcp.run("job_state()")).error


@pytest.mark.parametrize("value", ["{1: 2}", "{1}", "[(1, 2)]", "float('nan')"])
async def test_a_state_that_would_come_back_changed_is_refused(mcp, value):
    JOB.write_text(f"job_state()['seen'] = {value}")
    assert "takes only JSON data" in (await mcp.run_snippet(JOB)).error


async def test_a_resume_says_that_the_snippet_has_been_edited(mcp, store):
    store.plant(refuse=["1"])
    run, events = (await mcp.run_snippet(JOB)).run, []
    await mcp.run(resume=run, on_event=events.append)
    assert not [event for event in events if event.type == "notice"]
    JOB.write_text(NIGHTLY + "# Mended.")
    await mcp.run(resume=run, on_event=events.append)
    assert "nightly has been edited" in next(event.text for event in events if event.type == "notice")


async def test_files_that_share_a_name_do_not_share_a_state(mcp, store):
    for folder in ("billing", "crm", "crm/../crm"):
        Path(folder).mkdir(exist_ok=True)
        await mcp.run_snippet(JOB.copy_into(folder))
    assert done(store) == [1, 2, 3] * 2
    assert "give its path" in codexmcp("snippets", "state", "nightly", "--reset", code=2).err


async def test_a_new_run_is_told_of_one_that_wrote_and_failed_which_then_cannot_be_resumed(mcp, store):
    store.plant(refuse=["2"])
    failed, events = await mcp.run_snippet(JOB), []
    store.plant()
    await mcp.run_snippet(JOB, on_event=events.append)
    assert f"Run {failed.run} ended before" in next(event.text for event in events if event.type == "notice")
    late = codexmcp("run", "--resume", failed.run, "--allow", "*", code=1).err
    assert "Start a new run" in late and "--resume" not in late and done(store) == [1, 1, 2, 3]


async def test_an_item_is_resumed_on_the_state_that_the_others_left(mcp, store):
    JOB.write_text(
        "def main(n):\n    state = job_state()\n    for id in (f'{n}0', f'{n}1'):\n"
        "        call_mcp_tool('store__increment', {'key': id, 'id': id})\n    state[str(n)] = True"
    )
    store.plant(refuse=["11"])
    batch = await mcp.each(JOB, [{"n": 1}, {"n": 2}])
    store.plant()
    assert (await mcp.each(resume=batch.batch)).status == "completed" and done(store) == [10, 20, 21, 11]
    assert codexmcp("snippets", "state", JOB).json == {"1": True, "2": True}
