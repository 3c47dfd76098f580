"""Batches in the test's own process, with a real server and real workers."""

import asyncio
import os
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from support.batches import WRITE, each, only_batch
from support.model import call
from support.runtimes import Rig

from codexmcp.core.errors import StoreError, UsageError
from codexmcp.runs import journal
from codexmcp.runs.batches.engine import Engine
from codexmcp.runs.batches.item import ItemRunner
from codexmcp.runs.batches.journal import BatchHistory
from codexmcp.runs.batches.opening import open_batch
from codexmcp.runs.batches.rows import read_rows
from codexmcp.store.library import Snippet

pytestmark = pytest.mark.anyio


class Batches(Rig):
    async def each(self, *rows, code=WRITE, resume=None, jobs=1, dry_run=False, **args):
        """The outcomes, in the order that they were reported."""
        self.events.clear()
        context, read = self.context(), partial(read_rows, each(*rows)[-1]) if rows else None
        asked = code and Snippet.one_off(code), args, read
        batch = open_batch(self.journals, self.settings, context.scope, *asked, resume=resume, dry_run=dry_run)
        with closing(batch):
            self.batch, self.engine = batch, Engine(batch, self.runner, context)
            await self.engine.run(
                ItemRunner(self.runner, self.journals, batch.id, batch.job, batch.totals.spending).run, jobs
            )
        return self.outcomes

    async def again(self, *rows, code=None, **options):
        return await self.each(*rows, code=code, resume=self.batch.id, **options)

    @property
    def outcomes(self):
        return [event.outcome for event in self.events if event.type == "item_ended"]


@pytest.fixture
async def rig(ledger):
    async with Batches(allow=["*"]) as made:
        yield made


def statuses(outcomes):
    return [outcome.status for outcome in outcomes]


async def test_a_slow_item_holds_up_no_other_and_keeps_its_place(rig, ledger):
    code = """
async def main(line):
    while line == "slow" and len(await call_mcp_tool("ledger__read", parse=True)) < 20:
        pass
    return await call_mcp_tool("ledger__write", {"line": line})
"""
    lines = ["slow", *map(str, range(20))]
    assert [outcome.result for outcome in await rig.each(*lines, code=code, jobs=2)] == lines
    assert ledger.lines[-1] == "slow" and ledger.log.count("start") == 1


async def test_items_have_their_own_limits_and_share_the_rate_of_writes(ledger):
    ledger.configure(limits={"max_tool_calls": 1, "rate_calls": 2, "rate_seconds": 3600})
    async with Batches(allow=["*"]) as rig:
        running = asyncio.create_task(rig.each("a", "b", "c"))
        while not (running.done() or any("rate limit" in notice for notice in rig.notices)):
            await asyncio.sleep(0.01)
        while not running.done():
            running.cancel()
            await asyncio.sleep(0.05)
    assert (ledger.lines, str(rig.batch.totals)) == (["a", "b"], "2 of 3 completed, 1 left")


async def test_an_item_that_failed_goes_on_from_its_journal(rig, ledger):
    code = WRITE.replace("    return", '    await call_mcp_tool("ledger__write", {"line": "for " + line})\n    return')
    assert statuses(await rig.each("!a", "b", code=code)) == ["failed", "completed"]
    ledger.mend()
    assert [outcome.result for outcome in await rig.again()] == ["!a", "b"]
    assert ledger.lines == ["for !a", "for b", "b", "!a"] and rig.engine.status == "completed"


async def test_a_resume_takes_corrected_rows_and_code_but_no_change_to_what_has_begun(rig, ledger):
    assert (await rig.each("a", {"lien": "b"}, "c"))[1].error.startswith("Line 2: There is no parameter 'lien'")
    for rows in (["a", "c"], ["new", "a", "b", "c"]):
        with pytest.raises(UsageError, match="has begun"):
            await rig.again(*rows)
    await rig.again("a", "b", "c", "d", code=WRITE.replace('"line": line', '"line": line.upper()'))
    assert ledger.lines == ["a", "c", "B", "D"]


async def test_lost_records_never_repeat_an_item(rig, ledger, home):
    await rig.each("a", "!b", "c", "!d")
    path, folder = home / "runs" / f"{rig.batch.id}.jsonl", home / "runs" / rig.batch.id
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:5]) + lines[5][:20])  # As after a power cut: it knows of two items.
    for number in (1, 2):
        next(folder.glob(f"r*-{number}.jsonl")).unlink()
    os.truncate(next(folder.glob("r*-4.jsonl")), 30)  # Killed as it began.
    ledger.mend()
    outcomes = await rig.again()
    assert [outcome.result for outcome in outcomes] == ["a", None, "c", "!d"] and "no journal" in outcomes[1].error
    assert ledger.lines == ["a", "c", "!d"]


async def test_a_run_id_that_is_taken_is_refused(rig, ledger):
    (first,) = await rig.each("a")
    result = await rig.runner.run(rig.context(), Snippet.one_off(WRITE), {"line": "b"}, run_id=first.run)
    assert "There is already a run" in result.error and ledger.lines == ["a"]


async def test_a_batch_is_pruned_whole_and_never_for_size_while_it_has_items_left(rig, home, monkeypatch):
    finished = (await rig.each("a"))[0].batch
    await rig.each("b", "!c")
    await rig.run("1")
    monkeypatch.setattr(journal, "KEEP_BYTES", 0)
    rig.journals.prune()
    assert not list(home.glob(f"runs/{finished}*")) and len(list(home.glob("runs/b*/r*-*.jsonl"))) == 2
    os.utime(home / "runs" / f"{rig.batch.id}.jsonl", (0, 0))
    rig.journals.prune()
    assert not list(home.glob("runs/b*"))
    with pytest.raises(UsageError, match="There is no batch"):
        await rig.again()


async def test_runs_that_agents_begin_stay_within_the_batch(ledger, model):
    model.script(call("execute_mcp_snippet", code="6 * 7"), "42")
    async with Batches() as rig:
        (outcome,) = await rig.each("a", code='async def main(line): return await call_agent("template", line)')
        assert outcome.result == "42" and [row["name"] for row in rig.journals.summaries(9)] == [rig.batch.id]
    assert len(list(rig.journals.folder.glob(f"b*/{outcome.run}-*.jsonl"))) == 1


@pytest.mark.parametrize(
    ("answers", "written", "status"),
    [(["run"], 6, "completed"), (["no"], 0, "declined"), (["once", "no"], 1, "declined")],
)
async def test_one_answer_serves_the_whole_batch(ledger, answers, written, status):
    async with Batches(list(answers)) as rig:
        await rig.each(*"abcdef", jobs=3)
    assert (len(rig.questions), len(ledger.lines), rig.engine.status) == (len(answers), written, status)
    assert "chat" not in rig.questions[0].choices and bool(rig.batch.totals.left) == (status == "declined")


async def test_with_nobody_to_ask_a_batch_that_gets_nowhere_stops(ledger):
    async with Batches() as rig:
        outcomes = await rig.each(*"abcdefghijkl")
    assert "--allow ledger__write" in outcomes[0].error and not ledger.lines
    assert str(rig.batch.totals) == "0 of 12 completed, 10 declined, 2 left"


async def test_a_dry_run_lists_each_items_writes_and_is_not_resumed(rig, ledger):
    outcomes = await rig.each("a", "b", dry_run=True)
    assert [outcome.skipped[0]["arguments"]["line"] for outcome in outcomes] == ["a", "b"] and not ledger.lines
    with pytest.raises(UsageError, match="was a dry run"):
        await rig.again()


async def test_a_fault_in_the_snippet_is_reported_once(rig):
    assert await rig.each("a", "b", code=WRITE.replace("__write", "__wrote")) == []
    assert "ledger__wrote" in str(rig.engine.stopped_by) and rig.engine.status == "failed"


async def test_a_write_that_failed_in_a_completed_item_is_a_warning(rig):
    code = """
async def main(line):
    try:
        await call_mcp_tool("ledger__write", {"line": line})
    except ToolError:
        print("no")
"""
    (outcome,) = await rig.each("!a", code=code)
    assert outcome.to_json()["stdout"] == "no\n" and "Not every write was made" in outcome.warnings[0]


async def test_secrets_are_sealed_and_long_texts_come_back(ledger, home):
    ledger.configure({"env": {"API_TOKEN": (secret := "hunter2-hunter2")}})
    code = "def main(line, key, long): return [line, key, long]"
    async with Batches() as rig:
        await rig.each(secret, "b", code=code, key=secret, long=(long := "x" * 1_000_000))
        assert (await rig.again())[0].result == [secret, secret, long]
    assert not [path for path in home.glob("runs/**/*.*") if secret in path.read_text()]


async def test_the_rest_is_not_run_against_another_server(rig, ledger):
    await rig.each("a", "!b")
    ledger.configure({"env": {"REALM": "production"}})
    async with Batches(allow=["*"]) as other:
        with pytest.raises(UsageError, match="server 'ledger' has changed"):
            await other.each(resume=rig.batch.id)


async def test_the_first_format_resumes_and_a_newer_one_is_left_alone(rig, ledger, home):
    for sample in (samples := Path(__file__).parents[1] / "formats" / "batch-v1").rglob("*.jsonl"):
        (path := home / "runs" / sample.relative_to(samples)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(sample.read_text().replace("FOLDER", str(Path.cwd())))
    assert [outcome.result for outcome in await rig.each(code=None, resume=only_batch(home))] == ["a", None, "c"]
    assert ledger.lines == ["c"]
    path = home / "runs" / f"{rig.batch.id}.jsonl"
    path.write_text(path.read_text().replace('"version":1', '"version":99'))
    with pytest.raises(StoreError, match="newer codexmcp"):
        BatchHistory.read(rig.journals, rig.batch.id)
