"""Questions put to the person at the terminal. Each is answered with a whole line, so no stray key can consent."""

import json
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from codexmcp.cli.output import Cleaner
from codexmcp.cli.terminal.forms import options_of, site_of, value_of
from codexmcp.cli.terminal.keyboard import Lines, forget_typed_keys
from codexmcp.core.errors import UsageError
from codexmcp.core.text import as_text, printable
from codexmcp.gate.approver import Answer, Choice, Question
from codexmcp.servers.tool import Elicitation

# What each choice is called, and the words that pick it. The first is the one that is shown.
_CHOICES: dict[Choice, tuple[str, tuple[str, ...]]] = {
    "once": ("once", ("y", "yes", "once")),
    "run": ("{0.subject} for this run", ("r", "run")),
    "chat": ("{0.subject} for this chat", ("c", "chat")),
    "always": ("{0.subject} always", ("a", "always")),
    "rule": ("this tool always, where {0.rule}", ("w", "where")),
    "read_only": ("it only reads: remember", ("m", "reads")),
    "retry": ("retry: make the call", ("r", "retry")),
    "skip": ("skip: go on without it", ("s", "skip")),
    "no": ("no (or n REASON, to say why)", ("n", "no")),
}
_GUTTER = "  │ "
_LEAST_LINES = 3
_BOLD, _DIM, _YELLOW, _CYAN = "1", "2", "33", "36"


class TerminalAsker:
    def __init__(
        self, paused: Callable[[], AbstractContextManager[None]] = nullcontext, *, plain: bool = False
    ) -> None:
        self.clean = Cleaner(for_consent=True)
        self._paused = paused
        self._coloured = not (plain or os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb")

    async def ask(self, question: Question) -> Answer:
        picks = {word: choice for choice in question.choices for word in _CHOICES[choice][1]}
        menu = [
            (_CHOICES[choice][1][0], self.clean.line(_CHOICES[choice][0].format(question)))
            for choice in question.choices
        ]
        whole = self._call(question)
        shown = _folded(whole, _size().lines - len(menu) - 6)
        menu += [("v", "view the whole call")] if shown != whole else []
        with self._floor() as lines:
            self._show(question.why, shown, menu)
            while (line := await lines.read(self._prompt("/".join(key for key, _ in menu)))) is not None:
                word, reason = [*line.split(maxsplit=1), "", ""][:2]
                choice = picks.get(word.lower().rstrip(",:."))
                if choice == "no" or (choice and not reason):
                    return Answer(choice, reason.strip())
                if line.strip() == "v":
                    self._show(question.why, whole, menu)
            _write([""])
            return Answer("no")

    async def elicit(self, form: Elicitation) -> dict[str, Any] | None:
        fields = {name: each for name, each in form.schema.get("properties", {}).items() if isinstance(each, dict)}
        menu = [("y", "answer (Ctrl-D still declines)" if fields else "accept"), ("n", "decline")]
        heading, parts = f"The server {form.server} asks:", [self._quoted(form.message)]
        if form.url:
            heading = f"The server {form.server} asks you to open a page at {site_of(form.url)}:"
            parts.append(self._quoted(form.url))
            menu[0] = "y", "go on, once you have opened it yourself and are done there"
        with self._floor() as lines:
            self._show(heading, parts, menu)
            try:
                while (word := (await _required(lines, self._prompt("y/n"))).strip().lower()) not in ("y", "yes"):
                    if word in ("n", "no"):
                        return None
                required = form.schema.get("required", ())
                values = {name: await self._field(lines, name, each, name in required) for name, each in fields.items()}
            except EOFError:
                _write([""])
                return None
        return {name: value for name, value in values.items() if value is not None}

    async def _field(self, lines: Lines, name: str, field: dict[str, Any], required: bool) -> Any:
        is_list, default = field.get("type") == "array", field.get("default")
        options = options_of(field.get("items", {}) if is_list else field)
        about = [str(field.get("title") or name), *filter(None, [str(field.get("description") or "")])]
        listed = [f"{number}  {title}" for number, (_, title) in enumerate(options, 1)]
        _write(["", *(self._paint(_GUTTER, _DIM) + line for line in self._quoted("\n".join([*about, *listed])))])
        kind = (
            ("numbers, with commas" if is_list else "a number") if options else field.get("format") or field.get("type")
        )
        hint = "y/n" if kind == "boolean" else str(kind or "text")
        hint += f"; Enter for {as_text(default)}" if default is not None else "" if required else "; Enter to skip"
        while True:
            text = await _required(lines, self._prompt(self.clean.line(hint)))
            if not text.strip() and (default is not None or not required):
                return default
            try:
                return value_of(text, field, options)
            except UsageError as error:
                _write([f"  {self.clean.line(str(error))}"])

    @contextmanager
    def _floor(self) -> Iterator[Lines]:
        """The terminal to itself, without what was typed before the question could be read."""
        with self._paused():
            forget_typed_keys()
            try:
                yield Lines()
            finally:
                _write([""])

    def _call(self, question: Question) -> list[list[str]]:
        """The lines of the tool's name and of each argument, as JSON so that a value's end is never in doubt."""
        parts = [_encode(question.tool)[1:-1]]
        for name, value in self.clean.secrets.mask_data(question.arguments).items():
            text = re.sub(r"\\.", lambda found: found[0] + "\n    " * (found[0] == r"\n"), _encode(value))
            parts.append(f"  {_encode(name)[1:-1]}: {text}")
        return [self._quoted(part) for part in parts]

    def _quoted(self, text: str) -> list[str]:
        """Broken here and not by the terminal, so that none of it can appear outside the gutter."""
        width = max(_size().columns - len(_GUTTER) - 1, 8)
        return [part for line in self.clean.text(text).expandtabs(4).split("\n") for part in _broken(line, width)]

    def _show(self, heading: str, parts: list[list[str]], menu: list[tuple[str, str]]) -> None:
        _write(
            [
                "",
                f"{self._paint('?', _YELLOW)} {self._paint(self.clean.line(heading, 2000), _BOLD)}",
                *(self._paint(_GUTTER, _YELLOW) + line for part in parts for line in part),
                *(f"  {self._paint(key, _CYAN)}  {label}" for key, label in menu),
            ]
        )

    def _prompt(self, hint: str) -> str:
        return f"  {self._paint(f'[{hint}]', _DIM)} {self._paint('›', _YELLOW)} "

    def _paint(self, text: str, code: str) -> str:
        return f"\x1b[{code}m{text}\x1b[0m" if self._coloured else text


def _encode(value: Any) -> str:
    return printable(json.dumps(value, ensure_ascii=False))


def _write(lines: list[str]) -> None:
    with suppress(OSError):  # The terminal may have gone.
        print("\n".join(lines), file=sys.stderr, flush=True)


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


def _folded(parts: list[list[str]], room: int) -> list[list[str]]:
    """Folds each long argument by itself, so that none can push another off the screen."""
    if sum(map(len, parts)) <= room:
        return parts
    long = [part for part in parts if len(part) > _LEAST_LINES + 1]
    short_lines = sum(map(len, parts)) - sum(map(len, long))
    share = max((room - short_lines) // max(len(long), 1) - 1, _LEAST_LINES)
    return [
        part if len(part) <= share + 1 else [*part[:share], f"  ⋯ {len(part) - share:,} more lines: v shows them"]
        for part in parts
    ]


async def _required(lines: Lines, prompt: str) -> str:
    if (line := await lines.read(prompt)) is None:
        raise EOFError
    return line
