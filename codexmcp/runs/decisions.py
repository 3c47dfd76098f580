"""What a resume leaves to a person, and how it says so when there is nobody to ask."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from codexmcp.core.errors import UnansweredError, UsageError
from codexmcp.core.text import compact_json, shorten
from codexmcp.gate.approver import Choice, Question
from codexmcp.gate.caller import Caller


@dataclass(frozen=True)
class Resume:
    run: str
    decisions: Mapping[int, Choice] = field(default_factory=dict)
    """Whether to retry or skip, by call number."""

    @classmethod
    def of(cls, run: str | None, retry: Iterable[int] = (), skip: Iterable[int] = ()) -> Resume | None:
        decisions: dict[int, Choice] = dict.fromkeys(retry, "retry")
        for number in skip:
            if decisions.setdefault(number, "skip") != "skip":
                raise UsageError(f"Call {number} is given to both retry and skip.")
        if decisions and not run:
            raise UsageError("Calls to retry or skip go with a run to resume.")
        return cls(run, decisions) if run else None


class UndecidedError(UnansweredError):
    """A resume has stopped for a decision."""

    def __init__(self, why: str, remedy: str) -> None:
        super().__init__(f"{why} {remedy}")
        self.why = why
        """Without the flags, which a model cannot pass."""


@dataclass(frozen=True)
class Decider:
    """Puts a resume's questions to the run's approver."""

    caller: Caller
    run: str
    """The outermost one, which is the one to resume."""
    given: Mapping[int, Choice]

    async def ask(self, tool: str, arguments: Any, why: str, numbers: Iterable[int], **effects: str) -> Choice:
        """`effects` says what retrying or skipping the numbered calls would do."""
        approver, budget, numbers = self.caller.approver, self.caller.budget, sorted(numbers)
        # The decisions so far are needed again, or the next resume would stop before it got here.
        kept = {
            word: sorted(n for n in self.given.keys() - numbers if self.given[n] == word) for word in ("retry", "skip")
        }
        flags = "".join(f" {flag(word, calls, approver.is_program)}" for word, calls in kept.items() if calls)
        how = f"run `codexmcp run --resume {self.run}{flags}`"
        if approver.is_program:
            how = f"resume it, keeping{flags}," if flags else "resume it"
        options = ", or ".join(
            f"{flag(word, numbers, approver.is_program)} to {does}" for word, does in effects.items()
        )
        async with approver.turn(budget):
            choices: tuple[Choice, ...] = ("retry", "skip", "no") if "retry" in effects else ("skip", "no")
            question = Question(tool, arguments if isinstance(arguments, dict) else {}, why, choices, self.run)
            return await approver.decide(budget, question, UndecidedError(why, f"Check, then {how} with {options}."))


def flag(word: str, numbers: list[int], is_program: bool) -> str:
    return f"{word}={numbers}" if is_program else f"--{word} {ranges(numbers)}"


def ranges(numbers: Iterable[int]) -> str:
    """Such as 1-3,7."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def brief(arguments: object) -> str:
    return shorten(compact_json(arguments), 300)
