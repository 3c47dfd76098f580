"""Runs a snippet: checks it, starts a worker, answers its requests, and journals the whole."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from codexmcp.catalog.catalog import Catalog
from codexmcp.catalog.scope import Scope
from codexmcp.config.settings import Settings
from codexmcp.core.errors import (
    CodexError,
    DeclinedError,
    LimitError,
    ReviewRequested,
    StoreError,
    ToolError,
)
from codexmcp.core.events import Printed, RunEnded, RunStarted, Usage, new_id
from codexmcp.core.text import as_text
from codexmcp.gate import audit
from codexmcp.gate.budget import Budget
from codexmcp.gate.gate import Gate
from codexmcp.gate.proposal import Write
from codexmcp.runs.attachments import save_shown
from codexmcp.runs.attempt import Attempt
from codexmcp.runs.check import Finding, check, require_sound, sure_uses
from codexmcp.runs.claims import Claims
from codexmcp.runs.context import Context, Tally
from codexmcp.runs.decisions import Resume
from codexmcp.runs.history import key_of
from codexmcp.runs.journal import Journals, NoJournalFile
from codexmcp.runs.opening import Opened, Opener, require_arguments
from codexmcp.runs.originals import EarlierReads
from codexmcp.runs.recordings import recording, require_same_output
from codexmcp.runs.result import RunResult
from codexmcp.runs.review import reviewed, with_reviews
from codexmcp.runs.stale_reads import Rereader
from codexmcp.runs.steps import ActionStep, WorkerStep
from codexmcp.runs.variables import Variables, VariableStore
from codexmcp.sandbox.host import SKIPPED, FinalAnswer, NeedsSkippedValue, Sandbox, SnippetError
from codexmcp.sandbox.language.program import Program, prepare
from codexmcp.sandbox.protocol import SKIPPED_MARK
from codexmcp.store.jobs import Jobs
from codexmcp.store.library import Library, Snippet

_EDITED = "{name} has been edited since run {run}. This goes on with the code as it was."


class Runner:
    def __init__(
        self,
        settings: Settings,
        sandbox: Sandbox,
        gate: Gate,
        catalog: Catalog,
        log: audit.AuditLog,
        journals: Journals,
        library: Library,
        scope_of: Callable[[str], Scope],
        warn: Callable[[str], None],
    ) -> None:
        self._settings = settings
        self._sandbox = sandbox
        self._gate = gate
        self._catalog = catalog
        self._audit = log
        self._journals = journals
        self._library = library
        self._scope_of = scope_of
        self._warn = warn
        self.variables = VariableStore(journals, sandbox, self._rereader)
        self.jobs = Jobs(settings.home, settings.folder, settings.project)
        self._opener = Opener(settings, journals, self.variables, scope_of)

    async def check(self, context: Context, program: Program) -> list[Finding]:
        return await check(program, context.scope, self._catalog)

    async def run(
        self,
        context: Context,
        snippet: Snippet | None,
        args: dict[str, Any] | None,
        resume: Resume | None = None,
        *,
        dry_run: bool = False,
        into: RunResult | None = None,
        before: Variables | None = None,
        keeps_variables: bool = False,
        run_id: str | None = None,
    ) -> RunResult:
        """A failure is in the result. A caller that may cancel can pass the result to fill, and still read it then.

        The snippet begins with the variables of `before`. With `keeps_variables` its worker is kept for the next.
        A new run is given `run_id`, or else a random id.
        """
        dry_run = dry_run or bool(context.step and context.step.attempt.dry_run)
        async with self._place(context):
            try:
                job = self._opener.open(context, snippet and self._library.with_helpers(snippet), args, resume, run_id)
                job = replace(job, before=job.before or before, keeps_variables=keeps_variables)
            except CodexError as error:
                return RunResult.refused(error)
            # A look at what a resume has left to do must not answer a real attempt.
            job.journal.is_read_only = bool(dry_run and job.resumed and not job.resumed[1].continues)
            if job.resumed and not snippet and self._library.is_edited(job.snippet):
                context.span.notify(_EDITED.format(name=job.snippet.name, run=job.journal.id))
            job = replace(job, claims=(claims := Claims(self.jobs, job.journal.id)), is_exclusive=not run_id)
            result = into or RunResult(None)
            try:
                await self._run(context, job, result, dry_run=dry_run)
            finally:
                has_written = bool(result.writes("ok", "replayed", "unknown"))
                claims.release(is_unfinished=has_written and result.status != "completed")
                self._journals.close(job.journal)
                self._gate.save_shapes()
        if context.step and isinstance(result.exception, DeclinedError | LimitError | NeedsSkippedValue):
            raise result.exception  # These end the whole tree, not only an agent's snippet within it.
        return result

    async def replay(self, context: Context, snippet: Snippet, args: dict[str, Any], journal: str) -> RunResult:
        """Runs code against the journal of a completed run, with no server and no model. A difference fails it."""
        history = recording(self._journals, journal)
        snippet, args = self._library.with_helpers(snippet), history.attempts[-1]["args"] | args
        require_arguments(prepare(snippet.code), args)
        result = RunResult(None)
        await self._run(
            context, Opened(NoJournalFile("replay"), snippet, args, tested_by=history), result, dry_run=False
        )
        result.run = None
        return result

    def job_name(self, snippet: Snippet) -> str:
        return self.jobs.name_of(snippet.name, snippet.reference)

    def skipped_writes(self, result: RunResult) -> list[Write]:
        """What a dry run would have done."""
        skipped = result.writes("skipped")
        return list(map(EarlierReads(self._journals, result.run).write, skipped)) if result.run and skipped else []

    def _place(self, context: Context) -> AbstractAsyncContextManager[None]:
        return self._sandbox.places[context.depth].held(
            context.session, context.step.resting if context.step else nullcontext
        )

    async def _run(self, context: Context, job: Opened, result: RunResult, *, dry_run: bool) -> None:
        """One attempt, and another after each review."""
        outer, run = context.step, job.journal.id
        if not outer:
            budget = Budget(self._settings.limits, self._sandbox.places[context.depth])
            approver = with_reviews(context.approver, self._journals, lambda: attempt)
            context = replace(context, budget=budget, approver=approver)
        tally = Tally(context.tally, job.resumed[0].usage if job.resumed else Usage(), self._settings.limits, "run")
        context = replace(context, span=replace(context.span, run=run), tally=tally)
        if job.resumed and any(each.get("by_model") for each in job.resumed[0].attempts):
            context.session.exposure.steer_unseen()
        attempt = Attempt(
            job.journal, self._rereader(context), outer.attempt if outer else None, job.claims, dry_run=dry_run
        )
        context.session.runs.add(run)
        result.run, result.after = run, job.before.run if job.before else None
        try:
            job.begin(attempt)
            if job.claims and job.snippet.name and job.is_exclusive and not (outer or dry_run):
                job.claims.claim_job(self.job_name(job.snippet), key_of(job.args))
            if isinstance(outer, ActionStep):
                outer.begins_run(run)
            with _announced(context, job.snippet, job.args) as inner:
                while True:
                    try:
                        result.result = await self._attempt(inner, attempt, job)
                        break
                    except ReviewRequested:
                        if outer:
                            raise
                    attempt = await reviewed(inner, attempt, job, self._journals, self._attempt)
                if job.tested_by:
                    require_same_output(job.tested_by, result.result, attempt)
                elif job.claims and attempt.job_states and not dry_run:
                    job.journal.flush(durable=True)  # So that a saved state never lacks the run that made it.
                    job.claims.save(attempt.states_left)
        except CodexError as error:
            result.status, result.error = error.status, str(error)
            # Its frames hold the calls' arguments, in a cycle that would keep them until the collector came.
            result.exception, error.__context__ = error.with_traceback(None), None
        except BaseException as error:
            result.status = "failed" if isinstance(error, Exception) else "cancelled"
            raise
        finally:
            try:
                await attempt.settle(result)
            finally:
                self._finish(context, attempt, result)

    async def _attempt(self, context: Context, attempt: Attempt, job: Opened) -> Any:
        outer = context.step
        async with nullcontext() if outer else context.budget.timed(), WorkerStep.root(attempt, outer) as worker:
            return await self._execute(replace(context, step=worker), job.snippet, job.args, job)

    def _rereader(self, context: Context) -> Rereader:
        return Rereader(self._gate, self._catalog, context, self._scope_of)

    def _finish(self, context: Context, attempt: Attempt, result: RunResult) -> None:
        attempt.fill_in(result)
        result.usage = context.tally.usage
        try:
            attempt.end(result)
            for marker, path in save_shown(attempt.output.attached, result, context.session.media, self._settings.home):
                result.saved[marker] = str(path)
                context.span.notify(f"Saved {path}")
        except StoreError as error:
            if error is not result.exception:
                context.span.notify(str(error))

    async def _execute(
        self, context: Context, snippet: Snippet, args: dict[str, Any], job: Opened | None = None
    ) -> Any:
        """`job` is None for a snippet that another runs."""
        worker, span = context.step, context.span
        assert isinstance(worker, WorkerStep)
        attempt, worker.job_name = worker.attempt, self.job_name(snippet)

        def on_print(text: str, stream: str) -> None:
            if fresh := attempt.output.note_print(text, stream):
                span.emit(Printed(new_id(), span.id, fresh, stream))

        try:
            program = prepare(snippet.code, snippet.helpers)
            context.session.exposure.begin_job(snippet.code, args if job else {})
            if job and job.before:
                program = program.after(job.before.names)
            await self._get_ready(context, attempt, program)
            if context.session.is_job:
                self._library.mark_in_use(snippet)
            run = partial(self._sandbox.run, program, args, partial(context.answer, context), on_print, worker)
            if job and (job.before or job.keeps_variables):
                kept_as = attempt.id if job.leaves_variables else None
                value = await self.variables.run(context, kept_as, program, job.before, run)
            else:
                value = await run(None)
            attempt.raise_late_failure()
            if isinstance(value, FinalAnswer):
                value, attempt.output.is_answer = value.value, not worker.parent
            if attempt.replay and not worker.parent:
                await attempt.replay.finish()
        finally:
            if missing := ", ".join(self._sandbox.missing_layers):
                self._warn(f"Snippets run without these sandbox layers here: {missing}. See `codexmcp doctor`.")
        return value

    async def _get_ready(self, context: Context, attempt: Attempt, program: Program) -> None:
        self._sandbox.warm(program.modules)
        if attempt.is_repeat:
            return
        for warning in await self._require_sound(context, program):
            attempt.warn(warning.message, warning.line, warning.file)
        needed = {server.name: server for use in sure_uses(program.tree) for server in context.scope.owners(use.name)}
        for server in needed.values():
            self._catalog.prestart(server)

    async def _require_sound(self, context: Context, program: Program) -> list[Finding]:
        findings = await self.check(context, program)
        for refused in (finding for finding in findings if finding.certain and finding.tool):
            label = audit.EXCESSIVE_AGENCY if refused.is_unknown_tool else audit.IMPROPER_OUTPUT
            self._audit.add(context, "block", refused.tool, label, outcome="blocked")
        return require_sound(findings, program)

    async def run_nested(self, context: Context, name: str, args: dict[str, Any]) -> Any:
        """The result of a snippet that another runs. It is part of that one's run."""
        step = context.step
        assert step
        try:
            replay = step.attempt.replay
            is_exact = replay and (step.attempt.is_repeat or replay.resume.follows_plan)
            ran = step.past.record if step.past and is_exact else {}
            # A test is of today's code, but a machine that runs tests may not have the store.
            is_tested = step.attempt.is_test and name in self._library.names()
            snippet = Snippet.from_record(ran, name) if ran.get("code") and not is_tested else self._library.get(name)
            snippet = self._library.with_helpers(snippet)
            step.attempt.note(step.number, **snippet.record)
            program = prepare(snippet.code, snippet.helpers)
            require_arguments(program, args)
            if not step.attempt.is_repeat:
                await self._require_sound(context, program)
        except CodexError as error:
            raise ToolError(f"run_snippet({name!r}): {error}", kind="arguments") from None
        try:
            async with self._place(context):
                with _announced(context, snippet, args) as inner:
                    value = await self._execute(inner, snippet, args)
        except SnippetError as error:
            raise ToolError(f"Snippet {name!r} failed: {error}", kind="tool") from None
        # A placeholder leaves its worker as text, which the caller must not mistake for a result.
        return SKIPPED if step.attempt.skipped_on and SKIPPED_MARK in as_text(value) else value


@contextmanager
def _announced(context: Context, snippet: Snippet, args: dict[str, Any]) -> Iterator[Context]:
    """Emits the start and the end of a snippet, and gives the context for what happens between."""
    event, started, span = new_id(), perf_counter(), context.span
    assert span.run
    inner = context.within(event).deeper()
    span.emit(RunStarted(event, span.id, span.run, snippet.name or None, snippet.code, args))
    ended = RunEnded(event, span.id, span.run, "cancelled", None, 0)
    try:
        yield inner
        ended.status = "completed"
    except CodexError as error:
        ended.status, ended.error = error.status, str(error)
        raise
    finally:
        ended.seconds = perf_counter() - started
        span.emit(ended)
