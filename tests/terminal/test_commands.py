"""Slash commands, given through a pipe."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from support.command import codexmcp
from support.demo_server import DEMO
from support.model import call

SECRET = "sk-live-0123456789abcdef"
JOB = '''"""Log a line."""
def main(line: str, times: int = 1):
    for _ in range(times):
        call_mcp_tool("demo__" + "append", {"path": "log", "line": line})
    if times > 5:
        call_mcp_tool("demo__unmarked", {"text": "many"})
    return call_mcp_tool("demo__echo", {"text": "logged"})
'''


def chat(*lines, args=("-a", "codex-mcp"), **options):
    return codexmcp(*args, input="\n".join(lines), **options)


def as_cron_reads(line):
    command = re.match(r"(?:\\.|[^%])*", line)[0]
    return re.sub(r"\\([%\\])", r"\1", command)


def test_listings(model, configure):
    configure(mcpServers={"demo": DEMO, "off": {**DEMO, "disabled": True}, "gone": {"command": "no-such-program"}})
    done = chat("/help", "/tools add", "/servers", "/snippets todo", "/agents", args=("-a", "orchestrator"))
    for row in (
        "/save NAME",
        "demo__add +reads",
        "demo +stdio +8 tools",
        "off +stdio +disabled",
        "gone +stdio +failed",
    ):
        assert re.search(f"^{row}", done.out, re.MULTILINE), done.out
    assert "find-todos" in done.out and "orchestrator (this chat)" in done.out and "no-such-program" in done.err
    assert not model.requests


def test_model_usage_and_clear(model):
    model.script("One.", call("call_agent", name="codex-mcp", task="x"), "Two.", "Three.")
    done = chat("first", "/clear", "/model other", "second", "/usage", "/quit", "never", args=("-a", "orchestrator"))
    assert [request["model"] for request in model.requests] == ["scripted", "other", "other", "other"]
    assert "first" not in json.dumps(model.requests[1]["messages"][1:])
    assert "400 tokens in (160 cached) · 40 out · 4 requests" in done.out


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("/tols", "Did you mean /tools?"),
        ("/save x", "nothing to save"),
        ("/run", "Usage: /run NAME"),
        ("/run 'open", "No closing quotation"),
        ("/run find-todo", "find-todos"),
        ("/run -", "a snippet's name"),
        ("/clear all", "takes no arguments"),
    ],
)
def test_a_wrong_command_gets_advice_and_is_not_sent(model, line, advice):
    assert advice in chat(line, code=2).err
    assert not model.requests


def test_run_passes_the_gate(model, configure, project):
    configure()
    codexmcp("snippets", "add", "job", input=JOB)
    done = chat("/run job line=a --dry-run", "/run job 'line=a b'", code=4)
    assert "1 call was not made.\n  call 1: demo__append" in done.err and "--allow demo__append" in done.err
    assert chat("/run job 'line=a b' times=2", args=("--allow", "demo__*")).out == "logged\n"
    assert (project / "log").read_text() == "a b\n" * 2


def test_an_agents_command_takes_options_and_sees_saved_state(model):
    notes = "for text in 'ab':\n    call_mcp_tool('example__add_note', {'text': text})"
    model.script(call("execute_mcp_snippet", code=notes), "Kept.")
    codexmcp("-a", "example", "--allow", "example__*", "keep notes")
    done = chat("/notes --last 1 --count-calls", "/notes --last many", "/notes --help", args=("--continue",), code=2)
    assert done.out.startswith("- b\n2 tool calls so far.\n/notes [--last LAST] [--count-calls]")
    assert "valid integer" in done.err


def test_state_that_a_command_changes_is_saved(model, home):
    (folder := home / "agents" / "counter").mkdir(parents=True)
    (folder / "agent.jsonc").write_text("{}")
    (folder / "agent.py").write_text(
        "from dataclasses import dataclass\nfrom codexmcp import command\n"
        "@dataclass\nclass State:\n    total: int = 0\n"
        "@command\ndef add(state, amounts: list[int]):\n    state.total += sum(amounts)\n    return state.total"
    )
    assert chat("/add 1 2", args=("-a", "counter")).out == "3\n"
    assert chat("/add 4", args=("--continue",)).out == "7\n"


@pytest.mark.parametrize("text", ["100% it's \\\\ \\% $HOME", "two\nlines\\ 5%"])
def test_the_saved_line_works_from_cron(model, project, tmp_path, monkeypatch, text):
    (program := tmp_path / "demo-server").write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, *DEMO['args']])}")
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("DEMO_TOKEN", SECRET)
    monkeypatch.setenv("IDLE_TOKEN", "only-for-the-idle-one")
    (folder := project / "50% o'clock").mkdir()
    servers = {
        "demo": {"command": "demo-server", "env": {"TOKEN": "${DEMO_TOKEN}"}},
        "idle": {**DEMO, "env": {"TOKEN": "${IDLE_TOKEN}"}},
    }
    (folder / "my.json").write_text(
        json.dumps({"mcpServers": servers, "agents": {"clerk": {"servers": ["demo", "idle"]}}})
    )
    model.script(
        call("execute_mcp_snippet", code=JOB, args={"line": text}), call("execute_mcp_snippet", code="1 / 0"), "Done."
    )
    done = chat("log it", "/save job", args=("-a", "clerk", "--config", "my.json", "--no-confirmations"), cwd=folder)
    line = done.out.splitlines()[-1]
    assert line.endswith("-a clerk --allow demo__append --allow demo__unmarked") and " job@1 " in line
    assert done.err.endswith(": DEMO_TOKEN\n") and SECRET not in done.out + done.err

    codexmcp("snippets", "edit", "job", "-", input="'a later revision'")
    for command in (line, as_cron_reads(line)):
        ran = subprocess.run(["/bin/sh", "-c", command], env={"DEMO_TOKEN": SECRET}, cwd="/", capture_output=True)
        assert (ran.returncode, ran.stdout) == (0, b"logged\n"), ran
    assert (folder / "log").read_text() == f"{text}\n" * 3
    assert codexmcp("snippets", "show", "job@1", "--json").json["description"] == "Log a line."


def test_save_refuses_a_taken_name_and_names_the_models_variables(model):
    model.script(call("execute_mcp_snippet", code="call_llm('hi')"), "Hello.", "Done.")
    done = chat("go", "/save find-todos", "/save mine", "/save mine", code=2)
    assert done.err.count("is taken") == 2
    assert "exported: OPENAI_BASE_URL\n" in done.err and " CODEXMCP_MODEL=scripted " in done.out


def test_save_allows_the_writes_of_a_snippet_that_it_may_run(model, configure):
    configure()
    codexmcp("snippets", "add", "inner", input="call_mcp_tool('demo__append', {'path': 'log', 'line': 'x'})")
    model.script(call("execute_mcp_snippet", code="if 1 > 2:\n    run_snippet('inner')"), "Done.")
    assert chat("go", "/save outer").out.endswith(" run outer@1 --allow demo__append\n")


def test_save_allows_the_writes_of_the_helpers_that_it_uses(model, configure, project):
    configure()
    (project / "snippets").mkdir()
    (project / "snippets/_log.py").write_text(
        "def log():\n    call_mcp_tool('demo__append', {'path': 'a', 'line': 'x'})"
    )
    codexmcp("trust")
    model.script(call("execute_mcp_snippet", code="from _log import log\nif 1 > 2:\n    log()"), "Done.")
    assert chat("go", "/save outer").out.endswith(" run outer@1 --allow demo__append\n")
