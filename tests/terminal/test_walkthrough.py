"""docs/walkthrough.md from start to end, with the published git server. Only the model is scripted."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support.guides import Reader, blocks, snippet_in
from support.model import call

PAGE = "walkthrough.md"


def act_out(chat, reader, model, transcript):
    """Types what the page types, has the model send the page's snippet, and compares the screen with the page.

    It yields each answer while its question is open.
    """
    message = re.match(r"› (.*)", transcript)[1]
    turns = chat.text.count("1 request")
    model.script(call("execute_mcp_snippet", code=snippet_in(transcript)))
    chat.say(message)
    for answer in re.findall(r"\] › (.*)", transcript):
        chat.until(lambda: chat.lines[-1].endswith("] ›"))
        yield answer
        chat.answer(answer)
    chat.see("1 request", turns + 1)
    chat.ready()
    reader.compare(f"...\n{transcript}...\n", chat.text + "\n")


def git(*words):
    return subprocess.run(["git", *words], capture_output=True, text=True, check=True).stdout


def test_from_a_first_chat_to_cron(terminal, model, monkeypatch):
    user, programs = Path.home(), Path(sys.executable).parent
    notes = user / "notes"
    monkeypatch.delenv("CODEXMCP_HOME")  # The reader has the default one, within the temporary HOME.
    monkeypatch.delenv("CODEXMCP_MODEL")
    monkeypatch.setenv("PATH", f"{programs}{os.pathsep}{os.environ['PATH']}")
    (user / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    reader = Reader(PAGE)
    reader.names = {"/home/you/codexmcp/.venv/bin": str(programs), "/home/you": str(user)}

    _install, practice, doctor = blocks(PAGE, "1. Set up")
    reader.do(practice)
    monkeypatch.chdir(notes)
    reader.do(doctor)
    assert not model.requests

    chat = terminal(columns=400)
    [first] = blocks(PAGE, "2. Have a first chat")
    assert list(act_out(chat, reader, model, first.text)) == []
    chat.leave()

    reader.follow("3. Add a server")

    chat = terminal(columns=400)
    question, review = blocks(PAGE, "4. Review a change")
    changed = [git("diff", "--name-only") for _ in act_out(chat, reader, model, f"{question.text}...\n{review.text}")]
    assert changed == ["", ""] and git("diff", "--name-only") == "plan.md\nshopping.md\n"

    job, save = blocks(PAGE, "5. Save a job")
    assert list(act_out(chat, reader, model, job.text)) == ["y", "y"]
    chat.say(re.match(r"› (.*)", save.text)[1], then="Stored")
    reader.compare(f"...\n{save.text}...\n", chat.text + "\n")
    chat.leave()

    crontab, log, runs = blocks(PAGE, "6. Run it from cron")
    line = crontab.text.split(maxsplit=5)[-1]
    assert line.startswith(save.text.splitlines()[-1])
    (notes / "plan.md").write_text("The venue is booked.\n")
    # Cron sets HOME. PYTHONPATH, if there is one, says which checkout is under test.
    kept = [f"{name}={os.environ[name]}" for name in ("HOME", "PYTHONPATH") if name in os.environ]
    for _ in range(2):
        subprocess.run(["env", "-i", *kept, "/bin/sh", "-c", reader.real(line)], cwd=user, input=b"", check=True)
    reader.do(log)
    reader.do(runs)
    assert re.fullmatch(r"(Notes of [\d-]{10}\n){2}Start the notes\n", git("log", "--format=%s"))
    assert git("status", "--short") == "" and len(model.requests) == 3
