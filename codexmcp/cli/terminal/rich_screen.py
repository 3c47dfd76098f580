"""A screen with colour, Markdown and a live footer. What is finished is written once, and scrolls like any output."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from time import monotonic
from typing import TYPE_CHECKING

from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text
from rich.theme import Theme

from codexmcp.cli.output import Cleaner
from codexmcp.cli.terminal.keyboard import echo_off
from codexmcp.cli.terminal.screen import Row, Screen, Status, Tone

if TYPE_CHECKING:
    from codexmcp.cli.terminal.markdown import MarkdownStream

_FRAME_SECONDS = 0.08
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_WIDEST_ROW = 100
_MOST_INDENTED = 6
# The styles of a row's mark and title. Only the terminal's own colours, which suit its background whatever that is.
_STYLES: dict[Tone, tuple[str, str]] = {
    "step": ("cyan", "bold"),
    "good": ("green", ""),
    "bad": ("red", "red"),
    "warning": ("yellow", "yellow"),
    "quiet": ("dim", "dim"),
}
_THEME = {"markdown.code": "cyan", "markdown.code_block": "none", "markdown.block_quote": "italic"} | {
    f"markdown.h{level}": "bold" for level in range(1, 7)
}


class RichScreen(Screen):
    def __init__(self, clean: Cleaner) -> None:
        super().__init__()
        self._clean = clean
        self._console = Console(theme=Theme(_THEME), markup=False, emoji=False, highlight=False)
        self._reply: MarkdownStream | None = None
        self._status: Status | None = None
        self._live: Live | None = None
        self._drawing = ExitStack()
        self._timer: asyncio.TimerHandle | None = None
        self._after_gap = False

    def row(self, row: Row) -> None:
        self._print(self._lines(row))

    def code(self, depth: int, code: str) -> None:
        from codexmcp.cli.terminal.markdown import highlighted

        gutter, continued = (Text.assemble(_indent(depth), (mark, "dim")) for mark in ("│ ", "┆ "))
        self._print(
            [
                (continued if index else gutter) + part
                for line in highlighted(code, "python").split()
                for index, part in enumerate(line.wrap(self._console, self._room(gutter), overflow="fold"))
            ]
        )

    def reply(self, piece: str) -> None:
        if self._reply is None:
            from codexmcp.cli.terminal.markdown import MarkdownStream

            self.gap()
            self._reply = MarkdownStream(self._console, self._clean)
        self._reply.add(piece)

    def end_reply(self) -> None:
        reply, self._reply = self._reply, None
        if reply:
            self._show_footer([])
            self._print(reply.finish())

    def output(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)
        self._after_gap = False

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        first = Column(style="bold", overflow="fold", max_width=self._console.width // 2)
        table = Table.grid(first, *(Column(overflow="fold") for _ in rows[0][1:]), padding=(0, 2))
        for row in rows:
            table.add_row(*map(Text, row))
        self._console.print(table)
        self._after_gap = False

    def gap(self) -> None:
        if not self._after_gap:
            self._print([Text()])

    @contextmanager
    def working(self, status: Status) -> Iterator[None]:
        self._status = status
        self._start_drawing()
        try:
            yield
        finally:
            self._status = None
            self._stop_drawing()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._stop_drawing()
        try:
            yield
        finally:
            self._after_gap = False
            if self._status:
                self._start_drawing()

    def warm(self) -> None:
        import_module("codexmcp.cli.terminal.markdown").highlighted("", "python")

    def _start_drawing(self) -> None:
        live = Live(
            console=self._console, auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._drawing.enter_context(echo_off())
        self._live = self._drawing.enter_context(live)
        self._draw()

    def _stop_drawing(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._show_footer([])
        self._live = None
        self._drawing.close()

    def _draw(self) -> None:
        assert self._status
        finished, footer = self._reply.advance() if self._reply else ([], [])
        *rows, last = self._status()
        spinner = _SPINNER[int(monotonic() / _FRAME_SECONDS) % len(_SPINNER)]
        footer = [*footer, *(self._lines(row)[0] for row in rows), Text()]
        footer.append(Text.assemble((f"{spinner} ", "cyan"), self._lines(last)[0]))
        # A footer that is taller than the terminal could not be erased.
        self._show_footer(footer[-max(self._console.height - 2, 1) :])
        if finished:
            self._print(finished)
        elif self._live:
            self._live.refresh()
        self._timer = asyncio.get_running_loop().call_later(_FRAME_SECONDS, self._draw)

    def _show_footer(self, lines: list[Text]) -> None:
        if self._live:
            self._live.update(Group(*(Text.assemble(line, no_wrap=True, overflow="crop") for line in lines)))

    def _print(self, lines: list[Text]) -> None:
        if lines:
            self._console.print(Group(*lines))
            self._after_gap = not lines[-1].plain

    def _room(self, lead: Text) -> int:
        return max(self._console.width - lead.cell_len, 8)

    def _lines(self, row: Row) -> list[Text]:
        mark_style, title_style = _STYLES[row.tone]
        lead = Text.assemble(_indent(row.depth), (row.mark and f"{row.mark} ", mark_style))
        room = min(self._room(lead), _WIDEST_ROW - lead.cell_len)
        tail = Text(row.tail and f"  {row.tail}", "dim")
        *lines, last = Text(row.title, title_style).wrap(self._console, room, overflow="fold")
        last.rstrip()
        if last.cell_len + tail.cell_len > room:
            lines, last = [*lines, last], Text()
        if row.detail and (left := room - last.cell_len - tail.cell_len) > 5:
            detail = Text(f" {row.detail}" if last else row.detail, "dim")
            detail.truncate(left, overflow="ellipsis")
            last = Text.assemble(last, detail)
        if tail:
            last = Text.assemble(last, " " * (room - last.cell_len - tail.cell_len), tail)
        return [Text.assemble(" " * lead.cell_len if at else lead, line) for at, line in enumerate([*lines, last])]


def _indent(depth: int) -> str:
    return "  " * min(depth, _MOST_INDENTED)
