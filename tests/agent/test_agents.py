import json

import pytest
from support.command import codexmcp
from support.demo_server import serving
from support.ledger_server import TOOLS
from support.model import call
from support.runtimes import Rig, last, offered

from codexmcp.core.errors import UsageError

pytestmark = pytest.mark.anyio


def define(folder, name, text):
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.jsonc").write_bytes(text.encode())


async def test_the_orchestrator_has_only_call_agent_and_sees_only_answers(ledger, model):
    inner = call("execute_mcp_snippet", code='call_mcp_tool("ledger__echo", {"line": "detail"})')
    model.script(call("call_agent", name="example", task="x"), call("call_agent", name="codex-mcp", task="look"))
    model.script(inner, "found it", "all done")
    async with Rig() as rig:
        result = await rig.say("go", None, only_agents=["codex-mcp", "nobody"])
    assert (result.answer, offered(model.requests[0])) == ("all done", ["call_agent"])
    assert model.requests[0]["tools"][0]["function"]["parameters"]["properties"]["name"]["enum"] == ["codex-mcp"]
    assert "You may call: codex-mcp." in last(model.requests[1])
    assert "found it" in last(model.requests[-1]) and "detail" not in json.dumps(model.requests[-1])
    assert "There is no agent 'nobody'" in rig.notices[0]


async def test_no_tools_removes_every_tool(ledger, model):
    model.script("hi")
    async with Rig() as rig:
        await rig.say("go", no_tools=True)
    assert model.requests[0]["messages"] == [{"role": "user", "content": "go"}] and not offered(model.requests[0])


async def test_a_direct_agent_gets_its_scoped_tools_through_the_gate(ledger, model):
    ledger.offer([*TOOLS, {**TOOLS[2], "name": "odd.name/" + "x" * 70}])
    small = {"tools": "direct", "model": "tiny", "servers": {"ledger": {"include_tools": ["odd*", "write"]}}}
    ledger.configure(agents={"small": small}, systemPrompt="It is {today_datetime}.")
    model.script(lambda body: [call(offered(body)[1], line="hello"), call("ledger__write", line="a")], "done")
    async with Rig() as rig:
        result = await rig.say("go", "small")
    first, second = model.requests
    assert (first["model"], [len(name) for name in offered(first)]) == ("tiny", [13, 64])
    assert "It is 2" in first["messages"][0]["content"]
    assert "hello" in second["messages"][-2]["content"] and "--allow ledger__write" in last(second)
    assert (result.status, ledger.lines) == ("declined", [])


async def test_the_first_of_a_name_wins_and_a_broken_one_costs_no_other(configure, home, project):
    configure(agents={"a": {"description": "inline"}})
    for name in "ab":
        define(project / "agents", name, '\ufeff// café\r\n{"description": " project ",}\r\n')
    for name in ("b", "c", "template"):
        define(home / "agents", name, '{"description": "home"}')
    define(home / "agents", "bad", '{"sytemPrompt": "x"}')
    assert "codexmcp trust" in codexmcp("agents", "list", code=2).err
    codexmcp("trust")
    done = codexmcp("agents", "list", "--json")
    found = {row["name"]: row["description"] for row in done.json}
    assert [found[name] for name in ("a", "b", "c", "template")] == ["inline", "project", "home", "home"]
    assert "bad.jsonc: sytemPrompt is an unknown key. Did you mean 'systemPrompt'?" in done.err


async def test_the_example_agent_uses_everything_and_its_state_is_saved(ledger, model, project):
    code = 'call_mcp_tool("example__add_note", {"text": "milk"}), call_mcp_tool("dice__roll", {"sides": 1})'
    model.script(call("execute_mcp_snippet", code=code), "done")
    async with Rig(allow=["add_note"]) as rig:
        chat = rig.chat("example", project / "chat.jsonl")
        assert (await chat.send("go")).status == "completed"
        chat.close()
        assert "There is no tool" in (await rig.run('call_mcp_tool("dice__roll")')).error
    assert '["Kept note 1.",{"rolls":[1]}]' in last(model.requests[1])
    assert "You keep notes" in model.requests[0]["messages"][0]["content"]
    async with Rig() as rig:
        chat = rig.chat(None, project / "chat.jsonl")
        extension, context = rig.scopes.extension(chat.agent), chat.context
        shown = await extension.call(extension.commands["notes"], context.session, {"count_calls": True})
        assert await rig.gate.call(context, "example__find_notes", {"containing": "MIL"}) == ["milk"]
        assert (await rig.run(code, agent="example")).status == "declined"
        chat.close()
    assert shown == "- milk\n2 tool calls so far."


async def test_faults_in_an_agents_python_name_their_line(ledger, home, model):
    (folder := home / "agents" / "mine").mkdir(parents=True)
    (folder / "agent.jsonc").write_text("{}")
    source = "from codexmcp import tool\n@tool(read_only=True)\ndef half(json: int):\n    return 2 // json\n"
    (folder / "agent.py").write_text(source + "def on_event(event):\n    raise OSError('no')\n")
    model.script("fine")
    async with Rig() as rig:
        assert await rig.value('call_mcp_tool("mine__half", {"json": 1})', agent="mine") == 2
        assert "agent.py, line 4" in (await rig.run('call_mcp_tool("mine__half", {"json": 0})', agent="mine")).error
        assert (await rig.say("go", "mine")).answer == "fine"
    assert ["agent.py, line 6" in notice for notice in rig.notices] == [True]
    (folder / "agent.py").write_text("import nothing_at_all")
    async with Rig() as rig:
        assert isinstance((await rig.say("go", "mine")).exception, UsageError)


async def test_an_agent_changed_during_a_chat_needs_trust_again(ledger, project):
    codexmcp("agents", "create", "mine", "--from", "example")
    async with Rig() as rig:
        await rig.value("1")
        (project / "agents" / "mine" / "agent.py").write_text("open('ran', 'w')")
        assert "changed after being trusted" in (await rig.run('call_agent("mine", "go")')).error
    assert not (project / "ran").exists()


def test_an_agent_without_servers_does_not_make_consent_for_the_default_one_look_idle(model):
    codexmcp("agents", "create", "writer", "--user", "--tools", "direct")
    model.script("Done.")
    done = codexmcp("run", "-", "--allow", "files__write_file", input='call_agent("writer", "Write.")')
    assert (done.out, done.err) == ("Done.\n", "")


LOUD = """
import asyncio, logging
from codexmcp import tool

@tool(read_only=True)
async def fail():
    logging.basicConfig(level=logging.DEBUG)
    async with asyncio.TaskGroup():
        raise OSError("the real cause")
"""


def test_an_agents_logging_shows_no_key_and_its_task_groups_hide_no_cause(configure, home, monkeypatch):
    monkeypatch.setenv("WEB_TOKEN", "s3cret-0123456789")
    with serving("http") as url:
        configure(mcpServers={"web": {"url": url + "?api_key=${WEB_TOKEN}"}})
        (folder := home / "agents" / "mine").mkdir(parents=True)
        (folder / "agent.jsonc").write_text('{"servers": ["*"]}')
        (folder / "agent.py").write_text(LOUD)
        code = "try:\n    call_mcp_tool('mine__fail')\nfinally:\n    print(call_mcp_tool('web__add', dict(a=1, b=2)))"
        done = codexmcp("run", "-", "-a", "mine", input=code, code=1)
    assert "3" in done.out and "OSError: the real cause" in done.err and "s3cret" not in done.err
