"""Follows a call that its server runs as a task, to the result that a plain call would have given.

Revision 2025-11-25 has tasks in its core, and 2026-07-28 in an extension with other names and no tasks/result.
"""

import asyncio
from contextlib import suppress
from typing import Any

import anyio
import mcp.types as types
from mcp.client import ClientSession
from mcp.client.session import ClientRequestContext
from mcp.shared.exceptions import MCPError

from codexmcp.servers.failures import TaskFailedError, is_servers_own
from codexmcp.servers.listing import Fetch
from codexmcp.servers.pending_call import PendingCall
from codexmcp.servers.wire import Exchange, current_exchange

_POLL_SECONDS = 0.5
_LEAST_POLL_SECONDS = 0.05
_CANCEL_SECONDS = 1
_PASSING_STATUSES = 408, 429, 502, 503, 504
_RUNNING = "working", "input_required"
_NEWS = "status", "statusMessage", "lastUpdatedAt"


class _TaskRequest(types.Request[dict[str, Any], str]):
    name_param = "taskId"


class Task:
    def __init__(self, session: ClientSession, fetch: Fetch, call: PendingCall, state: dict[str, Any]) -> None:
        self._session = session
        self._fetch = fetch
        self._call = call
        self._id = state.get("taskId")
        self._state = state
        self._updates = 0
        self._answered: set[str] = set()

    async def result(self, *, is_modern: bool) -> dict[str, Any]:
        """Raises TaskFailedError if the server says that it failed. After any other error, its outcome is unknown."""
        self._call.is_task = True
        try:
            return await (self._modern_result() if is_modern else self._legacy_result())
        finally:
            if self._state.get("status") in _RUNNING:
                with suppress(Exception), anyio.move_on_after(_CANCEL_SECONDS, shield=True):
                    await self._request("tasks/cancel")

    async def _modern_result(self) -> dict[str, Any]:
        await self._refresh()  # Only tasks/get carries a result or a question.
        while self._state.get("status") in _RUNNING:
            await self._answer_questions()
            await self._poll()
        if self._state.get("status") == "completed" and isinstance(result := self._state.get("result"), dict):
            return result
        error = self._state.get("error")
        raise self._failure(types.ErrorData.model_validate(error) if error else None)

    async def _legacy_result(self) -> dict[str, Any]:
        while self._state.get("status") == "working":
            await self._poll()
        # A task's questions come only while tasks/result is open, and it may work on for long after them.
        watching = asyncio.create_task(self._watch())
        exchange = Exchange()
        try:
            result = await self._request("tasks/result", exchange)
        except MCPError as error:
            if not is_servers_own(error, exchange):
                raise
            with suppress(MCPError):
                await self._refresh()
            raise self._failure(error.error) from None
        finally:
            watching.cancel()
        self._state = {}
        return result

    async def _watch(self) -> None:
        with suppress(Exception):
            while self._state.get("status") in _RUNNING:
                await self._poll()

    def _failure(self, error: types.ErrorData | None) -> Exception:
        status = self._state.get("status")
        reasons = dict.fromkeys(filter(None, (self._state.get("statusMessage"), error and error.message)))
        said = ": ".join(map(str, reasons)) or "no reason was given"
        if status != "failed":
            return RuntimeError(f"its task has no result, and its status is {status} ({said})")
        return TaskFailedError(error.code if error else types.INTERNAL_ERROR, said, error.data if error else None)

    async def _poll(self) -> None:
        wanted = self._state.get("pollIntervalMs", self._state.get("pollInterval"))
        seconds = wanted / 1000 if isinstance(wanted, int | float) else _POLL_SECONDS
        await anyio.sleep(max(_LEAST_POLL_SECONDS, min(seconds, self._call.options.seconds / 2)))
        exchange = Exchange()
        try:
            await self._refresh(exchange)
        except MCPError:
            if exchange.http_status not in _PASSING_STATUSES:  # One lost poll is no reason to give up long work.
                raise

    async def _refresh(self, exchange: Exchange | None = None) -> None:
        """Only news counts as progress, so that a task that is stuck runs out of time."""
        before, self._state = self._state, await self._request("tasks/get", exchange)
        if any(before.get(key) != self._state.get(key) for key in _NEWS):
            self._updates += 1
            said = self._state.get("statusMessage")
            await self._call.progress(self._updates, None, said if isinstance(said, str) else None)

    async def _answer_questions(self) -> None:
        """A question may still be listed for a while after its answer."""
        new = {key: each for key, each in (self._state.get("inputRequests") or {}).items() if key not in self._answered}
        if not new:
            return
        self._answered.update(new)
        responses = {}
        for key, question in (types.InputRequiredResult(input_requests=new).input_requests or {}).items():
            with current_exchange.set(self._call):
                context = ClientRequestContext(session=self._session, request_id=key)
                response = await self._session.dispatch_input_request(context, question)
            if isinstance(response, types.ErrorData):
                raise MCPError.from_error_data(response)
            responses[key] = response.model_dump(by_alias=True, mode="json", exclude_none=True)
        await self._request("tasks/update", inputResponses=responses)

    async def _request(self, method: str, exchange: Exchange | None = None, **params: Any) -> dict[str, Any]:
        request = _TaskRequest(method=method, params={"taskId": self._id, **params})
        result, _ = await self._fetch(self._session.send_request(request, types.Result), exchange or Exchange())
        return result
