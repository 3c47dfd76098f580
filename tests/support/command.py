"""Runs the real `codexmcp` command."""

import json
import subprocess
import sys
from dataclasses import dataclass

COMMAND = [sys.executable, "-m", "codexmcp"]


@dataclass
class Done:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def codexmcp(*args, input="", code=0, **options):
    """Checks the exit code, unless `code` is None, and that no traceback of ours is shown."""
    done = subprocess.run([*COMMAND, *map(str, args)], input=input.encode(), capture_output=True, **options)
    result = Done(done.returncode, done.stdout.decode(), done.stderr.decode())
    assert 'codexmcp/cli/main.py", line' not in result.err, result.err
    assert code is None or result.code == code, result
    return result
