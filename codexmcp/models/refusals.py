"""Reads a server's error: the request may pass without an optional part, or later, or the model or user must act."""

import json
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from codexmcp.core.errors import ModelError
from codexmcp.core.text import as_text, printable, shorten
from codexmcp.models.request import MALFORMED_CALL, Json, MalformedCallError, ModelRequest, ServerError
from codexmcp.models.retries import FEW_RETRIES, TransientError, retries_for, wait_asked_for

_OVERFLOW = (
    r"context[ _](length|window|size|limit)|maximum context|(prompt|input) is too long|too many (input )?tokens"
    r"|maximum (model|prompt) length|exceeds? the (maximum|max) (number of|allowed)( input)? tokens"
    r"|reduce the length|tokens to keep|input token count"
)
# llama.cpp answers 500 to what its template refuses, and OpenRouter 404 when no provider takes a feature.
_REFUSING = (None, 400, 404, 413, 415, 422, 500, 501)
# As Groq, Ollama and llama.cpp say that they could not read what the model wrote.
_BAD_CALL = rf"{MALFORMED_CALL}|tool_use_failed|output_parse_failed|error parsing tool call|failed to parse tool call"
# These come as a 429 too, and no wait of minutes mends them.
_USED_UP = r"per.?day|limit: 0\b|request too large"
_QUOTED_REQUEST = ("input", "failed_generation", "flagged_input")
_CHECK_KEY = "check the API key, which must be set in the same place as the base URL"
# The first pattern that the error matches gives the remedy, and failing that its status does.
_REMEDY_BY_TEXT = {
    "enable-auto-tool-choice|tool-call-parser": "start vLLM with --enable-auto-tool-choice and --tool-call-parser",
    "--jinja": "start llama.cpp with --jinja",
    "reasoning_effort": 'set llm.api to "responses"',
    "support tool|tools? .{0,20}not supported": "choose a model that can call tools, with --model or llm.model",
    "insufficient.(quota|credits|balance)": "add credit to the account, or use another key",
    "(invalid|incorrect|missing).api.?key|api.?key.(not.valid|invalid)": _CHECK_KEY,
    "model.{0,80}(not.found|not exist)|(invalid|unknown|valid) model": "choose another with --model or llm.model",
}
_REMEDY_BY_STATUS = {
    400: "check llm.model and llm.api",
    401: _CHECK_KEY,
    402: "add credit to the account, or use another key",
    403: "check that the key may use this model",
    404: "check llm.base_url (it usually ends in /v1), llm.api and llm.model",
    405: "check llm.base_url (it usually ends in /v1) and llm.api",
    422: "check llm.model and llm.api",
    429: "wait a little, or lower limits.concurrency",
}


class ContextOverflowError(ModelError):
    """The provider says that the conversation is too long."""


def parts_to_omit(error: ServerError, request: ModelRequest, sent: Json) -> set[Hashable]:
    """What to give up so that the request may pass. Empty when nothing is left that could help."""
    if error.status not in _REFUSING or _says(error, _OVERFLOW) or _says(error, _BAD_CALL):
        return set()
    not_yet_omitted = [
        (named, new) for named, keys in _optional_parts(request, sent) if (new := keys - request.omissions)
    ]
    for named, keys in not_yet_omitted:
        if _says(error, named):
            return keys
    if error.status in (400, 422):  # Many refusals name nothing, and these two are the usual causes.
        for _, keys in not_yet_omitted:
            if any(key == request.schema_key or not isinstance(key, str) for key in keys):
                return keys
    return set()


def _optional_parts(request: ModelRequest, sent: Json) -> Iterator[tuple[str, set[Hashable]]]:
    """Each optional part of this request: how an error would name it, and its omissions.

    A schema or an attachment is refused for itself alone, so one bad image does not cost a chat all later ones.
    """
    for parameter in ("stream_options", "temperature", "cache_control"):
        if parameter in sent and parameter not in request.options:  # An option was asked for, so it is never dropped.
            yield parameter + ("|cach(e|ing)" if parameter == "cache_control" else ""), {parameter}
    if request.wants_schema and ("response_format" in sent or "text" in sent):
        yield r"response.format|text\.format|schema|grammar|structured|guided", {request.schema_key}
    attachments = {attachment for message in request.messages for attachment in message.attachments}
    for kind, named in (("audio", "audio"), ("application", r"\bfile|pdf"), ("image", "image|vision|modal")):
        yield named, {attachment for attachment in attachments if attachment.mime_type.startswith(kind)}
    if any(message.calls for message in request.messages):
        yield r"tool.?call.?ids?\b|call_id|tool_calls\W+\d+\W+id\b", {"short ids"}
    if "messages" in sent:
        yield (
            r"(unexpected|expected last) role|roles? must alternate|message.order|successive user",
            {"alternate roles"},
        )
        yield r"missing\W+reasoning_content|reasoning_content.{0,60}(must be|missing|required)", {"blank reasoning"}
    if any(request.echo_of(message) for message in request.messages):
        yield r"reasoning(?!_effort)|encrypted|extra_content|item with id|\bphase\b", {"echo"}


def explain(error: ServerError, server: str, options: Iterable[str] = ()) -> ModelError:
    # The server may quote the key. Masking finds it even if it is cut, as long as the cut keeps its mark.
    quoted = printable(shorten(_message(error.body), 300)).rstrip(".") or "no reason given"
    if _says(error, _BAD_CALL):
        written = error.body.get("failed_generation") if isinstance(error.body, dict) else None
        return MalformedCallError(quoted, as_text(written or ""))
    if error.status == 413 or (error.status in _REFUSING and _says(error, _OVERFLOW)):
        return ContextOverflowError(
            f"The conversation is too long for the model ({quoted}); start a new one, or give the model more context."
        )
    by_text = next((remedy for pattern, remedy in _REMEDY_BY_TEXT.items() if _says(error, pattern)), None)
    remedy = by_text or _REMEDY_BY_STATUS.get(error.status or 0, "try again, or look at the server's log")
    if error.status in (400, 422) and (named := [each for each in options if _says(error, rf"\b{re.escape(each)}\b")]):
        remedy = f"check {printable(named[0])} in llm.options or the call's options, and that it suits llm.api"
    what = "reported an error" if error.is_in_reply else f"answered {error.status}"
    message = f"The model server at {server} {what} ({quoted}); {remedy}."
    if retries := _retries(error, has_remedy=by_text is not None):
        return TransientError(message, retries, wait_asked_for(error.headers, _words(error)))
    return ModelError(message)


def _names_a_wait(error: ServerError) -> bool:
    """Gemini gives a short retryDelay even for a quota that lasts the day, so only words and the header count."""
    return "retry-after" in error.headers or _says(error, r"try again in \d")


def _retries(error: ServerError, *, has_remedy: bool) -> float:
    advice = error.headers.get("x-should-retry")
    is_used_up = _says(error, _USED_UP) and not _names_a_wait(error)
    if advice == "false" or has_remedy or is_used_up:
        return 0
    return retries_for(error.status or 0) or (FEW_RETRIES if advice == "true" else 0)


def _words(error: ServerError) -> str:
    return as_text(_without_input(error.body))[:4000]


def _says(error: ServerError, pattern: str) -> bool:
    return bool(re.search(pattern, _words(error), re.IGNORECASE))


def _without_input(body: Any) -> Any:
    """Validation errors quote the request under "input", where the conversation's own words could pass for a cause."""
    if isinstance(body, dict):
        return {key: _without_input(value) for key, value in body.items() if key not in _QUOTED_REQUEST}
    return [_without_input(each) for each in body] if isinstance(body, list) else body


def _message(body: Any) -> str:
    """The sentence in an error body, which may be a string, an object or a list of them."""
    if isinstance(body, list) and body:
        return _message(body[0])
    match body:
        case {"metadata": {"raw": raw, **about}} if raw:  # OpenRouter's own message is "Provider returned error".
            with suppress(TypeError, ValueError, RecursionError):
                raw = json.loads(raw)
            return f"{about.get('provider_name') or 'its provider'}: {_message(raw)}"
    if isinstance(body, dict):
        for key in ("error", "message", "detail"):
            if body.get(key):
                return _message(body[key])
    if isinstance(body, str) and body.lstrip().startswith("<"):
        return "a web page"
    return as_text(_without_input(body)) if body else ""
