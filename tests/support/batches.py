"""What the tests of batches share."""

import json
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from support.command import COMMAND

WRITE = """
async def main(line: str, pause: float = 0):
    return await call_mcp_tool("ledger__write", {"line": line, "pause": pause})
"""


def each(*rows, code=WRITE):
    """Saves the snippet and its rows, and gives the words that run them. A text stands for {"line": text}."""
    Path("job.py").write_text(code)
    lines = (json.dumps({"line": row} if isinstance(row, str) else row) for row in rows)
    Path("rows.jsonl").write_text("".join(f"{line}\n" for line in lines))
    return "run", "job.py", "--each", "rows.jsonl"


def items(out):
    return [json.loads(line) for line in out.splitlines()]


def column(out, key):
    return [item[key] for item in items(out)]


def only_batch(home):
    (path,) = home.glob("runs/b*.jsonl")
    return path.stem


def until(condition):
    deadline = time.monotonic() + 150
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def started(*words, command=COMMAND):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, *words], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()
