"""Nothing that the model chose becomes a flag, a glob or shell syntax on the line that /save prints."""

import json
import shlex
import subprocess

import pytest
from support.command import codexmcp
from support.model import call


def saved(model, code, **args):
    model.script(call("execute_mcp_snippet", code=code, args=args), "Done.")
    return codexmcp("-a", "codex-mcp", input="go\n/save job").out.splitlines()[-1]


@pytest.mark.parametrize(
    "args",
    [
        {"--allow": "*"},
        {"-a": "template", "--config": "other.json"},
        {"a=b": "c", "": "d", "$(touch made)": "*"},
        {"plain": "--no-confirmations", "other": "~ * `touch made`; touch made #'"},
    ],
)
def test_arguments_stay_arguments(model, project, args):
    line = saved(model, "def main(**given):\n    return given", **args)
    assert [word for word in shlex.split(line) if word.startswith("-")] in ([], ["--args"])
    assert json.loads(subprocess.run(["/bin/sh", "-c", line], env={}, capture_output=True).stdout) == args
    assert not (project / "made").exists()


@pytest.mark.parametrize(
    "code",
    [
        "dict(tools='*')",
        "if 1 > 2:\n    call_llm('hi', tools=['*'])",
        "call_mcp_tool('ledger__echo', {'line': 'ledger__write'})",
        "try:\n    call_mcp_tool('ledger__' + 'write', dict())\nexcept ToolError:\n    pass",
    ],
)
def test_other_text_gives_no_consent(model, ledger, code):
    assert saved(model, code).endswith(" run job@1")


@pytest.mark.parametrize(
    ("code", "args"),
    [
        ("len(result_of('input'))", {}),
        ("if 1 > 2:\n    call_llm('What is [media 3f9a2c41d0 image/png 70 bytes]?')", {}),
        ("def main(photo): return 1", {"photo": "[media 3f9a2c41d0 image/png 70 bytes]"}),
    ],
)
def test_a_snippet_that_needs_what_the_chat_was_given_is_not_saved(model, code, args):
    model.script(call("execute_mcp_snippet", code=code, args=args), "Done.")
    codexmcp("-a", "codex-mcp", "go", input="some data")
    assert "--input KEY=FILE" in codexmcp("--continue", input="/save job", code=2).err
    assert "no snippet" in codexmcp("run", "job", code=2).err.lower()


def test_a_saved_snippet_is_described_by_the_prompt_and_not_by_its_input(model):
    model.script(call("execute_mcp_snippet", code="1"), "Done.")
    codexmcp("-a", "codex-mcp", "Count them", input="private rows")
    codexmcp("--continue", input="/save job")
    listed = {each["name"]: each["description"] for each in codexmcp("snippets", "list", "--json").json}
    assert listed["job"] == "Count them"


JOB = "def main(line):\n    return call_mcp_tool('ledger__write', {'line': line})"
STORE = call("new_mcp_snippet", name="nightly", description="Writes.", code=JOB)


def test_a_snippet_that_the_model_stored_gets_its_line_and_no_older_code_is_saved(model, ledger):
    model.script(call("execute_mcp_snippet", code="'a fragment'"), STORE, "Stored.")
    codexmcp("go")
    assert "`/save nightly` prints" in codexmcp("--continue", input="/save other --alone", code=2).err
    assert "Missing argument: line" in codexmcp("--continue", input="/save nightly", code=2).err
    model.script(call("execute_mcp_snippet", name="nightly", args={"line": "a"}), "Done.")
    line = codexmcp("--continue", "--no-confirmations", input="run it\n/save nightly").out.splitlines()[-1]
    assert line.endswith(" run nightly@1 line=a --allow ledger__write")
    subprocess.run(["/bin/sh", "-c", line], env={}, check=True)
    assert ledger.lines == ["a", "a"]
    model.script(call("execute_mcp_snippet", code="'newer'"), "Done.")
    assert codexmcp("--continue", input="more\n/save other").out.endswith(" run other@1\n")


def test_a_run_with_a_write_left_out_is_not_saved(model, ledger, terminal):
    code = "for line in 'ab':\n    call_mcp_tool('ledger__write', {'line': line})"
    model.script(call("execute_mcp_snippet", code=code), "Done.")
    chat = terminal("go")
    for line in ("p", "x 2", "y"):
        chat.answer(line)
    assert (chat.ended(), ledger.lines) == (0, ["a"])
    assert "You left out a call to ledger__write" in codexmcp("--continue", input="/save job", code=2).err


def test_guards_that_never_fired_fail_the_job_when_they_do(model, ledger):
    first = """rows = call_mcp_tool('ledger__read', parse=True)
if 'é' in rows: return len(rows), rows  # To look at.
answer('Read.')"""
    second = """if 'idle' in rows:
    return 'Nothing to do.'
try:
    if len(rows) > 1:
        return {
            'many': rows}
except Exception:
    pass
answer(f'{len(rows)} rows.')"""
    model.script(*(call("execute_mcp_snippet", code=code) for code in (first, second)))
    assert "the job fails and shows it" in codexmcp(input="one\ntwo\n/save job").err
    for lines, code, said in [
        ("a\n", 0, "1 rows."),
        ("idle\n", 0, "Nothing to do."),
        ("é\n", 1, "did not expect: (1, ['é'])"),
        ("a\nb\n", 1, "did not expect: {'many': ['a', 'b']}"),
    ]:
        ledger.path.write_text(lines)
        done = codexmcp("run", "job", code=code)
        assert said in done.out + done.err
