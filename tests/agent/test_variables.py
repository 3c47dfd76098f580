"""What one-off code defines is there for the next one-off of the same chat, and for nothing else."""

import json
import re

import pytest
from support.command import codexmcp
from support.model import call
from support.runtimes import last

from codexmcp import CodexMCP
from codexmcp.sandbox.language.program import prepare
from codexmcp.sandbox.language.variables import names_inherited

READ = 'call_mcp_tool("ledger__read", parse=True)'
DEFINE = f"""import uuid
from dataclasses import dataclass
lines, stamp = {READ}, str(uuid.uuid4())
@dataclass
class Row:
    text: str
def echo_all(texts):
    return [call_mcp_tool("ledger__echo", {{"line": text}}) for text in texts]
rows = [Row(line) for line in lines]
stamp"""


@pytest.fixture
def mcp(ledger, model):
    ledger.path.write_text("one\ntwo\n")
    with CodexMCP(allow=["*"]) as opened:
        yield opened


def turn(model, chat, code="", **arguments):
    """What the model reads of running the code."""
    model.script(call("execute_mcp_snippet", code=code, **arguments), "Done.")
    chat.send("Go.", check=True)
    return last(model.requests[-1])


def data(said):
    return said.splitlines()[2]


@pytest.mark.parametrize(
    "between", ["1", "rows.clear()\n1 / 0", "import statistics", "rows = []\nwhile True:\n    rows.append(rows[:0])"]
)
def test_values_functions_and_classes_last_and_a_failure_changes_none(ledger, model, between):
    ledger.configure(limits={"cpu_seconds": 0.5})
    ledger.path.write_text("one\ntwo\n")
    with CodexMCP() as mcp:
        chat = mcp.chat()
        stamp = data(turn(model, chat, DEFINE))
        ledger.path.write_text("changed\n")
        turn(model, chat, between)
        said = turn(
            model, chat, "import asyncio\n[stamp, isinstance(rows[0], Row), echo_all(row.text for row in rows)]"
        )
    assert json.loads(data(said)) == [stamp, True, ["one", "two"]] and ledger.count("read") == 1


def test_a_follow_up_does_not_compute_again_and_each_snippet_has_its_own_cpu_time(ledger, model):
    ledger.configure(limits={"cpu_seconds": 1})
    burn = "import time\nend = time.process_time() + 0.6\nwhile time.process_time() < end:\n    pass\n"
    with CodexMCP() as mcp:
        chat = mcp.chat()
        first = data(turn(model, chat, burn + "thing = object()\nid(thing)"))
        assert [data(turn(model, chat, burn + "id(thing)")) for _ in range(3)] == [first] * 3
        assert "cpu_seconds" in turn(model, chat, "while thing:\n    pass")


def test_an_earlier_semaphore_and_coroutine_still_work(mcp, model):
    code = """import asyncio
places = asyncio.Semaphore(1)
async def echo(text):
    async with places:
        return await call_mcp_tool("ledger__echo", {"line": text})
await asyncio.gather(echo("a"), echo("b"))"""
    turn(model, chat := mcp.chat(), code)
    assert data(turn(model, chat, "await asyncio.gather(echo('c'), echo('d'))")) == '["c","d"]'


def test_a_traceback_quotes_an_earlier_function_from_its_own_code(mcp, model):
    turn(model, chat := mcp.chat(), "x = 0\ndef share():\n    return 1 / x")
    said = turn(model, chat, "share()")
    assert "line 1: share()" in said and "line 3 of an earlier snippet, in share: return 1 / x" in said


def test_nothing_crosses_to_another_chat_or_a_stored_snippet(mcp, model):
    codexmcp("snippets", "add", "look", input="dir()")
    turn(model, chat := mcp.chat(), "private = 1")
    assert "private" not in turn(model, chat, name="look")
    assert "'private' is not defined" in turn(model, mcp.chat(), "private")
    assert data(turn(model, chat, "private")) == "1"


def test_a_resume_begins_from_the_same_variables(mcp, model, ledger):
    turn(model, chat := mcp.chat(), "queue = ['a', '!b']")
    code = 'while queue:\n    call_mcp_tool("ledger__write", {"line": queue.pop(0)})'
    run = re.search(r"Run (\w+)", turn(model, chat, code))[1]
    turn(model, chat, "queue.append('later')")
    ledger.mend()
    assert "defined since are lost" in turn(model, chat, resume=run)
    assert ledger.lines[2:] == ["a", "!b"] and data(turn(model, chat, "queue")) == "[]"


def test_the_command_line_can_resume_a_run_that_had_variables(mcp, model, ledger):
    turn(model, chat := mcp.chat(), "line = '!b'")
    run = re.search(r"Run (\w+)", turn(model, chat, 'call_mcp_tool("ledger__write", {"line": line})'))[1]
    ledger.mend()
    codexmcp("run", "--resume", run, "--allow", "*")
    assert ledger.lines[2:] == ["!b"]


def test_they_are_there_when_a_chat_is_continued_and_the_model_is_told_if_not(ledger, model, home):
    def go_on(code):
        model.script(call("execute_mcp_snippet", code=code), "Done.")
        codexmcp("--chat", "chat.jsonl", "--allow", "*", "Go.")
        return last(model.requests[-1])

    go_on('made = call_mcp_tool("ledger__write", {"line": "once"})')
    assert data(go_on("made")) == "once" and ledger.lines == ["once"]
    for journal in (home / "runs").glob("*.jsonl"):
        journal.unlink()
    assert "variables of earlier snippets are lost" in go_on("made")


def test_running_out_of_memory_frees_them(ledger, model):
    ledger.configure(limits={"memory_mb": 100})
    with CodexMCP() as mcp:
        turn(model, chat := mcp.chat(), "big = bytes(60_000_000)")
        assert "are lost" in turn(model, chat, "more = bytes(60_000_000)")
        assert "completed" in turn(model, chat, "more = bytes(60_000_000)")


def test_in_another_loop_only_a_call_that_names_the_run_has_them(mcp):
    execute = mcp.toolkit().call
    run = re.search(r"Run (\w+)", execute("execute_mcp_snippet", {"code": f"lines = {READ}"}).text)[1]
    assert execute("execute_mcp_snippet", {"code": "lines"}).is_error
    values = [execute("execute_mcp_snippet", {"code": "lines.pop()", "after": run}).value for _ in range(2)]
    assert values == ["two", "two"]


def test_a_variable_named_answer_does_not_hide_the_function(mcp, model):
    turn(model, chat := mcp.chat(), "answer = 42")
    assert data(turn(model, chat, "answer")) == "42"
    model.script(call("execute_mcp_snippet", code="answer(f'It is {answer}.')"))
    assert chat.send("Go.").answer == "It is 42."


def test_a_rebuild_uses_the_nested_code_and_the_look_ups_of_the_time(mcp, model):
    codexmcp("snippets", "add", "price", input="100")
    turn(model, chat := mcp.chat(), f"price, tools = run_snippet('price'), list_mcp_tools('read')\n{READ}")
    codexmcp("snippets", "edit", "price", "--old", "100", "--new", "200")
    assert data(turn(model, chat, "import zlib\n[price, '->' in tools[0]['signature']]")) == "[100,false]"


def test_a_modules_state_lasts_too(mcp, model):
    turn(model, chat := mcp.chat(), "import decimal, random\ndecimal.getcontext().prec = 2\nrandom.seed(42)")
    code = "import zlib, decimal, random\n[str(decimal.Decimal(1) / 3), random.randrange(1000)]"
    assert data(turn(model, chat, code)) == '["0.33",654]'


def test_a_value_that_a_rebuild_changes_is_lost_and_not_used(model, monkeypatch):
    for zone, code in (("UTC", "import time\nhour = [time.strftime('%H')]"), ("JST-9", "hour")):
        monkeypatch.setenv("TZ", zone)
        model.script(call("execute_mcp_snippet", code=code), "Done.")
        codexmcp("--chat", "chat.jsonl", "Go.")
    assert "hour now comes out different" in last(model.requests[-1])


@pytest.mark.parametrize(
    ("first", "second", "flag", "advice"),
    [
        ("total = 1", "total + 1", "--alone", "needs 1 earlier snippet"),
        ('call_mcp_tool("ledger__write", {"line": "login"})', READ, "", "earlier call to ledger__write"),
        ('call_mcp_tool("ledger__write", {"line": "login"})', READ, "--alone", "Stored job@1"),
        (f"for line in {READ}:\n    total = 1", f"total = 0\nfor line in {READ}:\n    total += 1", "", "Stored job@1"),
    ],
)
def test_save_joins_or_refuses_a_snippet_that_needs_an_earlier_one(ledger, model, first, second, flag, advice):
    model.script(call("execute_mcp_snippet", code=first), "One.", call("execute_mcp_snippet", code=second), "Two.")
    done = codexmcp("--allow", "*", input=f"One.\nTwo.\n/save job {flag}", code=None)
    assert advice in done.err and (done.code == 0) == ("earlier call" not in advice)


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ("a = 1\na + b", "b"),
        ("a = a + 1", "a"),
        ("a += 1", "a"),
        ("del a", "a"),
        ("if b:\n    a = 1\na", "a b"),
        ("if b:\n    a = 1\nelse:\n    a = 2\na", "b"),
        ("for a in b:\n    a", "b"),
        ("[a for a in a]", "a"),
        ("[a for a in b]", "b"),
        ("def f(a, d=e):\n    c = a + b\n    return c\nf(1)", "b e"),
        ("def f():\n    return a\nb = f()\na = 1", "a"),
        ("def f():\n    return a\na = 1\nf()", ""),
        ("def f():\n    global a\n    a += 1", "a"),
        ("try:\n    a = 1\nexcept b as c:\n    c\na", "a b"),
    ],
)
def test_which_names_a_snippet_may_take_from_before(code, names):
    assert names_inherited(prepare(code).tree) == set(names.split())
