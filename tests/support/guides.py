"""Follows a page of the manual as its reader would, and holds the product to the results that the page shows."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support.pages import DOCS

_ID = r"\b[rb][0-9a-f]{10}\b"
_TIME = r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d"
_DURATION = r"(?m) +[\d.]+ m?s$"


@dataclass
class Block:
    language: str
    text: str
    file: str | None
    """The name in "save this as `NAME`:", if those words lead into the block."""


def blocks(page, heading=None):
    """Those of one section, or of the page's opening if no heading is given."""
    sections = re.split(r"^##+ (.*)\n", (DOCS / page).read_text(), flags=re.MULTILINE)
    text = sections[sections.index(heading) + 1] if heading else sections[0]
    found = re.findall(r"(?:\sas\s`([^`\n]+)`:\n\n)?^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert found
    return [Block(language, body, file or None) for file, language, body in found]


def snippet_in(transcript):
    """The code that the model sent, as a chat shows it."""
    return re.sub(r"(?m)^  │ ", "", re.search(r"Run snippet\n((?:  │ .*\n)+)", transcript)[1]).rstrip()


def shell(script, **variables):
    """With our commands on the PATH, nobody to ask, and both streams together as a terminal would have them."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"input": "", "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
    return subprocess.run(["sh", "-ec", script], env=os.environ | {"PATH": path} | variables, **options)


class Reader:
    def __init__(self, page):
        self.page = page
        self.names = {}
        """What a path or an id on the page stands for in this test."""

    def real(self, text):
        for shown, actual in self.names.items():
            text = text.replace(shown, actual)
        return text

    def follow(self, heading=None):
        for block in blocks(self.page, heading):
            self.do(block)

    def do(self, block):
        if block.file:
            Path(block.file).parent.mkdir(exist_ok=True)
            Path(block.file).write_text(block.text)
        elif block.language == "sh":
            done = shell(block.text)
            assert done.returncode == 0, done.stdout
        else:
            assert block.language == "console"
            # A command must succeed, unless the page shows its exit code.
            steps = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)(?:\$ echo \$\?\n(\d+)\n)?", block.text)
            assert steps
            for command, shown, code in steps:
                done = shell(self.real(command))
                self.compare(shown, done.stdout)
                assert done.returncode == int(code or 0), done.stdout

    def compare(self, shown, actual):
        """A line of three dots stands for any lines. Times may differ, and a new id stands for the one in its place."""
        pattern = ""
        for line in re.sub(_DURATION, "", self.real(shown)).splitlines():
            if line == "...":
                pattern += r"(?:.*\n)*?"
                continue
            for part in re.split(f"({_ID}|{_TIME})", line):
                if re.fullmatch(_ID, part) and part not in self.names.values():
                    pattern += f"(?P={part})" if f"<{part}>" in pattern else f"(?P<{part}>{_ID})"
                else:
                    pattern += _TIME if re.fullmatch(_TIME, part) else re.escape(part)
            pattern += r"\n"
        found = re.fullmatch(pattern, re.sub(_DURATION, "", actual))
        assert found, f"{self.page} shows:\n{self.real(shown)}\nThe product gave:\n{actual}"
        self.names |= found.groupdict()
