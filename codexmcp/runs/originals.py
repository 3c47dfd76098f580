"""Finds what a write replaces, among the results of the reads that came before it.

A read counts if it went to the same server and names the same thing. In doubt none does, and the write is shown whole.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from typing import Any

from codexmcp.core.errors import CodexError
from codexmcp.core.storage import Record
from codexmcp.core.text import compact_json
from codexmcp.gate.media import Media
from codexmcp.gate.proposal import Original, Originals, Place, Write
from codexmcp.gate.results import value_of
from codexmcp.gate.verbs import verbs_in
from codexmcp.runs.changes import parsed, targets_of
from codexmcp.runs.history import History
from codexmcp.runs.journal import Journals

_MOST_RUNS = 10
_CONTENT = re.compile(r"(?i)(new_?|file_?)?(contents?|text|body|data|value|source|markdown)")
_EDIT = re.compile(r"(?i)old|search|find|start_?line|line|offset|position")


class EarlierReads:
    """Those of a run, and of the runs whose variables it began with."""

    def __init__(self, journals: Journals, run: str, history: History | None = None) -> None:
        self._naming: defaultdict[tuple[str, str], list[tuple[Record, str]]] = defaultdict(list)
        """By a key and its value: the reads that have it, the latest first, each with the run if that is another."""
        self.history = history = history or journals.read(run)
        self._add(history, "")
        with suppress(CodexError):
            for _ in range(_MOST_RUNS):
                if earlier := history.attempts[-1].get("after"):
                    self._add(history := journals.read(earlier), earlier)
        self._servers = {call["tool"]: call["server"][0] for call in self.history.calls.values() if call.get("server")}

    def write(self, call: Record) -> Write:
        """For a call as a journal or a run's result lists it."""
        arguments = call.get("arguments", {})
        return Write(call["call"], call["tool"], arguments, self.originals(call["tool"], arguments, call["call"]))

    def originals(self, tool: str, arguments: dict[str, Any], before: float = inf) -> Originals:
        verbs = verbs_in(tool)
        if "sets" not in verbs and re.search("(?i)append|add|post|send|comment|reply", tool.rpartition("__")[2]):
            return {}
        return dict(self._within(tool, arguments, (), {}, before))

    def _add(self, history: History, run: str) -> None:
        for call in reversed(history.calls.values()):
            if call.get("server") and call["outcome"] == "ok" and not call.get("writes"):
                for target in targets_of(call.get("arguments", {})).items():
                    self._naming[target].append((call, run))

    def _within(
        self, tool: str, value: Any, place: Place, around: dict[str, str], before: float
    ) -> Iterator[tuple[Place, Original]]:
        """`around` names what the dicts that hold the value are about."""
        found: dict[Any, Original] = {}
        if isinstance(value, dict):
            around = around | targets_of(value)
            found = self._replaced(tool, value, around, before)
            yield from (((*place, key), original) for key, original in found.items())
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list) and key not in found:
                yield from self._within(tool, item, (*place, key), around, before)

    def _replaced(self, tool: str, given: dict[str, Any], named: dict[str, str], before: float) -> dict[str, Original]:
        if not (match := self._read_of(tool, named, before)):
            return {}
        read, run = match
        own = {key: value for key, value in read["arguments"].items() if key not in named and key not in given}
        source = f"call {read['call']}" + f" of run {run}" * bool(run) + f", with {compact_json(own)}," * bool(own)
        value, sets = value_of(read["result"], Media()), "sets" in verbs_in(tool)
        candidates = {key: new for key, new in given.items() if key not in read["arguments"]}
        # Beside an `oldText`, or deep in a list of edits, a text takes the place of only a part.
        is_whole = not (given.keys().isdisjoint(read["arguments"]) or any(_EDIT.match(key) for key in given))
        olds = {key: _old(key, new, value, sets=sets, is_whole=is_whole) for key, new in candidates.items()}
        return {key: Original(old, source, not own) for key, old in olds.items() if old is not None}

    def _read_of(self, tool: str, named: dict[str, str], before: float) -> tuple[Record, str] | None:
        """The latest of those that agree with the write on the most keys, and disagree on none."""
        server = self._servers.get(tool) or tool.partition("__")[0]
        best, most = None, 0
        for read, run in (each for target in named.items() for each in self._naming.get(target, ())):
            asked = targets_of(read["arguments"])
            shared = asked.keys() & named.keys()
            fits = read["server"][0] == server and all(asked[key] == named[key] for key in shared)
            if fits and (run or read["call"] < before) and len(shared) > most:
                best, most = (read, run), len(shared)
        return best


def _old(key: str, new: Any, read: Any, *, sets: bool, is_whole: bool) -> Any:
    """The part of what was read that the argument takes the place of, or None."""
    record = parsed(read)
    is_text = isinstance(read, str)
    is_document = is_text and (record is read or type(parsed(new)) is type(record))
    if isinstance(record, dict) and not is_document:
        for holder in (record, *(each for each in record.values() if isinstance(each, dict))):
            if type(old := holder.get(key)) is type(new):
                is_change = old != new or (isinstance(new, str) and "\n" in new)
                return old if is_change and (sets or _is_alike(old, new)) else None
    wholes = [read if isinstance(new, str) else record]
    if isinstance(record, dict) and not is_document:
        wholes[:0] = [old for name, old in record.items() if _CONTENT.fullmatch(name)]
    whole = next((each for each in wholes if type(each) is type(new)), None)
    return whole if is_whole and _CONTENT.fullmatch(key) and (sets or _is_alike(whole, new)) else None


def _is_alike(old: Any, new: Any) -> bool:
    if not (isinstance(old, str) and isinstance(new, str)):
        return False
    before, after = set(old.split()), set(new.split())
    return 2 * len(before & after) > max(len(before), len(after))
