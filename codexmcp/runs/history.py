"""A journal, read back: its attempts, and each step with what the snippet had seen when it took it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from math import inf
from typing import Any

from codexmcp.core.events import Usage
from codexmcp.core.storage import Record
from codexmcp.gate.arguments import canonical_json
from codexmcp.sandbox.requests import are_readings

ROOT = 0
"""The number of the run's own worker. Calls count up from it, and the steps that no listing shows count down."""
MODEL_REQUEST = "call_llm"
_NONE = type(None)
# What each type of record must have, and the type of each field that any may have.
_REQUIRED = {
    "attempt": ("time", "name", "code", "args", "agent", "dry_run"),
    "call": ("call",),
    "end": ("status",),
    "output": (),
    "request": ("call", "model", "usage", "error", "reply"),
    "message": ("id", "after", "message"),
}
_TYPES: dict[str, Any] = {
    **dict.fromkeys(("code", "agent", "tool", "key", "outcome", "status", "stdout", "seed", "inner", "left"), str),
    **dict.fromkeys(("call", "at", "nth", "retries", "follows", "version", "attempt"), int),
    **dict.fromkeys(("name", "error", "after", "reference"), (str, _NONE)),
    **dict.fromkeys(("args", "readings", "variables", "found", "helpers", "state", "states"), dict),
    **dict.fromkeys(("time", "pause"), (int, float)),
    **dict.fromkeys(("model", "id", "reply"), str),
    **dict.fromkeys(("usage", "message"), dict),
    "under": (int, _NONE),
    "server": (list, _NONE),
    "seen": list,
}


def key_of(arguments: Any) -> str:
    """What a step is matched by. Arguments that are not JSON were refused and never kept, so they match nothing."""
    try:
        return canonical_json(arguments)
    except TypeError, ValueError, RecursionError:
        return ""


def is_sound(record: Record) -> bool:
    kind = record["type"]
    return (
        isinstance(kind, str)
        and kind in _REQUIRED
        and all(key in record for key in _REQUIRED[kind])
        and all(isinstance(value, _TYPES.get(key, object)) for key, value in record.items())
        and all(type(number) is int for number in record.get("seen", ()))
        and [type(part) for part in record.get("server") or ("", "")] == [str, str]
        and re.fullmatch("([0-9a-f]{2}){0,64}", record.get("seed", "")) is not None
        and all(type(text) is str for text in record.get("helpers", {}).values())
        and are_readings(record.get("readings", {}))
        and is_usage(record.get("usage", {}))
    )


def is_usage(fields: dict[str, Any]) -> bool:
    return all(
        key in Usage.__dataclass_fields__ and isinstance(value, (int, float, _NONE) if key == "cost" else int)
        for key, value in fields.items()
    )


def is_model_request(step: Record) -> bool:
    return bool(step["call"] > ROOT and step["tool"] == MODEL_REQUEST and not step.get("server"))


@dataclass(slots=True, eq=False)
class Entry:
    """One step of an earlier attempt. Positions count the answers that snippets and models have seen."""

    number: int
    record: Record
    key: str
    under: int
    nth: int
    """How many equal steps its parent had begun before it."""
    asked: float
    """How many answers had been seen when it began."""
    seen: float
    """The position of its own answer, or infinity if nothing went on from that."""
    ended: int = 0
    sent_at: int = 0
    snapshot_at: int = 0
    """These three are lines of the journal, or 0."""
    children: list[Entry] = field(default_factory=list)
    readings: list[Any] = field(default_factory=list)
    is_provisional: bool = False
    """A preview came to this after it had skipped a write, so it may not hold once that is made."""

    @property
    def name(self) -> str:
        return str(self.record["tool"])

    @property
    def arguments(self) -> Any:
        return self.record.get("arguments")

    @property
    def outcome(self) -> str:
        return str(self.record["outcome"])

    @property
    def attempt(self) -> int:
        return int(self.record["attempt"])

    @property
    def server(self) -> str | None:
        return self.record["server"][0] if self.record.get("server") else None

    @property
    def writes(self) -> bool:
        return bool(self.record.get("writes"))

    @property
    def had_effect(self) -> bool:
        """Whether it changed the world, or may have."""
        was_in_doubt = self.outcome == "skipped" and self.record.get("sent") and not self.record.get("refused")
        return self.writes and bool(self.outcome in ("ok", "unknown") or was_in_doubt)

    @property
    def is_planned(self) -> bool:
        """Whether it is a write that a preview skipped, and that has been neither sent nor left out since."""
        return bool(self.record.get("planned")) and not self.record.get("sent")

    @property
    def is_left_out(self) -> bool:
        return self.record.get("planned") is False and not self.record.get("sent")

    @property
    def failed(self) -> bool:
        return self.outcome in ("error", "blocked", "unknown") and bool(self.record.get("error"))

    def descendants(self) -> list[Entry]:
        found = list(self.children)
        for entry in found:
            found += entry.children
        return found


@dataclass
class History:
    header: Record
    attempts: list[Record] = field(default_factory=list)
    output: Record = field(default_factory=dict)
    end: Record = field(default_factory=dict)
    """Empty if the latest attempt never ended."""
    steps: dict[int, Record] = field(default_factory=dict)
    """The records of each, merged."""
    requests: list[Record] = field(default_factory=list)
    messages: dict[str, Record] = field(default_factory=dict)
    """These two are what model_log.py wrote, in all attempts."""
    _seen: list[list[int]] = field(default_factory=list)
    """For each attempt, the steps whose answers were seen, in order."""
    _asked: dict[int, tuple[int, int]] = field(default_factory=dict)
    _lines: dict[tuple[int, str], int] = field(default_factory=dict)
    """Where a step last had each of some fields."""
    _readings: dict[int, list[Any]] = field(default_factory=dict)
    _has_skipped: bool = False
    _provisional: set[int] = field(default_factory=set)
    _seen_in_preview: set[int] = field(default_factory=set)
    """The steps whose answers only a preview has seen."""

    @classmethod
    def of(cls, header: Record, records: Iterable[Record]) -> History:
        history = cls(header)
        for line, record in enumerate(records):
            history._add(record, line)
        return history

    @property
    def is_whole(self) -> bool:
        """Whether the records, each sound by itself, fit together."""
        return (
            bool(self.attempts)
            and isinstance(self.header.get("folder"), str)
            and all(0 <= at <= len(self._seen[attempt]) for attempt, at in self._asked.values())
            and all(map(_is_whole_step, self.steps.values()))
        )

    @property
    def is_dry_run(self) -> bool:
        """Whether it is one that has not been applied."""
        return all(attempt["dry_run"] for attempt in self.attempts)

    @property
    def latest_calls(self) -> list[int]:
        """Those whose answers the latest attempt took in, and those that its snippet made and did not wait for."""
        made = (n for n, (attempt, _) in self._asked.items() if attempt == len(self._seen) - 1)
        return sorted(n for n in {*self._seen[-1], *(n for n in made if not self.steps[n].get("under"))} if n > ROOT)

    @property
    def calls(self) -> dict[int, Record]:
        return {number: self.steps[number] for number in sorted(self.steps) if number > ROOT}

    @property
    def usage(self) -> Usage:
        """Of all attempts. Early journals hold no usage, so the cost of their requests is not known."""
        logged = {request["call"] for request in self.requests}
        answered = (call for call in self.calls.values() if is_model_request(call) and call["outcome"] == "ok")
        unlogged = [Usage(1, cost=None) for call in answered if call["call"] not in logged]
        return sum((Usage(**request["usage"]) for request in self.requests), sum(unlogged, Usage()))

    def _add(self, record: Record, line: int) -> None:
        if record["type"] == "attempt":
            self.attempts.append(record)
            self.output, self.end, self._has_skipped = {}, {}, False
            if not record.pop("continues", False):
                self._seen.append([])
        self._seen[-1] += (seen := record.pop("seen", ()))
        is_preview = self.attempts[-1]["dry_run"]
        if record["type"] == "output":
            self.output = record
        elif record["type"] == "end":
            self.end = record
        elif record["type"] == "request":
            self.requests.append(record)
        elif record["type"] == "message":
            self.messages[record["id"]] = record
        elif record["type"] == "call":
            number = record["call"]
            if "at" in record:
                self._asked[number] = len(self._seen) - 1, record.pop("at")
            if "readings" in record:
                self._readings.setdefault(number, []).append(record.pop("readings"))
            for key in record.keys() & {"outcome", "sent", "left"}:
                self._lines[number, key] = line
            step = self.steps.setdefault(number, {"attempt": len(self.attempts)})
            if "found" in record:
                step.setdefault("found", {}).update(record.pop("found"))
            step.update(record)
            if "outcome" in record:
                self._note_outcome(record, is_preview=is_preview)
        if not is_preview:
            self._seen_in_preview.difference_update(seen)

    def _note_outcome(self, record: Record, *, is_preview: bool) -> None:
        number = record["call"]
        if not is_preview:
            self._provisional.discard(number)
            if record["outcome"] == "skipped" and "planned" in self.steps[number]:
                self.steps[number]["planned"] = False
            return
        if record.get("writes") and record["outcome"] == "skipped":
            self.steps[number]["planned"] = self._has_skipped = True
        if self._has_skipped:
            self._provisional.add(number)
            self._seen_in_preview.add(number)

    def entries(self) -> dict[int, Entry]:
        """The steps that a resume goes by."""
        # An attempt that was cut short has seen only the start of what an earlier one saw.
        order = dict.fromkeys(number for seen in reversed(self._seen) for number in seen)
        positions = {number: position for position, number in enumerate(order)}
        entries: dict[int, Entry] = {}
        redone = self._seen_in_preview - self._provisional
        for number in sorted(self.steps, key=abs):
            record = self.steps[number]
            if record.get("held") or not (number == ROOT or "key" in record or "arguments" in record):
                continue
            attempt, at = self._asked.get(number, (0, 0))
            # What a preview went on from was not this failure.
            is_unseen = number in redone and record["outcome"] in ("error", "unknown")
            entry = Entry(
                number,
                record,
                record.get("key") or key_of(record.get("arguments")),
                record.get("under") or ROOT,
                record.get("nth", 0),
                positions[self._seen[attempt][at - 1]] + 1 if at else 0,
                inf if is_unseen else positions.get(number, inf),
                ended=self._lines.get((number, "outcome"), 0),
                sent_at=self._lines.get((number, "sent"), 0),
                snapshot_at=self._lines.get((number, "left"), 0),
                readings=self._readings.get(number, []),
                is_provisional=number in self._provisional,
            )
            if earlier := entries.get(record.get("retries", "")):
                if not (record.get("sent") or entry.outcome == "ok" or (entry.failed and not earlier.writes)):
                    continue  # Nothing came of the new try.
                del entries[earlier.number]
            entries[number] = entry
        _link(entries)
        return entries


def made_good(entries: Iterable[Entry]) -> dict[Entry, Entry]:
    """The writes that failed and that the snippet then tried again itself, each with the try that succeeded."""
    writes = [entry for entry in entries if entry.writes]
    last_ok = {(entry.name, entry.key): entry for entry in writes if entry.outcome == "ok"}
    later = ((entry, last_ok.get((entry.name, entry.key))) for entry in writes if entry.failed)
    return {failed: success for failed, success in later if success and success.asked > failed.seen}


def _is_whole_step(step: Record) -> bool:
    match step:
        case {"tool": _, "outcome": _, "arguments": dict(), "result": {"content": list(parts), "structuredContent": _}}:
            return all(isinstance(part, dict) for part in parts)
        case {"server": [_, _], "outcome": "ok"} | {"server": None, "writes": True, "outcome": "ok", "sent": True}:
            return False
    return {"tool", "outcome"} <= step.keys() and isinstance(step.get("arguments", {}), dict)


def _link(entries: dict[int, Entry]) -> None:
    """Whoever saw a step's answer went on from all that is beneath it."""
    tops: list[Entry] = []
    for entry in entries.values():
        is_nested = entry.under != ROOT and entry.under in entries
        (entries[entry.under].children if is_nested else tops).append(entry)
    for entry in tops:
        for child in entry.children:
            child.seen = entry.seen if child.seen == inf else child.seen
        tops += entry.children
