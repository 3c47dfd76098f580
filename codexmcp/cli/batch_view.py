"""Shows a batch: a JSON line an item on stdout, and on stderr its first failures and, on a terminal, a progress bar."""

import asyncio
import json
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from codexmcp.cli.output import is_dumb_terminal, say
from codexmcp.cli.terminal.filters import Holder
from codexmcp.core.events import Event, Notice, Usage
from codexmcp.core.text import dollars, printable
from codexmcp.runs.batches.engine import ItemEnded
from codexmcp.runs.batches.outcome import Outcome, Totals

if TYPE_CHECKING:
    from rich.progress import Progress

_REDRAW_SECONDS = 0.2
_MOST_FAILURES_SAID = 10
_MOST_REMEMBERED = 1000


class BatchView:
    def __init__(self) -> None:
        self.warned = 0
        """How many items had warnings."""
        self._stdout = sys.stdout  # Under Ray, sys.stdout leads to stderr.
        self._holder = Holder(self._show)
        self.emit = self._holder.emit
        self._bar: Progress | None = None
        self._is_paused = False
        self._notices: set[str] = set()
        self._errors: set[str | None] = set()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For a question."""
        self._erase_bar()
        self._is_paused = True
        try:
            with self._holder.paused():
                yield
        finally:
            self._is_paused = False

    @contextmanager
    def progress(self, totals: Totals) -> Iterator[None]:
        if not sys.stderr.isatty() or is_dumb_terminal():
            yield
            return
        bar = self._bar = _new_bar()
        task = bar.add_task("", total=totals.items, completed=totals.statuses.total())

        timer: asyncio.Handle

        def draw() -> None:
            nonlocal timer
            timer = asyncio.get_running_loop().call_later(_REDRAW_SECONDS, draw)
            bar.update(task, completed=totals.statuses.total(), description=f"{totals}{_spent(totals.usage)}")
            if not self._is_paused:
                bar.start()
                bar.refresh()

        draw()
        try:
            yield
        finally:
            timer.cancel()
            self._erase_bar()

    def _show(self, event: Event) -> None:
        if isinstance(event, ItemEnded):
            self._show_item(event.outcome)
        elif isinstance(event, Notice) and event.text not in self._notices:  # Or every item would say the same.
            if len(self._notices) == _MOST_REMEMBERED:
                self._notices.clear()
            self._notices.add(event.text)
            self._say(event.text)

    def _show_item(self, outcome: Outcome) -> None:
        line = json.dumps(outcome.to_json(), ensure_ascii=False)
        if self._stdout.isatty():
            self._erase_bar()
        # Some readers break lines at U+2028, and JSON's own escapes are the ones that keep it JSON.
        self._stdout.buffer.write(f"{line if printable(line) == line else json.dumps(outcome.to_json())}\n".encode())
        self._stdout.buffer.flush()
        self.warned += bool(outcome.warnings)
        if outcome.error and len(self._errors) < _MOST_FAILURES_SAID and outcome.error not in self._errors:
            self._errors.add(outcome.error)
            self._say(f"Item {outcome.item}: {outcome.error}")

    def _say(self, text: str) -> None:
        self._erase_bar()
        say(text)

    def _erase_bar(self) -> None:
        if self._bar and self._bar.live.is_started:
            self._bar.stop()


def _spent(usage: Usage) -> str:
    if not usage.tokens:
        return ""
    return f" · {usage.tokens:,} tokens" if usage.cost is None else f" · {dollars(usage.cost)}"


def _new_bar() -> Progress:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    return Progress(
        BarColumn(20),
        TextColumn("{task.description}", markup=False),
        TimeRemainingColumn(),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
