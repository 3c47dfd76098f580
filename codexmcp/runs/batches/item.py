"""Takes one item to its outcome. Its journal decides whether it begins, resumes or is already done."""

from dataclasses import asdict, dataclass, replace

from codexmcp.config.settings import Limits
from codexmcp.core.errors import CapError, CodexError, UnansweredError, UsageError
from codexmcp.core.events import Usage
from codexmcp.core.secrets import holds_seal
from codexmcp.gate.budget import require_room
from codexmcp.gate.exposure import Exposure
from codexmcp.gate.inputs import Inputs
from codexmcp.gate.media import Media
from codexmcp.runs.batches.journal import Job
from codexmcp.runs.batches.outcome import Outcome
from codexmcp.runs.batches.rows import Row
from codexmcp.runs.batches.spending import Account
from codexmcp.runs.context import Context, Tally
from codexmcp.runs.decisions import Resume, UndecidedError
from codexmcp.runs.history import History
from codexmcp.runs.journal import Journals, run_of_item
from codexmcp.runs.report import replayed_failures, unfinished_writes
from codexmcp.runs.result import RunResult
from codexmcp.runs.runner import Runner
from codexmcp.sandbox.language.program import prepare


@dataclass(frozen=True)
class Item:
    number: int
    row: Row
    has_run: bool
    """If so it is only ever resumed, even if its journal has been deleted."""


class _ItemTally(Tally):
    """Reports an item's usage to its batch, and holds it to the caps of the whole."""

    def __init__(self, account: Account, item: int, limits: Limits) -> None:
        super().__init__()
        self._account = account
        self._item = item
        self._caps = limits

    def use(self, usage: Usage) -> None:
        super().use(usage)
        self._account.note(self._item, self.usage)

    async def require_room(self) -> None:
        if self._caps.has_cap:
            require_room(await self._account.so_far(), self._caps, "batch")


class ItemRunner:
    def __init__(self, runner: Runner, journals: Journals, batch: str, job: Job, account: Account) -> None:
        self._runner = runner
        self._journals = journals
        self._batch = batch
        self._job = job
        self._account = account

    async def run(self, context: Context, item: Item) -> Outcome:
        # Items share consent and the rate of writes. What a session gathers would grow with the batch.
        session = replace(
            context.session,
            runs=set(),
            media=Media(),
            inputs=Inputs(),
            states={},
            masks_in_data=set(),
            exposure=Exposure(),
        )
        tally = _ItemTally(self._account, item.number, context.budget.limits)
        try:
            result = await self._result(replace(context, session=session, tally=tally), item)
        except CodexError as error:
            result = RunResult.refused(error)
        if result.run is None:
            result.error = f"Line {item.row.line}: {result.error}"
        result.mask(self._journals.secrets)
        notes = unfinished_writes(result) if result.status == "completed" else []
        answered = {call["tool"] for call in result.calls if call["outcome"] in ("ok", "replayed")}
        return Outcome(
            item.number,
            self._batch,
            result.run,
            result.status,
            result.result,
            result.error,
            result.stdout,
            result.stderr,
            warnings=[*result.warnings, *notes, *(line for line, _ in replayed_failures(result))],
            skipped=result.writes("skipped") if self._job.dry_run else [],
            servers={server.name: server.fingerprint for tool in answered for server in context.scope.owners(tool)},
            lacked_consent=isinstance(result.exception, UnansweredError)
            and not isinstance(result.exception, UndecidedError),
            usage=asdict(tally.usage) if tally.usage.requests else {},
            met_cap=isinstance(result.exception, CapError),
        )

    async def _result(self, context: Context, item: Item) -> RunResult:
        job, run = self._job, run_of_item(self._batch, item.number)
        has_begun = item.has_run or self._journals.has_begun(run)
        if has_begun:
            context.tally.use((history := self._journals.read(run)).usage)
            if result := _completed(run, history):
                return result
        if holds_seal(item.row.fields):
            raise UsageError("It held a secret that has changed.")
        args = item.row.arguments(prepare(job.code), job.args)
        resume = Resume(run) if has_begun else None
        return await self._runner.run(context, job.snippet, args, resume, dry_run=job.dry_run, run_id=run)


def _completed(run: str, history: History) -> RunResult | None:
    """The batch may have been killed before it heard of that, or the item resumed by itself."""
    if history.end.get("status") != "completed":
        return None
    printed = {stream: history.output.get(stream, "") for stream in ("stdout", "stderr")}
    warnings = [f"Not every write was made. See `codexmcp runs show {run}`."] if history.end.get("keep") else []
    return RunResult(run, result=history.output.get("result"), warnings=warnings, **printed)
