"""Replays that make no call: the journal of a completed run answers every one, or they fail."""

from typing import Any

from codexmcp.core.errors import CodexError
from codexmcp.runs.decisions import Decider, Resume, brief
from codexmcp.runs.history import MODEL_REQUEST, ROOT, Entry, History
from codexmcp.runs.replay import Replay, Verdict, Wanted
from codexmcp.runs.stale_reads import Rereader


class DifferenceError(CodexError):
    def __init__(self, what: str) -> None:
        super().__init__(f"The code differs from the journal: {what}")


class ExactReplay(Replay):
    def __init__(self, history: History, reader: Rereader, decider: Decider) -> None:
        entries, resume = history.entries(), Resume(decider.run)
        super().__init__(entries, resume, reader, decider, lambda *_, **fields: None, would_fail_again=False)

    def _to_make_again(self, *_: Any) -> set[Entry]:
        return set()

    def _on_stall(self) -> None:
        for wanted, (_, released) in self._held.items():
            if not released.done():
                released.set_exception(self._difference(wanted))

    def _difference(self, wanted: Wanted) -> CodexError:
        return CodexError("it now makes a call that it did not make then")

    async def finish(self) -> None: ...


class TestReplay(ExactReplay):
    """For today's code. It must make all of the journal's calls too, and each difference is put into words."""

    def __init__(self, history: History, reader: Rereader, decider: Decider) -> None:
        super().__init__(history, reader, decider)
        self._expected = [self.entries[number] for number in history.latest_calls if number in self.entries]

    def enter(self, wanted: Wanted, *, whole: bool) -> Verdict:
        verdict = super().enter(wanted, whole=whole)
        if verdict.entry is None:
            raise self._difference(wanted)
        return verdict

    async def _hold(self, step: object, wanted: Wanted) -> None:
        if wanted.entry is None:  # At once, or a timeout in the snippet would withdraw it unnoticed.
            raise self._difference(wanted)
        await super()._hold(step, wanted)

    def _match_in_place(self, wanted: Wanted) -> Entry | None:
        if (
            wanted.name != MODEL_REQUEST
            or not (turn := self.entries.get(wanted.under))
            or "request" not in wanted.arguments
        ):
            return super()._match_in_place(wanted)
        # Which model is configured here makes no difference.
        asked = (each for each in turn.children if each.name == MODEL_REQUEST and each.arguments)
        same = (each for each in asked if each.arguments["request"] == wanted.arguments["request"])
        return next((each for each in same if self._match(wanted, each)), None)

    def _difference(self, wanted: Wanted) -> CodexError:
        arguments = wanted.arguments
        if not wanted.is_tool:
            arguments = {key: value for key, value in arguments.items() if value is not None}
        missing = self._missing()
        # A call_llm's request is not among them, as only its own turn saw the reply.
        requests = (each for each in self.entries.values() if each.number > ROOT and each.name == MODEL_REQUEST)
        alike = (each for each in (*missing, *requests) if each.name == wanted.name and each not in self._claimed)
        instead = next(alike, missing[0] if missing else None)
        then = f"The journal has {_described(instead)}." if instead else "The journal has no more calls."
        return DifferenceError(f"it now calls {wanted.name} {brief(arguments)}. {then}")

    async def finish(self) -> None:
        for entry in self._missing():
            raise DifferenceError(f"it no longer makes {_described(entry)}.")

    def _missing(self) -> list[Entry]:
        return [entry for entry in self._expected if entry not in self._claimed]


def _described(entry: Entry) -> str:
    return f"call {entry.number}, {entry.name} {brief(entry.arguments)}"
