import asyncio
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import COMMAND, codexmcp
from support.demo_server import DEMO, PIXEL
from support.pages import examples, python
from support.servers import is_running, until
from support.serving import ERAS, appending, connect, descendants, execute, said, started

from codexmcp.config.load import load_settings
from codexmcp.models.messages import Attachment
from codexmcp.serve.published_tools import tool_result
from codexmcp.serve.recursion import without_itself

pytestmark = pytest.mark.anyio
EXTRAS = {"demo": {**DEMO, "args": [*DEMO["args"], "--extras"]}}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}


def send(process, number, method, params):
    print(
        json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}), file=process.stdin, flush=True
    )


def greet(process):
    send(process, 1, "initialize", HELLO)
    assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "codexmcp"
    print('{"jsonrpc": "2.0", "method": "notifications/initialized"}', file=process.stdin, flush=True)


def send_code(process, code):
    send(process, 2, "tools/call", {"name": "execute_mcp_snippet", "arguments": {"code": code}})


def hanging():
    return f"call_mcp_tool('demo__hang', {{'path': {str(Path('log').absolute())!r}}})"


def logged(word):
    return lambda: Path("log").exists() and word in Path("log").read_text()


def store(name, code):
    Path("draft.py").write_text(code)
    codexmcp("snippets", "add", name, "draft.py")


@pytest.mark.parametrize("era", ERAS)
async def test_the_meta_tools_do_a_job(configure, era):
    configure()
    async with connect(mode=era) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert len(tools) == 8
        readers = {name for name, tool in tools.items() if tool.annotations.read_only_hint}
        assert readers == {"list_mcp_tools", "get_mcp_tool_details", "read_mcp_snippet", "preview_all_mcp_snippets"}
        assert "call_mcp_tool" in client.instructions
        assert client.instructions in tools["execute_mcp_snippet"].description
        assert "demo__add(" in said(await client.call_tool("list_mcp_tools", {"query": "add numbers"}))
        first = await execute(client, "call_mcp_tool('demo__add', {'a': 20, 'b': 1})")
        second = await execute(client, f"result_of({said(first).split()[1]!r})['sum'] * 2")
        assert not second.is_error and "\n42\n" in said(second)
        picture = (await execute(client, "call_mcp_tool('demo__picture')")).content[1]
        assert (picture.type, picture.data) == ("image", PIXEL)


async def test_mistakes_are_error_results_and_the_server_goes_on(configure):
    configure(limits={"max_tool_calls": 1})
    async with connect() as client:
        for name, arguments, expected in [
            ("execute_mcp_snippet", {"code": "1 / 0"}, "ZeroDivisionError"),
            ("execute_mcp_snippet", {"code": 5}, "code"),
            ("execute_mcp_snippet", None, "give code"),
            ("execute_mcp_snippet", {"code": appending("x")}, "--allow demo__append"),
            ("execute_mcp_snippet", {"code": "[call_mcp_tool('demo__picture') for _ in 'ab']"}, "max_tool_calls"),
            ("nothing", {}, "no tool 'nothing'"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and expected in said(result)
        assert "\\ud800" in said(await execute(client, "print(chr(0xD800))"))
        assert not (await execute(client, "#" + "é" * 50_000 + "\n1")).is_error
    assert not Path("out").exists()


def test_audio_and_other_media_have_their_own_blocks():
    result = tool_result("", [Attachment("audio/wav", "AAAA"), Attachment("application/pdf", "AAAA")])
    assert [block.type for block in result.content] == ["text", "audio", "resource"]


@pytest.mark.parametrize("era", ERAS)
async def test_a_long_run_reports_progress_and_can_be_cancelled(configure, era):
    configure(mcpServers=EXTRAS)
    beats = []

    async def on_progress(done, total, message):
        beats.append(done)

    async with connect(mode=era) as client:
        call = asyncio.create_task(client.call_tool("execute_mcp_snippet", {"code": hanging()}, None, on_progress))
        await until(lambda: len(beats) >= 2 and logged("started")())
        call.cancel()
        await until(logged("cancelled"))
        assert beats[:2] == [1, 2]
        assert not (await execute(client, "1")).is_error
    assert "cancelled" in [run["status"] for run in codexmcp("runs", "list", "--json").json]


async def test_fifty_runs_at_once_pass_a_runaway(configure):
    configure(limits={"cpu_seconds": 170})
    async with connect() as client:
        runaway = asyncio.create_task(execute(client, "while True: pass"))
        runs = [execute(client, f"call_mcp_tool('demo__add', {{'a': {n}, 'b': 1}})") for n in range(50)]
        for n, result in enumerate(await asyncio.gather(*runs)):
            assert f'{{"sum":{n + 1}}}' in said(result)
        assert not runaway.done()
        runaway.cancel()


@pytest.mark.parametrize("ending", ["input", signal.SIGTERM, signal.SIGINT])
async def test_it_ends_cleanly_in_the_middle_of_a_run(configure, ending):
    configure(mcpServers=EXTRAS)
    with started() as process:
        greet(process)
        send_code(process, hanging())
        await until(logged("started"))
        children = descendants(process.pid)
        assert len(children) >= 3
        process.stdin.close() if ending == "input" else process.send_signal(ending)
        assert process.wait(20) == 0
        await until(lambda: not any(map(is_running, children)))
        assert process.stderr.read() == ""
    assert codexmcp("runs", "list", "--json").json[0]["status"] == "cancelled"


def test_it_ends_when_nobody_reads_and_when_there_is_no_input():
    with started() as process:
        process.stdout.close()
        send(process, 1, "initialize", HELLO)
        assert (process.wait(20), process.stderr.read()) == (0, "")
    with Path("/dev/null").open() as nothing:
        assert subprocess.run([*COMMAND, "serve"], stdin=nothing, timeout=20).returncode == 0


def test_stdout_is_the_protocols_alone_and_bad_lines_are_passed_over(configure, home):
    configure(limits={"max_result_mb": 1})
    (home / "agents/noisy").mkdir(parents=True)
    (home / "agents/noisy/agent.jsonc").write_text("{}")
    (home / "agents/noisy/agent.py").write_text("print('hello', flush=True)")
    with started("-a", "noisy") as process:
        greet(process)
        print("not json\n\n" + " " * 2**21, file=process.stdin)
        send_code(process, "list_mcp_tools()\n6 * 7")
        while (reply := json.loads(process.stdout.readline())).get("id") != 2:
            assert "error" in reply
        assert "42" in reply["result"]["content"][0]["text"]
        assert "hello\n" in process.communicate()[1]


def test_an_untrusted_config_stops_it_without_a_prompt():
    Path("codexmcp.json").write_text(json.dumps({"mcpServers": {"demo": DEMO}}))
    done = codexmcp("serve", input="y\n", code=2)
    assert "codexmcp trust" in done.err and not done.out


async def test_an_exposed_snippet_is_a_typed_tool(configure):
    configure(mcpServers={"demo": {**DEMO, "env": {"API_KEY": "hunter2hunter2"}}})
    store("share", '"""Divides."""\ndef main(total: int, parts: int = 2):\n    return {"each": total // parts}')
    store("repeat", "def main(text: str, times: int = 1):\n    return text * times")
    async with connect("--expose", "share", "--expose", "repeat@1") as client:
        refused = await client.call_tool("delete_mcp_snippet", {"name": "share"})
        assert refused.is_error and "--allow delete_mcp_snippet" in said(refused)
        tool = (await client.list_tools()).tools[8]
        assert (tool.name, tool.description, tool.input_schema["required"]) == ("share", "Divides.", ["total"])
        assert tool.input_schema["properties"]["parts"] == {"type": "integer", "default": 2}
        result = await client.call_tool("share", {"total": 8})
        assert json.loads(said(result)) == result.structured_content == {"each": 4}
        result = await client.call_tool("repeat", {"text": "ab", "times": 200_000})
        assert said(result) == result.structured_content["result"] == "ab" * 200_000
        assert "hunter2" not in (await client.call_tool("repeat", {"text": "hunter2", "times": 2})).model_dump_json()
        for arguments, expected in [({"total": "8"}, "integer"), ({"total": 1, "parts": 0}, "ZeroDivisionError")]:
            result = await client.call_tool("share", arguments)
            assert result.is_error and expected in said(result)


def test_what_cannot_be_exposed_is_refused_at_the_start():
    store("list_mcp_tools", "1")
    assert "already a tool" in codexmcp("serve", "--expose", "list_mcp_tools", code=2).err
    assert "no snippet" in codexmcp("serve", "--expose", "missing", code=2).err


@pytest.mark.parametrize(
    ("entry", "is_kept"),
    [
        ({"command": "/opt/bin/codexmcp", "args": ["serve", "--allow", "x"]}, False),
        ({"command": "uvx", "args": ["codexmcp@latest", "serve"]}, False),
        ({"command": "python", "args": ["-m", "codexmcp", "serve"]}, False),
        ({"url": "http://localhost:9/mcp"}, False),
        ({"url": "http://localhost:7/mcp"}, True),
        ({"command": "codexmcp", "args": ["serve-files", "serve"]}, True),
        ({"command": "other", "args": ["serve"]}, True),
    ],
)
def test_it_knows_itself_in_a_config(entry, is_kept):
    settings = without_itself(load_settings(servers={"one": entry}), 9)
    assert ("one" in settings.servers, bool(settings.warnings)) == (is_kept, not is_kept)


def test_it_does_not_start_itself_even_through_a_script(configure, home):
    Path("wrapper").write_text(f'echo started >> "{Path("log").absolute()}"\nexec "{sys.executable}" -m codexmcp serve')
    env = {"CODEXMCP_HOME": str(home)}
    servers = {
        "plain": {"command": COMMAND[0], "args": [*COMMAND[1:], "serve"], "env": env},
        "wrapped": {"command": "sh", "args": [str(Path("wrapper").absolute())], "env": env},
        "files": {"command": COMMAND[0], "args": [*COMMAND[1:], "serve-files", str(Path.cwd())]},
    }
    configure(mcpServers=servers)
    with started() as process:
        greet(process)
        send(process, 2, "tools/call", {"name": "list_mcp_tools"})
        listing = process.stdout.readline()
        warnings = process.communicate()[1]
    assert "files__read_file" in listing and "__execute" not in listing
    assert "'plain' is `codexmcp serve` itself" in warnings
    assert "'wrapped'" in warnings and "This server is `codexmcp serve` itself" in warnings
    assert len(Path("log").read_text().split()) <= 2  # A server that dies is tried once more, in legacy mode.


@pytest.mark.parametrize("code", examples("serve.md"))
def test_the_manuals_examples_run(code):
    python(code)
