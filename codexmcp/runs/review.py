"""Lets a person see all of a run's writes at its first question, and approve all, some or none.

The attempt that asked is ended. A dry attempt replays it and goes on, to find the writes. A third replays them both,
and makes those that were approved. So each has the arguments that were shown, whatever clock or model they came from.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from codexmcp.core.errors import CodexError, ReviewRequested, UnansweredError
from codexmcp.core.text import shorten
from codexmcp.gate.approver import Answer, Approver, Question
from codexmcp.gate.proposal import Originals, Review
from codexmcp.runs.attempt import Attempt
from codexmcp.runs.changes import Writes
from codexmcp.runs.history import MODEL_REQUEST, History
from codexmcp.runs.journal import Journals
from codexmcp.runs.originals import EarlierReads
from codexmcp.sandbox.host import NeedsSkippedValue


def with_reviews(approver: Approver, journals: Journals, current: Callable[[], Attempt]) -> Approver:
    """The approver of a run. Its questions can show what a write replaces, and offer a review."""
    if not (ask := approver.ask):
        return approver

    async def ask_within_run(question: Question) -> Answer | None:
        attempt = current()

        def find_originals() -> Originals:
            return EarlierReads(journals, attempt.id).originals(question.tool, question.arguments)

        if question.tool in attempt.wanted_tools and "anyway" not in question.choices:
            attempt.journal.flush()
            question = replace(question, find_originals=find_originals)
            if "once" in question.choices:
                question = replace(question, choices=("once", "review", *question.choices[1:]))
        can_review = approver.review and not attempt.dry_run
        choices = tuple(each for each in question.choices if can_review or each != "review")
        answer = await ask(replace(question, choices=choices))
        if answer and answer.choice == "review" and "review" in choices:
            attempt.caller.budget.decline(request := ReviewRequested("The rest of the run is being reviewed."))
            raise request
        return answer

    return replace(approver, ask=ask_within_run)


def review_of(preview: Attempt, error: CodexError | None, journals: Journals) -> Review:
    """`error` is what ended the preview early."""
    preview.journal.flush()
    reads = EarlierReads(journals, preview.id)
    planned = [
        call
        for number, call in reads.history.calls.items()
        if call.get("planned") and preview.calls.get(number, {}).get("outcome") == "skipped"
    ]
    caveats = []
    if isinstance(error, NeedsSkippedValue):
        caveats.append(
            "What follows needs the result of a write. It will ask again, or fail if you have left that write out."
        )
    elif error:
        cause = shorten(str(error).rstrip().rpartition("\n")[2], 200)
        caveats.append(f"Without these writes the run stopped here, and may with them too: {cause}")
    caveats += _guesses(reads.history)
    return Review(preview.id, [reads.write(call) for call in planned], caveats)


def _guesses(history: History) -> Iterator[str]:
    """Where the preview went on without what a write will give."""
    entries = history.entries().values()
    planned = Writes(entry for entry in entries if entry.is_planned)
    reads = (entry for entry in entries if entry.is_provisional and entry.server and not entry.writes)
    if any(write.seen < read.asked for read in reads for write in planned.touching(read)):
        yield "The run reads what it has written. If that changes a later write, you will be asked again."
    turns = (entry for entry in entries if any(child.name == MODEL_REQUEST for child in entry.children))
    if any(each.is_planned for turn in turns for each in turn.descendants()):
        yield "A model went on without the results of its writes. If they change its mind, you will be asked again."


async def approved_in(review: Review, preview: Attempt) -> Collection[int]:
    """The numbers of the writes to make. A "no" raises DeclinedError."""
    approver, budget = preview.caller.approver, preview.caller.budget
    assert approver.review
    async with approver.turn(budget):
        answer = await approver.review(review)
    if answer is None:
        raise UnansweredError("The run's writes were not reviewed, as there was nobody to ask.")
    if isinstance(answer, Answer) or not answer:
        raise (answer if isinstance(answer, Answer) else Answer("no")).as_error("the run's writes")
    return answer
