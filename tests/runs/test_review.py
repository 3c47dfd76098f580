"""A review, and the applying of a dry run: exactly the writes that a person saw."""

import json
import time

import pytest
from support.command import codexmcp
from support.model import call
from support.runtimes import Rig, last

from codexmcp import AsyncCodexMCP
from codexmcp.gate.approver import Answer

pytestmark = pytest.mark.anyio
TOOL = 'def tool(name, **arguments):\n    return call_mcp_tool("store__" + name, arguments)\n'
SHOUT = TOOL + 'for key in "abc":\n    print(key)\n    tool("put", key=key, value=tool("get", key=key)[1:-1].upper())\n'
GATHER = """
import asyncio, random, time, uuid
async def one(key):
    old = await call_mcp_tool("store__get", {"key": key, "pause": 0.02})
    value = [old, time.time(), random.random(), str(uuid.uuid4())]
    await call_mcp_tool("store__put", {"key": key, "value": value})
await asyncio.gather(*map(one, "abc"))
"""


@pytest.fixture(autouse=True)
def data(store):
    store.edit(a="one", b="two", c="three")


def made(store):
    return [{key: value for key, value in entry.items() if key != "tool"} for entry in store.log]


def unordered(calls):
    return sorted(map(json.dumps, calls))


async def test_one_answer_covers_all_and_one_write_can_be_left_out(store):
    async with Rig(["review", [1]], reviews=True) as rig:
        result = await rig.run(SHOUT)
    assert store.data == {"a": "ONE", "b": "two", "c": "THREE"} and len(store.log) == 2
    assert [write.arguments["value"] for write in rig.reviews[0].writes] == ["ONE", "TWO", "THREE"]
    assert rig.reviews[0].caveats == []
    assert (result.status, result.left_out, len(rig.questions)) == ("completed", [4], 1)
    assert result.stdout == "".join(e.text for e in rig.events if e.type == "printed") == "a\nb\nc\n"
    assert [e.type for e in rig.events if e.type.startswith("run_")] == ["run_started", "run_ended"]


@pytest.mark.parametrize("answer", [Answer("no", "not today"), [0, 1, 2]])
async def test_a_no_makes_nothing_and_a_resume_asks_afresh(store, answer):
    async with Rig(["review", answer, "run"], reviews=True) as rig:
        result = await rig.run(SHOUT)
        assert (result.status, result.stdout, store.log) == ("declined", "a\n", [])
        assert ("not today" in result.error) == isinstance(answer, Answer)
        await rig.value(None, resume=result.run)
    assert store.data == {"a": "ONE", "b": "TWO", "c": "THREE"} and len(store.log) == 3


async def test_the_writes_are_those_shown_whatever_clock_or_chance_they_came_from(store):
    store.configure(limits={"max_tool_calls": 6})
    async with Rig(["review", []], reviews=True) as rig:
        await rig.value(GATHER)
    assert unordered(made(store)) == unordered(write.arguments for write in rig.reviews[0].writes)
    assert (len(store.log), len(rig.questions)) == (3, 1)


async def test_earlier_writes_are_not_repeated(store):
    async with Rig(["once", "review", []], reviews=True) as rig:
        await rig.value(SHOUT)
    assert [entry["key"] for entry in store.log] == ["a", "b", "c"] and len(rig.reviews[0].writes) == 2


@pytest.mark.parametrize("value", ["done.upper()", 'f"{done}"'])
async def test_a_write_that_needs_a_result_is_asked_about_again(store, value):
    code = (
        TOOL + f'done = tool("put", key="a", value=1)\ntool("put", key="b", value={value})\ntool("increment", key="n")'
    )
    async with Rig(["review", [], "review", []], reviews=True) as rig:
        await rig.value(code)
    assert "needs the result" in rig.reviews[0].caveats[0] and rig.questions[1].arguments["key"] == "b"
    assert (store.data["b"].lower(), store.data["n"], len(store.log)) == ('"done"', 1, 3)


async def test_a_write_that_builds_on_an_earlier_one_loses_nothing(store):
    code = TOOL + 'for mark in "!?":\n    tool("put", key="a", value=tool("get", key="a")[1:-1] + mark)'
    async with Rig(["review", [], "once"], reviews=True) as rig:
        await rig.value(code)
    assert "reads what it has written" in rig.reviews[0].caveats[0]
    assert store.data["a"] == rig.questions[1].arguments["value"] == "one!?"


async def test_a_second_review_takes_in_an_edit_made_during_the_first(store):
    async with Rig(["review", lambda review: store.edit(a="my", c="mine") or [1], "review", []], reviews=True) as rig:
        await rig.value(SHOUT)
    changed = rig.questions[1]
    assert changed.choices == ("review", "anyway", "no") and changed.arguments["call 5 now"] == '"mine"'
    assert changed.find_originals()["call 5 now",].value == '"three"'
    assert store.data == {"a": "MY", "b": "two", "c": "MINE"} and len(store.log) == 2


async def test_a_write_that_was_left_out_does_not_come_back_changed(store):
    code = TOOL + 'tool("increment", key="n")\nfor to in "xy":\n    tool("put", key=to, value=tool("everything"))'
    async with Rig(["review", [2], "once", "no"], reviews=True, allow=["store__put"]) as rig:
        assert (await rig.run(code)).status == "declined"
    assert "y" not in store.data and rig.questions[2].choices == ("once", "review", "no")


async def test_a_loop_that_waits_for_its_own_writes_is_not_previewed_for_ever(store):
    store.configure(limits={"max_tool_calls": 7})
    store.edit(n=0)
    async with Rig(["review", [], "run"], reviews=True) as rig:
        await rig.value(TOOL + 'while tool("get", key="n") != "3":\n    tool("increment", key="n")')
    assert (len(rig.reviews[0].writes), store.data["n"]) == (1, 3)


async def test_a_model_is_asked_anew_with_what_an_unmarked_read_gave(store, model):
    store.plant(unmarked=True)
    model.script(call("store__get", key="a"), call("store__put", key="b", value="a guess"), "Done.", "It is one.")
    async with Rig(["review", []], reviews=True) as rig:
        assert await rig.value("call_llm('Look', tools=['store__*'])") == "It is one."
    assert "A model went on without" in rig.reviews[0].caveats[0]
    assert '"one"' in last(model.requests[3]) and not store.log


async def test_an_edit_made_during_the_review_stops_the_first_write(store):
    async with Rig(["review", lambda review: store.edit(c="by hand") or [], "no"], reviews=True) as rig:
        result = await rig.run(SHOUT)
    assert (result.status, store.log) == ("declined", []) and "no longer gives" in rig.questions[1].why


async def test_the_model_is_told_what_was_left_out_and_keeps_its_variables(store, model):
    model.script(
        call("execute_mcp_snippet", code="before = 1"),
        call("execute_mcp_snippet", code=SHOUT + "after = before + 1\nanswer('All three are done.')"),
        call("execute_mcp_snippet", code="1 / 0"),
        call("execute_mcp_snippet", code="after * 21"),
        "Two are done.",
    )
    async with Rig(["review", [1]], reviews=True) as rig:
        assert (await rig.say("Shout")).answer == "Two are done."
    assert "Left out by the user" in last(model.requests[2]) and "\n42\n" in last(model.requests[4])
    assert len(store.log) == 2


async def test_apply_sends_the_draft_that_was_shown_and_only_once(store, model):
    model.script("draft ONE", "draft TWO")
    code = TOOL + 'tool("increment", key="n")\ntool("put", key="mail", value=call_llm("Draft it"))\n"sent"'
    async with Rig() as rig:
        dry = await rig.run(code, dry_run=True)
        assert "Apply it" in (await rig.run(None, resume=dry.run)).error and not store.log
        first, second = await rig.apply(dry.run), await rig.apply(dry.run)
    assert (first.result, second.result, second.writes("ok")) == ("sent", "sent", [])
    assert (store.data["mail"], store.data["n"], len(model.requests)) == ("draft ONE", 1, 1)


async def test_apply_keeps_the_order_clocks_and_chance_of_concurrent_tasks(store):
    async with Rig() as rig:
        dry = await rig.run(GATHER, dry_run=True)
        assert (await rig.apply(dry.run)).status == "completed"
    assert unordered(made(store)) == unordered(write["arguments"] for write in dry.writes())


async def test_apply_stops_before_any_write_if_a_later_read_has_changed(store):
    async with Rig() as rig:
        dry = await rig.run(SHOUT, dry_run=True)
        store.edit(c="by hand")
        for _ in range(2):
            stopped = await rig.apply(dry.run)
            assert (stopped.status, store.log) == ("declined", []) and f"--apply {dry.run}" in stopped.error
        assert (await rig.apply(dry.run, {5: "skip", 4: "skip"})).left_out == [4]
    assert store.data == {"a": "ONE", "b": "two", "c": "THREE"}


async def test_apply_makes_no_write_that_was_not_shown_even_if_allowed(store):
    code = TOOL + 'tool("put", key="b", value=tool("increment", key="n").upper())'
    async with Rig(no_confirmations=True) as rig:
        dry = await rig.run(code, dry_run=True)
        assert "not among the writes that were shown" in (await rig.apply(dry.run)).error
        assert len(store.log) == 1
        await rig.value(None, resume=dry.run)
    assert (store.data["n"], store.data["b"]) == (1, '"DONE"')


@pytest.mark.parametrize("is_nested", [False, True])
async def test_a_second_apply_goes_on_from_a_failure(store, project, is_nested):
    code = TOOL + 'for key in "xyz":\n    tool("increment", key=key, id=key)'
    async with Rig() as rig:
        rig.library.store.add("count", code, "")
        dry = await rig.run("run_snippet('count')" if is_nested else code, dry_run=True)
        store.plant(refuse=["y"])
        assert "refused" in (await rig.apply(dry.run)).error
        store.plant()
        assert (await rig.apply(dry.run)).error is None
    assert [entry["key"] for entry in store.log] == ["x", "y", "z"]


def test_an_apply_that_is_killed_repeats_nothing(store):
    code = TOOL + 'for key in "abc":\n    tool("put", key=key * 2, value=tool("get", key=key)[1:-1].upper())'
    dry = codexmcp("run", "-", "--dry-run", "--json", input=code)
    run = dry.json["run"]
    assert f"codexmcp run --apply {run}" in dry.err
    store.plant(kill_at=6, after=True)  # After three checks, a write and a read.
    codexmcp("run", "--apply", run, code=-9)
    store.plant()
    assert "Call 4 to store__put was sent" in codexmcp("run", "--apply", run, code=4).err
    assert "Left out" not in codexmcp("run", "--apply", run, "--skip", 4).err
    assert [entry["value"] for entry in store.log] == ["ONE", "TWO", "THREE"]


async def test_writes_that_were_spaced_out_stay_so(store):
    code = TOOL + 'import time\ntool("increment", key="n")\ntime.sleep(1)\ntool("increment", key="n")'
    async with Rig() as rig:
        dry = await rig.run(code, dry_run=True)
        began = time.monotonic()
        await rig.apply(dry.run)
        assert time.monotonic() - began >= 1 and store.data["n"] == 2


WRITERS = {
    "call_llm('Write', tools=['store__put'])": lambda key: call("store__put", key=key, value=key),
    "call_agent('writer', 'Write')": lambda key: call(
        "execute_mcp_snippet", code=TOOL + f'import uuid\ntool("put", key="{key}", value=str(uuid.uuid4()))'
    ),
}


@pytest.mark.parametrize("code", WRITERS)
@pytest.mark.parametrize("how", ["apply", "review"])
async def test_a_models_own_writes_are_made_as_shown(store, model, code, how):
    store.configure(agents={"writer": {"servers": ["store"]}})
    model.script(*map(WRITERS[code], "xyz"), "Previewed.", "Written.")
    async with Rig(["review", [1]], reviews=True) as rig:
        result = await rig.run(code, dry_run=how == "apply")
        if how == "apply":
            shown = result.writes()
            result = await rig.apply(result.run, {shown[1]["call"]: "skip"})
    shown = [w["arguments"] for w in shown] if how == "apply" else [w.arguments for w in rig.reviews[0].writes]
    assert (result.result, len(model.requests), len(rig.questions)) == ("Written.", 5, how == "review")
    assert made(store) == [shown[0], shown[2]] and len(result.left_out) == 1


async def test_a_model_is_asked_anew_once_a_write_has_failed(store, model):
    model.script(call("store__put", key="x", value=1, id="x"), "Written.", "It failed.")
    async with Rig() as rig:
        dry = await rig.run("call_llm('Write', tools=['store__put'])", dry_run=True)
        store.plant(refuse=["x"])
        assert (await rig.apply(dry.run)).result == "It failed."


async def test_only_a_dry_run_can_be_applied_and_only_as_it_was(store):
    async with Rig() as rig:
        assert "was not a dry run" in (await rig.apply((await rig.run("1")).run)).error
        dry = await rig.run("def main(n=1):\n    return n", dry_run=True)
    assert "no snippet and no arguments" in codexmcp("run", "--apply", dry.run, "n=2", code=2).err


async def test_a_program_reviews_through_its_callbacks(store):
    def all_but_b(review):
        return [write.call for write in review.writes if write.arguments["key"] != "b"]

    async with AsyncCodexMCP(consent=lambda question: "review") as mcp:
        assert "review callback gave" in (await mcp.run(SHOUT, review=lambda review: [99])).error
        await mcp.run(SHOUT, review=all_but_b, check=True)
    assert store.data == {"a": "ONE", "b": "two", "c": "THREE"}


async def test_a_model_cannot_send_again_what_was_left_out(store, model):
    write = call("store__put", key="x", value=1)
    model.script(write, "Previewed.", write, "Done.")
    async with Rig() as rig:
        dry = await rig.run("call_llm('Write', tools=['store__put'])", dry_run=True)
        applied = await rig.apply(dry.run, {dry.writes()[0]["call"]: "skip"})
    assert "one that was left out" in applied.error and not store.log


async def test_a_review_says_what_it_cannot_check(store):
    store.plant(unmarked=True)
    async with Rig(["once", "review", []], reviews=True) as rig:
        await rig.value(TOOL + 'tool("put", key="b", value=tool("get", key="a"))')
    assert "store__get is not marked read-only" in rig.reviews[0].caveats[0]
