"""Runs what is left of a batch, some items at a time, and reports every item in order. A slow one holds up no other."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, replace

from codexmcp.core.errors import CapError, CodexError, DeclinedError, Status
from codexmcp.core.events import Event, new_id
from codexmcp.gate.approver import Answer, Question
from codexmcp.runs.batches.item import Item
from codexmcp.runs.batches.journal import Batch
from codexmcp.runs.batches.outcome import Outcome
from codexmcp.runs.check import require_sound
from codexmcp.runs.claims import Claims
from codexmcp.runs.context import Context
from codexmcp.runs.history import key_of
from codexmcp.runs.runner import Runner
from codexmcp.sandbox.language.program import prepare

RunItem = Callable[[Context, Item], Awaitable[Outcome]]
_GRACE_SECONDS = 10
_MOST_WITHOUT_CONSENT = 10


@dataclass(slots=True)
class ItemEnded(Event):
    """These come in the order of the rows, and on a resume for the items that had completed too."""

    type = "item_ended"
    outcome: Outcome


class Engine:
    """For one attempt at an open batch. The caller closes the batch."""

    def __init__(self, batch: Batch, runner: Runner, context: Context) -> None:
        self.status: Status = "failed"
        self.stopped_by: CodexError | None = None
        """Why it began no more items."""
        self._batch = batch
        self._runner = runner
        self._ask = context.approver.ask
        # A review would be of one item, where the person is asked about all.
        approver = replace(context.approver, ask=self._ask and self._ask_for_all, review=None)
        self._context = replace(context, approver=approver)
        self._reported = self._without_consent = 0
        self._is_asking = self._was_refused = False

    async def run(self, run_item: RunItem, jobs: int) -> None:
        job, claims = self._batch.job, Claims(self._runner.jobs, self._batch.id)
        try:
            if job.name and not job.dry_run:
                claims.claim_job(self._runner.job_name(job.snippet), key_of([job.args, self._batch.rows_digest()]))
                claims.require_alone()
            program = prepare(job.code, job.helpers)
            require_sound(await self._runner.check(self._context, program), program)  # Once, and not for each item.
            await self._run_items(run_item, jobs)
        except CodexError as error:
            self.stopped_by = error
        except asyncio.CancelledError:
            self.status = "cancelled"
            raise
        finally:
            self._finish()
            claims.release()

    async def _run_items(self, run_item: RunItem, jobs: int) -> None:
        # Plain tasks, as anyio cancels again at every await, which would cut short a run's clean-up.
        items = self._items_left()
        tasks = [asyncio.create_task(self._work(run_item, items)) for _ in range(min(jobs, self._batch.totals.left))]
        try:
            if tasks:
                done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
                for task in done:
                    task.result()
        except asyncio.CancelledError:
            self.status = "cancelled"
            if not self._is_asking:  # A write that is cut off leaves a doubt that only a person can settle.
                self._context.span.notify(
                    f"Stopping. Items under way get {_GRACE_SECONDS} s to end; Ctrl-C again ends them now."
                )
                await asyncio.wait(tasks, timeout=_GRACE_SECONDS)
            raise
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _items_left(self) -> Iterator[Item]:
        for number, row in enumerate(self._batch.rows(), 1):
            if self.stopped_by or self.status == "cancelled":
                return
            if not self._batch.is_completed(number):
                yield Item(number, row, self._batch.has_run(number))

    async def _work(self, run_item: RunItem, items: Iterator[Item]) -> None:
        try:
            for item in items:
                self._batch.record(outcome := await run_item(self._context, item))
                self.stopped_by = self.stopped_by or self._reason_to_stop(outcome)
                while not self._is_asking and (ready := self._batch.outcome(self._reported + 1)):
                    self._report(ready)
                await asyncio.sleep(0)  # Bad rows wait for nothing, and a stretch of them must not keep Ctrl-C out.
        except CodexError as error:  # The items under way go on to their end.
            self.stopped_by = self.stopped_by or error

    def _reason_to_stop(self, outcome: Outcome) -> CodexError | None:
        """Is asked after each item, once the totals include it."""
        if outcome.met_cap:
            return CapError(outcome.error)
        # Consent may depend on the arguments, so one row that lacks it says little of the rest.
        self._without_consent += outcome.lacked_consent
        if self._without_consent >= _MOST_WITHOUT_CONSENT and not self._batch.totals.statuses["completed"]:
            return DeclinedError(f"{self._without_consent} items lacked consent, and none has completed.")
        return None

    def _report(self, outcome: Outcome) -> None:
        self._reported = outcome.item
        self._context.span.emit(ItemEnded(new_id(), self._context.span.id, outcome))

    def _finish(self) -> None:
        totals = self._batch.totals
        for outcome in filter(None, map(self._batch.outcome, range(self._reported + 1, totals.items + 1))):
            self._report(outcome)
        if self.status != "cancelled":
            if self.stopped_by:
                self.status = self.stopped_by.status
            elif not totals.left and totals.failed == totals.statuses["declined"]:
                self.status = "declined" if totals.failed else "completed"
        try:
            self._batch.end(self.status)
        except CodexError as error:
            self.status, self.stopped_by = "failed", self.stopped_by or error

    async def _ask_for_all(self, question: Question) -> Answer | None:
        """To the person, the batch is the run. To the gate it is a session, whose answer is "chat"."""
        assert self._ask
        if is_consent := "chat" in question.choices:
            if self._was_refused:
                return Answer("no")
            why = f'{question.why} "This run" is the whole batch, of {self._batch.totals.items:,}, and "no" stops it.'
            question = replace(question, why=why, choices=tuple(each for each in question.choices if each != "chat"))
        self._is_asking = True
        try:
            answer = await self._ask(question)
        finally:
            self._is_asking = False
        if is_consent and answer and answer.choice == "no":
            self._was_refused, self.stopped_by = True, DeclinedError(f"You declined {question.tool}.")
        return Answer("chat") if is_consent and answer and answer.choice == "run" else answer
