"""One stream of events, shown as JSON lines, as plain text or richly."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from codexmcp.cli.output import Cleaner, is_dumb_terminal, write
from codexmcp.cli.terminal.filters import Holder, StreamMasker
from codexmcp.cli.terminal.screen import Row, Screen
from codexmcp.cli.terminal.transcript import Transcript
from codexmcp.core.errors import CodexError, Status
from codexmcp.core.events import ActionStarted, CallStarted, Event, Notice, Progress, TurnEnded, Usage

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


@dataclass(slots=True)
class ChatEnded(Event):
    """The last line of --json, whatever happened before it."""

    type = "chat_ended"
    status: Status = "completed"
    exit_code: int = 0
    answer: str = ""
    error: str | None = None
    usage: Usage = Usage()  # noqa: RUF009 (frozen)
    file: str | None = None

    def fail(self, error: CodexError) -> None:
        self.status, self.exit_code, self.error = error.status, error.exit_code, str(error)


class View:
    """Takes exact events and text, and shows nothing that is secret or that a terminal would obey."""

    def __init__(self, *, as_json: bool, text_only: bool, quiet: bool) -> None:
        self.clean = Cleaner()
        self.is_rich = not (as_json or text_only) and _terminal_can_draw()
        self.quiet = quiet
        if self.is_rich:
            from codexmcp.cli.terminal.rich_screen import RichScreen

            self.screen: Screen = RichScreen(self.clean)
        else:
            self.screen = Screen(owns_stdout=not as_json)
        self._as_json = as_json
        self._transcript = Transcript(self.screen, self.clean, quiet=quiet)
        self._holder = Holder(StreamMasker(self.clean, self._write_json if as_json else self._transcript))
        self.emit = self._holder.emit

    @contextmanager
    def working(self) -> Iterator[None]:
        self._transcript.begin()
        with self.screen.working(self._transcript.status):
            yield

    @contextmanager
    def paused(self) -> Iterator[None]:
        is_read_by_program = self._as_json and not sys.stdout.isatty()
        with nullcontext() if is_read_by_program else self._holder.paused(), self.screen.paused():
            yield

    def note(self, text: str) -> None:
        self.screen.row(Row(0, "quiet", "", self.clean.text(text)))

    def warn(self, text: str) -> None:
        self.screen.row(Row(0, "warning", "!", self.clean.text(text)))

    def error(self, text: str) -> None:
        self.screen.row(Row(0, "bad", "", f"Error: {self.clean.text(text)}"))

    def output(self, text: str) -> None:
        self.screen.output(self.clean.text(text).removesuffix("\n"))

    def table(self, rows: Sequence[Sequence[str]], empty: str = "There are none.") -> None:
        if rows:
            self.screen.table([[self.clean.line(cell) for cell in row] for row in rows])
        else:
            self.note(empty)

    def end(self, ended: ChatEnded) -> None:
        if self._as_json:
            self._write_json(ended)

    def _write_json(self, event: Event) -> None:
        is_outcome = isinstance(event, ChatEnded) or (isinstance(event, TurnEnded) and event.parent is None)
        if self.quiet and not (is_outcome or isinstance(event, Notice)):
            return
        try:
            line = self._encoded(event)
        except ValueError, RecursionError:  # A model or a server wrote NaN, or nested without end.
            lost: dict[str, Any] = {"done": 0, "total": None} if isinstance(event, Progress) else {"args": None}
            lost = {"arguments": None} if isinstance(event, ActionStarted | CallStarted) else lost
            line = self._encoded(replace(event, **lost))
        write(f"{line}\n")

    def _encoded(self, event: Event) -> str:
        return _encode(self.clean.secrets.mask_data(event.to_json()))


def _terminal_can_draw() -> bool:
    is_capable = not is_dumb_terminal() and sys.stdout.encoding.lower() == "utf-8"
    return is_capable and sys.stdout.isatty() and sys.stderr.isatty()
