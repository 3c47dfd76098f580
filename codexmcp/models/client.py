"""One interface to a model. A reply is whole or it is an error, and every error says what to do about it."""

import threading
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any

import anyio

from codexmcp.config.settings import Limits, ModelConfig
from codexmcp.core.concurrency import FairSemaphore
from codexmcp.core.errors import ModelError, UsageError
from codexmcp.core.events import Usage
from codexmcp.core.imports import collector_paused, import_quickly
from codexmcp.models import chat_completions, responses
from codexmcp.models.messages import Message, ToolCall, ToolDefinition
from codexmcp.models.meter import Meter, estimate
from codexmcp.models.prices import Prices
from codexmcp.models.refusals import ContextOverflowError, parts_to_omit
from codexmcp.models.request import (
    Json,
    MalformedCallError,
    ModelRequest,
    ReplyReader,
    ServerError,
    is_json_object,
    short_id,
)
from codexmcp.models.retries import Backoff, TransientError
from codexmcp.models.text_calls import TextCalls

if TYPE_CHECKING:
    from codexmcp.models.endpoint import Endpoint

__all__ = ["ContextOverflowError", "MalformedCallError", "ModelClient", "ModelReply"]

_APIS: dict[str, tuple[str, Callable[[ModelRequest], Json], Callable[[], ReplyReader]]] = {
    "chat": (chat_completions.PATH, chat_completions.body, chat_completions.ChatReader),
    "responses": (responses.PATH, responses.body, responses.ResponsesReader),
}
# Requests and replies are plain JSON here, and these hundreds of models are most of what importing `openai` costs.
_UNUSED_TYPES = ("openai.types", "openai.types.shared", "openai.types.responses")


@dataclass(frozen=True)
class ModelReply:
    message: Message
    usage: Usage
    truncated: bool
    """The model's output limit cut it short. It then has no call that can be run."""


class ModelClient:
    def __init__(self, config: ModelConfig, limits: Limits) -> None:
        self._config = config
        self._limits = limits
        self.provider = config.provider
        self.prices = Prices(config)
        self._path, self._body, self._reader = _APIS[config.api]
        self._slots = FairSemaphore(limits.concurrency)
        self._omissions: dict[str, frozenset[Hashable]] = {}
        """By model, what its server has refused, so that later requests go without it from the start."""
        self._endpoint: Endpoint | None = None
        self._connecting = threading.Lock()

    def warm(self) -> None:
        """Does the slow imports ahead of the first request, from any thread. Problems wait for that request."""
        with suppress(UsageError):
            self._connect()

    async def complete(
        self,
        *,
        model: str,
        system: str,
        messages: Sequence[Message],
        tools: Sequence[ToolDefinition] = (),
        schema: dict[str, Any] | None = None,
        options: Mapping[str, Any] | None = None,
        on_text: Callable[[str], None] | None = None,
        on_wait: Callable[[str], None] = lambda _: None,
        caller: Hashable = None,
        meter: Meter | None = None,
    ) -> ModelReply:
        """Asks for one reply. The pieces given to `on_text` add up to its text; `schema` is a wish, not a promise.

        With no `on_text` nothing is shown, so a reply that fails part way is asked for again.
        """
        options = {**self._config.options, **(options or {})}
        endpoint, temperature = self._connect(), self._config.temperature
        origin = f"{self._config.api} {endpoint.server} {model}"
        async with self._slots.held(caller), self._deadline() as deadline:
            known = self._omissions.get(model, frozenset())
            request = ModelRequest(model, system, messages, tools, schema, temperature, options, origin, known)
            self.prices.warm(model)
            backoff = Backoff(deadline, on_wait)
            reply, request = await self._negotiate(endpoint, request, on_text, backoff, meter or Meter())
        # Only an omission that led to an answer is known to have been the cause.
        self._omissions[model] = request.omissions | self._omissions.get(model, known)
        return reply

    async def models(self) -> list[str]:
        endpoint = self._connect()
        async with self._deadline():
            try:
                listing = await endpoint.listing()
            except ServerError as error:
                raise endpoint.explain(error) from None
        with _parsing(endpoint):
            entries = listing if isinstance(listing, list) else listing["data"] or []
            prefix = "models/" if self._config.provider == "gemini" else ""
            return sorted(str(entry["id"]).removeprefix(prefix) for entry in entries)

    async def aclose(self) -> None:
        endpoint, self._endpoint = self._endpoint, None
        if endpoint:
            with anyio.CancelScope(shield=True):
                await endpoint.aclose()

    def _connect(self) -> Endpoint:
        if self._config.problem:
            raise UsageError(self._config.problem)
        with self._connecting:
            if self._endpoint is None:
                import_quickly("openai", postponing=_UNUSED_TYPES)
                with collector_paused():
                    from codexmcp.models.endpoint import Endpoint

                    self._endpoint = Endpoint(self._config)
            return self._endpoint

    @asynccontextmanager
    async def _deadline(self) -> AsyncIterator[float]:
        seconds = self._limits.llm_seconds
        with anyio.move_on_after(seconds) as scope:
            yield scope.deadline
        if scope.cancelled_caught:
            raise ModelError(
                f"The model did not finish in {seconds:g} seconds; raise limits.llm_seconds or CODEXMCP_LLM_SECONDS."
            )

    async def _negotiate(
        self,
        endpoint: Endpoint,
        request: ModelRequest,
        on_text: Callable[[str], None] | None,
        backoff: Backoff,
        meter: Meter,
    ) -> tuple[ModelReply, ModelRequest]:
        """Sends the request, and again later or without a part that was refused, as long as no text was shown."""
        while True:
            body, text, reader = self._body(request), TextCalls(request.tools), self._reader()
            await meter.admit(request)
            failure: Exception | None = None
            reply = None
            try:
                message = await self._exchange(endpoint, request, body, reader, text, on_text or (lambda _: None))
                reply = ModelReply(message, self._usage(request, reader.usage), reader.truncated)
                return reply, request
            except ServerError as error:
                failure = endpoint.explain(error, request.options)
                if not text.text.strip() and (more := parts_to_omit(error, request, body)):
                    request = replace(request, omissions=request.omissions | more)
                    continue
            except ModelError as error:
                failure = error
            finally:
                if reply:
                    meter.record(request, reply.message, reply.usage, None)
                else:
                    usage = self._usage(request, _usage_of_failure(request, reader, text.text, failure))
                    meter.record(request, Message("assistant", text.text), usage, str(failure or "Cancelled."))
            if not isinstance(failure, TransientError) or (on_text and text.text.strip()):
                raise failure
            await backoff.wait(failure)

    def _usage(self, request: ModelRequest, counted: Usage) -> Usage:
        return self.prices.priced(request.model, counted) if counted.tokens else counted

    async def _exchange(
        self,
        endpoint: Endpoint,
        request: ModelRequest,
        body: Json,
        reader: ReplyReader,
        text: TextCalls,
        on_text: Callable[[str], None],
    ) -> Message:
        async with aclosing(endpoint.events(self._path, body)) as events:
            async for event in events:
                reader.events += 1
                with _parsing(endpoint):
                    piece = reader.feed(event)
                if prose := text.feed(piece):
                    on_text(prose)
        if not reader.finished:
            raise endpoint.broke_off() if reader.events else endpoint.not_understood()
        with _parsing(endpoint):
            calls, echo = reader.calls(), reader.echo()
        prose, written = text.finish(wanted=not calls)
        if prose:
            on_text(prose)
        calls = _cut_off(calls) if reader.truncated else calls or written
        return Message(
            "assistant",
            text.text,
            _normalised(calls, request.messages),
            echo=echo and {"origin": request.origin, **echo},
        )


def _usage_of_failure(request: ModelRequest, reader: ReplyReader, text: str, failure: Exception | None) -> Usage:
    """A request that was refused is free. One that the model had begun on, or that we gave up on, is not."""
    if reader.usage.tokens:
        return reader.usage
    was_refused = failure and not (reader.events or isinstance(failure, MalformedCallError))
    return Usage() if was_refused else estimate(request, text, reader.events)


@contextmanager
def _parsing(endpoint: Endpoint) -> Iterator[None]:
    """Nothing validates what a server sends, so JSON of the wrong shape shows up as one of these."""
    try:
        yield
    except AttributeError, LookupError, TypeError, ValueError, OverflowError:
        raise endpoint.not_understood() from None


def _cut_off(calls: list[ToolCall]) -> list[ToolCall]:
    """Half of a plan must not run. Only a call that the limit broke is kept, for the model to be told of."""
    return [call for call in calls[-1:] if call.arguments.strip() and not is_json_object(call.arguments, strict=False)]


def _normalised(calls: list[ToolCall], earlier: Sequence[Message]) -> tuple[ToolCall, ...]:
    """Gives each call arguments, and an id that the conversation has not used."""
    taken = {"", *(call.id for message in earlier for call in message.calls)} if calls else set()
    spare_ids = (short_id(str(number)) for number in count(len(taken)))
    settled = []
    for call in calls:
        call_id = call.id
        while call_id in taken:
            call_id = next(spare_ids)
        taken.add(call_id)
        settled.append(ToolCall(call_id, call.name, call.arguments if call.arguments.strip() else "{}"))
    return tuple(settled)
