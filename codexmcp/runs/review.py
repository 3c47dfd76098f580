"""Lets a person see all of a run's writes at its first question, and approve all, some or none.

The attempt that asked is ended. A dry attempt replays it and goes on, to find the writes. A third replays them both,
and makes those that were approved. So each has the arguments that were shown, whatever clock or model they came from.
"""

from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from codexmcp.core.errors import CodexError, DeclinedError, ReviewRequested, UnansweredError
from codexmcp.core.events import Event, RequestEnded, RequestStarted
from codexmcp.core.text import shorten
from codexmcp.gate.approver import Answer, Approver, Choice, Question
from codexmcp.gate.caller import Span
from codexmcp.gate.proposal import Originals, Review
from codexmcp.gate.verbs import verb_of
from codexmcp.runs.attempt import Attempt
from codexmcp.runs.changes import Writes
from codexmcp.runs.context import Context
from codexmcp.runs.decisions import Resume
from codexmcp.runs.history import MODEL_REQUEST, History
from codexmcp.runs.journal import Journals
from codexmcp.runs.opening import Opened
from codexmcp.runs.originals import EarlierReads
from codexmcp.runs.plan import Approvals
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


async def reviewed(
    context: Context,
    asking: Attempt,
    job: Opened,
    journals: Journals,
    run: Callable[[Context, Attempt, Opened], Awaitable[object]],
) -> Attempt:
    """Previews the rest of the run and asks about it. Gives the attempt that is to make what was approved."""

    def next_attempt(caller: Context, resume: Resume, *, dry_run: bool) -> Attempt:
        job.journal.flush()
        attempt = asking.successor(caller, dry_run=dry_run)
        replace(job, resumed=(journals.read(asking.id), resume)).begin(attempt)
        return attempt

    await asking.finish_writes()
    budget, replay, failure = context.budget, asking.replay, None
    resume = replace(replay.resume, decisions=replay.decisions) if replay else Resume(asking.id)
    resume = replace(resume, continues=True)
    # A call is counted when it is really made, and not when it waits for a question or is previewed.
    calls_made = budget.tool_calls - sum(call["outcome"] == "cancelled" for call in asking.calls.values())
    budget.declined, budget.tool_calls = None, calls_made
    unseen = context.emitting_to(partial(_only_requests, context.span))
    preview = next_attempt(unseen, resume, dry_run=True)
    try:
        await run(unseen, preview, replace(job, leaves_variables=False))
    except DeclinedError:
        raise
    except CodexError as error:
        failure = error
    budget.tool_calls = calls_made

    review = _review_of(preview, failure, journals)
    approved = await _approved_in(review, preview) if review.writes else ()
    left_out: dict[int, Choice] = {write.call: "skip" for write in review.writes if write.call not in approved}
    attempt = next_attempt(context, replace(resume, decisions={**resume.decisions, **left_out}), dry_run=False)
    assert attempt.replay
    writes = ((write.tool, write.arguments) for write in review.writes if write.call in approved)
    attempt.approvals = Approvals(writes, attempt.replay.entries.values(), covers_all=resume.applies)
    attempt.take_over(asking)
    return attempt


def _only_requests(span: Span, event: Event) -> None:
    """A preview is not shown, but its model requests are billed, and the attempt that follows only replays them."""
    if isinstance(event, RequestStarted | RequestEnded):
        span.emit(replace(event, parent=span.id))


def _review_of(preview: Attempt, error: CodexError | None, journals: Journals) -> Review:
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
    """Where the preview went on without what a write will give, or from what cannot be checked."""
    entries = history.entries().values()
    planned = Writes(entry for entry in entries if entry.is_planned)
    reads = (entry for entry in entries if entry.is_provisional and entry.server and not entry.writes)
    if any(write.seen < read.asked for read in reads for write in planned.touching(read)):
        yield "The run reads what it has written. If that changes a later write, you will be asked again."
    for entry in entries:
        if entry.writes and entry.outcome == "ok" and verb_of(entry.name, entry.arguments) == "reads":
            yield f"{entry.name} is not marked read-only, so what it read is not checked for changes before a write."
            break
    turns = (entry for entry in entries if any(child.name == MODEL_REQUEST for child in entry.children))
    if any(each.is_planned for turn in turns for each in turn.descendants()):
        yield "A model went on without the results of its writes. If they change its mind, you will be asked again."


async def _approved_in(review: Review, preview: Attempt) -> Collection[int]:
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
