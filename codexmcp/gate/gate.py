"""The one road to a tool, whoever calls: replay, scope, arguments, consent, rate, journal, the call, and the audit."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from codexmcp.catalog.catalog import Catalog, UnknownToolError
from codexmcp.catalog.shapes import Shapes
from codexmcp.config.settings import Limits
from codexmcp.core.errors import CodexError, DeclinedError, LimitError, OutcomeUnknownError, ReviewRequested, ToolError
from codexmcp.core.events import CallEnded, CallStarted, Outcome, Progress, new_id
from codexmcp.core.secrets import Secrets, masks_in
from codexmcp.core.text import compact_json
from codexmcp.gate import audit
from codexmcp.gate.arguments import ArgumentError, canonical, unknown_names, validate
from codexmcp.gate.call import NO_JOURNAL, Call, Journal
from codexmcp.gate.caller import Caller, calling_session
from codexmcp.gate.consent import Consent
from codexmcp.gate.exposure import Exposure
from codexmcp.gate.results import beside_text, failure_of, value_of
from codexmcp.gate.uploads import with_data
from codexmcp.sandbox.host import SKIPPED
from codexmcp.servers.pool import Connections
from codexmcp.servers.tool import Tool

_LARGE_CHARS = 1_000_000
# For each way of being stopped: the call's outcome, and the audit's event and label.
_REFUSALS: dict[type[BaseException], tuple[Outcome, str, str | None]] = {
    UnknownToolError: ("blocked", "block", audit.EXCESSIVE_AGENCY),
    ArgumentError: ("blocked", "block", audit.IMPROPER_OUTPUT),
    LimitError: ("blocked", "block", audit.UNBOUNDED_CONSUMPTION),
    ReviewRequested: ("cancelled", "review", None),
    DeclinedError: ("declined", "decline", audit.EXCESSIVE_AGENCY),
}


class Gate:
    def __init__(
        self,
        connections: Connections,
        catalog: Catalog,
        consent: Consent,
        log: audit.AuditLog,
        shapes: Shapes,
        secrets: Secrets,
        limits: Limits,
    ) -> None:
        self._catalog = catalog
        self._consent = consent
        self._audit = log
        self._shapes = shapes
        self._secrets = secrets
        self._connections = connections
        self._limits = limits

    async def call(
        self, caller: Caller, name: str, arguments: Any, journal: Journal = NO_JOURNAL, *, raw: bool = False
    ) -> Any:
        """What the tool gave, or SKIPPED for a call that a dry run or a resume leaves out."""
        call = Call(name, {} if arguments is None else arguments, raw)
        caller.span.emit(CallStarted(call.event, caller.span.id, name, call.arguments))
        try:
            tool = None if await journal.replay(call) else await self._admit(caller, call, journal)
            leave_queue = tool and await self._queue(caller, call)
        except BaseException as error:
            self._end(caller, call, journal, error)
            raise
        if tool and leave_queue:
            sending = self._send(caller, call, journal, tool, leave_queue)
            value = await (journal.outlast(sending) if call.writes else sending)
        else:
            self._end(caller, call, journal)
            if call.error:
                raise call.error
            if call.result is None:
                return SKIPPED
            value = value_of(call.result, caller.session.media)
        return call.result if raw else value

    def save_shapes(self) -> None:
        self._shapes.save()

    async def _admit(self, caller: Caller, call: Call, journal: Journal) -> Tool | None:
        """The tool to send the call to, or None if the call is skipped."""
        if not call.is_repeat:
            caller.budget.spend_tool_call()
        # Only the running server's word decides, as a cached hint or schema may be stale.
        tool = await self._catalog.find(caller.scope, call.tool, live=True)
        server = call.server = caller.scope.servers[tool.server]
        call.writes = not self._consent.only_reads(server, tool)
        call.canonical = canonical(tool, call.arguments)
        media = caller.session.media
        filled = with_data(tool, call.arguments, media) if "[media " in call.canonical else call.arguments
        call.to_send = await validate(tool, filled)
        if self._secrets and (masks := masks_in(call.canonical) - caller.session.masks_in_data):
            raise ArgumentError(tool, [f"they hold {min(masks)}, which stands for a value that a model could not see"])
        if unlisted := unknown_names(tool, call.arguments):
            journal.warn(caller.span, str(ArgumentError(tool, unlisted)))
        self._audit.open()
        was_shown = call.is_approved
        if call.writes:
            if not await journal.permits_write(call):
                call.outcome = "skipped"
                return None
            if not call.is_approved:
                was_shown = await self._consent.require_for_tool(caller, server, tool, call.arguments)
                call.started = perf_counter()  # A person's time is not the tool's.
            call.writes = not self._consent.only_reads(server, tool)  # The answer may have been that it only reads.
        if (exposure := caller.session.exposure).is_steered:
            if not (call.writes or was_shown):
                await self._consent.require_for_urls(caller, server, tool, call.arguments)
            call.source = exposure.note_call(tool, call.arguments, writes=call.writes)
        return tool

    async def _queue(self, caller: Caller, call: Call) -> Callable[[], None]:
        """Waits until the call may leave, and gives the function that frees its place."""
        assert call.server
        session, limits = caller.session, self._limits
        calls, writes = self._connections.queues(call.server)
        if call.writes:
            await session.rate.wait(limits.rate_calls, limits.rate_seconds, partial(self._note_rate_wait, caller, call))
        if not call.writes or call.server.parallel_writes:
            await calls.acquire(session)
            return partial(calls.release, session)
        await writes.acquire(session)
        try:
            await calls.acquire(session)
        except BaseException:
            writes.release(session)
            raise
        return lambda: calls.release(session) or writes.release(session)  # type: ignore[func-returns-value]

    async def _send(
        self, caller: Caller, call: Call, journal: Journal, tool: Tool, leave_queue: Callable[[], None]
    ) -> Any:
        assert call.server
        try:
            if call.writes:
                journal.sending(call)
            call.sent = True
            calling_session.set(caller.session)
            result = await self._connections.call(
                call.server,
                tool,
                call.to_send,
                on_progress=lambda *progress: caller.span.emit(Progress(new_id(), call.event, *progress)),
                elicit=caller.approver.elicit and partial(caller.approver.fill_in, caller.budget),
            )
            if result.is_error:
                raise failure_of(tool, result, caller.session.media)
        except BaseException as error:
            self._end(caller, call, journal, error)
            raise
        finally:
            leave_queue()
        call.result = {"content": result.content, "structuredContent": result.structured, "isError": False}
        value = value_of(call.result, caller.session.media)
        bookkeeping = partial(self._succeed, caller, call, journal, tool, value)
        # A large result is recorded first, or the copies made for that and for its caller would be held at once.
        if result.content and sum(map(len, _texts(call.result))) < _LARGE_CHARS:
            journal.wrap_up(call, bookkeeping)
        else:
            bookkeeping()
        return value

    def _succeed(self, caller: Caller, call: Call, journal: Journal, tool: Tool, value: Any) -> None:
        assert call.server
        self._shapes.learn(call.server.fingerprint, tool, value)
        self._end(caller, call, journal)

    def _end(self, caller: Caller, call: Call, journal: Journal, error: BaseException | None = None) -> None:
        kind, label = "call", None
        if isinstance(error, CodexError):
            call.error = error
        if error and not call.sent and (refusal := _refusal(error)):
            call.outcome, kind, label = refusal
        elif error:
            answered = isinstance(error, ToolError) and not isinstance(error, OutcomeUnknownError)
            in_doubt = call.writes and call.sent and not answered
            call.outcome = "unknown" if in_doubt else "error" if isinstance(error, Exception) else "cancelled"
            kind = "error"
        call.seconds = perf_counter() - call.started
        texts = _texts(call.result) if call.result else []
        if self._secrets:
            caller.session.masks_in_data.update(*map(masks_in, texts))
        if call.sent or call.result or (call.outcome == "error" and not error):  # The last two may be from a journal.
            _expose(caller.session.exposure, call, texts)
        size = sum(map(len, texts))
        del texts  # They may be a copy of a large result, and the journal makes another.
        try:
            journal.ended(call)
        finally:
            said = str(call.error) if call.error else None
            caller.span.emit(CallEnded(call.event, caller.span.id, call.tool, call.outcome, said, call.seconds))
            self._audit.add(
                caller,
                kind,
                call.tool,
                label,
                argument_keys=[key[:80] for key in call.arguments][:50] if call.canonical else [],
                result_size=size,
                duration_ms=round(call.seconds * 1000, 1),
                outcome=call.outcome,
            )

    def _note_rate_wait(self, caller: Caller, call: Call, seconds: float) -> None:
        label = audit.UNBOUNDED_CONSUMPTION
        self._audit.add(caller, "rate_wait", call.tool, label, duration_ms=round(seconds * 1000), outcome="waited")
        if seconds >= 1:
            caller.span.notify(f"Waiting {seconds:.0f} s for the rate limit on writes (limits.rate_calls).")


def _expose(exposure: Exposure, call: Call, texts: list[str]) -> None:
    if exposure.is_steered:
        if not call.sent:  # An earlier attempt sent it.
            call.source = exposure.note_call(Tool(call.tool, "", ""), call.arguments, writes=call.writes)
        texts = [*texts, *beside_text(call.result)] if call.result else []
    exposure.note_result(texts, call.canonical or "", call.source)


def _refusal(error: BaseException) -> tuple[Outcome, str, str | None] | None:
    return next((refusal for kind, refusal in _REFUSALS.items() if isinstance(error, kind)), None)


def _texts(result: dict[str, Any]) -> list[str]:
    """Structured content nearly always comes as text too, which is free to measure and search."""
    texts = [body for block in result["content"] if isinstance(body := block.get("text", block.get("data")), str)]
    return texts if any(texts) else [compact_json(result["structuredContent"] or result["content"])]
