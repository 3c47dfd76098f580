"""What every section gets: a temporary home, a scripted model on loopback, and timing that checks the answer."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from statistics import median
from unittest.mock import patch

from benchmarks.report import Report
from tests.support.model import ScriptedModel

CODEXMCP = str(Path(sys.executable).with_name("codexmcp"))
BARE_PYTHON = [sys.executable, "-I", "-S", "-c", ""]
_SERVER = str(Path(__file__).with_name("server.py"))
# No key or setting of the user's gets through. Nor does PYTHONDONTWRITEBYTECODE, which would slow every start.
_INHERITED = ("PATH", "LANG", "LC_ALL", "TMPDIR", "LD_LIBRARY_PATH")


def server(*arguments):
    """A config entry for the trivial stdio server."""
    return {"command": sys.executable, "args": ["-I", "-S", _SERVER, *map(str, arguments)]}


def catalog_servers(catalog, results=None):
    """A config entry for each server of a catalog. `results` holds canned results by server and tool."""
    folder, entries = Path(tempfile.mkdtemp(dir=Path.home())), {}
    for number, (name, tools) in enumerate(catalog.items()):
        path = folder / f"{number}.json"
        path.write_text(json.dumps({"tools": tools, "results": (results or {}).get(name, {})}))
        entries[name] = server("catalog", path)
    return entries


def expect(wanted, output):
    if str(wanted) not in str(output):
        sys.exit(f"Wrong answer: {wanted!r} is not in {str(output)[-2000:]!r}")


def output_of(argv, stdin=""):
    done = subprocess.run(argv, input=stdin.encode(), capture_output=True)
    if done.returncode:
        sys.exit(f"{str(argv)[:300]} exited with {done.returncode}:\n{(done.stdout + done.stderr).decode()[-2000:]}")
    return done.stdout.decode()


def command(argv, wanted="", stdin=""):
    """Runs a whole process, checks its exit code and output, and gives its seconds."""
    return timed(lambda: output_of(argv, stdin), wanted)


def codexmcp(*arguments, wanted="", stdin=""):
    return command([CODEXMCP, *map(str, arguments)], wanted, stdin)


def timed(job, wanted=""):
    started = time.perf_counter()
    output = job()
    seconds = time.perf_counter() - started
    expect(wanted, output)
    return seconds


def in_turns(jobs, rounds):
    """Each job's median seconds. They alternate, so that a busy moment costs them all alike."""
    times = [[job() for job in jobs.values()] for _ in range(rounds)]
    return dict(zip(jobs, map(median, zip(*times, strict=True)), strict=True))


class Bench(ExitStack):
    def __init__(self, rivals, data, rounds, items):
        super().__init__()
        self.rivals, self.rounds, self.items, self.report = rivals, rounds, items, Report()
        self._data = data
        self.model = self.enter_context(ScriptedModel())

    def data(self, name, needed_for):
        """A file of the public data, or None after saying what is skipped."""
        if self._data and (self._data / name).is_file():
            return self._data / name
        self.report.skip(needed_for, f"{name} is not in --data DIR")
        return None

    @contextmanager
    def project(self, servers=None, **config):
        """Moves this process, and so all that it starts, to an empty folder and home. Gives a way to reconfigure."""
        with tempfile.TemporaryDirectory(prefix="codexmcp-bench-") as root:
            home, folder = Path(root, "codexmcp"), Path(root, "project")
            home.mkdir(0o700)
            folder.mkdir()
            environment = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
                "HOME": root,
                "TERM": "xterm-256color",
                "CODEXMCP_HOME": str(home),
                "CODEXMCP_MODEL": "scripted",
                "CODEXMCP_SEARCH_MODEL": "false",
                "OPENAI_BASE_URL": self.model.url,
            }

            def configure(servers):
                (home / "config.json").write_text(json.dumps({"mcpServers": servers, **config}))

            with patch.dict(os.environ, environment, clear=True), chdir(folder):
                configure({"s": server()} if servers is None else servers)
                yield configure
            self.model.requests.clear()
            self.model.respond = None

    def bare_start(self):
        return median(command(BARE_PYTHON) for _ in range(21))
