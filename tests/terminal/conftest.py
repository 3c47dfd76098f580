import os
import sys
import time

import pexpect
import pyte
import pytest
from support.command import COMMAND
from support.demo_server import DEMO


class Terminal:
    """The real command in a pseudo-terminal, and what a person would see of it."""

    def __init__(self, args, columns, rows):
        self.screen = pyte.HistoryScreen(columns, rows, history=100_000)
        self._stream = pyte.Stream(self.screen)
        self.raw = ""
        # Not inherited: readline, which pytest imports, exports a COLUMNS that os.environ cannot see or remove.
        self.process = pexpect.spawn(
            sys.executable,
            [*COMMAND[1:], *map(str, args)],
            env=dict(os.environ),
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        self.process.delaybeforesend = None

    @property
    def lines(self):
        """With those that have scrolled off the top."""
        width = range(self.screen.columns)
        above = ["".join(line[column].data for column in width) for line in self.screen.history.top]
        return "\n".join(line.rstrip() for line in [*above, *self.screen.display]).rstrip().split("\n")

    @property
    def text(self):
        return "\n".join(self.lines)

    def _read(self):
        """False once the program has ended."""
        try:
            data = self.process.read_nonblocking(1 << 16, 0.05)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.feed(data)
        return True

    def feed(self, data):
        self.raw += data
        self._stream.feed(data)

    def until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline and (self._read() or condition()), self.text

    def see(self, text, times=1):
        self.until(lambda: self.text.count(text) >= times)

    def ready(self):
        self.until(lambda: self.lines[-1] in ("›", ">") and self.screen.cursor.x == 2)

    def press(self, keys):
        self.process.send(keys)

    def say(self, message, then=None):
        """Sends a message once the prompt is there. With `then`, waits for that text and the next prompt."""
        self.ready()
        self.press(f"{message}\r")
        self.see(message.split()[0])
        if then:
            self.see(then)
            self.ready()

    def answer(self, line):
        """Answers the question that is open, once it is."""
        self.until(lambda: self.lines[-1].endswith("] ›"))
        before = len(self.lines)
        self.press(f"{line}\r")
        self.until(lambda: len(self.lines) > before or not self.process.isalive())

    def ended(self):
        deadline = time.monotonic() + 90
        while self._read():
            assert time.monotonic() < deadline, self.text
        assert 'codexmcp/cli/main.py", line' not in self.raw and "Exception in" not in self.raw, self.text
        return self.process.wait()

    def leave(self):
        self.say("exit")
        assert self.ended() == 0


@pytest.fixture
def configure(configure, project):
    """Its `demo` server works in the project's folder, and has the extra tools if asked."""

    def write(*flags, **keys):
        demo = {**DEMO, "args": [*DEMO["args"], *flags], "cwd": str(project)}
        configure(**{"mcpServers": {"demo": demo}, **keys})

    return write


@pytest.fixture
def terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm-256color")
    for name in ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES"):
        monkeypatch.delenv(name, raising=False)
    opened = []

    def open_terminal(*args, columns=100, rows=30):
        opened.append(Terminal(args, columns, rows))
        return opened[-1]

    yield open_terminal
    for each in opened:
        each.process.close(force=True)
