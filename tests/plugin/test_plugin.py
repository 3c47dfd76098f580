import json
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pexpect
import pytest
from support.demo_server import PIXEL, serving
from support.model import call
from support.pages import examples, python
from support.serving import appending, started

LLM = [sys.executable, "-m", "llm"]
ADD = call("execute_mcp_snippet", code="call_mcp_tool('demo__add', {'a': 40, 'b': 2})")


@pytest.fixture(autouse=True)
def llm_home(tmp_path, monkeypatch, model, configure):
    configure()
    entry = {"model_id": "s", "model_name": "s", "api_base": model.url, "supports_tools": True, "vision": True}
    (tmp_path / "extra-openai-models.yaml").write_text(json.dumps([entry]))
    (tmp_path / "default_model.txt").write_text("s")
    monkeypatch.setenv("LLM_USER_PATH", str(tmp_path))
    return tmp_path


@pytest.fixture(scope="module")
def url():
    with serving("http") as address:
        yield address


def llm(*args, input="", code=0):
    done = subprocess.run([*LLM, *args], input=input, capture_output=True, text=True)
    assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
    return done.stderr if code else done.stdout


def results(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


def offered(model):
    return {tool["function"]["name"]: tool["function"]["description"] for tool in model.requests[-1]["tools"]}


def test_loading_the_plugin_imports_almost_nothing():
    code = "import sys, llm\nassert 'CodexMCP' in llm.get_tools()\nprint(*sorted(sys.modules))"
    loaded = [name for name in python(code).split() if name.startswith(("codexmcp", "mcp"))]
    assert loaded == ["codexmcp", "codexmcp.core", "codexmcp.core.errors", "codexmcp.llm_plugin"]
    assert "CodexMCP(url" in llm("tools")


def test_the_configured_servers_and_continuing(model):
    model.script(ADD, "42", ADD, "Still 42")
    assert llm("-T", "CodexMCP", "Add").strip() == "42"
    assert len(offered(model)) == 8 and "call_mcp_tool" in offered(model)["execute_mcp_snippet"]
    assert llm("-c", "Again").strip() == "Still 42"
    assert ['{"sum":42}' in result for result in results(model)] == [True, True]


def test_a_url_in_a_chat_keeps_its_runs(model, url):
    def reuse(body):
        return call("execute_mcp_snippet", code=f"result_of({results(model)[0].split()[1]!r}) * 2")

    model.script(call("execute_mcp_snippet", code="call_mcp_tool('remote__echo', {'text': 'ab'})"), "One", reuse, "Two")
    assert "Two" in llm("chat", "-T", f'CodexMCP("{url}")', input="Echo\nTwice\nexit\n")
    assert "abab" in results(model)[1]


def test_toolboxes_share_the_meta_tools_and_continue_together(model, url):
    with serving("http") as other:
        one, two = (f"127_0_0_1_{urlsplit(each).port}" for each in (url, other))
        code = f"[call_mcp_tool(s + '__add', {{'a': 40, 'b': 2}})['sum'] for s in ['demo', {one!r}, {two!r}]]"
        model.script(*[call("execute_mcp_snippet", code=code), "Done"] * 2)
        llm("-T", f'CodexMCP("{url}")', "-T", "CodexMCP", "-T", f'CodexMCP("{other}")', "Add")
        llm("-c", "Again")
    assert all(len(request["tools"]) == len(offered(model)) == 8 for request in model.requests)
    assert ["[42,42,42]" in result for result in results(model)] == [True, True]


@pytest.mark.parametrize("glob", ["*", "append", "remote__append"])
def test_one_toolboxs_consent_is_not_anothers(model, url, glob):
    remote = appending("a").replace("demo__", "remote__")
    model.script([call("execute_mcp_snippet", code=code) for code in (remote, appending("b"))], "Done")
    llm("-T", "CodexMCP", "-T", f'CodexMCP(url="{url}", allow=["{glob}"])', "Write")
    assert Path("out").read_text() == "a\n"


@pytest.mark.parametrize(("one", "other"), [("direct=true", "direct=true"), ('prefix=""', 'prefix="b_"')])
def test_toolboxes_whose_tools_cannot_be_told_apart_are_refused(model, url, one, other):
    boxes = (word for each in (one, other) for word in ("-T", f'CodexMCP(url="{url}", {each})'))
    assert "prefix" in llm(*boxes, "Hello", code=1) and not model.requests


def test_a_template_with_direct_tools_an_image_and_an_error(model, url):
    llm("-T", f'CodexMCP(url="{url}", direct=true, prefix="d_", mode="legacy")', "--save", "demo")
    model.script([call("d_fail", message="Out of ink"), call("d_picture")], "Seen")
    assert llm("-t", "demo", "Draw").strip() == "Seen"
    assert "d_add" in offered(model) and "execute_mcp_snippet" not in offered(model)
    failure = results(model)[0]
    assert failure.startswith("Error: ") and failure.count("Error:") == 1 and "Out of ink" in failure
    assert f"data:image/png;base64,{PIXEL}" in json.dumps(model.requests[-1])


def test_with_no_terminal_a_write_is_refused_with_the_argument_that_allows_it(model):
    model.script(*[call("execute_mcp_snippet", code=appending("a")), "Done"] * 2)
    llm("-T", "CodexMCP", "Write")
    assert not Path("out").exists()
    llm("-T", f"CodexMCP({results(model)[0].partition('pass ')[2].split()[0]})", "Write")
    assert Path("out").read_text() == "a\n"


@pytest.mark.parametrize("flags", [[], ["--async"]])
def test_on_a_terminal_the_user_is_asked(model, flags):
    model.script(call("execute_mcp_snippet", code=appending("a", "b")), "Done")
    with pexpect.spawn(LLM[0], [*LLM[1:], "-T", "CodexMCP", *flags, "Write"], encoding="utf-8") as terminal:
        for line, typed in [("a", "y"), ("b", "n Enough")]:
            terminal.expect(f'line: "{line}".*y/r/c/a/w/n')
            terminal.sendline(typed)
        terminal.expect(pexpect.EOF)
    assert Path("out").read_text() == "a\n" and "They said: Enough" in results(model)[0]


@pytest.mark.parametrize("flags", [[], ["--async"]])
def test_ctrl_c_at_the_question_ends_llm(model, flags):
    model.script(call("execute_mcp_snippet", code=appending("a")))
    with pexpect.spawn(LLM[0], [*LLM[1:], "-T", "CodexMCP", *flags, "Write"], encoding="utf-8") as terminal:
        terminal.expect("y/r/c/a/w/n.*›")
        time.sleep(0.2)  # Python can miss a signal that comes just before it begins to read.
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
    assert "Traceback" not in terminal.before and len(model.requests) == 1 and not Path("out").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('"http://me:hunter22@127.0.0.1:9/mcp"', "llm logs it"),
        ('"http://127.0.0.1:9/mcp?api_key=hunter22"', "llm logs it"),
        ('"http://127.0.0.1:9/${HOME}"', "llm logs it"),
        ('"hunter22"', "http://"),
        ('url="http://127.0.0.1:9/mcp", mode="new"', "legacy"),
        ('url="http://127.0.0.1:9/mcp", direct=true', "remote"),
        ('prefix="x"', "go with a URL"),
        ("allow=true", "list of tool names"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_logged(llm_home, model, arguments, expected):
    error = llm("-T", f"CodexMCP({arguments})", "Hello", code=1)
    assert expected in error and "hunter22" not in error and not model.requests
    assert not any(b"hunter22" in path.read_bytes() for path in llm_home.glob("logs.db*"))


def test_a_configured_url_brings_its_headers(model, configure, home, llm_home):
    with started("--http", "0") as guarded:
        address, token = guarded.stderr.readline().split()[1], (home / "serve-token").read_text().strip()
        configure(mcpServers={"locked": {"url": address, "headers": {"Authorization": f"Bearer {token}"}}})
        model.script(call("locked__list_mcp_tools", query="add"), "Done")
        llm("-T", f'CodexMCP(url="{address}", direct=true)', "Look")
    assert "demo__add" in results(model)[0]
    assert not any(token.encode() in path.read_bytes() for path in llm_home.glob("logs.db*"))


def test_one_toolbox_serves_async_and_blocking_models_in_turn(model):
    model.script(*[ADD, "42"] * 4)
    python("""
import asyncio, gc, llm
from codexmcp.llm_plugin import CodexMCP

tools = [CodexMCP()]

async def main():
    assert await llm.get_async_model().chain("Add", tools=tools).text() == "42"
    assert llm.get_model().chain("Add", tools=tools).text() == "42"
    gc.collect()  # llm leaves its clients to the collector, which must close them on their own loop.
    await asyncio.sleep(0.1)

asyncio.run(main())
asyncio.run(main())
""")
    assert all('{"sum":42}' in request["messages"][-1]["content"] for request in model.requests[1::2])


@pytest.mark.parametrize("code", examples("llm-plugin.md"), ids=len)
def test_the_manuals_examples_run(model, code):
    model.script(ADD, "42")
    assert python(code) == "42\n" and '{"sum":42}' in results(model)[0]
