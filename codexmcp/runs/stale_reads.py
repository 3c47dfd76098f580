"""Keeps a resume from writing on the strength of a read that has since changed.

Before its first new write, each read that it replayed is made again. A run that fails takes a snapshot of the reads
that its writes may have changed, and those must still give that. Any other must give what it gave then, or differ only
as the run's own writes account for.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Protocol

import anyio

from codexmcp.catalog.catalog import Catalog
from codexmcp.catalog.scope import Scope
from codexmcp.core.concurrency import concurrently
from codexmcp.core.errors import CodexError, ToolError
from codexmcp.core.events import Outcome
from codexmcp.gate.approver import Choice, Question
from codexmcp.gate.arguments import canonical_json
from codexmcp.gate.call import Call, Journal
from codexmcp.gate.caller import Caller
from codexmcp.gate.gate import Gate
from codexmcp.gate.media import Media
from codexmcp.gate.proposal import Original, Originals, Place
from codexmcp.gate.results import value_of
from codexmcp.gate.verbs import has_command, verb_of
from codexmcp.runs.changes import Explanation, Writes, is_undone, mentions
from codexmcp.runs.decisions import Decider, Resume, brief, ranges
from codexmcp.runs.history import Entry
from codexmcp.sandbox.host import SKIPPED


class _Failure(dict[str, Any]):
    """The details of a read that failed, from which a snippet may have gone on."""


def _failure(data: Any) -> _Failure | None:
    return None if data is None else _Failure({"failed with": data})


class _Rereading(Journal):
    """Makes a call only if it is a read, and at no cost to the run."""

    async def replay(self, call: Call) -> bool:
        call.is_repeat = True
        return False

    async def permits_write(self, call: Call) -> bool:
        return False


@dataclass(frozen=True)
class Rereader:
    """Reads again as the agent that read before. The audit log shows it, and the run's events do not."""

    gate: Gate
    catalog: Catalog
    caller: Caller
    scope_of: Callable[[str], Scope]

    async def read(self, agent: str | None, name: str, arguments: Any) -> Any:
        """The value, its `_failure`, or SKIPPED if the tool is not known to be read-only."""
        caller = self._as(agent).emitting_to(lambda event: None)
        try:
            return await self.gate.call(caller, name, arguments, _Rereading())
        except ToolError as error:
            return _failure(error.data)

    async def is_said_to_write(self, agent: str | None, name: str) -> bool:
        try:
            return (await self.catalog.find(self._as(agent).scope, name)).read_only is False
        except CodexError:
            return True

    def _as(self, agent: str | None) -> Caller:
        return replace(self.caller, scope=self.scope_of(agent)) if agent else self.caller


class Access(Protocol):
    """A read or a write of the attempt under way."""

    number: int | None
    agent: str | None
    server: str | None
    name: str
    arguments: Any
    asked: int
    seen: float


async def take_snapshot(
    rereader: Rereader, reads: Iterable[Access], writes: Mapping[Access, Outcome], note: Callable[..., None]
) -> None:
    """A read that the run's own writes changed will differ on a resume, which can then tell others' changes."""

    def with_outcome(*outcomes: Outcome) -> Writes[Access]:
        return Writes(write for write, outcome in writes.items() if outcome in outcomes)

    made, failed, unsent = with_outcome("ok", "unknown"), with_outcome("error"), with_outcome("declined", "cancelled")

    def is_due(read: Access) -> bool:
        # What the run had yet to write is just what somebody may have changed under it, which can be why it failed.
        is_pending = failed.name(read) or (unsent.name(read) and not made.name(read))
        return not is_pending and any(write.seen >= read.asked for write in made.touching(read))

    async def read_again(read: Access) -> None:
        if (value := await rereader.read(read.agent, read.name, read.arguments)) is not SKIPPED:
            note(read.number, left=_digest(value))

    await concurrently(read_again, filter(is_due, reads))


def _digest(value: Any) -> str:
    return sha256(canonical_json(value).encode()).hexdigest()[:32]


class StaleReads:
    def __init__(
        self,
        writes: Writes[Entry],
        resume: Resume,
        reader: Rereader,
        decider: Decider,
        note: Callable[..., None],
    ) -> None:
        self._writes = writes
        self._resume = resume
        self._reader = reader
        self._decider = decider
        self._note = note
        self._unchecked: dict[tuple[str, str, int], Entry] = {}
        """Of one attempt's equal reads, the last: what changed between them is part of the run's own history."""
        self._stale: dict[Entry, Any] = {}
        self._lock = anyio.Lock(fast_acquire=True)

    def replayed(self, entry: Entry) -> None:
        if not (entry.server and (entry.outcome == "ok" or (entry.outcome == "error" and not entry.writes))):
            return
        # A review gives others time for edits. It is no reason to doubt what the run's own writes have changed.
        if not (self._resume.continues and (entry.writes or self._is_overwritten(entry))):
            self._unchecked[entry.name, entry.key, entry.attempt] = entry

    def _is_overwritten(self, read: Entry) -> bool:
        return any(write.ended > read.ended for write in self._writes.touching(read))

    async def require_fresh(self, write: Call) -> None:
        """Returns once the write may go on. With nobody to ask, a stale read stops the run."""
        async with self._lock:
            due = dict(self._unchecked)
            await concurrently(lambda entry: self._check(entry, write), due.values())
            self._unchecked = {key: entry for key, entry in self._unchecked.items() if due.get(key) is not entry}
            if self._stale:
                await self._ask(write)
                for entry, value in self._stale.items():
                    self._accept(entry, value)
                self._stale.clear()

    async def _check(self, entry: Entry, write: Call) -> None:
        agent = entry.record.get("agent")
        if entry.writes and not await self._may_have_read(entry, write):
            return
        now = await self._reader.read(agent, entry.name, entry.arguments)
        if is_accepted(entry, self._resume.decisions) or (now is not SKIPPED and self._is_as_left(entry, now)):
            self._accept(entry, now)
        else:
            self._stale[entry] = now
            self._note(entry.number, changed=True)

    async def _may_have_read(self, entry: Entry, write: Call) -> bool:
        """For a call that is not known to be read-only."""
        verb, takes_commands = verb_of(entry.name, entry.arguments), has_command(entry.arguments)
        if verb not in ("reads", None) or (entry.name == write.tool and not takes_commands):
            return False
        is_a_query = takes_commands and verb == "reads" and verb_of(entry.name, {}) in ("reads", None)
        return is_a_query or not await self._reader.is_said_to_write(entry.record.get("agent"), entry.name)

    def _is_as_left(self, read: Entry, now: Any) -> bool:
        touching = [write for write in self._writes.touching(read) if write is not read]
        if _digest(now) == read.record.get("left"):
            return True
        if read.snapshot_at and all(write.sent_at < read.snapshot_at for write in touching):
            return False
        writes, then = sorted((w for w in touching if w.seen >= read.asked), key=lambda w: w.sent_at), _value(read)
        if not writes:
            return bool(now == then)
        if now == then:
            last = writes[-1]
            return not (last.outcome == "ok" and is_undone(last.name, last.arguments, read.arguments, now))
        if now is None or type(now) is _Failure:  # Such as a file that the run went on to move.
            return any(mentions(write.arguments, read.arguments) for write in writes if _removes(write))
        then = None if type(then) is _Failure else then
        return Explanation(read.arguments, [(w.name, w.arguments | _news(w)) for w in writes]).holds(then, now)

    def _accept(self, entry: Entry, now: Any) -> None:
        if now is not SKIPPED and (entry.record.get("changed") or now != _value(entry)):
            self._note(entry.number, left=_digest(now), changed=False)

    async def _ask(self, write: Call) -> None:
        first, *others = sorted(self._stale, key=lambda entry: entry.number)
        what = "no longer gives what it gave"
        if self._stale[first] is SKIPPED:
            what = "may have read something that has changed since. It is not marked read-only, so it was not repeated"
        elif self._stale[first] == _value(first):
            what = "no longer shows what the run wrote there"
        why = f"Call {first.number} to {first.name} {brief(first.arguments)} {what}, and {write.tool} may go by that."
        why += f" Also in doubt: call {ranges(entry.number for entry in others)}." if others else ""
        if any(now is not SKIPPED and now == _value(entry) for entry, now in self._stale.items()):
            why += " No resume makes a completed write again: to have it redone, start a new run."
        why += " To see what would be written now, make a new dry run." * self._resume.applies
        effects = {"skip": "go on from what was read then"}
        if all(map(is_repeatable, self._stale)) and not self._resume.applies:
            caution = ", if it only reads," if any(entry.writes for entry in self._stale) else ""
            effects = {"retry": f"read again{caution} and go on from that", **effects}
        # The question shows what has changed. A review reads again, and shows what would be written now.
        choices: tuple[Choice, ...] = ("anyway", "no")
        choices = choices if any(entry.writes for entry in self._stale) else ("review", *choices)
        shown, originals = _changes(self._stale)
        question = Question(first.name, shown, why, choices, self._decider.run, find_originals=lambda: originals)
        await self._decider.put(question, [entry.number for entry in self._stale], **effects)


def _changes(stale: dict[Entry, Any]) -> tuple[dict[str, Any], Originals]:
    """Each read's arguments and what it now gives, and what it gave."""
    shown, originals = {}, dict[Place, Original]()
    for read in sorted(stale, key=lambda entry: entry.number):
        shown[name := f"call {read.number}"] = read.arguments
        then, now = _value(read), stale[read]
        are_records = isinstance(then, dict) and isinstance(now, dict)
        pairs = {f" {key}": (then.get(key), now.get(key)) for key in then | now} if are_records else {"": (then, now)}
        for key, (old, new) in pairs.items():
            if new is not SKIPPED and old != new:
                shown[field := f"{name}{key} now"] = new
                originals[field,] = Original(old, name)
    return shown, originals


def is_accepted(read: Entry, decisions: Mapping[int, Choice]) -> bool:
    """A skip counts only for a read that has been reported, not for one that merely falls within a range."""
    return bool(read.record.get("changed")) and decisions.get(read.number) == "skip"


def is_repeatable(read: Entry) -> bool:
    """A call that succeeded is made again only if it is marked as a read, or plainly worded as one."""
    return not read.writes or verb_of(read.name, read.arguments) == "reads"


def _value(entry: Entry) -> Any:
    if entry.outcome != "ok":
        return _failure(entry.record.get("data"))
    result = entry.record.get("result")
    return result and value_of(result, Media())


def _news(write: Entry) -> dict[str, Any]:
    """What a write's result adds to its arguments, such as an id. An echo would let each explain two changes."""
    result = _value(write)
    return {key: value for key, value in result.items() if key not in write.arguments} if type(result) is dict else {}


def _removes(write: Entry) -> bool:
    return verb_of(write.name, write.arguments) == "removes"
