"""Holds each model request to the caps, and accounts for it: in the tallies, the journals and the stream of events."""

from time import perf_counter

from codexmcp.core.errors import CapError
from codexmcp.core.events import RequestEnded, RequestStarted, Usage, new_id
from codexmcp.models.messages import Message
from codexmcp.models.meter import Meter
from codexmcp.models.prices import Prices
from codexmcp.models.request import ModelRequest
from codexmcp.runs.context import Context
from codexmcp.runs.model_log import log_request


class RequestMeter(Meter):
    """For one request. In a run, the context's step is the request's own."""

    def __init__(self, context: Context, prices: Prices, provider: str | None) -> None:
        self._context = context
        self._prices = prices
        self._provider = provider
        self._event, self._started = "", 0.0

    async def admit(self, request: ModelRequest) -> None:
        context = self._context
        if context.budget.limits.max_cost and not self._prices.knows(request.model):
            raise CapError(
                f"limits.max_cost cannot be kept, as no price is known for the model {request.model!r}. "
                "State one in llm.prices, or use limits.max_tokens instead."
            )
        await context.tally.require_room()
        self._event, self._started = new_id(), perf_counter()
        context.span.emit(RequestStarted(self._event, context.span.id, request.model, self._provider))

    def record(self, request: ModelRequest, reply: Message, usage: Usage, error: str | None) -> None:
        context, seconds = self._context, perf_counter() - self._started
        context.tally.use(usage)
        context.span.emit(RequestEnded(self._event, context.span.id, request.model, usage, error, seconds))
        if context.step:
            log_request(context.step, request, reply, usage, error, seconds)
        if usage.requests and not usage.tokens and context.budget.limits.has_cap:
            raise CapError(
                "The model's server does not report the tokens that it used, so limits.max_tokens and "
                "limits.max_cost cannot be kept. Use limits.max_llm_calls instead."
            )
