"""Runs a snippet: checks it, starts a worker, answers its requests, and journals the whole."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from codexmcp.config.settings import Settings
from codexmcp.errors import CodexError, DeclinedError, LimitError, StoreError, ToolError, UsageError
from codexmcp.events import Printed, RunEnded, RunStarted, new_id
from codexmcp.gate.budget import Budget
from codexmcp.gate.context import Context
from codexmcp.gate.gate import Gate
from codexmcp.gate.secrets import holds_seal
from codexmcp.runs.attempt import Attempt, RunResult
from codexmcp.runs.check import Finding, check, require_sound, sure_uses
from codexmcp.runs.journal import History, Journals
from codexmcp.runs.parameters import check_arguments, schema_of
from codexmcp.runs.replay import Resume, changed_server
from codexmcp.sandbox.host import SKIPPED, Request, Sandbox, SnippetError
from codexmcp.sandbox.program import Program, prepare
from codexmcp.sandbox.wire import SKIPPED_MARK
from codexmcp.servers.hub import Hub
from codexmcp.store.library import Library, Snippet
from codexmcp.text import as_text

Builtin = Callable[[Context, Request], Awaitable[Any]]
STDOUT_SUFFIX = ".stdout"


def expect(request: Request, name: str, *kinds: type | None) -> Any:
    """One of the request's arguments, which came from the worker and may be of any type."""
    value = request.arguments[name]
    if type(value) not in kinds and not (value is None and None in kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds if kind)
        raise ToolError(f"{request.function}: {name} must be {wanted}, not {type(value).__name__}.")
    return value


class Runner:
    def __init__(self, settings: Settings, gate: Gate, hub: Hub, sandbox: Sandbox, library: Library) -> None:
        self.journals = Journals(settings.home, gate.secrets)
        self.builtins: dict[str, Builtin] = {"result_of": self._result_of}
        """The functions that a snippet may call, beyond the two here. The agent layer adds its own."""
        self._settings = settings
        self._gate = gate
        self._hub = hub
        self._sandbox = sandbox
        self._library = library
        self._announced_layers = False

    async def check(self, context: Context, program: Program, *, live: bool = False) -> list[Finding]:
        return await check(program, context.scope, self._gate.catalog, live=live)

    async def run(
        self,
        context: Context,
        snippet: Snippet | None,
        args: dict[str, Any] | None,
        resume: Resume | None = None,
        *,
        into: RunResult | None = None,
    ) -> RunResult:
        """A failure is in the result. A caller that may cancel can pass the result to fill, and still read it then."""
        try:
            attempt, snippet, args = self._open(context, snippet, args, resume)
        except CodexError as error:
            return RunResult.refused(error)
        try:
            await self._attempt(context, attempt, snippet, args, result := into or RunResult(None))
        finally:
            self.journals.close(attempt.journal)
            self._gate.shapes.save()
        if context.runs and isinstance(result.exception, DeclinedError | LimitError):
            raise result.exception  # These end the whole tree, not only an agent's snippet within it.
        return result

    def _open(
        self, context: Context, snippet: Snippet | None, args: dict[str, Any] | None, resume: Resume | None
    ) -> tuple[Attempt, Snippet, dict[str, Any]]:
        if resume is None:
            if snippet is None:
                raise UsageError("Name a snippet, or give code, or a run to resume.")
            _require_arguments(prepare(snippet.code), args or {})
            return Attempt(self.journals.create(self._settings.folder)), snippet, args or {}
        journal, history = self.journals.reopen(resume.run)
        try:
            self._require_same_world(context, history, resume)
            latest = history.attempts[-1]
            if latest["dry_run"]:
                raise UsageError(f"Run {resume.run} was a dry run, which changed nothing. Start a new run instead.")
            journal.is_read_only = context.dry_run  # What a preview reads and decides must not answer a real attempt.
            snippet = snippet or Snippet(latest["name"] or "", latest["code"], "", "file")
            program = prepare(snippet.code)
            schema = schema_of(program)
            takes_any = schema.get("additionalProperties") is not False
            kept = {name: value for name, value in latest["args"].items() if takes_any or name in schema["properties"]}
            # With a syntax error the parameters are unknown, and the arguments must last until it is mended.
            args = (kept if program.tree else latest["args"]) | (args or {})
            if holds_seal([snippet.code, args]):
                raise UsageError(f"Run {resume.run} held a secret that has changed. Give its code and arguments again.")
            _require_arguments(program, args)
            return Attempt(journal, (history, resume)), snippet, args
        except BaseException:
            journal.file.close()
            raise

    def _require_same_world(self, context: Context, history: History, resume: Resume) -> None:
        if history.header["folder"] != str(self._settings.folder):
            raise UsageError(f"Run {resume.run} was made in {history.header['folder']}. Resume it from there.")
        own_calls = (call for call in history.calls.values() if call["server"] and not call.get("under"))
        for name, fingerprint in {tuple(call["server"]) for call in own_calls}:
            if name not in context.scope.servers or context.scope.servers[name].fingerprint != fingerprint:
                raise changed_server(name, resume.run)
        if strangers := [number for number in resume.decisions if number not in history.calls]:
            raise UsageError(f"Run {resume.run} has no call {strangers[0]}. See `codexmcp runs show {resume.run}`.")

    async def _attempt(
        self, context: Context, attempt: Attempt, snippet: Snippet, args: dict[str, Any], result: RunResult
    ) -> None:
        outermost = not context.runs
        budget = Budget(self._settings.limits) if outermost else context.budget
        context = replace(context, budget=budget, runs=(attempt, *context.runs))
        context.session.runs.add(attempt.id)
        result.run = attempt.id
        printed: list[str] = []
        try:
            attempt.begin(context, snippet.name or None, snippet.code, args)
            async with budget.timed() if outermost else nullcontext():
                result.result = await self._execute(context, snippet, args, printed)
        except CodexError as error:
            result.status, result.error, result.exception = error.status, self._gate.secrets.mask(str(error)), error
        except BaseException as error:
            result.status = "failed" if isinstance(error, Exception) else "cancelled"
            raise
        finally:
            await attempt.land(at_once=result.status == "cancelled")
            result.stdout, result.warnings = "".join(printed), attempt.warnings
            result.calls = self._gate.secrets.mask_data(list(attempt.calls.values()))
            try:
                attempt.end(result)
            except StoreError as error:
                context.notify(str(error))

    async def _execute(self, context: Context, snippet: Snippet, args: dict[str, Any], printed: list[str]) -> Any:
        event, started, run = new_id(), perf_counter(), context.runs[0].id
        inner = replace(context, parent=event, depth=context.deeper())

        def on_print(text: str) -> None:
            printed.append(text)
            context.emit(Printed(new_id(), event, text))

        context.emit(RunStarted(event, context.parent, run, snippet.name or None, snippet.code, args))
        ended = RunEnded(event, context.parent, run, "cancelled", None, 0)
        try:
            program = prepare(snippet.code)
            await self._get_ready(inner, program)
            if context.session.is_job:
                self._library.mark_in_use(snippet)
            value = await self._sandbox.run(program, args, partial(self._answer, inner, printed), on_print)
            ended.status = "completed"
        except CodexError as error:
            ended.status, ended.error = error.status, self._gate.secrets.mask(str(error))
            raise
        finally:
            self._announce_missing_layers(context)
            ended.seconds = perf_counter() - started
            context.emit(ended)
        return value

    async def _get_ready(self, context: Context, program: Program) -> None:
        self._sandbox.warm()
        for warning in require_sound(await self.check(context, program), program):
            context.warn(warning.message, warning.line)
        needed = {server.name: server for use in sure_uses(program.tree) for server in context.scope.owners(use.name)}
        for server in needed.values():
            self._hub.prestart(server)

    def _announce_missing_layers(self, context: Context) -> None:
        if self._sandbox.missing_layers and not self._announced_layers:
            self._announced_layers = True
            missing = ", ".join(self._sandbox.missing_layers)
            context.notify(f"Snippets run without these sandbox layers here: {missing}. See `codexmcp doctor`.")

    async def _answer(self, context: Context, printed: list[str], request: Request) -> Any:
        if request.function == "call_mcp_tool":
            name, given = expect(request, "name", str), request.arguments
            return await self._gate.call(context, name, given["arguments"], raw=bool(given["raw"]))
        if request.function == "run_snippet":
            return await self._run_snippet(context, request, printed)
        return await self.builtins[request.function](context, request)

    async def _run_snippet(self, context: Context, request: Request, printed: list[str]) -> Any:
        name, args = expect(request, "name", str), expect(request, "args", dict, None) or {}
        try:
            snippet = self._library.get(name)
            program = prepare(snippet.code)
            _require_arguments(program, args)
            require_sound(await self.check(context, program), program)
        except CodexError as error:
            raise ToolError(f"run_snippet({name!r}): {error}") from None
        try:
            value = await self._execute(context, snippet, args, printed)
        except SnippetError as error:
            raise ToolError(f"Snippet {name!r} failed: {error}") from None
        # A placeholder leaves its worker as text, which the caller must not mistake for a result.
        return SKIPPED if context.runs[0].has_skipped and SKIPPED_MARK in as_text(value) else value

    async def _result_of(self, context: Context, request: Request) -> Any:
        reference = expect(request, "run_id", str)
        run = reference.removesuffix(STDOUT_SUFFIX)
        if run not in context.session.runs:
            raise ToolError(f"result_of: no earlier run of this chat has the id {reference!r}.")
        try:
            output = await asyncio.to_thread(self.journals.output, run)
        except UsageError as error:
            raise ToolError(str(error)) from None
        if run != reference:
            return output.get("stdout", "")
        return output.get("stdout") or None if output.get("result") is None else output["result"]


def _require_arguments(program: Program, args: dict[str, Any]) -> None:
    if program.tree:  # Otherwise the check reports the syntax error, which is the real cause.
        check_arguments(program, args)
