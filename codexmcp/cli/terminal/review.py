"""Pages through all the writes of a run: first counted and grouped, and then each in full."""

import re
from collections.abc import Iterator
from itertools import batched, chain, islice

from codexmcp.cli.terminal.keyboard import Lines
from codexmcp.cli.terminal.panel import Panel
from codexmcp.cli.terminal.wording import counted
from codexmcp.core.errors import UsageError
from codexmcp.core.text import matches
from codexmcp.gate.approver import Answer
from codexmcp.gate.presentation import Group, Line, Presented, grouped
from codexmcp.gate.proposal import Review
from codexmcp.runs.decisions import numbers_typed, ranges

_MENU_ROWS = 8


class ReviewPager:
    """Writes are numbered from 1 here, which is less to type than their numbers as calls."""

    def __init__(self, panel: Panel, review: Review) -> None:
        self._panel = panel
        self._review = review
        self._writes = dict(enumerate((Presented(write, panel.clean.secrets) for write in review.writes), 1))
        self._numbers = {write.call: number for number, write in self._writes.items()}
        self._left_out: set[int] = set()
        self._unread: Iterator[str] = iter(())

    async def ask(self, lines: Lines) -> set[int] | Answer:
        summary, folded = self._summary(self._panel.height - _MENU_ROWS)
        self._unread = chain(folded, self._details(1))
        menu = [
            ("y", "make them all, but for those left out"),
            ("x", "leave some out, or put them back: x 3, x 2-5,9 or x NAME"),
            ("n", "make none (or n REASON, to say why)"),
            ("v", "view each in full. Enter turns the page, and v 3 goes to the third"),
        ]
        heading = f"{counted(len(self._writes), 'write')} to review"
        self._panel.show(heading, summary, menu)
        while (line := await lines.read(self._panel.prompt("y/x/n/v"))) is not None:
            word, rest = re.findall(r"(?s)\s*([a-zA-Z]*)[,:.]?\s*(.*?)\s*$", line)[0]
            if word.lower() in ("y", "yes") and not rest:
                return {write.call for number, write in self._writes.items() if number not in self._left_out}
            if word.lower() in ("n", "no"):
                return Answer("no", rest)
            try:
                self._run_command(word.lower(), rest)
            except UsageError as error:
                self._panel.write([f"  {self._panel.clean.line(str(error))}"])
        return Answer("no")

    def _run_command(self, word: str, rest: str) -> None:
        if word == "x":
            self._toggle(self._named(rest))
        elif word in ("v", ""):
            if word or rest:
                self._unread = self._details(min(self._named(rest)) if rest else 1)
            page = list(islice(self._unread, max(self._panel.height - 2, 4)))
            self._panel.show(None, page or ["That was the last."], [])
        else:
            raise UsageError("Answer y, n, x with what to leave out, or v.")

    def _toggle(self, numbers: set[int]) -> None:
        self._left_out = self._left_out - numbers if numbers <= self._left_out else self._left_out | numbers
        kept = len(self._writes) - len(self._left_out)
        said = f"Left out: {ranges(self._left_out) or 'none'}. y makes {counted(kept, 'write')}."
        self._panel.show(None, self._panel.quoted(said), [])

    def _named(self, text: str) -> set[int]:
        """By number, or by a glob for the tool, for the whole of an argument, or for the end of a path."""
        if re.fullmatch(r"[\d\s,-]+", text):
            if beyond := (numbers := numbers_typed(text)) - self._writes.keys():
                raise UsageError(f"There is no write {min(beyond)}.")
        else:
            names = {n: [w.tool, *(f.value for f in w.fields if type(f.value) is str)] for n, w in self._writes.items()}
            numbers = {number for number in names if text and matches([text, f"*/{text}"], *names[number])}
        if not numbers:
            raise UsageError("Give a write's number, or a whole argument such as its path.")
        return numbers

    def _summary(self, room: int) -> tuple[list[str], list[str]]:
        """The first page, and the rows that it had no room for. Every group is named on it."""
        shown = [row for caveat in self._review.caveats for row in self._panel.wrapped(caveat)]
        groups = [self._group(group) for group in grouped(list(self._writes.values()))]
        room -= len(shown) + sum(len(heading) for heading, _ in groups)
        share = max(room, 2)
        while share > 2 and sum(min(len(rows), share) for _, rows in groups) > room:
            share -= 1
        folded = []
        for heading, rows in groups:
            if len(rows) > share:
                folded += [heading[0], *rows[share - 1 :]]
                rows = [*rows[: share - 1], f"⋯ {counted(len(rows) - share + 1, 'more line')}: Enter shows them"]
            shown += heading + rows
        return shown, folded

    def _group(self, group: Group) -> tuple[list[str], list[str]]:
        """The rows of its heading, and of its writes."""
        panel, digits = self._panel, len(str(len(self._writes)))
        heading = panel.quoted(group.heading[0]) + panel.rows(Line("", text) for text in group.heading[1:])
        cells = [f"{self._numbers[call]:>{digits}} {text}" for call, text in group.rows.items()]
        width = max(map(len, cells)) + 2
        rows = batched(cells, max((panel.width + 2) // width, 1), strict=False)
        return heading, panel.rows((Line("", "".join(cell.ljust(width) for cell in row).rstrip()) for row in rows), "")

    def _details(self, first: int) -> Iterator[str]:
        for number in range(first, len(self._writes) + 1):
            write = self._writes[number]
            yield from self._panel.quoted(f"{number} {write.tool}" + " (left out)" * (number in self._left_out))
            yield from self._panel.rows(chain(*write.parts()))
