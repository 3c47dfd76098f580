"""Answers a resumed run's calls from its journal, and never repeats a side effect by itself.

Calls match on tool, canonical arguments and occurrence. Two cases need a person: a write whose outcome is unknown, and
a new write to a tool that an earlier attempt wrote to with arguments that this attempt has not sent.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from codexmcp.errors import UsageError
from codexmcp.gate.arguments import canonical_json
from codexmcp.gate.context import Call, Choice, Context, Question
from codexmcp.gate.secrets import holds_seal
from codexmcp.runs.journal import History, Journal
from codexmcp.store.records import Record
from codexmcp.text import compact_json, shorten

_SETTLE_SECONDS = 0.1
_SETTLED = ("ok", "skipped")


@dataclass(frozen=True)
class Resume:
    run: str
    decisions: Mapping[int, Choice] = field(default_factory=dict)
    """Whether to retry or skip, by call number."""

    @classmethod
    def of(cls, run: str | None, retry: Iterable[int] = (), skip: Iterable[int] = ()) -> "Resume | None":
        decisions: dict[int, Choice] = dict.fromkeys(retry, "retry")
        for number in skip:
            if decisions.setdefault(number, "skip") != "skip":
                raise UsageError(f"Call {number} is given to both retry and skip.")
        if decisions and not run:
            raise UsageError("Calls to retry or skip go with a run to resume.")
        return cls(run, decisions) if run else None


def changed_server(name: str, run: str) -> UsageError:
    return UsageError(
        f"The definition of server {name!r} has changed since run {run}, so its journal may not hold for it. "
        "Restore the definition, or start a new run."
    )


class Replay:
    def __init__(self, journal: Journal, history: History, resume: Resume) -> None:
        self.notes: dict[Call, Record] = {}
        """What to journal with a call once it is made or skipped. Until then, a decision on it changes nothing."""
        self._journal = journal
        self._decisions = resume.decisions
        self._claimed: set[int] = set()
        self._matches: defaultdict[tuple[str, str], deque[Record]] = defaultdict(deque)
        self._beneath: defaultdict[int | None, list[Record]] = defaultdict(list)
        self._unmatched_writes: defaultdict[str, dict[int, Record]] = defaultdict(dict)

        retried = {entry.get("retries") for entry in history.calls.values()}
        entries = [entry for entry in history.calls.values() if entry["call"] not in retried]
        followed = {entry.get("follows") for entry in entries}
        self._servers = dict(entry["server"] for entry in entries if entry.get("server"))
        last_written = {entry["tool"]: entry["attempt"] for entry in entries if _may_have_written(entry)}
        for entry in entries:
            self._beneath[entry.get("under")].append(entry)
            if _may_have_written(entry) and entry["call"] not in followed:
                self._unmatched_writes[entry["tool"]][entry["call"]] = entry
        for entry in sorted(entries, key=_preference):
            # A call that failed may be made again unasked, unless a later attempt may have made it good another way.
            is_open = entry.get("cleared") and entry["attempt"] >= last_written.get(entry["tool"], 0)
            if "arguments" in entry and (entry["outcome"] in (*_SETTLED, "unknown") or is_open):
                self._matches[entry["tool"], canonical_json(entry["arguments"])].append(entry)

    async def recall(self, call: Call, context: Context) -> bool:
        if call.server and self._servers.get(call.server[0], call.server[1]) != call.server[1]:
            raise changed_server(call.server[0], self._journal.id)  # One of another agent's own.
        entry = self._match(call)
        if entry is None:
            return call.writes and await self._recall_changed(call, context)
        decision = self._decisions.get(entry["call"])
        if entry["outcome"] in _SETTLED:
            # What was read may have been mended since, or have held a secret that has changed.
            if entry.get("writes") or not (decision == "retry" or holds_seal(entry.get("result"))):
                return self._answer(call, entry)
        elif entry["outcome"] == "unknown":
            why = f"Call {entry['call']} to {call.tool} was sent, but whether it took effect is unknown."
            decision = await self._decide(entry, call, context, why)
        if decision == "skip" and call.writes:
            call.outcome, call.numbers[self._journal.id] = "skipped", entry["call"]
            return True
        self.notes[call] = {"retries": entry["call"]}
        return False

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
        while unmatched and claims != len(self._claimed) and next(iter(unmatched)) not in self._decisions:
            claims = len(self._claimed)
            await asyncio.sleep(_SETTLE_SECONDS)
        if not unmatched:
            return False
        # It stays unclaimed: if the code goes on to send its very arguments, it still answers them.
        entry = unmatched.pop(next(iter(unmatched)))
        why = (
            f"Call {entry['call']} {'already sent' if entry['outcome'] == 'ok' else 'may have sent'} {call.tool} "
            f"{_brief(entry['arguments'])}, and the code now sends {_brief(call.arguments)} in its place."
        )
        if await self._decide(entry, call, context, why) == "retry":
            self.notes[call] = {"follows": entry["call"]}
            return False
        call.outcome, call.result = "skipped", _result(entry)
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
        how, retry, skip = f"run `codexmcp run --resume {self._journal.id}`", f"--retry {number}", f"--skip {number}"
        if context.from_python:
            how, retry, skip = "resume it", f"retry=[{number}]", f"skip=[{number}]"
        unanswered = (
            f"{why} Check, then {how} with {retry} to make the call, or {skip} to go on without it. "
            f"Its arguments: {_brief(call.arguments)}."
        )
        if others:
            unanswered += f" Also unknown: call {', '.join(others)}."
        async with context.turn_to_ask():
            question = Question(call.tool, call.arguments, why, ("retry", "skip", "no"))
            return await context.decide(question, unanswered=unanswered)

    def _claim(self, entry: Record) -> None:
        self._claimed.add(entry["call"])
        self._unmatched_writes[entry["tool"]].pop(entry["call"], None)

    def _answer(self, call: Call, entry: Record) -> bool:
        call.outcome, call.result = "replayed" if entry["outcome"] == "ok" else "skipped", _result(entry)
        call.numbers[self._journal.id] = entry["call"]
        under = call.under.numbers.get(self._journal.id) if call.under else None
        if under != entry.get("under"):
            self._journal.add({"type": "call", "call": entry["call"], "under": under})
        beneath = list(self._beneath[entry["call"]])
        for inner in beneath:  # An agent's answer stands for every call that went into it.
            self._claim(inner)
            beneath += self._beneath[inner["call"]]
        return True


def _may_have_written(entry: Record) -> bool:
    was_in_doubt = entry["outcome"] == "skipped" and "sent" in entry
    return "writes" in entry and (entry["outcome"] in ("ok", "unknown") or was_in_doubt)


def _preference(entry: Record) -> tuple[int, int]:
    """Among equal calls, a success answers first and a doubt comes before a failure."""
    return 0 if entry["outcome"] in _SETTLED else 1 if entry["outcome"] == "unknown" else 2, entry["call"]


def _result(entry: Record) -> object:
    """None, which the snippet gets as a placeholder, if the result held a secret that can no longer be restored."""
    return None if holds_seal(entry.get("result")) else entry.get("result")


def _brief(arguments: object) -> str:
    return shorten(compact_json(arguments), 300)
