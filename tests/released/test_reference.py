"""The names in the tables of 0.1.0's manual still exist, and mean what they did."""

import inspect
import json
import re
from dataclasses import fields
from pathlib import Path

import pytest
from released.pages import blocks, column, names, table
from support.command import codexmcp
from support.model import call

import codexmcp as package
from codexmcp import AsyncCodexMCP, CodexMCP
from codexmcp.config.load import load_settings
from codexmcp.llm_plugin import CodexMCP as Toolbox

FLAGS = {
    "": "-p --continue -c -a --model --no-tools --text-only --json --no-intermediates --agents --agents-text-file "
    "--config --allow --no-confirmations",
    "run": f"{blocks('runs', '')[0]} --retry --skip --allow --no-confirmations --config",
    "serve": " ".join(column("serve", "Serving codexmcp to an MCP client")),
    "agents create": "--from --include --exclude --user",
    "agents update": "--description --include --exclude",
    "agents generate": "--dry-run --force --add-to",
    "servers add": "--user",
    "servers import": "--project",
    "snippets list": "--deleted",
    "snippets edit": "--old --new",
    "tools list": "--refresh -a",
    "doctor": "--json",
}


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command):
    wanted, known = (
        set(re.findall(r"(?<![\w|-])--?[a-z][a-z-]*", text))
        for text in (FLAGS[command], codexmcp(*command.split(), "--help").out)
    )
    assert wanted and wanted <= known


@pytest.mark.parametrize(
    ("code", "status", "exit_code"),
    [
        ("print('said')\n7", "completed", 0),
        ("1 / 0", "failed", 1),
        ("def main(needed): pass", "failed", 2),
        ("while True: call_mcp_tool('files__list_files')", "limit", 3),
        ("call_mcp_tool('files__write_file', {'path': 'a', 'content': ''})", "declined", 4),
    ],
)
def test_a_runs_json_and_exit_code(code, status, exit_code, monkeypatch):
    monkeypatch.setenv("CODEXMCP_MAX_TOOL_CALLS", "1")
    run = codexmcp("run", "-", "--json", input=code, code=exit_code).json
    assert run.keys() >= set(column("runs", "Runs")) and run["status"] == status
    assert (run["run"] is None) == (exit_code == 2)
    if status == "completed":
        assert (run["result"], run["stdout"], run["error"], run["calls"]) == (7, "said\n", None, [])
    if status == "declined":
        wanted = {"call": 1, "tool": "files__write_file", "outcome": status, "arguments": {"path": "a", "content": ""}}
        assert run["calls"][0].items() >= wanted.items()


def test_events_chat_records_and_audit_lines(model, home):
    model.script(call("execute_mcp_snippet", code="print(1)\ncall_mcp_tool('files__list_files')"), "Done.")
    events = list(map(json.loads, codexmcp("-a", "codex-mcp", "--json", "Go").out.splitlines()))
    documented = {names(kind)[0]: names(keys) for kind, keys, _ in table("chat", "JSON events")}
    seen = {event["type"]: event for event in events}
    assert documented.keys() - seen.keys() <= {"progress", "notice"} and events[-1]["type"] == "chat_ended"
    for kind in documented.keys() & seen.keys():
        assert seen[kind].keys() >= {"id", "parent", *documented[kind]}, kind
    usage = {"requests": 2, "input_tokens": 200, "cached_tokens": 80, "output_tokens": 20}
    assert events[-1]["usage"].items() >= usage.items()
    records = list(map(json.loads, Path(events[-1]["file"]).read_text().splitlines()))
    assert {"chat", "agent", "message", "run", "one_off"} <= {record["type"] for record in records}
    line = json.loads((home / "audit.jsonl").read_text().splitlines()[0])
    assert line.keys() >= set(column("safety", "The audit log"))


def test_slash_commands():
    assert set(column("chat", "Slash commands")) <= set(re.findall(r"/\w+", codexmcp(input="/help\n").out))


def test_limits_keep_their_defaults_and_variables(monkeypatch):
    defaults = {}
    for keys, values, _ in table("configuration", "Limits"):
        defaults |= zip(names(keys), (int(value.replace(",", "")) for value in values.split(", ")), strict=True)
    assert {key: getattr(load_settings().limits, key) for key in defaults} == defaults
    for key in defaults:
        monkeypatch.setenv(f"CODEXMCP_{key.upper()}", "7")
    assert {getattr(load_settings().limits, key) for key in defaults} == {7}


def test_every_config_key_loads(project):
    """But for `"read_only": true`, which is in CHANGELOG.md."""
    lists = {"include_tools": ["label"], "read_only": ["label"], "exclude_tools": ["cancel"]}
    local = {"command": "shop", "args": [], "env": {"A": "${UNSET:-b}"}, "env_vars": ["TZ"], "envFile": "a.env"}
    local |= {"cwd": ".", "mode": "legacy", "prefix": "s_", "requires_confirmation": True, "enabled": True, **lists}
    remote = {"url": "http://127.0.0.1:9/mcp", "headers": {}, "type": "http", "oauth": {"client_id": "me"}}
    remote |= {"startup_seconds": 5, "tool_seconds": 5}
    servers = {"local": local, "remote": remote, "old": {"sse": {"url": "http://127.0.0.1:9/sse"}, "disabled": True}}
    assert {key for entry in servers.values() for key in entry} >= set(column("configuration", "Servers"))
    short = {"model": "m", "base_url": "http://127.0.0.1:9/v1", "api_key": "k"}
    llm = {**short, "provider": "llamacpp", "code_model": "c", "api": "chat", "temperature": 0}
    agent = {"description": "d", "systemPrompt": "s", "model": "m", "servers": ["local"], "allowedAgents": ["*"]}
    agent |= {"tools": "direct", "mcpServers": {}}
    assert agent.keys() == set(column("agents", "Defining one"))
    config = {"mcpServers": servers, "llm": llm, "systemPrompt": "Hi", "agents": {"mine": agent}, "agentsDir": "team"}
    config |= {"toolAllowlist": ["*"], "allow": ["label"], "limits": {}, "auditLog": False}
    assert {*config, *short, *(f"llm.{key}" for key in llm)} >= set(column("configuration", "Keys"))
    (project / "a.env").touch()
    (project / "team").mkdir()
    for each in (short, config):
        (project / "all.json").write_text(json.dumps(each))
        settings = load_settings(config=project / "all.json")
        assert settings.warnings == () and not any(server.problem for server in settings.servers.values())
    listed = codexmcp("tools", "list", "-a", "mine", "--config", "all.json", "--json")
    assert ([tool["name"] for tool in listed.json], listed.err) == (["s_label"], "")


def parameters(function):
    return inspect.signature(function).parameters.keys()


def test_the_python_apis_names():
    for name in column("python-api", "Chats and events"):
        assert issubclass(getattr(package, name), package.Event)
    for name in column("python-api", "Errors"):
        assert issubclass(getattr(package, name), package.CodexError)
    assert issubclass(package.OutcomeUnknownError, package.ToolError)
    assert parameters(Toolbox.__init__) >= set(column("llm-plugin", "The llm plugin"))
    for kind, wanted in {
        package.RunResult: "run status result stdout error exception calls",
        package.TurnResult: "status answer usage error exception",
        package.Question: "tool arguments why choices",
        package.ActionResult: "text is_error attachments",
        package.Attachment: "mime_type data",
        package.ToolDefinition: "name description parameters",
    }.items():
        assert {field.name for field in fields(kind)} | set(dir(kind)) >= set(wanted.split())
    for method, _ in table("python-api", "Opening", 1)[:-1]:
        name, *wanted = re.findall(r"(?<![=*\w])\w+", method)
        for kind in (CodexMCP, AsyncCodexMCP):
            assert list(parameters(getattr(kind, name)))[1 : len(wanted) + 1] == wanted


def test_the_python_apis_options(project):
    events = []
    options = {"servers": {"shop": {"command": "shop"}}, "folder": project, "agent": "codex-mcp", "model": "m"}
    options |= {"allow": [], "no_confirmations": False, "elicit": lambda form: None, "on_event": events.append}
    options["consent"] = lambda question: package.Answer("no", "Too dear")
    assert options.keys() == set(column("python-api", "Opening"))
    with CodexMCP(**options) as mcp:
        assert mcp.search("price")[0].keys() >= {"name", "server", "signature", "description", "read_only"}
        assert mcp.call_tool("shop__price", raw=True).keys() >= {"content", "structuredContent", "isError"}
        assert mcp.run("call_mcp_tool('shop__order')", dry_run=True).calls[0]["outcome"] == "skipped"
        with pytest.raises(package.DeclinedError, match="Too dear"):
            mcp.run("call_mcp_tool('shop__order')", check=True)
    assert any(isinstance(event, package.RunEnded) for event in events)


def test_what_snippets_may_import_and_call():
    modules = {name for _, cell in table("snippet-language", "Modules") for name in names(cell)}
    modules -= {"safe_", "StringIO", "BytesIO"}
    with CodexMCP() as mcp:
        assert len(modules) > 50 and mcp.run("".join(f"import {name}\n" for name in modules) + "1", check=True).result
        details = mcp.run("get_mcp_tool_details(['files__read_file'])[0]", check=True).result
        assert details.keys() >= {"name", "signature", "read_only", "input_schema", "output_schema", "learned_shape"}
        servers = mcp.run("list_mcp_tools(query=None, server=None, limit=8, offset=0)", check=True).result
        assert servers[0].keys() >= {"name", "tools"}


def test_results_as_json():
    code = """
import dataclasses, datetime, decimal, enum
@dataclasses.dataclass
class Point:
    x: int
class Colour(enum.Enum):
    RED = "red"
[(1, 2), {2, 1}, Point(1), Colour.RED, datetime.date(2020, 1, 2), b"a", b"\\xff", float("nan"), ValueError("no"),
 decimal.Decimal("1.5"), {(1, 2): 3}, {1: "a", "1": "b"}]"""
    wanted = [[1, 2], [1, 2], {"x": 1}, "red", "2020-01-02", "a", {"base64": "/w=="}, "NaN", "ValueError: no", "1.5"]
    assert codexmcp("run", "-", input=code).json == [*wanted, {"[1,2]": 3}, [[1, "a"], ["1", "b"]]]


def test_the_files_tools():
    given = {"write_file": {"path": "a", "content": "x"}, "read_file": {"path": "a"}, "search_files": {"pattern": "x"}}
    with CodexMCP(allow=["files__write_file"]) as mcp:
        for tool, arguments, result in reversed(table("files-server", "Tools")):
            name = names(tool)[0]
            assert mcp.describe(f"files__{name}")["input_schema"]["properties"].keys() >= set(names(arguments))
            keys = names(re.sub(r"\(.*\)", "", result))
            assert mcp.call_tool(f"files__{name}", given.get(name, {})).keys() >= set(keys)


def test_the_bundled_snippets_parameters():
    listed = {each["name"]: each["parameters"] for each in codexmcp("snippets", "list", "--json").json}
    for name, wanted, *_ in table("snippets", "Bundled snippets"):
        assert set(names(wanted)) <= set(re.findall(r"\w+", listed[names(name)[0]]))
