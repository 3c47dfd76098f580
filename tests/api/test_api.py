import ast
import asyncio
import gc
import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest
from support.command import codexmcp as command
from support.demo_server import DEMO, PIXEL
from support.model import Stream, call, chunk, refusal
from support.pages import examples, python
from support.servers import is_running, until
from support.serving import appending, descendants

import codexmcp
from codexmcp import Answer, AsyncCodexMCP, CodexMCP, DeclinedError, ModelError, SnippetError, ToolError, UsageError

SERVERS = {"demo": DEMO}


def written():
    return Path("out").read_text().split() if Path("out").exists() else []


def statuses():
    return [run["status"] for run in command("runs", "list", "--json").json]


@pytest.mark.parametrize("code", examples("python-api.md"), ids=lambda code: str(len(code)))
def test_the_manuals_examples_run(code, model):
    model.respond = "There are none."
    python(code)


def test_importing_and_opening_load_nothing_heavy():
    python(
        "import sys, codexmcp\n"
        "assert [name for name in sys.modules if name.startswith('codexmcp.')] == []\n"
        "assert codexmcp.CodexMCP().run('1 + 1').result == 2\n"
        "assert not {'mcp', 'openai'} & sys.modules.keys()"
    )


def test_type_checkers_see_exactly_the_public_names():
    stub = ast.parse(Path(codexmcp.__file__).with_suffix(".pyi").read_text())
    declared = {
        name.asname: node.module for node in stub.body if isinstance(node, ast.ImportFrom) for name in node.names
    }
    assert declared == {name: getattr(codexmcp, name).__module__ for name in codexmcp.__all__}


def test_runs_calls_and_searches():
    Path("any.json").write_text(json.dumps({"mcpServers": SERVERS}))
    Path("double.py").write_text("def main(n: int):\n    print('hi')\n    return 2 * n")
    command("snippets", "add", "double", "double.py")
    with CodexMCP("any.json") as mcp:
        assert mcp.call_tool("demo__add", {"a": 1, "b": 2}) == {"sum": 3}
        assert mcp.call_tool("demo__picture", raw=True)["content"][0]["data"] == PIXEL
        assert [tool["name"] for tool in mcp.search("add numbers", limit=1)] == ["demo__add"]
        assert mcp.describe("demo__add")["input_schema"]["required"] == ["a", "b"]
        run = mcp.run_snippet("double", {"n": 4})
        assert (run.result, run.stdout, mcp.run(f"result_of({run.run!r}) + 1").result) == (8, "hi\n", 9)
        assert mcp.run_snippet(Path("double.py"), {"n": 1}).result == 2
        assert 'allow=["delete_mcp_snippet"]' in mcp.toolkit().call("delete_mcp_snippet", {"name": "double"}).text
        assert mcp.run("1 / 0").status == "failed"
        for error, mistake in [
            (SnippetError, lambda: mcp.run("1 / 0", check=True)),
            (ToolError, lambda: mcp.call_tool("demo__fail", {"message": "no"})),
            (UsageError, lambda: mcp.run_snippet("double", {"n": "4"})),
            (UsageError, lambda: mcp.run_snippet("missing")),
            (UsageError, lambda: mcp.run("1", skip=[1])),
            (UsageError, lambda: mcp.run("def main(x): pass", {"x": object()})),
            (TypeError, lambda: mcp.run("1", dryrun=True)),
            (TypeError, lambda: CodexMCP(alow=["x"])),
            (UsageError, lambda: CodexMCP(agent="missing")),
        ]:
            with pytest.raises(error):
                mistake()
    with pytest.raises(UsageError, match="closed"):
        mcp.run("1")


def test_a_write_is_declined_with_the_argument_that_allows_it():
    with CodexMCP(servers=SERVERS, allow="other__*") as mcp:
        assert mcp.run(appending("a")).error.endswith('pass allow=["demo__append"]')
        with pytest.raises(DeclinedError, match=r'allow=\["demo__append"\]'):
            mcp.call_tool("demo__append", {"path": "out", "line": "a"})
        assert [each["outcome"] for each in mcp.run(appending("a"), dry_run=True).calls] == ["skipped"]
    assert written() == []


def test_every_kind_of_answer():
    replies = []

    def consent(question):
        assert threading.current_thread() is threading.main_thread()
        assert mcp.call_tool("demo__echo", {"text": "free"}) == "free"
        return replies.pop()()

    with CodexMCP(servers=SERVERS, consent=consent, elicit=lambda form: {"name": form.server}) as mcp:
        for reply, status in [(True, "completed"), ("run", "completed"), (False, "declined"), (None, "declined")]:
            replies.append(lambda reply=reply: reply)
            assert mcp.run(appending(str(reply))).status == status
        replies.append(lambda: Answer("no", "Too late"))
        assert "Too late" in mcp.run(appending("x")).error
        replies.append(lambda: "yes")
        assert "Give True, False or one of" in mcp.run(appending("x")).error
        replies.append(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            mcp.run(appending("x"))
        replies.append(lambda: "chat")
        assert [mcp.run(appending(line)).status for line in "ab"] == ["completed"] * 2
        assert mcp.call_tool("demo__ask") == "Hello, demo"
    assert written() == ["True", "run", "a", "b"]


@pytest.mark.parametrize(("decision", "lines"), [("retry", ["a", "b"]), ("skip", ["a"])])
def test_agreeing_to_everything_does_not_settle_a_doubtful_write(decision, lines):
    with CodexMCP(servers=SERVERS, consent=lambda question: True) as mcp:
        failed = mcp.run(appending("a") + "1 / 0")
        assert mcp.run(appending("b"), resume=failed.run).status == "declined"
        assert mcp.run(appending("b"), resume=failed.run, **{decision: [1]}).status == "completed"
    assert written() == lines


def test_threads_share_one_object_and_each_gets_its_own_events():
    def job(n):
        seen = []
        run = mcp.run(f"print({n}); {n}", on_event=lambda event: seen.append((threading.get_ident(), event)))
        assert {thread for thread, _ in seen} == {threading.get_ident()}
        assert "".join(event.text for _, event in seen if event.type == "printed") == f"{n}\n"
        return run.result

    with CodexMCP() as mcp, ThreadPoolExecutor(8) as pool:
        assert list(pool.map(job, range(24))) == list(range(24))


def test_a_failing_listener_stops_nothing(caplog):
    with CodexMCP(on_event=lambda event: 1 / 0) as mcp:
        assert mcp.run("5").result == 5
    assert "ZeroDivisionError" in caplog.text


def test_a_chat_is_streamed_saved_and_goes_on_after_trouble(model):
    release = threading.Event()
    model.script(call("execute_mcp_snippet", code="6 * 7"), "It is 42.", refusal("Down"))
    model.script(Stream([chunk(content="Long"), release.wait]), "Still here.")
    with CodexMCP(agent="codex-mcp") as mcp:
        chat = mcp.chat(path="chat.jsonl")
        events = list(chat.stream("Six sevens?"))
        assert "run_ended" in [event.type for event in events] and events[-1].answer == "It is 42."
        assert "".join(event.text for event in events if event.type == "text") == "It is 42."
        with pytest.raises(ModelError):
            list(chat.stream("Again?"))
        for event in chat.stream("At length?"):
            if event.type == "text":
                break
        chat.close()
        release.set()
        assert mcp.chat(path="chat.jsonl").send("Hello?").answer == "Still here."
    assert "It is 42." in json.dumps(model.requests[-1])


def test_a_toolkit_turns_even_a_limit_into_a_result(configure):
    configure(limits={"max_tool_calls": 0})
    with CodexMCP() as mcp:
        toolkit = mcp.toolkit(direct=True)
        assert "demo__echo" in [each.name for each in toolkit.definitions]
        result = toolkit.call("demo__echo", '{"text": "hi"}')
        assert result.is_error and "max_tool_calls" in result.text


@pytest.mark.parametrize("work", [r"mcp.run('print()\nwhile True: pass')", "mcp.run(WRITE)"])
def test_ctrl_c_cancels_a_run_or_a_question_and_the_object_goes_on(work):
    program = f"""
import codexmcp, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
WRITE = "call_mcp_tool('files__write_file', dict(path='out', content=''))"
ready = lambda event: event.type == "printed" and print("ready", flush=True)
def ponder(question):  # input() can miss a signal that comes just as it prompts.
    print("ready", flush=True)
    while True:
        time.sleep(0.01)
mcp = codexmcp.CodexMCP(on_event=ready, consent=ponder)
try:
    {work}
except KeyboardInterrupt:
    print(mcp.run("6 * 7").result)
"""
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGINT)
        assert (process.stdout.read(), process.stderr.read(), process.wait()) == ("42\n", "", 0)
    assert sorted(statuses()) == ["cancelled", "completed"]


@pytest.mark.anyio
@pytest.mark.parametrize(("kind", "wait"), [("CodexMCP", ""), ("AsyncCodexMCP", "asyncio.run")])
async def test_forgetting_to_close_leaves_nothing_at_exit(configure, kind, wait):
    configure()
    program = f"""
import asyncio, os, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from codexmcp import *
from support.serving import descendants
CODE = "call_mcp_tool('demo__picture')"
mcp = {kind}()
{wait}(mcp.run(CODE))
print(descendants(os.getpid()))
"""
    children = json.loads(python(program))
    assert children
    await until(lambda: not any(map(is_running, children)))


@pytest.mark.anyio
async def test_the_blocking_kind_works_under_a_loop_and_closes_when_collected():
    before = set(descendants(os.getpid()))
    toolkit = CodexMCP(servers=SERVERS).toolkit(direct=True)
    gc.collect()
    assert toolkit.call("demo__picture", {}).attachments[0].data == PIXEL
    children = set(descendants(os.getpid())) - before
    assert children
    del toolkit
    await until(lambda: not any(map(is_running, children)))


@pytest.mark.anyio
async def test_a_blocking_callback_does_not_stall_the_loop():
    asked, answered = threading.Event(), threading.Event()
    async with AsyncCodexMCP(servers=SERVERS, consent=lambda question: asked.set() or answered.wait(60)) as mcp:
        waiting = asyncio.create_task(mcp.run(appending("a")))
        await until(asked.is_set)
        assert (await mcp.run("1")).result == 1 and not waiting.done()
        answered.set()
        assert (await waiting).status == "completed"


@pytest.mark.anyio
async def test_a_cancel_scope_and_closing_both_end_a_run_in_good_order():
    async def never(question):
        scope.cancel()
        asked.append(question)
        await anyio.sleep_forever()

    asked = []
    async with AsyncCodexMCP(servers=SERVERS, consent=never) as mcp:
        with anyio.CancelScope() as scope:
            await mcp.run(appending("a"))
        assert statuses() == ["cancelled"]
        waiting = asyncio.create_task(mcp.run(appending("a")))
        await until(lambda: len(asked) == 2)
    with pytest.raises(UsageError, match="closed"):
        await waiting
    assert statuses() == ["cancelled"] * 2


@pytest.mark.anyio
async def test_an_async_chat_streams(model):
    model.script("One two.", refusal("Down"))
    async with AsyncCodexMCP() as mcp:
        chat = mcp.chat()
        types = [event.type async for event in chat.stream("Count.")]
        assert types == ["turn_started", "request_started", "text", "text", "request_ended", "turn_ended"]
        assert chat.usage.requests == 1
        with pytest.raises(ModelError):
            [event async for event in chat.stream("More.")]
