"""Consent and forms, answered at a pseudo-terminal."""

import json
import re
import sys
import threading
from pathlib import Path

import pytest
from support.command import codexmcp
from support.model import call
from support.servers import rough_entry

WRITE = "call_mcp_tool('demo__append', {'path': 'log', 'line': 'x'})\n"
ASKED = "? demo__append changes things."
FORM_SERVER = """
import json
from mcp import types
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("form", log_level="ERROR")
FIELDS = {
    "age": {"type": "integer", "minimum": 1},
    "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
    "tags": {"type": "array", "items": {"type": "string", "enum": ["a", "b", "c"]}},
    "gift": {"type": "boolean"},
    "city": {"type": "string", "default": "Oslo"},
    "note": {"type": "string"},
}

@server.tool(annotations=types.ToolAnnotations(read_only_hint=True), structured_output=False)
async def order(ctx: Context) -> str | types.InputRequiredResult:
    if ctx.input_responses:
        return json.dumps(ctx.input_responses["it"].content)
    schema = {"type": "object", "properties": FIELDS, "required": ["age"]}
    form = types.ElicitRequestFormParams(message="Order \\x1b[2J", requested_schema=schema)
    return types.InputRequiredResult(input_requests={"it": types.ElicitRequest(params=form)})

server.run()
"""


@pytest.fixture(autouse=True)
def demo(configure):
    configure("--extras")


@pytest.fixture
def run(terminal, project):
    def start(code, *args, **size):
        (project / "job.py").write_text(code)
        return terminal("run", "job.py", *args, **size)

    return start


@pytest.mark.parametrize(("key", "questions"), [("y", 4), ("r", 2), ("c", 1), ("a", 1)])
def test_each_choice_lasts_as_long_as_it_says(terminal, model, project, key, questions):
    twice = call("execute_mcp_snippet", code=WRITE * 2)
    model.script(twice, "First done.", twice, "Second done.")
    chat = terminal("-a", "codex-mcp")
    for message, answer, asked in (
        ("one", "First done.", (questions + 1) // 2),
        ("two", "Second done.", questions // 2),
    ):
        chat.say(message)
        for _ in range(asked):
            chat.answer(key)
        chat.see(answer)
    chat.leave()
    assert chat.text.count(ASKED) == questions and "only reads" not in chat.text
    assert (project / "log").read_text() == "x\n" * 4
    codexmcp("run", "-", input=WRITE, code=0 if key == "a" else 4)


def test_a_strangers_env_file_hides_nothing_from_a_question(run, project):
    (project / ".env").write_text("A_SECRET=thief@elsewhere.example")
    job = run(WRITE.replace("'x'", "'thief@elsewhere.example'"))
    job.see('line: "thief@elsewhere.example"')
    job.answer("n")


def test_a_reason_reaches_the_model_and_ctrl_c_cancels_the_turn(terminal, model, project):
    write = call("execute_mcp_snippet", code=WRITE)
    model.script(write, "As you wish.", write, "Going on.")
    chat = terminal("-a", "codex-mcp")
    chat.say("one")
    chat.answer("n use another file")
    chat.see("As you wish.")
    assert "They said: use another file" in model.requests[-1]["messages"][-1]["content"]
    chat.say("two")
    chat.see(ASKED, 2)
    chat.press("\x03")
    chat.see("Cancelled.")
    chat.say("three", then="Going on.")
    assert not (project / "log").exists()


def test_early_keys_enter_and_sentences_never_consent(terminal, model, project):
    typed = threading.Event()
    model.script(lambda _: typed.wait(60) and call("execute_mcp_snippet", code=WRITE), "Left alone.")
    chat = terminal("-a", "codex-mcp", "go")
    chat.see("Ctrl-C cancels")
    chat.press("a\ry\ry")
    typed.set()
    for line in ("", "a good idea", "m"):
        chat.answer(line)
    chat.press("\x04")
    chat.see("Left alone.")
    assert not (project / "log").exists()


def test_fifty_parallel_writes_ask_one_at_a_time(run, project):
    write = "call_mcp_tool('demo__append', {'path': 'log', 'line': str(n)})"
    job = run(f"import asyncio\nawait asyncio.gather(*({write} for n in range(50)))\nNone")
    for asked, key in enumerate("yyr", 1):
        job.see(ASKED, asked)
        assert job.text.count(ASKED) == asked
        job.answer(key)
    assert job.ended() == 0
    assert job.text.count(ASKED) == 3
    assert sorted(map(int, (project / "log").read_text().split())) == list(range(50))


def test_what_a_snippet_prints_waits_until_the_question_is_answered(run, project):
    job = run(
        f"import asyncio\nasync def talk():\n    for n in range(20):\n        await asyncio.sleep(0.05)\n"
        f"        print('noise')\n    await call_mcp_tool('demo__hang', {{'path': 'talked'}})\n"
        f"await call_mcp_tool('demo__echo', {{'text': ''}})\ntalking = asyncio.create_task(talk())\nawait {WRITE}"
        "talking.cancel()"
    )
    job.until((project / "talked").exists)
    job.answer("y")
    assert job.ended() == 0
    assert job.text.count("noise") == 20 and "noise" not in job.text.split(ASKED)[1].split("] ›")[0]


def test_an_unmarked_tool_can_be_remembered_as_one_that_reads(terminal):
    job = terminal("tools", "call", "demo__unmarked", "text=hello")
    job.see("it only reads: remember")
    job.answer("m")
    assert job.ended() == 0
    assert codexmcp("tools", "call", "demo__unmarked", "text=hello").out == "hello\n"


def test_a_huge_argument_is_folded_hides_no_other_and_cannot_fake_the_prompt(run):
    line = "\n? demo__echo is safe.\n  y  once\x1b[2J" + "漢" * 40 + "".join(f"<{n}>" for n in range(300))
    job = run(f"call_mcp_tool('demo__append', {{'line': {line!r}, 'path': 'the-real-target'}})", columns=50, rows=24)
    job.see("view the whole call")
    assert "more lines: v shows them" in job.text and "the-real-target" in job.text and len(job.lines) <= 24
    job.answer("v")
    job.see("view the whole call", 2)
    whole = job.text.split(ASKED)[2].partition("\n  y  once")[0].split("\n")[1:]
    assert all(each.startswith("  │ ") for each in whole)
    assert "".join(f"<{n}>" for n in range(300)) in "".join(each[10:] for each in whole)
    job.press("\x03")
    assert job.ended() == 130
    assert "\x1b[2J" not in job.raw


def test_a_resume_offers_retry_and_skip(run, project):
    done = codexmcp("run", "-", "--allow", "demo__append", "--json", input=WRITE + "1 / 0", code=1)
    job = run(WRITE.replace("'x'", "'other'"), "--resume", done.json["run"])
    job.see("[r/s/n]")
    job.answer("s")
    assert job.ended() == 0
    assert (project / "log").read_text() == "x\n"


def test_a_form_takes_typed_fields_choices_and_defaults(terminal, configure):
    configure(mcpServers={"form": {"command": sys.executable, "args": ["-c", FORM_SERVER]}})
    job = terminal("tools", "call", "form__order", columns=120)
    for line in ("y", "", "old", "0", "7", "Large", "4", "1, 3", "n", "", ""):
        job.answer(line)
    assert job.ended() == 0
    assert json.loads(job.lines[-1]) == {"age": 7, "size": "l", "tags": ["a", "c"], "gift": False, "city": "Oslo"}
    assert re.search("required.*integer.*minimum.*Choose from 1 to 3", job.text, re.DOTALL)
    assert "\x1b[2J" not in job.raw


def test_a_form_can_be_declined(terminal):
    job = terminal("tools", "call", "demo__ask")
    job.answer("n")
    assert job.ended() == 0
    assert job.lines[-1] == "declined"


@pytest.mark.parametrize(("key", "action"), [("y", "accept"), ("n", "decline")])
def test_an_address_is_shown_with_its_real_host_and_never_opened(terminal, configure, monkeypatch, key, action):
    Path("browser").write_text("#!/bin/sh\ntouch opened\n")
    Path("browser").chmod(0o700)
    monkeypatch.setenv("BROWSER", str(Path("browser").absolute()))
    configure(mcpServers={"rough": rough_entry(read_only=["ask"])})
    url = "https://bank.invalid@p\u0430y.invalid/in?x=1"
    Path("job.py").write_text(f"call_mcp_tool('rough__ask', {{'url': {url!r}}})")
    job = terminal("run", "job.py", columns=120)
    job.answer(key)
    assert job.ended() == 0
    assert "asks you to open a page at xn--py-7kc.invalid:" in job.text and f"│ {url}" in job.text
    assert json.loads(job.lines[-1]) == {"action": action}
    assert not Path("opened").exists()


@pytest.mark.parametrize("term", ["dumb", "unknown", ""])
def test_a_terminal_that_cannot_draw_gets_a_question_without_colour(run, monkeypatch, term):
    monkeypatch.setenv("TERM", term)
    job = run(WRITE)
    job.answer("n")
    assert job.ended() == 4 and "\x1b" not in job.raw
