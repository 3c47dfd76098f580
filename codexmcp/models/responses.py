"""The Responses API, used statelessly: nothing is stored with the provider, so every output item is sent back."""

from collections.abc import Iterator

from codexmcp.models.messages import Attachment, Message, ToolCall
from codexmcp.models.request import (
    IMAGE_TYPES,
    PDF_TYPE,
    Json,
    ModelRequest,
    ReplyReader,
    ServerError,
    arguments_text,
    data_url,
    sendable,
)
from codexmcp.models.strict import output_format

PATH = "/responses"


def body(request: ModelRequest) -> Json:
    sent = request.parameters(store=False)
    if request.system:
        sent["instructions"] = request.system
    sent["input"] = [item for message in request.messages for item in _items(request, message)]
    if request.tools:
        sent["tools"] = [{"type": "function", **vars(tool), "strict": False} for tool in request.tools]
    if request.schema and request.wants_schema:
        text = sent["text"] if isinstance(sent.get("text"), dict) else {}
        sent["text"] = text | {"format": {"type": "json_schema", **output_format(request.schema)}}
    return sent


def _items(request: ModelRequest, message: Message) -> Iterator[Json]:
    if message.role == "assistant":
        yield from _assistant(request, message)
        return
    text, parts = request.attach(message, _part)
    content = [{"type": "input_text", "text": text}, *parts] if parts else text
    if message.role == "user":
        yield {"role": "user", "content": content}
    else:
        yield {"type": "function_call_output", "call_id": request.call_id(message.call_id), "output": content}


def _assistant(request: ModelRequest, message: Message) -> Iterator[Json]:
    items = request.echo_of(message).get("items", [])
    calls = [(request.call_id(call.id), call.name, sendable(call.arguments)) for call in message.calls]
    echoed_calls = [
        (item.get("call_id"), item.get("name"), item.get("arguments"))
        for item in items
        if item.get("type") == "function_call"
    ]
    # The items are sent only while they still say what the message says. Reasoning may not stand alone.
    if (message.text or calls) and (_text(items), echoed_calls) == (message.text, calls):
        yield from items
        return
    if message.text:
        yield {"role": "assistant", "content": message.text}
    for call_id, name, arguments in calls:
        yield {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def _text(items: list[Json]) -> str:
    texts = (
        "".join(part.get("text") or part.get("refusal") or "" for part in item.get("content") or ())
        for item in items
        if item.get("type") == "message"
    )
    return "\n\n".join(filter(None, texts))


def _part(attachment: Attachment) -> Json | None:
    if attachment.mime_type in IMAGE_TYPES:
        return {"type": "input_image", "image_url": data_url(attachment), "detail": "auto"}
    if attachment.mime_type == PDF_TYPE:
        return {"type": "input_file", "filename": "attachment.pdf", "file_data": data_url(attachment)}
    return None


class ResponsesReader(ReplyReader):
    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._streamed = False
        self._gap = ""

    def feed(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta" if event["delta"]:
                text: str = self._gap + event["delta"]
                self._streamed, self._gap = True, ""
                return text
            case "response.output_item.done":
                self._items.append(event["item"])
                if event["item"].get("type") == "message" and self._streamed:
                    self._gap = "\n\n"
            case "response.completed" | "response.incomplete" | "response.failed" | "response.cancelled":
                return self._end(event["response"], event["type"].removeprefix("response."))
            case None if "output" in event:
                return self._end(event, "completed")
            case "error":
                raise ServerError(event)
        return ""

    def _end(self, response: Json, ending: str) -> str:
        """The event, the response and each item all give a status, and any of them can say that it is not whole."""
        status = response.get("status") or ending
        self.count(response.get("usage") or {}, "input_tokens", "output_tokens")
        if "failed" in (ending, status) or response.get("error"):
            raise ServerError(response.get("error") or {"code": "server_error", "message": "the response failed"})
        self._items = self._items or response.get("output") or []
        # Some servers never update an item's first status.
        of_items = [item["status"] for item in self._items if item.get("status") not in (None, "", "in_progress")]
        for word in filter(None, ((response.get("incomplete_details") or {}).get("reason"), ending, status, *of_items)):
            self.finish("max_output_tokens" if word == "incomplete" else word)
        return "" if self._streamed else _text(self._items)

    def calls(self) -> list[ToolCall]:
        return [
            ToolCall(str(item.get("call_id") or ""), str(item["name"]), arguments_text(item.get("arguments")))
            for item in self._items
            if item.get("type") == "function_call"
        ]

    def echo(self) -> Json:
        _text(self._items)  # An item that could not be sent back fails now, before it is part of a chat.
        return {"items": self._items}
