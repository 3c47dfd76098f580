import json
import signal
import subprocess
import sys

import pytest
from support.command import COMMAND, codexmcp
from support.runtimes import typed

TYPED = """
from typing import Literal
def main(text: str, count: int = 0, rate=0.5, on=False, tags: list[str] = [], extra: dict | None = None,
         size: Literal[1, "2"] = 1, limit: int | None = 3, anything=None):
    return [text, count, rate, on, tags, extra, size, limit, anything]
"""


def test_arguments_take_their_parameters_types():
    pairs = (
        "text=007=é",
        "count=-3",
        "rate=2",
        "on=Yes",
        'tags=["a"]',
        'extra={"k":1}',
        "size=2",
        "limit=null",
        "anything=1",
    )
    assert codexmcp("run", "-", *pairs, input=TYPED).json == ["007=é", -3, 2.0, True, ["a"], {"k": 1}, "2", None, "1"]
    assert codexmcp("run", "-", "count=1", "--args", '{"text": "a"}', input=TYPED).json[:2] == ["a", 1]


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([], "Missing argument: text"),
        (["text=a", "cuont=1"], "no parameter 'cuont'. Did you mean 'count'?"),
        (["text=a", "count=many"], "count must be of type integer, not 'many'"),
        (["text=a", "count=1.5"], 'count: 1.5 is not of type "integer"'),
        (["text=a", "rate=nan"], "rate must be of type number, not 'nan'"),
        (["text=a", "tags=a,b"], 'tags must be a JSON list such as ["a","b"]'),
        (["text=a", "text=b"], "given twice"),
        (["text"], "is not KEY=VALUE"),
        (["--args", "[]"], "must be a JSON object"),
        (["text=a", "--skip", "1"], "go with a run to resume"),
        (["text=a", "-a", "codex"], "There is no agent 'codex'. Did you mean 'codex-mcp'?"),
        (["--resume", "../x"], "no journal of run"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(words, says):
    done = codexmcp("run", "-", *words, input=TYPED, code=2)
    assert says in done.err and done.err.count("\n") == 1 and not done.out


def test_arguments_that_nothing_takes_are_an_error():
    assert "Nothing takes the argument 'a'" in codexmcp("run", "-", "a=1", input="1", code=2).err


@pytest.mark.parametrize(
    ("code", "status", "exit_code"),
    [
        ("print('hi')\n{1}", "completed", 0),
        ("print('hi')\n1 / 0", "failed", 1),
        ("print('hi')\ndef f(): f()\nf()", "limit", 3),
        ("print('hi')\ncall_mcp_tool('files__write_file', {'path': 'a', 'content': ''})", "declined", 4),
    ],
)
def test_json_is_one_object_whatever_the_outcome(code, status, exit_code):
    found = codexmcp("run", "-", "--json", input=code, code=exit_code).json
    assert list(found) == ["run", "status", "result", "stdout", "stderr", "error", "calls", "usage"]
    assert (found["status"], found["stdout"], found["result"]) == (status, "hi\n", None if exit_code else [1])
    assert codexmcp("runs", "list", "--json").json[0]["status"] == status
    assert code in codexmcp("runs", "show", found["run"]).out


def test_json_is_given_for_a_run_that_never_began():
    found = codexmcp("run", "workspace-reprot", "--json", code=2).json
    assert found["status"] == "failed" and "Did you mean 'workspace-report'?" in found["error"]
    assert "--bogus" in codexmcp("run", "x", "--bogus", "--json", code=2).json["error"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run_and_says_how_to_go_on(ledger, project, number):
    (project / "job.py").write_text('call_mcp_tool("ledger__write", {"line": "a"})\nprint("go")\nwhile True: pass')
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([*COMMAND, "run", "job.py", "--allow", "write"], **pipes) as host:
        assert host.stdout.readline() == "go\n"
        host.send_signal(number)
        errors = host.communicate()[1]
    assert host.returncode == 130
    assert "1 × ledger__write" in errors and "--resume r" in errors


def test_resume_keeps_the_arguments_and_takes_decisions(ledger):
    code = 'def main(last: str):\n    [call_mcp_tool("ledger__write", {"line": line}) for line in ("a", "die", last)]'
    run = codexmcp("run", "-", "last=z", "--allow", "write", "--json", input=code, code=1).json["run"]
    assert "--retry 2" in codexmcp("run", "--resume", run, "--allow", "write", code=4).err
    codexmcp("run", "--resume", run, "--allow", "write", "--skip", "2")
    assert ledger.lines == ["a", "die", "z"]


def test_a_dry_run_says_when_it_is_incomplete(ledger):
    done = codexmcp("run", "-", "--dry-run", input='call_mcp_tool("ledger__write", {"line": "a"})[0]', code=1)
    assert 'ledger__write {"line":"a"}' in done.err and "The preview is incomplete" in done.err


def test_output_is_never_cut_and_errors_cannot_drive_the_terminal(project):
    (project / "job.py").write_bytes('\ufeffprint("é" * 100_000, end="")\r\n"\\x1b[2J"\r\n'.encode())
    assert codexmcp("run", "job.py").out == "é" * 100_000 + "\n\x1b[2J\n"
    assert "ValueError: \\x1b[2J" in codexmcp("run", "-", input='raise ValueError("\\x1b[2J")', code=1).err
    assert codexmcp("run", "-", input='["\\ud800"]').json == ["\ud800"]


def test_the_files_server_is_not_the_default_in_the_home_folder(home):
    assert "not started by default" in codexmcp("run", "workspace-report", cwd=home.parent, code=1).err


def test_a_model_that_is_missing_is_named_with_its_remedy(monkeypatch):
    assert "127.0.0.1:9" in codexmcp("-a", "codex-mcp", "hi", code=1).err
    monkeypatch.delenv("OPENAI_BASE_URL")  # With no key, no request is made.
    assert "OPENAI_API_KEY" in codexmcp("-a", "codex-mcp", "hi", code=2).err
    assert "OPENAI_API_KEY" in codexmcp("run", "-", input="call_llm('hi')", code=2).err


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["snipets", "list"], "Did you mean 'snippets'?"),
        (["rnu", "x", "--dry-run"], "Did you mean 'run'?"),
        (["docter"], "Did you mean 'doctor'?"),
        (["--json", "runs"], "Options follow the subcommand"),
        (["count", "files"], "put it in quotes"),
        (["-", "--prompt", "a"], "--prompt"),
    ],
)
def test_a_mistyped_command_is_not_sent_to_the_model(model, words, says):
    assert says in codexmcp(*words, code=2).err
    assert model.requests == []


@pytest.mark.parametrize(
    "words", [["--help"], ["snippets", "list"], ["servers", "list"], ["agents", "list"], ["runs", "list"], ["prompts"]]
)
def test_help_and_listings_import_nothing_heavy(words):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *words], capture_output=True, text=True, check=True
    )
    assert not {"mcp", "openai", "pydantic", "rich"} & {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }
    if words != ["--help"]:
        assert all("name" in row for row in json.loads(codexmcp(*words, "--json").out))


def test_a_run_over_stdio_imports_no_server_http_or_model_code(configure):
    configure()
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "run", "-"]
    done = subprocess.run(command, input="call_mcp_tool('demo__add', dict(a=1, b=2))", capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "3" in done.stdout and "mcp.client.session" in imported
    assert not {"mcp.server.lowlevel", "httpx2", "openai", "codexmcp.agent.loop"} & imported


def test_an_empty_file_is_not_a_job_that_worked():
    assert "The snippet is empty" in codexmcp("run", "-", input="\n# nothing\n", code=1).err


def test_piped_text_goes_with_the_prompt_and_an_idle_pipe_is_not_waited_for(model):
    model.respond = lambda body: typed(body["messages"][-1])
    sent = codexmcp("Review this", input="a diff\n").out
    assert sent.startswith("Review this\n\n") and "\na diff\n" in sent
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "Hello there"], text=True, **pipes) as host:
        assert host.stdout.read() == "Hello there\n" and "not sent" in host.stderr.read()


def test_stderr_and_logging_stay_out_of_a_pipe():
    code = "import logging, sys\nprint('a', file=sys.stderr)\nlogging.warning('b')\n{'n': 1}"
    done = subprocess.run([*COMMAND, "run", "-"], input=code, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ('{"n": 1}\n', "a\nWARNING:root:b\n")


@pytest.mark.parametrize(
    ("parameter", "content", "value"),
    [
        ("data: str", "\ufeffé\r\n".encode(), "é\r\n"),
        ("data", b"007", "007"),
        ("data: list[int]", "\ufeff[1, 2]\r\n".encode(), [1, 2]),
        ("data: int", b"7\n", 7),
        ("data: bytes", b"\xef\xbb\xbf\0\xff", b"\xef\xbb\xbf\0\xff"),
        ("data: bytes, /", b"", b""),
        ("data: bytes | None = None", b"YQ==", b"YQ=="),
        ("data: 'bytes' = b''", b"a", b"a"),
        ("*, data: Annotated[Optional[bytes], 'a file']", b"a", b"a"),
    ],
)
def test_input_takes_its_parameters_type(project, parameter, content, value):
    (project / "job.py").write_text(f"from typing import *\ndef main({parameter}):\n    return repr(data)")
    (project / "a=b").write_bytes(content)
    assert codexmcp("run", "job.py", "--input", "data=a=b").out == f"{value!r}\n"


def test_a_decorated_main_gets_bytes():
    code = "def wrap(inner): return lambda **given: inner(**given)\n@wrap\ndef main(data: bytes): return list(data)"
    assert codexmcp("run", "-", "data=AP8=", input=code).json == [0, 255]


def test_input_from_stdin_is_there_for_a_resume(project):
    code = "def main(data: bytes, text: str, parts: int):\n    return [len(data) // parts, data[:1].hex(), text]"
    (project / "job.py").write_text(code)
    (project / "note").write_text("first")
    words = "run", "job.py", "parts=0", "--input", "data=-", "--input", "text=note", "--json"
    run = codexmcp(*words, input="a" * 20_000_000, code=1).json["run"]
    (project / "note").unlink()
    assert codexmcp("run", "--resume", run, "parts=2").json == [10_000_000, "61", "first"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("job.py --input text=latin", "`text: bytes`"),
        ("job.py --input text=wide", "not UTF-8"),
        ("job.py --input txet=latin", "Did you mean 'text'?"),
        ("job.py --input text=gone", "Cannot read gone"),
        ("job.py --input text=.", "Is a directory"),
        ("job.py --input latin", "not KEY=VALUE"),
        ("job.py --input data=latin data=YQ==", "given twice"),
        ("job.py --input data=- --input text=-", "already in use"),
        ("- --input data=-", "already in use"),
        ("job.py data=report.xlsx", "--input data=FILE"),
        ("job.py --input rows=rows", "line 2 column 2"),
        ("broken.py --input data=latin", "SyntaxError"),
    ],
)
def test_bad_input_gets_its_reason(project, words, message):
    (project / "job.py").write_text("def main(text: str = '', data: bytes = b'', rows: list = []): ...")
    (project / "rows").write_text("[1,\n2,]")
    (project / "broken.py").write_text("def main(data: bytes")
    (project / "latin").write_bytes(b"caf\xe9")
    (project / "wide").write_bytes("cafe".encode("utf-16-le"))
    assert message in codexmcp("run", *words.split(), code=2).err
