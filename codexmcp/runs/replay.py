"""Decides, for each step of a resumed run, whether its journal answers it, it is made now, or a person must say.

A step matches an entry of the same parent, name, arguments and occurrence. Whatever the journal does not answer is held
until the replay can get no further. If every earlier write has been matched by then, the run goes on live. If not, the
code has changed before a write that happened, and the run stops to ask.

A preview's journal is replayed in the same way. The writes that it skipped are made in their places, and so are the
reads that came after one.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any, Literal

from codexmcp.core.secrets import holds_seal
from codexmcp.gate.approver import Choice
from codexmcp.runs.changes import Writes
from codexmcp.runs.decisions import Decider, Resume, brief, ranges
from codexmcp.runs.history import MODEL_REQUEST, Entry, made_good
from codexmcp.runs.lockstep import Lockstep
from codexmcp.runs.stale_reads import Rereader, StaleReads, is_accepted, is_repeatable


@dataclass(frozen=True, slots=True)
class Verdict:
    action: Literal["replay", "make", "skip", "replace"]
    """To skip is to go on without the entry's own call. To replace is to give a new call another's result."""
    entry: Entry | None = None


@dataclass(slots=True, eq=False)
class Wanted:
    """What the code asks for now."""

    under: int
    name: str
    key: str
    nth: int
    arguments: Any
    is_tool: bool
    entry: Entry | None = None


class Replay:
    def __init__(
        self,
        entries: dict[int, Entry],
        resume: Resume,
        reader: Rereader,
        decider: Decider,
        note: Callable[..., None],
        *,
        would_fail_again: bool,
    ) -> None:
        """`note` adds fields to an entry in the journal. Code that `would_fail_again` on the old answers reads anew."""
        self.entries = entries
        self.resume = resume
        self.decisions = decisions = resume.decisions
        self.lockstep = Lockstep(self._on_stall)
        self.has_written = False
        """Once the run has made a new write, no old read holds."""
        self.has_left_plan = any(entry.record.get("changed") for entry in entries.values()) and resume.continues
        """Once a call has failed or brought news, the replies that a model gave in a preview no longer hold."""
        self._decider = decider
        self._note = note
        self._claimed: set[Entry] = set()
        self._held: dict[Wanted, tuple[object, asyncio.Future[None]]] = {}
        by_effect = sorted(entries.values(), key=lambda entry: entry.had_effect)  # Of two in one place, it wins.
        self._by_place = {(entry.under, entry.name, entry.key, entry.nth): entry for entry in by_effect}
        self._by_call: defaultdict[tuple[str, str], deque[Entry]] = defaultdict(deque)
        for entry in entries.values():
            self._by_call[entry.name, entry.key].append(entry)

        self._made_good = made_good(entries.values())
        self.effects = effects = [entry for entry in entries.values() if entry.had_effect]
        for entry in effects:
            if entry.outcome == "unknown" and entry.number in decisions and not entry.record.get("questioned"):
                self._settle_doubt(entry, decisions[entry.number])
        for entry in entries.values():
            if entry.is_planned and decisions.get(entry.number) == "skip":
                entry.record |= {"planned": False, "outcome": "skipped"}
                note(entry.number, outcome="skipped")
        writes = Writes(effects)
        self.stale_reads = StaleReads(writes, resume, reader, decider, note)
        for entry in entries.values() if resume.follows_plan else ():
            if entry.server and not (entry.writes or writes.touching(entry) or self._is_read_anew(entry)):
                self.stale_reads.replayed(entry)  # So that all are checked before the first write.
        self._again = self._to_make_again(effects, writes, would_fail_again)
        self._unmatched = {e: None for e in effects if not (e.record.get("waived") or e in self._again)}
        """The writes that happened, and that the code has yet to come to."""
        self._writing = {entry for entry in entries.values() if any(e in self._unmatched for e in _with_inner(entry))}
        self._writes_under: defaultdict[int, deque[Entry]] = defaultdict(deque)
        for entry in sorted(self._writing, key=lambda entry: entry.seen):
            self._writes_under[entry.under].append(entry)
        self._last_write_seen: dict[int, float] = {}

    def _to_make_again(self, effects: list[Entry], writes: Writes[Entry], would_fail_again: bool) -> set[Entry]:
        entries = self.entries.values()
        again = {entry for entry in entries if self.decisions.get(entry.number) == "retry" and self.can_retry(entry)}
        reads = [entry for entry in entries if entry.server and not entry.writes]
        again |= {read for read in reads if holds_seal(read.record.get("result"))}  # Its secret has changed.
        again |= {entry for entry in entries if entry.is_planned}
        again |= {read for read in reads if read.is_provisional and not is_accepted(read, self.decisions)}
        again |= set(filter(self._is_read_anew, reads))
        # A read that only writes still to be made have gone by is simply made afresh.
        made = max((write.asked for write in effects), default=0)
        wanted = max((entry.asked for entry in entries if entry.writes and not entry.had_effect), default=0)
        relied_on = {(read.name, read.key) for read in reads if read.seen < made}
        for read in () if self.resume.follows_plan else reads:
            is_free = made <= read.seen and (read.seen < wanted or would_fail_again)
            if is_free and (read.name, read.key) not in relied_on and not writes.touching(read):
                again.add(read)
        for entry in entries:
            if entry.failed and entry.seen == inf:  # Or the answers that it could not use would come back for ever.
                for child in sorted(entry.children, key=lambda child: -child.ended):
                    if child.name != MODEL_REQUEST:
                        break
                    again.add(child)
        return again

    def _is_read_anew(self, read: Entry) -> bool:
        """A person has asked for that, by its number or by asking for a review once it had changed."""
        return self.decisions.get(read.number) == "retry" or bool(self.resume.continues and read.record.get("changed"))

    def can_retry(self, entry: Entry) -> bool:
        if entry.outcome == "ok":
            return not entry.writes or bool(entry.record.get("changed") and is_repeatable(entry))
        # Once a write was named as being in a new call's way, to retry it is to let that call pass.
        return entry not in self._made_good and not entry.record.get("questioned")

    # Steps that hold others

    def enter(self, wanted: Wanted, *, whole: bool) -> Verdict:
        """A finished step may be replayed `whole`. Otherwise it is made again, and what it holds is replayed."""
        entry = self._match_in_place(wanted)
        named = entry and any(self.decisions.get(each.number) == "retry" for each in _with_inner(entry))
        is_done = entry and _answers(entry) and not (named or (entry.is_provisional and _holds_plan(entry)))
        return Verdict("replay" if whole and is_done else "make", entry)

    def claim_inner(self, entry: Entry) -> list[Entry]:
        """Its answer, or a journal of its own, stands for all that went into it."""
        inner = [each for each in entry.descendants() if each not in self._claimed]
        for each in inner:
            self._claim(each)
            if self.decisions.get(each.number) != "retry":
                self.stale_reads.replayed(each)
        return inner

    def saw(self, entry: Entry) -> None:
        if entry in self._writing and entry.seen != inf:
            self._last_write_seen[entry.under] = max(entry.seen, self._last_write_seen.get(entry.under, 0))

    # Tool calls and model requests

    async def decide(self, step: object, wanted: Wanted) -> Verdict:
        entry = self._match_in_place(wanted) or self._match_previewed_reply(wanted)
        if not (entry and self._is_ready(entry)):
            await self._hold(step, wanted)
            entry = wanted.entry
        if entry is None:
            return await self._decide_new(wanted) if wanted.is_tool else Verdict("make")
        if self._is_out_of_order(entry):
            await self._decide_missing(f"makes call {entry.number} before that, or leaves it out", before=entry.asked)
        if entry in self._again:
            await self._decide_late(entry)
            return Verdict("make", entry)
        if _answers(entry):
            self.stale_reads.replayed(entry)
            return Verdict("replay", entry)
        choice = await self._decide_doubt(entry) if self._is_in_doubt(entry) else self._decision(entry)
        return Verdict("skip" if choice == "skip" and entry.writes else "make", entry)

    async def finish(self) -> None:
        """The code has come to its end."""
        await self._decide_missing("leaves it out", before=inf)

    def _is_ready(self, entry: Entry) -> bool:
        """Whether its turn has come, and later steps went on from it, so that the replay cannot get past it."""
        return (_answers(entry) or (entry in self._again and entry.seen != inf)) and not self._is_out_of_order(entry)

    def _decision(self, entry: Entry) -> Choice | None:
        return "skip" if entry.record.get("to_skip") else self.decisions.get(entry.number)

    def _settle_doubt(self, entry: Entry, choice: Choice) -> None:
        """It is noted at once, as the run may stop before it gets to that call."""
        entry.record["to_skip"] = choice == "skip"
        self._note(entry.number, to_skip=choice == "skip")

    def _is_in_doubt(self, entry: Entry | None) -> bool:
        return bool(entry and entry.outcome == "unknown" and not self._decision(entry) and not _answers(entry))

    async def _decide_missing(self, what: str, *, before: float) -> None:
        """Replaying cannot undo a write or move it, so things may not stand as the corrected code means them to."""
        missing = [entry for entry in self._unmatched if before == inf or entry.seen < before]
        if undecided := [entry for entry in missing if entry.number not in self.decisions]:
            first, numbers = undecided[0], [entry.number for entry in undecided]
            why = f"Call {first.number} {_sent(first)}, and the code now {what}. A resume cannot undo or move a write."
            await self._decider.ask(first.name, first.arguments, why, numbers, skip="go on with things as they are")
        for entry in missing:
            self._waive(entry)

    async def _decide_doubt(self, entry: Entry) -> Choice:
        why = f"Call {entry.number} to {entry.name} was sent, but whether it took effect is unknown."
        why += f" Its arguments: {brief(entry.arguments)}."
        if others := [each.number for each in self.entries.values() if each is not entry and self._is_in_doubt(each)]:
            why += f" Also unknown: call {ranges(others)}."
        effects = {"retry": "send it again, if it had no effect", "skip": "go on without sending it again"}
        choice = await self._decider.ask(entry.name, entry.arguments, why, [entry.number], **effects)
        self.decisions = {**self.decisions, entry.number: choice}
        self._settle_doubt(entry, choice)
        return choice

    async def _decide_late(self, entry: Entry) -> None:
        """A failed write that is tried again comes after all that followed it, such as a commit or an unlock."""
        later = [
            other
            for other in (self._unmatched if entry.writes and entry.outcome != "ok" else ())
            if other.asked > entry.seen and other.server == entry.server and other.name != entry.name
        ]
        if undecided := [other.number for other in later if other.number not in self.decisions]:
            first = self.entries[undecided[0]]
            why = (
                f"Call {first.number} {_sent(first)} after call {entry.number} failed, and is not made again after it."
            )
            await self._decider.ask(entry.name, entry.arguments, why, undecided, skip="make the retry all the same")
            self.decisions = {**self.decisions, **dict.fromkeys(undecided, "skip")}

    async def _decide_new(self, wanted: Wanted) -> Verdict:
        for entry in list(filter(self._is_in_doubt, self._unmatched)):
            if await self._decide_doubt(entry) == "retry":
                self._unmatched.pop(entry, None)
        if not self._unmatched:
            return Verdict("make")
        if same := next((entry for entry in self._unmatched if entry.name == wanted.name), None):
            choice = await self._decide_replacement(wanted, same)
            self._waive(same)
            return Verdict("make") if choice == "retry" else Verdict("replace", same)
        if undecided := [entry for entry in self._unmatched if self.decisions.get(entry.number) != "retry"]:
            first = undecided[0]
            why = (
                f"Call {first.number} {_sent(first)}, and the code now calls {wanted.name} before that, or leaves it "
                "out. A new call cannot go before a write that has happened: keep the earlier calls in their order, "
                "or do what is left in a new run."
            )
            numbers, effect = [entry.number for entry in undecided], "make the new call on things as they are now"
            for number in numbers:
                self._note(number, questioned=True)
            if await self._decider.ask(wanted.name, wanted.arguments, why, numbers, retry=effect) == "skip":
                return Verdict("replace")
        for entry in list(self._unmatched):
            self._waive(entry)
        return Verdict("make")

    async def _decide_replacement(self, wanted: Wanted, entry: Entry) -> Choice:
        # Of a write in doubt, "skip" may mean only that it took effect. It drops another call once that was asked.
        choice = self.decisions.get(entry.number)
        if choice and (entry.outcome == "ok" or choice == "retry" or entry.record.get("questioned")):
            return choice
        self._note(entry.number, questioned=True)
        why = f"Call {entry.number} {_sent(entry)}, and the code now sends {brief(wanted.arguments)} in its place."
        effects = {"retry": "make the new call too", "skip": "go on with the earlier one's result"}
        return await self._decider.ask(wanted.name, wanted.arguments, why, [entry.number], **effects)

    def _waive(self, entry: Entry) -> None:
        """It holds up no new call. It stays unclaimed, so if the code does come to it, it is not repeated."""
        self._unmatched.pop(entry, None)
        self._note(entry.number, waived=True)

    # Matching

    def _match_in_place(self, wanted: Wanted) -> Entry | None:
        entry = self._by_place.get((wanted.under, wanted.name, wanted.key, wanted.nth))
        return entry if entry and self._match(wanted, entry) else None

    def _match_previewed_reply(self, wanted: Wanted) -> Entry | None:
        """A model now has a write's result, which the preview lacked. Only a reply that led to more writes stands."""
        turn = self.entries.get(wanted.under)
        if wanted.name != MODEL_REQUEST or self.has_left_plan or not (turn and _holds_plan(turn)):
            return None
        last_write = max(each.number for each in turn.descendants() if "planned" in each.record)
        replies = (each for each in turn.children if each.name == MODEL_REQUEST and each.is_provisional)
        return next((reply for reply in replies if reply.number < last_write and self._match(wanted, reply)), None)

    def _match_elsewhere(self, wanted: Wanted) -> None:
        """Corrected code may make the same call from another place. Only at a stall can that take no other's entry."""
        if wanted.entry and wanted.entry.had_effect:
            return
        candidates = self._by_call.get((wanted.name, wanted.key), deque())
        while candidates and (candidates[0] in self._claimed or self._is_outdated(candidates[0])):
            candidates.popleft()
        for entry in candidates:
            if (entry.had_effect or not wanted.entry) and self._match(wanted, entry):
                return

    def _match(self, wanted: Wanted, entry: Entry) -> bool:
        is_early = entry.server and not entry.had_effect and self._follows_unmatched_write(entry)
        if entry in self._claimed or self._is_outdated(entry) or is_early:
            return False
        self._claim(entry)
        wanted.entry = entry
        return True

    def _claim(self, entry: Entry) -> None:
        self._claimed.add(entry)
        self._unmatched.pop(entry, None)

    def _is_outdated(self, entry: Entry) -> bool:
        """Whether it is a read from before a write that the code has got past."""
        if entry.writes or not entry.server:
            return False
        is_live = self.has_written and self.lockstep.is_over
        return is_live or self._last_write_seen.get(entry.under, -1) >= entry.asked

    def _is_out_of_order(self, entry: Entry) -> bool:
        return entry.had_effect and self._follows_unmatched_write(entry)

    def _follows_unmatched_write(self, entry: Entry) -> bool:
        writes = self._writes_under[entry.under]
        while writes and (writes[0] in self._claimed or self._unmatched.keys().isdisjoint(_with_inner(writes[0]))):
            writes.popleft()
        return bool(writes) and writes[0].seen < entry.asked

    # Holding

    async def _hold(self, step: object, wanted: Wanted) -> None:
        if self.lockstep.is_over:
            self._match_elsewhere(wanted)
            return
        released = asyncio.get_running_loop().create_future()
        self._held[wanted] = step, released
        self.lockstep.at_rest(step)
        try:
            await released
        finally:
            self._held.pop(wanted, None)

    def _on_stall(self) -> None:
        held = [wanted for wanted, (_, released) in self._held.items() if not released.done()]
        for wanted in held:
            self._match_elsewhere(wanted)
        going = [wanted for wanted in held if wanted.entry and self._is_ready(wanted.entry)]
        going = going or [wanted for wanted in held if self._is_in_doubt(wanted.entry)][:1]
        if held and not going and not self._unmatched:
            self.lockstep.is_over = True
            going = held
        # A model's answer may yet lead to the writes that are missing. A question comes before any effect.
        going = going or [wanted for wanted in held if not wanted.is_tool]
        going = going or [wanted for wanted in held if wanted.entry is None][:1] or held
        for wanted in going:
            step, released = self._held.pop(wanted)
            self.lockstep.busy(step)
            released.set_result(None)


def _answers(entry: Entry) -> bool:
    """A failure is history once something has gone on from it. Until then it is what a resume tries again."""
    return entry.outcome in ("ok", "skipped") or (entry.failed and entry.seen != inf)


def _holds_plan(entry: Entry) -> bool:
    return any("planned" in each.record for each in entry.descendants())


def _with_inner(entry: Entry) -> list[Entry]:
    return [entry, *entry.descendants()] if entry.children else [entry]


def _sent(entry: Entry) -> str:
    return f"{'already sent' if entry.outcome == 'ok' else 'may have sent'} {entry.name} {brief(entry.arguments)}"
