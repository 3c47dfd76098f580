"""Turns the stream of events into rows for a screen. However many calls a run makes, it writes only a few."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from time import perf_counter
from typing import Any

from codexmcp.cli.output import Cleaner
from codexmcp.cli.terminal.screen import Row, Screen, Tone
from codexmcp.cli.terminal.wording import counted, describe_action, duration, usage_line
from codexmcp.core import events

_MOST_SHOWN = 12
"""Of a run's calls and sub-agents. The rest are counted."""
_MOST_LATE_FAILURES = 3
_MOST_UNDER_WAY = 4
_CODE_LINES, _CODE_COLUMNS = 60, 1000
_PREVIEW_LINES = 4
_EXECUTE = "execute_mcp_snippet"
_MARKS: dict[str, tuple[Tone, str]] = {
    "ok": ("good", "✓"),
    "completed": ("good", "✓"),
    "replayed": ("quiet", "↺"),
    "skipped": ("quiet", "○"),
    "cancelled": ("warning", "○"),
    "declined": ("warning", "✗"),
    "unknown": ("warning", "?"),
}


@dataclass(eq=False, slots=True)
class _Branch:
    """Something that has started and not ended."""

    parent: _Branch | None
    title: str | None = None
    """None if it has no heading, so that what it starts stands in its place."""
    detail: Any = ""
    folded: bool = False
    """It is only counted, as its run has shown enough calls already."""
    counts: _CallCount | None = None
    """Of the run that it is, or is part of."""
    is_run: bool = False
    last_child: _Branch | None = None
    announced: bool = False
    """Its heading has been written."""
    error: str | None = None
    latest: str = ""
    """Its last progress message, or the end of what it printed."""
    reply: list[str] = field(default_factory=list)

    def headings(self) -> list[_Branch]:
        above = self.parent.headings() if self.parent else []
        return above if self.title is None else [*above, self]


@dataclass
class _CallCount:
    started: int = 0
    ended: int = 0
    late_failures: int = 0
    folded: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By title and outcome."""


class Transcript:
    def __init__(self, screen: Screen, clean: Cleaner, *, quiet: bool) -> None:
        self._screen = screen
        self._clean = clean
        self._quiet = quiet
        self._streams = screen.streams and not quiet
        self._root = _Branch(None)
        self._nodes: dict[str | None, _Branch] = {}
        self._headings: list[_Branch] = []
        """Those that the last row stands under."""
        self._shown_code: set[str] = set()
        self._notices: set[str] = set()
        self._began = perf_counter()

    def begin(self) -> None:
        self._began = perf_counter()
        self._notices.clear()

    def __call__(self, event: events.Event) -> None:
        parent = self._nodes.get(event.parent, self._root)
        if isinstance(event, events.Notice):
            if event.text not in self._notices:
                self._notices.add(event.text)
                self._screen.row(Row(len(self._headings), "warning", "!", self._clean.text(event.text)))
        elif isinstance(event, events.TurnEnded) and event.parent is None:
            self._end_own_turn(event)
        elif not self._quiet:
            self._follow(event, parent)

    def status(self) -> list[Row]:
        rows, nodes = [], self._nodes.values()
        for node in (node for node in nodes if node.is_run and not node.folded):
            depth = len(node.headings())
            if node.latest.strip():
                rows.append(Row(depth, "quiet", "›", "", self._clean.line(node.latest.rstrip().rpartition("\n")[2])))
            if node.counts and node.counts.started > _MOST_SHOWN:
                rows.append(Row(depth, "quiet", "⋯", f"{node.counts.ended:,} of {node.counts.started:,} calls done"))
        waiting = (node for node in nodes if node.title and not (node.is_run or node.announced))
        for node in islice(waiting, _MOST_UNDER_WAY):
            title, detail = self._clean.line(node.title), self._clean.line(node.latest or node.detail)
            rows.append(Row(len(node.headings()) - 1, "quiet", "·", title, detail))
        return [*rows, Row(0, "quiet", "", "", f"{int(perf_counter() - self._began)} s · Ctrl-C cancels")]

    def _follow(self, event: events.Event, parent: _Branch) -> None:
        match event:
            case events.CallStarted():
                self._start(event, parent, event.tool, event.arguments or "")
            case events.CallEnded():
                self._end(self._nodes.pop(event.id), event.outcome, event.seconds, event.error)
            case events.Text() if self._streams and parent.parent is self._root:
                self._screen.reply(event.text)
            case events.Text():
                parent.reply.append(event.text)
            case events.Printed():
                parent.latest = (parent.latest + event.text)[-400:]
            case events.Progress():
                share = f"{event.done:g}/{event.total:g}" if event.total else f"{event.done:g}"
                parent.latest = f"{share} {event.message or ''}"
            case events.TurnStarted():
                # The action that delegates has its own heading.
                title = ("call_llm" if event.agent == "llm" else event.agent) if parent.is_run else None
                self._start(event, parent, title, event.prompt)
            case events.TurnEnded():
                if (node := self._nodes.pop(event.id)).title:
                    self._end(node, event.status, event.seconds, event.error)
            case events.ActionStarted():
                self._start_action(event, parent)
            case events.ActionEnded():
                self._end_action(event, self._nodes.pop(event.id))
            case events.RunStarted():
                self._start_run(event, parent)
            case events.RunEnded():
                self._end_run(event, self._nodes.pop(event.id))

    def _start(self, event: events.Event, parent: _Branch, title: str | None, detail: Any) -> _Branch:
        node = self._nodes[event.id] = _Branch(parent, title, detail, parent.folded, parent.counts)
        parent.last_child = node
        if title and node.counts:
            node.counts.started += 1
            node.folded |= node.counts.started > _MOST_SHOWN
        return node

    def _end(self, node: _Branch, outcome: str, seconds: float, error: str | None) -> None:
        assert node.parent and node.title is not None
        if counts := node.counts:
            counts.ended += 1
            if node.folded:
                if node.parent.folded or not error or counts.late_failures >= _MOST_LATE_FAILURES:
                    counts.folded[node.title, outcome] += 1
                    return
                counts.late_failures += 1
        tone, mark = _MARKS.get(outcome, ("bad", "✗"))
        tail = duration(seconds) if tone == "good" else f"{outcome} · {duration(seconds)}"
        if node.announced:
            self._write(node, tone, mark, outcome, tail=duration(seconds))
        else:
            self._write(node.parent, tone, mark, self._clean.line(node.title), self._clean.line(node.detail), tail)
        if error and outcome != "declined":
            self._write(node.parent, "quiet", " ", detail=self._clean.line(error))

    def _start_action(self, event: events.ActionStarted, turn: _Branch) -> None:
        if self._streams and turn.parent is self._root:
            self._screen.end_reply()
        if remark := "".join(turn.reply).strip():
            self._preview(turn, remark, " " if turn.headings() else "")
        turn.reply.clear()
        title, detail = describe_action(event.name, event.arguments) or (None, "")
        node = self._nodes[event.id] = _Branch(turn, title, detail, turn.folded, turn.counts)
        if title and not node.folded:
            self._announce(node)

    def _end_action(self, event: events.ActionEnded, node: _Branch) -> None:
        output = event.output
        if node.folded:
            return
        if node.title is None and not node.last_child:  # It never reached the gate, or is a snippet's function.
            node.title = event.name
        elif event.name == _EXECUTE and node.last_child:
            # Its first line repeats how the run ended, and the run's heading is the one to stand under.
            node = node.last_child
            output = _cause(node.error) if node.error else output.partition("\n")[2]
        elif event.is_error and (node.title is None or event.was_stopped):  # Its call or its turn has said so.
            return
        if event.name == "list_mcp_tools" and not event.is_error:
            output = ", ".join(re.findall(r"(?m)^(\S+?)\(", output)) or output
        self._preview(node, output, "└", is_error=event.is_error)

    def _start_run(self, event: events.RunStarted, parent: _Branch) -> None:
        node = self._start(event, parent, f"Run {event.name or 'snippet'}", event.args or "")
        node.is_run = True
        if node.folded:
            return
        node.counts = _CallCount()
        self._announce(node)
        if event.name is None or event.code not in self._shown_code:
            self._shown_code.add(event.code)
            lines = self._clean.text(event.code).strip("\n").split("\n")
            shown = (line[:_CODE_COLUMNS] + "…" * (len(line) > _CODE_COLUMNS) for line in lines[:_CODE_LINES])
            self._screen.code(len(self._headings), "\n".join(shown))
            if len(lines) > _CODE_LINES:
                more = counted(len(lines) - _CODE_LINES, "more line")
                self._write(node, "quiet", "⋯", f"{more}: codexmcp runs show {event.run}")

    def _end_run(self, event: events.RunEnded, node: _Branch) -> None:
        assert node.parent and node.counts
        node.error = event.error
        if node.folded:
            self._end(node, event.status, event.seconds, event.error)
            return
        if node.parent.counts:
            node.parent.counts.ended += 1
        rest = node.counts.folded.total()
        for (title, outcome), count in node.counts.folded.most_common(_PREVIEW_LINES):
            tone, mark = _MARKS.get(outcome, ("bad", "✗"))
            more = f"× {count:,} more"
            self._write(node, tone, mark, self._clean.line(title), more, "" if tone == "good" else outcome)
            rest -= count
        if rest:
            self._write(node, "quiet", "⋯", f"{counted(rest, 'other call')}: codexmcp runs show {event.run}")
        tone, mark = _MARKS.get(event.status, ("bad", "✗"))
        calls = counted(node.counts.started, "call") if node.counts.started else ""
        self._write(node, tone, mark, event.status, calls, duration(event.seconds))

    def _end_own_turn(self, event: events.TurnEnded) -> None:
        self._nodes.pop(event.id, None)
        self._headings = []
        if event.answer and not self._streams:
            self._screen.reply(self._clean.secrets.mask(event.answer))
        self._screen.end_reply()
        if event.usage.requests and not self._quiet:
            self._screen.gap()
            self._screen.row(Row(0, "quiet", "", f"{usage_line(event.usage)} · {duration(event.seconds)}"))

    def _preview(self, node: _Branch, text: str, mark: str, *, is_error: bool = False) -> None:
        if node.folded or not text.strip():
            return
        lines = self._clean.secrets.mask(text).strip("\n").split("\n")
        for index, line in enumerate(lines[: _PREVIEW_LINES + (len(lines) == _PREVIEW_LINES + 1)]):
            shown, lead = self._clean.line(line, 300), " " if index and mark else mark
            if is_error:
                self._write(node, "bad", lead, shown)
            else:
                self._write(node, "quiet", lead, detail=shown)
        if len(lines) > _PREVIEW_LINES + 1:
            self._write(node, "quiet", mark and " ", f"⋯ {counted(len(lines) - _PREVIEW_LINES, 'more line')}")

    def _write(self, under: _Branch, tone: Tone, mark: str, title: str = "", detail: str = "", tail: str = "") -> None:
        self._announce(under)
        self._screen.row(Row(len(self._headings), tone, mark, title, detail, tail))

    def _announce(self, node: _Branch) -> None:
        """Writes the headings that the next row stands under: again, if work done in parallel came between."""
        headings = node.headings()
        for depth, each in enumerate(headings):
            if self._headings[depth : depth + 1] != [each]:
                if not depth:
                    self._screen.gap()
                title, detail = self._clean.line(each.title), self._clean.line(each.detail)
                self._screen.row(Row(depth, "step", "●", title, detail, "continued" if each.announced else ""))
                each.announced = True
        self._headings = headings


def _cause(error: str) -> str:
    """A traceback says the most at its end: where, and what."""
    return "\n".join(error.rstrip().split("\n")[-3:]) if error.startswith("Traceback") else error
