import signal
from importlib.util import find_spec
from pathlib import Path

import pytest
from support.batches import WRITE, column, each, items, only_batch, started, until
from support.command import codexmcp
from support.pages import examples

ALLOW = "--allow", "ledger__write"


def test_a_batch_from_a_pipe_is_listed_shown_and_resumed(ledger, home):
    Path("job.py").write_text(WRITE)
    done = codexmcp("run", "job.py", "pause=0", "--each", "-", *ALLOW, input="line\na\n!b\nc,d\n", code=1)
    batch = only_batch(home)
    assert items(done.out)[0] == {
        "item": 1,
        "batch": batch,
        "run": f"r{batch[1:]}-1",
        "status": "completed",
        "result": "a",
        "error": None,
    }
    assert column(done.out, "status")[1:] == ["failed", "failed"] and "Item 3: Line 4: It has a value" in done.err
    assert "1 of 3 completed, 2 failed" in done.err and f"--resume {batch}" in done.err and "\x1b" not in done.err
    (row,) = codexmcp("runs", "list").out.splitlines()
    assert row.startswith(batch) and row.endswith("failed  job  batch: 1 of 3 completed")
    assert f"2  failed    r{batch[1:]}-2" in codexmcp("runs", "show", batch).out
    shown = codexmcp("runs", "show", batch, "--json").json
    assert (shown["failed"], [failure["item"] for failure in shown["failures"]]) == (2, [2, 3])
    ledger.mend()
    assert column(codexmcp("run", "--resume", batch, *ALLOW, code=1).out, "result") == ["a", "!b", None]
    assert ledger.lines == ["a", "!b"]


def test_nothing_is_repeated_after_a_kill_or_by_a_second_resume(ledger, home):
    with started(*each("a", {"line": "b", "pause": 100}, "c"), *ALLOW) as process:
        until(lambda: "b" in ledger.lines)
        resume = "run", "--resume", (batch := only_batch(home)), *ALLOW
        assert f"Batch {batch} is in use" in codexmcp(*resume, code=2).err
        process.kill()
    Path("rows.jsonl").unlink()
    _, doubtful, last = items(codexmcp(*resume, code=4).out)
    assert f"--resume {doubtful['run']}" in doubtful["error"] and last["result"] == "c"
    codexmcp("run", "--resume", doubtful["run"], "--skip", "1")
    assert column(codexmcp(*resume).out, "status") == ["completed"] * 3 and ledger.lines == ["a", "b", "c"]


def test_ctrl_c_lets_the_item_under_way_end(ledger):
    code = WRITE.replace("    return", "    while 'go' not in await call_mcp_tool('ledger__read'): pass\n    return")
    with started(*each("a", "b", code=code), *ALLOW) as process:
        until(lambda: ledger.count("read"))
        process.send_signal(signal.SIGINT)
        assert any(line.startswith("Stopping") for line in process.stderr)
        ledger.path.write_text("go\n")
        assert "1 of 2 completed, 1 left" in process.stderr.read() and process.wait() == 130
        assert column(process.stdout.read(), "result") == ["a"] and ledger.lines == ["go", "a"]


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["job.py", "--each", "missing.csv"], "Cannot read missing.csv"),
        (["job.py", "--each", "rows.jsonl", "--skip", "1"], "--skip is for one run"),
        (["job.py", "--each", "rows.jsonl", "--resume", "r0123456789"], "takes the id of a batch"),
        (["-", "--each", "-"], "cannot hold both"),
        (["job.py", "--jobs", "2"], "--jobs goes with --each"),
    ],
)
def test_bad_usage_is_one_line_and_leaves_no_batch(words, says, home):
    each("a")
    done = codexmcp("run", *words, code=2)
    assert says in done.err and done.err.count("\n") == 1 and not list(home.glob("runs/*"))


@pytest.mark.skipif(find_spec("ray") is not None, reason="the ray extra is installed")
def test_a_missing_ray_extra_is_named():
    assert "pip install '.[ray]'" in codexmcp(*each("a"), "--ray", "local", code=2).err


def test_the_example_in_the_manual(project):
    (project / "greet.py").write_text(examples("batches.md")[0])
    (project / "people.csv").write_text(examples("batches.md", "csv")[0])
    done = codexmcp(*examples("batches.md", "sh")[0].split()[1:])
    assert column(done.out, "result") == column(examples("batches.md", "json")[0], "result")
    assert (project / "Ada.txt").read_text() == "Hello, Ada! Hello, Ada! "
