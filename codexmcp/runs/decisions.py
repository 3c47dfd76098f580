"""What a resume leaves to a person, and how it says so when there is nobody to ask."""

import re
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
    applies: bool = False
    """The writes that its dry run showed are approved, and no other is."""
    continues: bool = False
    """The run has not stopped: this is the preview for a review, or what follows the review."""

    @property
    def follows_plan(self) -> bool:
        """Whether it must come to the very writes that a person saw."""
        return self.applies or self.continues

    @classmethod
    def of(
        cls, run: str | None, retry: Iterable[int] = (), skip: Iterable[int] = (), apply: str | None = None
    ) -> Resume | None:
        if run and apply:
            raise UsageError("Give a run to resume or a run to apply, not both.")
        run = run or apply
        decisions: dict[int, Choice] = dict.fromkeys(retry, "retry")
        for number in skip:
            if decisions.setdefault(number, "skip") != "skip":
                raise UsageError(f"Call {number} is given to both retry and skip.")
        if decisions and not run:
            raise UsageError("Calls to retry or skip go with a run to resume or apply.")
        return cls(run, decisions, bool(apply)) if run else None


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
    verb: str = "resume"

    async def ask(self, tool: str, arguments: Any, why: str, numbers: Iterable[int], **effects: str) -> Choice:
        """`effects` says what retrying or skipping the numbered calls would do."""
        choices: tuple[Choice, ...] = ("retry", "skip", "no") if "retry" in effects else ("skip", "no")
        question = Question(tool, arguments if isinstance(arguments, dict) else {}, why, choices, self.run)
        return await self.put(question, numbers, **effects)

    async def put(self, question: Question, numbers: Iterable[int], **effects: str) -> Choice:
        approver, budget, numbers = self.caller.approver, self.caller.budget, sorted(numbers)
        # The decisions so far are needed again, or the next resume would stop before it got here.
        kept = {
            word: sorted(n for n in self.given.keys() - numbers if self.given[n] == word) for word in ("retry", "skip")
        }
        flags = "".join(f" {flag(word, calls, approver.is_program)}" for word, calls in kept.items() if calls)
        how = f"run `codexmcp run --{self.verb} {self.run}{flags}`"
        if approver.is_program:
            how = f"{self.verb} it, keeping{flags}," if flags else f"{self.verb} it"
        options = ", or ".join(
            f"{flag(word, numbers, approver.is_program)} to {does}" for word, does in effects.items()
        )
        unanswered = UndecidedError(question.why, f"Check, then {how} with {options}.")
        async with approver.turn(budget):
            return await approver.decide(budget, question, unanswered)


def flag(word: str, numbers: list[int], is_program: bool) -> str:
    return f"{word}={numbers}" if is_program else f"--{word} {ranges(numbers)}"


def ranges(numbers: Iterable[int]) -> str:
    """Such as 1-3,7."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def numbers_in(texts: Iterable[str]) -> list[int]:
    """The reverse of `ranges`."""
    numbers: list[int] = []
    for part in (part for text in texts for part in text.split(",")):
        if not (found := re.fullmatch(r"\s*(\d{1,6})(?:-(\d{1,6}))?\s*", part)):
            raise UsageError(f"{part!r} is not a call's number, or a range such as 1-20. See `codexmcp runs show`.")
        if int(found[2] or found[1]) < int(found[1]):
            raise UsageError(f"The range {part!r} runs backwards.")
        numbers += range(int(found[1]), int(found[2] or found[1]) + 1)
    return numbers


def numbers_typed(text: str) -> set[int]:
    """As a person answers a question, with commas or spaces between them."""
    return set(numbers_in(text.replace(",", " ").split()))


def brief(arguments: object) -> str:
    return shorten(compact_json(arguments), 300)
