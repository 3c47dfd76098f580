"""Opens the journal of a new run, or of an earlier one once it is sure that the journal still holds."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from codexmcp.catalog.scope import Scope
from codexmcp.config.settings import Settings
from codexmcp.core.errors import StoreError, UsageError
from codexmcp.core.secrets import holds_seal
from codexmcp.runs.attempt import Attempt
from codexmcp.runs.claims import Claims
from codexmcp.runs.context import Context
from codexmcp.runs.decisions import Resume
from codexmcp.runs.history import History, made_good
from codexmcp.runs.journal import JournalFile, Journals
from codexmcp.runs.parameters import check_arguments, schema_of
from codexmcp.runs.steps import ActionStep
from codexmcp.runs.variables import Variables, VariableStore
from codexmcp.sandbox.language.program import Program, prepare
from codexmcp.store.library import Snippet


@dataclass(frozen=True)
class Opened:
    journal: JournalFile
    snippet: Snippet
    args: dict[str, Any]
    resumed: tuple[History, Resume] | None = None
    before: Variables | None = None
    keeps_variables: bool = False
    leaves_variables: bool = True
    """False for the preview of a review, whose variables hold placeholders."""
    claims: Claims | None = None
    is_exclusive: bool = False
    """It may not write beside a run with the same name and arguments. The items of a batch may."""
    tested_by: History | None = None

    def begin(self, attempt: Attempt) -> None:
        snippet = self.snippet
        code = snippet.record | ({"reference": snippet.reference} if snippet.reference else {})
        attempt.begin(snippet.name or None, code, self.args, self.before.run if self.before else None)
        if self.tested_by:
            attempt.repeat(self.tested_by, is_test=True)
        elif self.resumed:
            latest = self.resumed[0].attempts[-1]
            is_unchanged = (Snippet.from_record(latest).record, latest["args"]) == (snippet.record, self.args)
            attempt.resume(*self.resumed, is_unchanged=is_unchanged)


class Opener:
    def __init__(
        self, settings: Settings, journals: Journals, variables: VariableStore, scope_of: Callable[[str], Scope]
    ) -> None:
        self._settings = settings
        self._journals = journals
        self._variables = variables
        self._scope_of = scope_of

    def open(
        self,
        context: Context,
        snippet: Snippet | None,
        args: dict[str, Any] | None,
        resume: Resume | None,
        run_id: str | None,
    ) -> Opened:
        step = context.step
        if isinstance(step, ActionStep) and step.inner_run and (replay := step.attempt.replay):
            # Without its own journal, its calls are matched against the copies in the outer one.
            with suppress(UsageError, StoreError):
                resume_inner = replace(replay.resume, run=step.inner_run, decisions=replay.decisions)
                job = self._reopen(context, snippet, args, resume_inner)
                step.claim_inner()
                return job
        if resume:
            return self._reopen(context, snippet, args, resume)
        if snippet is None:
            raise UsageError("Name a snippet, or give code, or a run to resume.")
        require_arguments(prepare(snippet.code), args or {})
        within = step.attempt.outermost.id if step else None
        journal = self._journals.create(self._settings.folder, self._settings.project, within, run_id)
        return Opened(journal, snippet, args or {})

    def _reopen(self, context: Context, snippet: Snippet | None, args: dict[str, Any] | None, resume: Resume) -> Opened:
        journal, history = self._journals.reopen(resume.run)
        try:
            self._require_same_world(context, history, resume)
            latest = history.attempts[-1]
            if not context.step:
                _require_fit(history, resume, is_edited=bool(snippet or args))
            snippet = snippet or Snippet.from_record(latest)
            program = prepare(snippet.code)
            schema = schema_of(program)
            takes_any = schema.get("additionalProperties") is not False
            kept = {name: value for name, value in latest["args"].items() if takes_any or name in schema["properties"]}
            # With a syntax error the parameters are unknown, and the arguments must last until it is mended.
            args = (kept if program.tree else latest["args"]) | (args or {})
            if holds_seal([snippet.record, args]):
                raise UsageError(f"Run {resume.run} held a secret that has changed. Give its code and arguments again.")
            require_arguments(program, args)
            # The variables that it began with are part of its history, whatever has run since.
            before = None
            with suppress(UsageError, StoreError):  # Then the check says which names are missing.
                before = self._variables.get(latest["after"]) if latest.get("after") else None
            return Opened(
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


def _require_fit(history: History, resume: Resume, *, is_edited: bool) -> None:
    run = resume.run
    if not resume.applies:
        if history.is_dry_run:
            raise UsageError(f"Run {run} was a dry run, which changed nothing. Apply it, or start a new run.")
    elif not any(attempt["dry_run"] for attempt in history.attempts):
        raise UsageError(f"Run {run} was not a dry run, so it has nothing to apply. To go on with it, resume it.")
    elif history.is_dry_run and history.end.get("status") in (None, "cancelled"):
        raise UsageError(f"The dry run {run} was cut short. Make a new one.")
    elif is_edited:
        raise UsageError("A dry run is applied as it was made, so give no snippet and no arguments.")


def require_arguments(program: Program, args: dict[str, Any]) -> None:
    if program.tree:  # Otherwise the check reports the syntax error, which is the real cause.
        check_arguments(program, args)
