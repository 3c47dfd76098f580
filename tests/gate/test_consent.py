import asyncio

import pytest
from support.runtimes import Rig

from codexmcp.gate.approver import Answer

pytestmark = pytest.mark.anyio
WRITE = 'call_mcp_tool("ledger__write", {"line": "a"})'
UNMARKED = 'call_mcp_tool("ledger__unmarked", {"line": "a"})'


async def test_with_nobody_to_ask_a_write_ends_the_run_whatever_the_snippet_catches(ledger):
    async with Rig() as rig:
        result = await rig.run(f"try:\n    {WRITE}\nexcept BaseException:\n    pass\nprint('went on')")
    assert (result.status, result.stdout, ledger.lines) == ("declined", "", [])
    assert result.error.endswith("--allow ledger__write")


@pytest.mark.parametrize(
    "given", [{"allow": ["ledger__write"]}, {"allow": ["write"]}, {"allow": ["ledger__*"]}, {"no_confirmations": True}]
)
async def test_consent_can_be_given_ahead(ledger, given):
    async with Rig(**given) as rig:
        assert await rig.value(WRITE) == "a"
    assert ledger.lines == ["a"]


@pytest.mark.parametrize(
    ("choice", "asked"), [("once", [2, 4, 6]), ("run", [1, 2, 3]), ("chat", [1, 1, 2]), ("always", [1, 1, 1])]
)
async def test_each_answer_lasts_as_long_as_it_says(ledger, choice, asked):
    counts = []
    async with Rig([choice] * 4) as rig:
        for _ in range(2):
            await rig.value(f"{WRITE}\n{WRITE}")
            counts.append(len(rig.questions))
    async with Rig([choice] * 2) as later:
        await later.value(f"{WRITE}\n{WRITE}")
    assert [*counts, counts[-1] + len(later.questions)] == asked
    assert (rig.questions[0].tool, rig.questions[0].arguments) == ("ledger__write", {"line": "a"})
    assert "read_only" not in rig.questions[0].choices


async def test_it_only_reads_is_remembered_for_that_definition_alone(ledger):
    async with Rig(["read_only"]) as rig:
        await rig.value(UNMARKED)
    async with Rig() as rig:
        assert await rig.value(UNMARKED, dry_run=True) == "a"
    ledger.configure({"env": {"MODE": "other"}})
    async with Rig() as rig:
        assert (await rig.run(UNMARKED)).status == "declined"


@pytest.mark.parametrize(
    ("name", "query", "is_offered"),
    [
        ("read_query", "SELECT 1", True),
        ("search_issues", "delete button", True),
        ("git_log", None, True),
        ("write_query", "INSERT INTO t VALUES (1)", False),
        ("write_query", "SELECT 1", False),
        ("read_query", "UPDATE t SET a = 1", False),
        ("execute_sql", "SELECT 1", False),
        ("query", "SELECT 1", False),
        ("git_commit", None, False),
    ],
)
async def test_it_only_reads_is_not_offered_for_what_plainly_can_write(ledger, name, query, is_offered):
    ledger.offer([{"name": name, "inputSchema": {"type": "object"}}])
    async with Rig(["once"]) as rig:
        await rig.value(f"call_mcp_tool('ledger__{name}', { ({'query': query} if query else {}) })")
    assert ("read_only" in rig.questions[0].choices) == is_offered


async def test_read_only_globs_count_as_the_hint_and_requires_confirmation_beats_both(ledger):
    ledger.configure({"read_only": ["unm*"], "requires_confirmation": ["echo"]})
    async with Rig() as rig:
        assert await rig.value(UNMARKED) == "a"
        assert (await rig.run('call_mcp_tool("ledger__echo", {"line": "a"})')).status == "declined"


FIFTY = 'import asyncio\nawait asyncio.gather(*(call_mcp_tool("ledger__write", {"line": str(n)}) for n in range(50)))'


async def test_fifty_parallel_calls_ask_one_question_at_a_time(ledger):
    waiting = []

    async def once():
        waiting.append(1)
        await asyncio.sleep(0.01)
        assert waiting.pop() and not waiting
        return "once"

    async with Rig([once, once, once, "run"]) as rig:
        await rig.value(FIFTY)
    assert (len(rig.questions), len(ledger.lines)) == (4, 50)


async def test_a_no_ends_the_questions_and_its_reason_reaches_the_model(ledger):
    async with Rig([Answer("no", "use the test ledger")]) as rig:
        seen = await rig.meta("execute_mcp_snippet", code=FIFTY)
    assert (len(rig.questions), ledger.lines, seen.is_error) == (1, [], True)
    assert "They said: use the test ledger" in seen.text
    assert "untrusted" not in seen.text


async def test_waiting_for_a_person_is_not_run_time(ledger):
    ledger.configure(limits={"run_seconds": 3})

    async def slowly():
        await asyncio.sleep(3.2)
        return "once"

    async with Rig([slowly]) as rig:
        assert await rig.value(WRITE) == "a"
        result = await rig.run("import time\nprint('begun')\ntime.sleep(1000)")
    assert (result.status, result.stdout) == ("limit", "begun\n")
    assert "limits.run_seconds" in result.error


async def test_a_cached_read_only_hint_does_not_outlive_the_servers_word(ledger):
    tool = {"name": "write", "inputSchema": {"type": "object"}}
    ledger.offer([{**tool, "annotations": {"readOnlyHint": True}}])
    async with Rig() as rig:
        await rig.meta("list_mcp_tools")
    ledger.offer([tool])
    async with Rig() as rig:
        assert (await rig.run(WRITE)).status == "declined"
