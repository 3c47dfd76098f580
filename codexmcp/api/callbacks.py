"""Calls the program's own functions, and never lets one that blocks stall the event loop."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from anyio import to_thread

from codexmcp.core.errors import UsageError
from codexmcp.core.events import Emit, Event, Notice
from codexmcp.core.secrets import Secrets
from codexmcp.core.telemetry import traced
from codexmcp.gate.approver import Answer, Approver, Choice, Question
from codexmcp.gate.proposal import Review
from codexmcp.runs.context import Context
from codexmcp.servers.tool import Elicitation

Reply = bool | Choice | Answer | None
ConsentCallback = Callable[[Question], Reply | Awaitable[Reply]]
Approved = bool | Collection[int] | Answer | None
ReviewCallback = Callable[[Review], Approved | Awaitable[Approved]]
Form = dict[str, Any] | None
ElicitCallback = Callable[[Elicitation], Form | Awaitable[Form]]
Post = Callable[[Callable[[], None]], None]

waiting_thread: ContextVar[Post | None] = ContextVar("waiting_thread", default=None)
"""Within a blocking call, hands a job to the thread that made it."""

_log = logging.getLogger("codexmcp")


def _masked(event: Event, secrets: Secrets) -> Event:
    """What is said about the work is masked. Arguments, and what snippets print, stay exact."""
    fields = ("text",) if isinstance(event, Notice) else ("error", "output")
    said = {field: secrets.mask(text) for field in fields if (text := getattr(event, field, None))}
    return replace(event, **said) if said else event


@dataclass(frozen=True)
class Callbacks:
    consent: ConsentCallback | None
    elicit: ElicitCallback | None
    on_event: Emit | None
    secrets: Secrets

    def log_notice(self, event: Event) -> None:
        if isinstance(event, Notice):
            _log.warning("%s", self.secrets.mask(event.text))

    def bind(
        self,
        context: Context,
        on_event: Emit | None = None,
        consent: ConsentCallback | None = None,
        review: ReviewCallback | None = None,
    ) -> Context:
        """The context for one call. Its questions queue only behind its own, so a callback may make calls too."""
        post, listeners = waiting_thread.get(), [each for each in (self.on_event, on_event) if each]

        def tell(event: Event) -> None:
            for listener in listeners:
                try:
                    listener(_masked(event, self.secrets))
                except Exception:
                    _log.exception("on_event failed.")

        emit = self.log_notice if not listeners else (lambda event: post(partial(tell, event))) if post else tell
        consent = consent or self.consent
        ask = partial(_ask, post, consent) if consent else None
        elicit = partial(_call, post, self.elicit) if self.elicit else None
        reviewer = partial(_review, post, review) if review else None
        approver = Approver(ask, elicit, is_program=True, review=reviewer)
        return replace(context.emitting_to(traced(emit, self.secrets)), approver=approver)


async def _ask(post: Post | None, consent: ConsentCallback, question: Question) -> Answer | None:
    reply = await _call(post, consent, question)
    if reply is None:
        return None
    if isinstance(reply, bool):
        # A callback that agrees to everything must not thereby repeat a write that may have been made.
        return Answer("no") if not reply else Answer("once") if "once" in question.choices else None
    answer = reply if isinstance(reply, Answer) else Answer(reply)
    if answer.choice not in question.choices:
        raise UsageError(f"The consent callback gave {reply!r}. Give True, False or one of {question.choices}.")
    return answer


async def _review(post: Post | None, callback: ReviewCallback, review: Review) -> set[int] | Answer | None:
    reply, calls = await _call(post, callback, review), {write.call for write in review.writes}
    if isinstance(reply, bool):
        return calls if reply else set()
    if reply is None or (isinstance(reply, Answer) and reply.choice == "no"):
        return reply
    if not (isinstance(reply, list | tuple | set | frozenset) and all(type(n) is int and n in calls for n in reply)):
        raise UsageError(f"The review callback gave {reply!r}. Give True, False or the `call` of each write to make.")
    return set(reply)


async def _call(post: Post | None, function: Callable[[Any], Any], argument: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(argument)
    if post:
        value = await _in_waiting_thread(post, partial(function, argument))
    else:
        value = await to_thread.run_sync(function, argument, abandon_on_cancel=True)
    return await value if inspect.isawaitable(value) else value


def _in_waiting_thread(post: Post, function: Callable[[], Any]) -> Awaitable[Any]:
    future: Future[Any] = Future()

    def job() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

    post(job)
    return asyncio.wrap_future(future)
