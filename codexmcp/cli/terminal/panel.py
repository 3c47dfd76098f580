"""Draws a question: a heading, quoted lines behind a gutter, and the keys that answer it."""

import os
import sys
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from codexmcp.cli.output import Cleaner, is_dumb_terminal
from codexmcp.cli.terminal.keyboard import Lines, forget_typed_keys
from codexmcp.gate.presentation import Line

Menu = list[tuple[str, str]]
"""Each key, and what it does."""

_GUTTER = "  │ "
_BOLD, _DIM, _YELLOW, _CYAN = "1", "2", "33", "36"
_SIGN_COLOURS = {"-": "31", "+": "32", "⋯": _DIM}


class Panel:
    def __init__(self, paused: Callable[[], AbstractContextManager[None]], *, plain: bool) -> None:
        self.clean = Cleaner(for_consent=True)
        self._paused = paused
        self._coloured = not (plain or os.environ.get("NO_COLOR") or is_dumb_terminal())

    @property
    def width(self) -> int:
        """Of what stands behind the gutter."""
        return max(_size().columns - len(_GUTTER) - 1, 16)

    @property
    def height(self) -> int:
        return _size().lines

    @contextmanager
    def asking(self) -> Iterator[Lines]:
        """Pauses all other output, and drops the keys that were typed before the question could be read."""
        with self._paused():
            forget_typed_keys()
            try:
                yield Lines()
            finally:
                self.write([""])

    def quoted(self, text: str) -> list[str]:
        """Broken here and not by the terminal, so that none of it can appear outside the gutter."""
        lines = self.clean.text(text).expandtabs(4).split("\n")
        return [part for line in lines for part in _broken(line, self.width)]

    def wrapped(self, sentence: str) -> list[str]:
        return [row for line in textwrap.wrap(sentence, self.width) for row in self.quoted(line)]

    def rows(self, lines: Iterable[Line], indent: str = "  ") -> list[str]:
        """The rest of a line that is too wide is marked, so that it cannot pass for a line of its own."""
        rows, room = [], self.width - len(indent) - 4
        for line in lines:
            text = line.text.replace("\t", "→   ")
            first, *rest = [text] if text.isascii() and len(line.margin + text) <= room + 4 else _broken(text, room)
            parts = [f"{indent}{line.margin}{first}", *(f"{indent}  ↳ {part}" for part in rest)]
            rows += (
                [self._paint(part, _SIGN_COLOURS[line.sign]) for part in parts] if line.sign in _SIGN_COLOURS else parts
            )
        return rows

    def show(self, heading: str | None, rows: Iterable[str], menu: Menu) -> None:
        words = textwrap.wrap(self.clean.line(heading or "", 2000), self.width + 2, break_on_hyphens=False)
        title = [
            "",
            *(f"{' ' if n else self._paint('?', _YELLOW)} {self._paint(row, _BOLD)}" for n, row in enumerate(words)),
        ]
        self.write(
            [
                *(title if heading else ()),
                *(self._paint(_GUTTER, _YELLOW) + row for row in rows),
                *(f"  {self._paint(key, _CYAN)}  {self.clean.line(label)}" for key, label in menu),
            ]
        )

    def prompt(self, hint: str) -> str:
        return f"  {self._paint(f'[{self.clean.line(hint)}]', _DIM)} {self._paint('›', _YELLOW)} "

    def write(self, lines: list[str]) -> None:
        with suppress(OSError):  # The terminal may have gone.
            print("\n".join(lines), file=sys.stderr, flush=True)

    def _paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._coloured else text


def _size() -> os.terminal_size:
    size = os.get_terminal_size(sys.stderr.fileno())
    return size if size.columns and size.lines else os.terminal_size((80, 24))


def _broken(line: str, width: int) -> list[str]:
    if line.isascii():
        return [line[start : start + width] for start in range(0, len(line) or 1, width)]
    parts, start, used = [], 0, 0
    for index, character in enumerate(line):
        cells = 2 if unicodedata.east_asian_width(character) in "WF" or character == "\ufe0f" else 1
        if (used := used + cells) > width:
            parts.append(line[start:index])
            start, used = index, cells
    return [*parts, line[start:]]
