"""Takes one item to its outcome. Its journal decides whether it begins, resumes or is already done."""

from dataclasses import dataclass, replace

from codexmcp.core.errors import CodexError, UnansweredError, UsageError
from codexmcp.core.secrets import holds_seal
from codexmcp.gate.exposure import Exposure
from codexmcp.gate.inputs import Inputs
from codexmcp.gate.media import Media
from codexmcp.runs.batches.journal import Job
from codexmcp.runs.batches.outcome import Outcome
from codexmcp.runs.batches.rows import Row
from codexmcp.runs.context import Context, Tally
from codexmcp.runs.decisions import Resume, UndecidedError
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


class ItemRunner:
    def __init__(self, runner: Runner, journals: Journals, batch: str, job: Job) -> None:
        self._runner = runner
        self._journals = journals
        self._batch = batch
        self._job = job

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
        try:
            result = await self._result(replace(context, session=session, tally=Tally()), item)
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
        )

    async def _result(self, context: Context, item: Item) -> RunResult:
        job, run = self._job, run_of_item(self._batch, item.number)
        has_begun = item.has_run or self._journals.has_begun(run)
        if has_begun and (result := self._completed(run)):
            return result
        if holds_seal(item.row.fields):
            raise UsageError("It held a secret that has changed.")
        args = item.row.arguments(prepare(job.code), job.args)
        resume = Resume(run) if has_begun else None
        return await self._runner.run(context, job.snippet, args, resume, dry_run=job.dry_run, run_id=run)

    def _completed(self, run: str) -> RunResult | None:
        """The batch may have been killed before it heard of that, or the item resumed by itself."""
        history = self._journals.read(run)
        if history.end.get("status") != "completed":
            return None
        printed = {stream: history.output.get(stream, "") for stream in ("stdout", "stderr")}
        warnings = [f"Not every write was made. See `codexmcp runs show {run}`."] if history.end.get("keep") else []
        return RunResult(run, result=history.output.get("result"), warnings=warnings, **printed)
