"""Questions put to the person at the terminal. Each is answered with a whole line, so no stray key can consent."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import chain
from typing import Any

from codexmcp.cli.terminal.forms import options_of, site_of, value_of
from codexmcp.cli.terminal.keyboard import Lines
from codexmcp.cli.terminal.panel import Panel
from codexmcp.cli.terminal.review import ReviewPager
from codexmcp.core.errors import UsageError
from codexmcp.core.text import as_text
from codexmcp.gate.approver import Answer, Choice, Question
from codexmcp.gate.presentation import Presented
from codexmcp.gate.proposal import Review, Write
from codexmcp.servers.tool import Elicitation

# What each choice is called, and the words that pick it. The first is the one that is shown.
_CHOICES: dict[Choice, tuple[str, tuple[str, ...]]] = {
    "once": ("once", ("y", "yes", "once")),
    "review": ("preview all the writes that are left, and answer once", ("p", "preview")),
    "run": ("{0.subject} for this run", ("r", "run")),
    "chat": ("{0.subject} for this chat", ("c", "chat")),
    "always": ("{0.subject} always", ("a", "always")),
    "rule": ("this tool always, where {0.rule}", ("w", "where")),
    "read_only": ("it only reads: remember", ("m", "reads")),
    "retry": ("retry: make the call", ("r", "retry")),
    "skip": ("skip: go on without it", ("s", "skip")),
    "anyway": ("go on from what was read before, which may undo that change", ("go",)),
    "no": ("no (or n REASON, to say why)", ("n", "no")),
}
_LEAST_LINES = 3


class TerminalAsker:
    def __init__(
        self, paused: Callable[[], AbstractContextManager[None]] = nullcontext, *, plain: bool = False
    ) -> None:
        self._panel = Panel(paused, plain=plain)
        self.clean = self._panel.clean

    async def review(self, review: Review) -> set[int] | Answer:
        with self._panel.asking() as lines:
            return await ReviewPager(self._panel, review).ask(lines)

    async def ask(self, question: Question) -> Answer:
        picks = {word: choice for choice in question.choices for word in _CHOICES[choice][1]}
        menu = [(_CHOICES[choice][1][0], _CHOICES[choice][0].format(question)) for choice in question.choices]
        write = Presented(Write(0, question.tool, question.arguments, question.find_originals()), self.clean.secrets)
        whole, room = self._rows(write, context=2), self._panel.height - len(menu) - 6
        shown = whole if sum(map(len, whole)) <= room else _folded(self._rows(write, context=0), room)
        menu += [("v", "view the whole call")] if shown != whole else []
        with self._panel.asking() as lines:
            self._panel.show(question.why, chain(*shown), menu)
            while (line := await lines.read(self._panel.prompt("/".join(key for key, _ in menu)))) is not None:
                word, reason = [*line.split(maxsplit=1), "", ""][:2]
                choice = picks.get(word.lower().rstrip(",:."))
                if choice == "no" or (choice and not reason):
                    return Answer(choice, reason.strip())
                if line.strip() == "v":
                    self._panel.show(question.why, chain(*whole), menu)
            self._panel.write([""])
            return Answer("no")

    async def elicit(self, form: Elicitation) -> dict[str, Any] | None:
        fields = {name: each for name, each in form.schema.get("properties", {}).items() if isinstance(each, dict)}
        menu = [("y", "answer (Ctrl-D still declines)" if fields else "accept"), ("n", "decline")]
        heading, parts = f"The server {form.server} asks:", [self._panel.quoted(form.message)]
        if form.url:
            heading = f"The server {form.server} asks you to open a page at {site_of(form.url)}:"
            parts.append(self._panel.quoted(form.url))
            menu[0] = "y", "go on, once you have opened it yourself and are done there"
        with self._panel.asking() as lines:
            self._panel.show(heading, chain(*parts), menu)
            try:
                while (word := (await _required(lines, self._panel.prompt("y/n"))).strip().lower()) not in ("y", "yes"):
                    if word in ("n", "no"):
                        return None
                required = form.schema.get("required", ())
                values = {name: await self._field(lines, name, each, name in required) for name, each in fields.items()}
            except EOFError:
                self._panel.write([""])
                return None
        return {name: value for name, value in values.items() if value is not None}

    async def _field(self, lines: Lines, name: str, field: dict[str, Any], required: bool) -> Any:
        is_list, default = field.get("type") == "array", field.get("default")
        options = options_of(field.get("items", {}) if is_list else field)
        about = [str(field.get("title") or name), *filter(None, [str(field.get("description") or "")])]
        listed = [f"{number}  {title}" for number, (_, title) in enumerate(options, 1)]
        self._panel.write([""])
        self._panel.show(None, self._panel.quoted("\n".join([*about, *listed])), [])
        kind = (
            ("numbers, with commas" if is_list else "a number") if options else field.get("format") or field.get("type")
        )
        hint = "y/n" if kind == "boolean" else str(kind or "text")
        hint += f"; Enter for {as_text(default)}" if default is not None else "" if required else "; Enter to skip"
        while True:
            text = await _required(lines, self._panel.prompt(hint))
            if not text.strip() and (default is not None or not required):
                return default
            try:
                return value_of(text, field, options)
            except UsageError as error:
                self._panel.write([f"  {self.clean.line(str(error))}"])

    def _rows(self, write: Presented, *, context: int) -> list[list[str]]:
        """Those of the tool's name, and of each argument."""
        return [self._panel.quoted(write.tool), *map(self._panel.rows, write.parts(context))]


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
