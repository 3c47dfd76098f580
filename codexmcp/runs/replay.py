"""Answers a resumed run's calls from its journal, and never repeats a side effect by itself.

Calls match on tool, canonical arguments and occurrence. Two cases need a person: a write whose outcome is unknown, and
a new write to a tool that an earlier attempt wrote to with arguments that this attempt has not sent.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from codexmcp.errors import UsageError
from codexmcp.gate.arguments import canonical_json
from codexmcp.gate.context import Call, Choice, Context, Question
from codexmcp.gate.secrets import SEAL
from codexmcp.runs.journal import History, Journal
from codexmcp.store.records import Record
from codexmcp.text import compact_json, shorten

_SETTLE_SECONDS = 0.1
_DONE = ("ok", "skipped")


@dataclass(frozen=True)
class Resume:
    run: str
    decisions: Mapping[int, Choice] = field(default_factory=dict)
    """"retry" or "skip", by call number."""


def changed_server(name: str, run: str) -> UsageError:
    return UsageError(
        f"The definition of server {name!r} has changed since run {run}, so its journal may not hold for it. "
        "Restore the definition, or start a new run."
    )


class Replay:
    def __init__(self, journal: Journal, history: History, resume: Resume) -> None:
        self._journal = journal
        self._decisions = resume.decisions
        self._servers = dict(entry["server"] for entry in history.calls.values() if entry.get("server"))
        self._claimed: set[int] = set()
        self._matches: defaultdict[tuple[str, str], deque[Record]] = defaultdict(deque)
        self._beneath: defaultdict[int | None, list[Record]] = defaultdict(list)
        self._unmatched_writes: defaultdict[str, dict[int, Record]] = defaultdict(dict)
        for entry in history.calls.values():
            self._beneath[entry.get("under")].append(entry)
            if entry.get("writes") and entry["outcome"] in (*_DONE, "unknown") and not entry.get("superseded"):
                self._unmatched_writes[entry["tool"]][entry["call"]] = entry
        for entry in sorted(history.calls.values(), key=_preference):
            # An older failure may since have been made good with other arguments, so it vouches for nothing.
            stale = entry["outcome"] not in (*_DONE, "unknown") and entry["attempt"] < len(history.attempts)
            if "arguments" in entry and not stale and not _is_sealed_read(entry):
                self._matches[entry["tool"], canonical_json(entry["arguments"])].append(entry)

    async def recall(self, call: Call, context: Context) -> bool:
        if call.server and self._servers.get(call.server[0], call.server[1]) != call.server[1]:
            raise changed_server(call.server[0], self._journal.id)  # One of another agent's own.
        entry = self._match(call)
        if entry is None:
            return call.writes and await self._recall_changed(call, context)
        if entry["outcome"] == "unknown":
            why = f"Call {entry['call']} to {call.tool} was sent, but whether it took effect is unknown."
            if await self._decide(entry, call, context, why) == "retry":
                self._update(entry, context, outcome="retried")
                return False
            self._update(entry, context, outcome="skipped")
        elif entry["outcome"] not in _DONE:
            # One that was never sent may have been stopped by this very question, which is then still open.
            return call.writes and entry["outcome"] != "error" and await self._recall_changed(call, context)
        elif not entry.get("writes") and self._decisions.get(entry["call"]) == "retry":
            self._update(entry, context, outcome="retried")
            return False
        self._answer(call, entry)
        return True

    def _match(self, call: Call) -> Record | None:
        candidates = self._matches.get((call.tool, call.canonical or ""))
        while candidates:
            entry = candidates.popleft()
            if entry["call"] not in self._claimed:
                self._claim(entry)
                return entry
        return None

    async def _recall_changed(self, call: Call, context: Context) -> bool:
        unmatched = self._unmatched_writes[call.tool]
        # Calls made in parallel come in any order: let those that match take their entries first.
        claims = None
        while unmatched and claims != len(self._claimed):
            claims = len(self._claimed)
            await asyncio.sleep(_SETTLE_SECONDS)
        if not unmatched:
            return False
        entry = unmatched.pop(next(iter(unmatched)))
        why = (
            f"Call {entry['call']} {'may have sent' if entry['outcome'] == 'unknown' else 'already sent'} {call.tool} "
            f"{_brief(entry['arguments'])}, and the code now sends {_brief(call.arguments)} in its place."
        )
        if await self._decide(entry, call, context, why) == "retry":
            self._update(entry, context, superseded=True)
            return False
        self._claim(entry)
        self._answer(call, entry)
        return True

    async def _decide(self, entry: Record, call: Call, context: Context, why: str) -> Choice:
        number = entry["call"]
        if number in self._decisions:
            return self._decisions[number]
        others = [
            str(other["call"])
            for writes in self._unmatched_writes.values()
            for other in writes.values()
            if other["outcome"] == "unknown" and other["call"] not in self._decisions
        ]
        unanswered = (
            f"{why} Check, then run `codexmcp run --resume {self._journal.id}` with --retry {number} to make the call, "
            f"or --skip {number} to go on without it. Its arguments: {_brief(call.arguments)}."
        )
        if others:
            unanswered += f" Also unknown: call {', '.join(others)}."
        async with context.turn_to_ask():
            question = Question(call.tool, call.arguments, why, ("retry", "skip", "no"))
            return await context.decide(question, unanswered=unanswered)

    def _claim(self, entry: Record) -> None:
        self._claimed.add(entry["call"])
        self._unmatched_writes[entry["tool"]].pop(entry["call"], None)

    def _answer(self, call: Call, entry: Record) -> None:
        call.outcome, call.result = "replayed", entry.get("result")
        call.numbers[self._journal.id] = entry["call"]
        beneath = list(self._beneath[entry["call"]])
        for inner in beneath:  # An agent's answer stands for every call that went into it.
            self._claim(inner)
            beneath += self._beneath[inner["call"]]

    def _update(self, entry: Record, context: Context, **change: object) -> None:
        if not context.dry_run:
            self._journal.add({"type": "call", "call": entry["call"], **change})


def _preference(entry: Record) -> tuple[int, int]:
    """Among equal calls, a success answers first and a doubt comes before a failure."""
    return 0 if entry["outcome"] in _DONE else 1 if entry["outcome"] == "unknown" else 2, entry["call"]


def _is_sealed_read(entry: Record) -> bool:
    """A result that held a secret which has since changed is better fetched again."""
    return not entry.get("writes") and entry.get("server") is not None and SEAL in compact_json(entry.get("result"))


def _brief(arguments: object) -> str:
    return shorten(compact_json(arguments), 300)
