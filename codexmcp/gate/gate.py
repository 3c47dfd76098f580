"""The one road to a tool, whoever calls: scope, arguments, replay, consent, rate, the call, and the audit."""

import asyncio
from collections import defaultdict
from functools import partial
from typing import Any

from codexmcp.config.settings import Limits, ServerConfig
from codexmcp.errors import CodexError, DeclinedError, LimitError, OutcomeUnknownError, ToolError
from codexmcp.events import CallEnded, CallStarted, Outcome, Progress, new_id
from codexmcp.gate import audit
from codexmcp.gate.arguments import ArgumentError, canonical, unknown_names, validate
from codexmcp.gate.catalog import Catalog, UnknownToolError
from codexmcp.gate.consent import Consent
from codexmcp.gate.context import Call, Context, calling_session
from codexmcp.gate.rate import RateLimit
from codexmcp.gate.results import text_of, value_of
from codexmcp.gate.secrets import Secrets
from codexmcp.sandbox.host import SKIPPED
from codexmcp.servers.hub import Hub
from codexmcp.servers.shapes import Shapes
from codexmcp.servers.tool import Elicit, Elicitation, Tool
from codexmcp.text import compact_json

# For each way of being stopped: the call's outcome, and the audit's event and label.
_REFUSALS: dict[type[BaseException], tuple[Outcome, str, str]] = {
    UnknownToolError: ("blocked", "block", audit.EXCESSIVE_AGENCY),
    ArgumentError: ("blocked", "block", audit.IMPROPER_OUTPUT),
    LimitError: ("blocked", "block", audit.UNBOUNDED_CONSUMPTION),
    DeclinedError: ("declined", "decline", audit.EXCESSIVE_AGENCY),
}


class Gate:
    def __init__(
        self,
        hub: Hub,
        catalog: Catalog,
        consent: Consent,
        log: audit.AuditLog,
        shapes: Shapes,
        secrets: Secrets,
        limits: Limits,
    ) -> None:
        self.catalog = catalog
        self.consent = consent
        self.audit = log
        self.shapes = shapes
        self.secrets = secrets
        self._hub = hub
        self._rate = RateLimit(limits.rate_calls, limits.rate_seconds)
        self._slots: defaultdict[str, asyncio.Semaphore] = defaultdict(partial(asyncio.Semaphore, limits.concurrency))

    async def call(self, context: Context, name: str, arguments: Any, *, raw: bool = False) -> Any:
        """What the tool gave, or SKIPPED for a write that a dry run or a resume leaves out."""
        call = Call(name, {} if arguments is None else arguments, context.under)
        event = new_id()
        context.emit(CallStarted(event, context.parent, name, call.arguments))
        try:
            tool = await self._admit(context, call)
            if tool:
                server = context.scope.servers[tool.server]
                slots = self._slots[server.fingerprint]
                await slots.acquire()
        except BaseException as error:
            self._end(context, call, event, error)
            raise
        if not tool:
            self._end(context, call, event, None)
            if call.result is None:
                return SKIPPED
            value = value_of(call.result, context.session.media)
        elif call.writes and context.runs:
            # A write that is under way outlives the snippet's failure, so that its outcome is known on a resume.
            task = asyncio.create_task(self._send(context, call, event, server, tool))
            context.runs[0].in_flight.add(task)
            task.add_done_callback(partial(_landed, context, slots))
            value = await asyncio.shield(task)
        else:
            try:
                value = await self._send(context, call, event, server, tool)
            finally:
                slots.release()
        return call.result if raw else value

    async def _admit(self, context: Context, call: Call) -> Tool | None:
        """The tool to send the call to, or None if the call is answered without one."""
        context.budget.spend_tool_call()
        # Only the running server's word decides, as a cached hint or schema may be stale. A replay needs no server.
        may_replay = any(run.is_resumed for run in context.runs)
        tool, server = await self._resolve(context, call, live=not may_replay)
        call.canonical = canonical(tool, call.arguments)
        if await context.recall(call):
            return None
        if may_replay:
            tool, server = await self._resolve(context, call, live=True)
        validate(tool, call.arguments)
        if strangers := unknown_names(tool, call.arguments):
            context.warn(str(ArgumentError(tool, strangers)))
        self.audit.open()
        if call.writes:
            if context.dry_run:
                call.outcome = "skipped"
                return None
            await self.consent.require_for_tool(context, server, tool, call.arguments)
            call.writes = not self.consent.only_reads(server, tool)
        if call.writes:
            await self._rate.wait(partial(self._note_rate_wait, context, call))
        return tool

    async def _resolve(self, context: Context, call: Call, *, live: bool) -> tuple[Tool, ServerConfig]:
        tool = await self.catalog.find(context.scope, call.tool, live=live)
        server = context.scope.servers[tool.server]
        call.server = server.name, server.fingerprint
        call.writes = not self.consent.only_reads(server, tool)
        return tool, server

    async def _send(self, context: Context, call: Call, event: str, server: ServerConfig, tool: Tool) -> Any:
        try:
            if call.writes:
                for run in context.runs:
                    run.sending(call)
            call.sent = True
            calling_session.set(context.session)
            result = await self._hub.call(
                server,
                tool,
                call.arguments,
                on_progress=lambda *progress: context.emit(Progress(new_id(), event, *progress)),
                elicit=context.elicit and partial(_elicit, context, context.elicit),
            )
            if result.is_error:
                said = text_of(result.content, context.session.media) or compact_json(result.structured)
                raise ToolError(f"{tool.name} failed: {said}")
        except BaseException as error:
            self._end(context, call, event, error)
            raise
        call.result = {"content": result.content, "structuredContent": result.structured, "isError": False}
        value = value_of(call.result, context.session.media)
        self.shapes.learn(server.fingerprint, tool, value)
        self._end(context, call, event, None)
        return value

    def _end(self, context: Context, call: Call, event: str, error: BaseException | None) -> None:
        kind, label = "call", None
        if isinstance(error, CodexError):
            call.error = self.secrets.mask(str(error))
            error.args = (call.error,)
        if error and not call.sent and type(error) in _REFUSALS:
            call.outcome, kind, label = _REFUSALS[type(error)]
        elif error:
            answered = isinstance(error, ToolError) and not isinstance(error, OutcomeUnknownError)
            in_doubt = call.writes and call.sent and not answered
            call.outcome = "unknown" if in_doubt else "error" if isinstance(error, Exception) else "cancelled"
            kind = "error"
        try:
            context.record(call)
        finally:
            context.emit(CallEnded(event, context.parent, call.tool, call.outcome, call.error, call.seconds))
            self.audit.add(
                context,
                kind,
                call.tool,
                label,
                argument_keys=[key[:80] for key in call.arguments][:50] if call.canonical else [],
                result_size=_size(call.result),
                duration_ms=round(call.seconds * 1000, 1),
                outcome=call.outcome,
            )

    def _note_rate_wait(self, context: Context, call: Call, seconds: float) -> None:
        label = audit.UNBOUNDED_CONSUMPTION
        self.audit.add(context, "rate_wait", call.tool, label, duration_ms=round(seconds * 1000), outcome="waited")
        if seconds >= 1:
            context.notify(f"Waiting {seconds:.0f} s for the rate limit on writes (limits.rate_calls).")


def _landed(context: Context, slots: asyncio.Semaphore, task: asyncio.Task[Any]) -> None:
    slots.release()
    context.runs[0].in_flight.discard(task)
    task.cancelled() or task.exception()  # It is in the journal, even if its caller has gone.


async def _elicit(context: Context, elicit: Elicit, form: Elicitation) -> dict[str, Any] | None:
    async with context.turn_to_ask():
        return await elicit(form)


def _size(result: dict[str, Any] | None) -> int:
    """In characters. Structured content nearly always comes as text too, which is free to measure."""
    if result is None:
        return 0
    size = sum(
        [len(body) for block in result["content"] if isinstance(body := block.get("text", block.get("data")), str)]
    )
    return size or len(compact_json(result["structuredContent"] or result["content"]))
