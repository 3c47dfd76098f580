"""Runs a snippet: checks it, starts a worker, answers its requests, and journals the whole."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any

from codexmcp.catalog.catalog import Catalog
from codexmcp.catalog.scope import Scope
from codexmcp.config.settings import Settings
from codexmcp.core.errors import CodexError, DeclinedError, LimitError, StoreError, ToolError, UsageError
from codexmcp.core.events import Printed, RunEnded, RunStarted, new_id
from codexmcp.core.secrets import holds_seal
from codexmcp.core.text import as_text
from codexmcp.gate import audit
from codexmcp.gate.budget import Budget
from codexmcp.gate.gate import Gate
from codexmcp.runs.attachments import save_shown
from codexmcp.runs.attempt import Attempt
from codexmcp.runs.check import Finding, check, require_sound, sure_uses
from codexmcp.runs.context import Context
from codexmcp.runs.decisions import Resume
from codexmcp.runs.history import History, made_good
from codexmcp.runs.journal import JournalFile, Journals
from codexmcp.runs.parameters import check_arguments, schema_of
from codexmcp.runs.result import RunResult
from codexmcp.runs.stale_reads import Rereader
from codexmcp.runs.steps import ActionStep, WorkerStep
from codexmcp.runs.variables import Variables, VariableStore
from codexmcp.sandbox.host import SKIPPED, FinalAnswer, Sandbox, SnippetError
from codexmcp.sandbox.language.program import Program, prepare
from codexmcp.sandbox.protocol import SKIPPED_MARK
from codexmcp.store.library import Library, Snippet


@dataclass(frozen=True)
class _Opened:
    journal: JournalFile
    snippet: Snippet
    args: dict[str, Any]
    resumed: tuple[History, Resume] | None = None
    before: Variables | None = None
    keeps_variables: bool = False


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

    async def check(self, context: Context, program: Program, *, live: bool = False) -> list[Finding]:
        return await check(program, context.scope, self._catalog, live=live)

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
                job = self._open(context, snippet, args, resume, run_id)
                job = replace(job, before=job.before or before, keeps_variables=keeps_variables)
            except CodexError as error:
                return RunResult.refused(error)
            job.journal.is_read_only = dry_run and bool(job.resumed)  # A preview must not answer a real attempt.
            try:
                await self._attempt(context, job, result := into or RunResult(None), dry_run=dry_run)
            finally:
                self._journals.close(job.journal)
                self._gate.save_shapes()
        if context.step and isinstance(result.exception, DeclinedError | LimitError):
            raise result.exception  # These end the whole tree, not only an agent's snippet within it.
        return result

    def _place(self, context: Context) -> AbstractAsyncContextManager[None]:
        return self._sandbox.places[context.depth].held(
            context.session, context.step.resting if context.step else nullcontext
        )

    def _open(
        self,
        context: Context,
        snippet: Snippet | None,
        args: dict[str, Any] | None,
        resume: Resume | None,
        run_id: str | None,
    ) -> _Opened:
        step, snippet = context.step, snippet and self._library.with_helpers(snippet)
        if isinstance(step, ActionStep) and step.inner_run and step.attempt.replay:
            # Without its own journal, its calls are matched against the copies in the outer one.
            with suppress(UsageError, StoreError):
                job = self._reopen(context, snippet, args, Resume(step.inner_run, step.attempt.replay.decisions))
                step.claim_inner()
                return job
        if resume:
            return self._reopen(context, snippet, args, resume)
        if snippet is None:
            raise UsageError("Name a snippet, or give code, or a run to resume.")
        _require_arguments(prepare(snippet.code), args or {})
        within = step.attempt.outermost.id if step else None
        journal = self._journals.create(self._settings.folder, self._settings.project, within, run_id)
        return _Opened(journal, snippet, args or {})

    def _reopen(
        self, context: Context, snippet: Snippet | None, args: dict[str, Any] | None, resume: Resume
    ) -> _Opened:
        journal, history = self._journals.reopen(resume.run)
        try:
            self._require_same_world(context, history, resume)
            latest = history.attempts[-1]
            if latest["dry_run"]:
                raise UsageError(f"Run {resume.run} was a dry run, which changed nothing. Start a new run instead.")
            snippet = snippet or Snippet.from_record(latest)
            program = prepare(snippet.code)
            schema = schema_of(program)
            takes_any = schema.get("additionalProperties") is not False
            kept = {name: value for name, value in latest["args"].items() if takes_any or name in schema["properties"]}
            # With a syntax error the parameters are unknown, and the arguments must last until it is mended.
            args = (kept if program.tree else latest["args"]) | (args or {})
            if holds_seal([snippet.record, args]):
                raise UsageError(f"Run {resume.run} held a secret that has changed. Give its code and arguments again.")
            _require_arguments(program, args)
            # The variables that it began with are part of its history, whatever has run since.
            before = None
            with suppress(UsageError, StoreError):  # Then the check says which names are missing.
                before = self.variables.get(latest["after"]) if latest.get("after") else None
            return _Opened(
                journal, snippet, args, (history, resume), before if before and before.read_by(program) else None
            )
        except BaseException:
            journal.file.close()
            raise

    def _require_same_world(self, context: Context, history: History, resume: Resume) -> None:
        if history.header["folder"] != str(self._settings.folder):
            raise UsageError(f"Run {resume.run} was made in {history.header['folder']}. Resume it from there.")
        if (within := history.header.get("within")) and not context.step:
            raise UsageError(f"An agent made run {resume.run} as part of run {within}. Resume that one.")
        for call in (call for call in history.calls.values() if call.get("server")):
            name, fingerprint = call["server"]
            server = (self._scope_of(call["agent"]) if "agent" in call else context.scope).servers.get(name)
            if not server.has_fingerprint(fingerprint) if server else not call.get("under"):
                raise UsageError(
                    f"The definition of server {name!r} has changed since run {resume.run}, so its journal may not "
                    "hold for it. Restore the definition, or start a new run."
                )
            project = history.header.get("project", history.header["folder"])
            if server and server.default_cwd == self._settings.project and project != str(server.default_cwd):
                raise UsageError(
                    f"Server {name!r} now starts in {server.default_cwd}, but run {resume.run} had {project} as its "
                    "project folder. Make that the project again, with a codexmcp.json of its own, or start a new run."
                )
        if not context.step and (unknown := resume.decisions.keys() - history.calls.keys()):
            raise UsageError(f"Run {resume.run} has no call {min(unknown)}. See `codexmcp runs show {resume.run}`.")
        for failed, later in made_good(history.entries().values() if resume.decisions else ()).items():
            if resume.decisions.get(failed.number) == "retry":
                raise UsageError(
                    f"Call {failed.number} failed, but call {later.number} then sent the same and succeeded. "
                    "Resume without retrying it, or it would be made twice."
                )

    async def _attempt(self, context: Context, job: _Opened, result: RunResult, *, dry_run: bool) -> None:
        outer = context.step
        budget = context.budget if outer else Budget(self._settings.limits, self._sandbox.places[context.depth])
        context = replace(context, budget=budget, span=replace(context.span, run=job.journal.id))
        rereader = self._rereader(context)
        attempt = Attempt(job.journal, rereader, outer.attempt if outer else None, dry_run=dry_run)
        context.session.runs.add(attempt.id)
        result.run, result.after = attempt.id, job.before.run if job.before else None
        try:
            attempt.begin(job.snippet.name or None, job.snippet.record, job.args, result.after)
            if isinstance(outer, ActionStep):
                outer.begins_run(attempt.id)
            if job.resumed:
                latest = job.resumed[0].attempts[-1]
                is_unchanged = (Snippet.from_record(latest).record, latest["args"]) == (job.snippet.record, job.args)
                attempt.resume(*job.resumed, is_unchanged=is_unchanged)
            async with nullcontext() if outer else budget.timed(), WorkerStep.root(attempt, outer) as worker:
                result.result = await self._execute(replace(context, step=worker), job.snippet, job.args, job)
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

    def _rereader(self, context: Context) -> Rereader:
        return Rereader(self._gate, self._catalog, context, self._scope_of)

    def _finish(self, context: Context, attempt: Attempt, result: RunResult) -> None:
        result.stdout, result.stderr = "".join(attempt.printed["stdout"]), "".join(attempt.printed["stderr"])
        result.warnings = attempt.warnings
        result.calls = [attempt.calls[number] for number in sorted(attempt.calls)]
        result.replayed_failures, result.is_answer = attempt.replayed_failures, attempt.has_answered
        result.excerpts, result.omissions = attempt.excerpts, attempt.omissions
        result.unreached_writes = [
            {"call": entry.number, "tool": entry.name, "outcome": entry.outcome, "arguments": entry.arguments}
            for entry in (attempt.replay.effects if attempt.replay else ())
            if entry.number not in attempt.calls and entry.number not in attempt.retried
        ]
        try:
            attempt.end(result)
            for path in save_shown(attempt.attached, result, context.session.media, self._settings.home):
                context.span.notify(f"Saved {path}")
        except StoreError as error:
            if error is not result.exception:
                context.span.notify(str(error))

    async def _execute(
        self, context: Context, snippet: Snippet, args: dict[str, Any], job: _Opened | None = None
    ) -> Any:
        """`job` is None for a snippet that another runs."""
        worker, span = context.step, context.span
        assert isinstance(worker, WorkerStep)
        event, started, attempt = new_id(), perf_counter(), worker.attempt
        inner = context.within(event).deeper()

        def on_print(text: str, stream: str) -> None:
            attempt.printed[stream].append(text)
            span.emit(Printed(new_id(), event, text, stream))

        span.emit(RunStarted(event, span.id, attempt.id, snippet.name or None, snippet.code, args))
        ended = RunEnded(event, span.id, attempt.id, "cancelled", None, 0)
        try:
            program = prepare(snippet.code, snippet.helpers)
            if job and job.before:
                program = program.after(job.before.names)
            await self._get_ready(inner, attempt, program)
            if context.session.is_job:
                self._library.mark_in_use(snippet)
            run = partial(self._sandbox.run, program, args, partial(context.answer, inner), on_print, worker)
            if job and (job.before or job.keeps_variables):
                value = await self.variables.run(inner, attempt.id, program, job.before, run)
            else:
                value = await run(None)
            attempt.raise_late_failure()
            if isinstance(value, FinalAnswer):
                value, attempt.has_answered = value.value, not worker.parent
            if attempt.replay and not worker.parent:
                await attempt.replay.finish()
            ended.status = "completed"
        except CodexError as error:
            ended.status, ended.error = error.status, str(error)
            raise
        finally:
            if missing := ", ".join(self._sandbox.missing_layers):
                self._warn(f"Snippets run without these sandbox layers here: {missing}. See `codexmcp doctor`.")
            ended.seconds = perf_counter() - started
            span.emit(ended)
        return value

    async def _get_ready(self, context: Context, attempt: Attempt, program: Program) -> None:
        self._sandbox.warm(program.modules)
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
            ran = step.past.record if step.past and step.attempt.is_repeat else {}
            snippet = Snippet.from_record(ran, name) if ran.get("code") else self._library.get(name)
            snippet = self._library.with_helpers(snippet)
            step.attempt.note(step.number, **snippet.record)
            program = prepare(snippet.code, snippet.helpers)
            _require_arguments(program, args)
            await self._require_sound(context, program)
        except CodexError as error:
            raise ToolError(f"run_snippet({name!r}): {error}", kind="arguments") from None
        try:
            async with self._place(context):
                value = await self._execute(context, snippet, args)
        except SnippetError as error:
            raise ToolError(f"Snippet {name!r} failed: {error}", kind="tool") from None
        # A placeholder leaves its worker as text, which the caller must not mistake for a result.
        return SKIPPED if step.attempt.skipped_on and SKIPPED_MARK in as_text(value) else value


def _require_arguments(program: Program, args: dict[str, Any]) -> None:
    if program.tree:  # Otherwise the check reports the syntax error, which is the real cause.
        check_arguments(program, args)
