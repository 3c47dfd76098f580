"""A tool call, from the client's request to its result.

A modern client cannot be asked anything while it waits. The request ends with the question, the run stays paused here,
and the client's retry, which brings the answer, continues that same run. Nothing is executed twice.
"""

import asyncio
import hmac
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from secrets import token_bytes, token_hex, token_urlsafe
from typing import Any

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from codexmcp.core.events import CallEnded, Event, Notice
from codexmcp.core.telemetry import traced
from codexmcp.gate.approver import Approver
from codexmcp.gate.caller import Session
from codexmcp.runtime import Invocation
from codexmcp.serve.published_tools import Tools, tool_result
from codexmcp.serve.questions import Form, FormAsker, Page, can_show_forms, can_show_pages

Request = ServerRequestContext[Any, Any]
Reply = types.CallToolResult | types.InputRequiredResult

PAUSE_SECONDS = 600
MOST_PAUSED = 100
"""Each holds a worker process."""
_MOST_ROUNDS = 10
"""The SDK's client gives up at the next one, and the run's report would be lost."""
_PROGRESS_SECONDS = 1
_KEY = "codexmcp"
_OUT_OF_ROUNDS = (
    f"A client can be asked only {_MOST_ROUNDS} questions in one call. "
    "Resume the run to be asked again; the user can then allow a tool for the whole run."
)
_NOT_OURS = "This server did not give that requestState, or has restarted since. See `codexmcp runs list`."
_NOT_PAUSED = (
    "Error: no run is waiting for this answer: it was answered already, or waited too long and was cancelled. "
    "Nothing was run now, but its earlier calls were made; see `codexmcp runs list` before trying again."
)


@dataclass(frozen=True)
class _OpenQuestion:
    form: Form | Page
    reply: asyncio.Future[types.ElicitResult | None]


class _ClientCall:
    task: asyncio.Task[types.CallToolResult]

    def __init__(self, params: types.CallToolRequestParams) -> None:
        self.asked_for = params.name, params.arguments or {}
        self.question: _OpenQuestion | None = None
        self.changed = asyncio.Event()
        self.rounds = 0
        self.ran_out_of_rounds = False
        self.progress_reports = 0
        self.tool_calls = 0

    async def pause(self, form: Form | Page) -> types.ElicitResult | None:
        if self.rounds >= _MOST_ROUNDS:
            self.ran_out_of_rounds = True
            return None
        question = self.question = _OpenQuestion(form, asyncio.get_running_loop().create_future())
        self.changed.set()
        return await question.reply


@dataclass(frozen=True)
class _Paused:
    call: _ClientCall
    shown: _OpenQuestion
    expiry: asyncio.TimerHandle


class Dispatcher:
    def __init__(self, invocation: Invocation, agent: str | None, tools: Tools, *, has_many_clients: bool) -> None:
        self._invocation = invocation
        self._agent = agent
        self._tools = tools
        self._has_many_clients = has_many_clients
        self._session = Session()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._paused: dict[str, _Paused] = {}
        self._signing_key = token_bytes(32)

    async def handle(self, request: Request, params: types.CallToolRequestParams) -> Reply:
        call = self._start(request, params) if params.request_state is None else self._continue(params)
        if call is None:
            return tool_result(_NOT_PAUSED, is_error=True)
        try:
            return await self._wait_for_reply(request, call)
        except BaseException:
            call.task.cancel()
            raise

    async def aclose(self) -> None:
        for state in list(self._paused):
            self._abandon(state)
        for task in self._tasks:
            task.cancelling() or task.cancel()  # A second cancellation would cut its clean-up short.
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, request: Request, params: types.CallToolRequestParams) -> _ClientCall:
        call = _ClientCall(params)
        emit = traced(partial(self._watch, call), self._invocation.secrets)
        context = self._invocation.context(self._agent, self._session.branch()).emitting_to(emit)
        context = replace(context, approver=Approver())
        capabilities = request.session.client_capabilities
        shows_forms, shows_pages = can_show_forms(capabilities), can_show_pages(capabilities)
        if shows_forms or shows_pages:
            show = call.pause if request.protocol_version in MODERN_PROTOCOL_VERSIONS else partial(_ask_now, request)
            asker = FormAsker(show, self._invocation.secrets.trusted, self._has_many_clients, shows_forms, shows_pages)
            approver = Approver(asker.ask if shows_forms else None, asker.elicit, review=asker.review)
            context = replace(context, approver=approver)
        call.task = asyncio.create_task(self._tools.call(context, *call.asked_for))
        self._tasks.add(call.task)
        call.task.add_done_callback(self._tasks.discard)
        call.task.add_done_callback(lambda _: call.changed.set())
        return call

    def _continue(self, params: types.CallToolRequestParams) -> _ClientCall | None:
        state = params.request_state or ""
        if not (state.isascii() and hmac.compare_digest(state, self._signed(state.partition(".")[0]))):
            raise MCPError(types.INVALID_PARAMS, _NOT_OURS)
        paused = self._paused.get(state)
        if paused is None or paused.call.asked_for != (params.name, params.arguments or {}):
            return None
        self._paused.pop(state).expiry.cancel()
        reply = (params.input_responses or {}).get(_KEY)
        if not paused.shown.reply.done() and isinstance(reply, types.ElicitResult):
            paused.shown.reply.set_result(reply)
        return paused.call

    async def _wait_for_reply(self, request: Request, call: _ClientCall) -> Reply:
        while not call.task.done():
            if call.question and not call.question.reply.done():
                if call.rounds < _MOST_ROUNDS:
                    return self._pause(call, call.question)
                call.question.reply.set_result(None)
            call.changed.clear()
            with anyio.move_on_after(_PROGRESS_SECONDS) as quiet:
                await call.changed.wait()
            if quiet.cancelled_caught:
                call.progress_reports += 1
                await request.session.report_progress(
                    call.progress_reports, None, f"Tool calls so far: {call.tool_calls}"
                )
        result = call.task.result()
        if call.ran_out_of_rounds:
            result.content.append(types.TextContent(text=_OUT_OF_ROUNDS))
        return result

    def _pause(self, call: _ClientCall, question: _OpenQuestion) -> types.InputRequiredResult:
        if len(self._paused) >= MOST_PAUSED:
            self._abandon(next(iter(self._paused)))
        state = self._signed(token_urlsafe(32))
        expiry = asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._abandon, state)
        self._paused[state] = _Paused(call, question, expiry)
        call.rounds += 1
        request = types.ElicitRequest(params=question.form)
        return types.InputRequiredResult(input_requests={_KEY: request}, request_state=state)

    def _signed(self, token: str) -> str:
        """MCP wants a protocol error for a state that was altered. One that has only expired goes to the model."""
        return f"{token}.{hmac.digest(self._signing_key, token.encode(), 'sha256').hex()}"

    def _abandon(self, state: str) -> None:
        paused = self._paused.pop(state)
        paused.expiry.cancel()
        paused.call.task.cancel()

    def _watch(self, call: _ClientCall, event: Event) -> None:
        if isinstance(event, CallEnded):
            call.tool_calls += 1
        elif isinstance(event, Notice):
            self._invocation.warn(event.text)


async def _ask_now(request: Request, form: Form | Page) -> types.ElicitResult | None:
    with suppress(MCPError, ValidationError):
        if isinstance(form, Page):
            return await request.session.elicit_url(form.message, form.url, token_hex(16), request.request_id)
        return await request.session.elicit_form(form.message, form.requested_schema, request.request_id)
    return None
