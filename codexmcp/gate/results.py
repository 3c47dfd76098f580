"""Turns a tool's result into what a snippet gets, and says what that leaves out."""

import json
import re
from base64 import b64decode
from contextlib import suppress
from itertools import islice
from typing import Any

from codexmcp.core.errors import ToolError
from codexmcp.core.secrets import CUT
from codexmcp.core.text import compact_json
from codexmcp.gate.media import Media
from codexmcp.servers.tool import Tool, ToolResult

Block = dict[str, Any]

_EXCERPT_CHARS = 400
_STATUS_CHARS = 500
_COMPARED_CHARS = 100_000
_COMPARED_PIECES = 2000
_TEXT_TYPES = r"text/.*|application/(.*[+-])?(json|ndjson|jsonl|xml|yaml|toml|csv|sql|javascript|sh)"
_EMPTY_WORDS = {"none", "null"}


def value_of(result: dict[str, Any], media: Media) -> Any:
    """The structured content if there is any, otherwise the text. Text is never parsed."""
    blocks, structured = result["content"], result["structuredContent"]
    if structured is None:
        return _text_of(_main_blocks(blocks), media)
    for block in blocks:
        if block.get("type") != "text":  # So that its base64 is known, wherever the structured content repeats it.
            _block_text(block, media)
    return structured


def left_out(result: dict[str, Any], media: Media) -> str:
    """The text of the blocks that the value lacks, but for those that only repeat it."""
    blocks, structured = result["content"], result["structuredContent"]
    if structured is None:
        main = _main_blocks(blocks)
        return "" if main is blocks else _text_of([block for block in blocks if block is not main[0]], media)
    if not blocks:
        return ""
    if any(len(_held(block)) > _COMPARED_CHARS for block in blocks):
        return _text_of([block for block in blocks if not _begins_alike(block, structured)], media)
    words = _words(compact_json(structured)) | _EMPTY_WORDS
    return _text_of([block for block in blocks if not _words(_payload(block)) <= words], media)


def beside_text(result: dict[str, Any]) -> list[str]:
    """What a result holds outside its text blocks. Beside a long text, structured content is nearly always a copy."""
    blocks, structured = result["content"], result["structuredContent"]
    others = [_held(block) for block in blocks if block.get("type") != "text"]
    is_summary = sum(len(_held(block)) for block in blocks) <= _STATUS_CHARS
    return [*others, compact_json(structured)] if structured and is_summary else others


def failure_of(tool: Tool, result: ToolResult, media: Media) -> ToolError:
    """For a result that says it is an error."""
    said, data = _text_of(result.content, media), result.structured
    if data is None:
        data = _parsed(said) if said.lstrip().startswith("{") else None
    elif not _words(details := compact_json(data)) <= _words(said):
        said = f"{said} {details}".lstrip()
    last_words = f"\nIts server's stderr ends:\n{result.stderr}" if result.stderr else ""
    return ToolError(f"{tool.name} failed: {said or 'it gave no reason.'}{last_words}", kind="tool", data=data)


def excerpt(result: dict[str, Any]) -> str:
    """How the result begins, if it is text."""
    blocks = _main_blocks(result["content"]) if result["structuredContent"] is None else []
    text = _body(blocks[0]).get("text") if blocks else None
    return beginning(text) if isinstance(text, str) else ""


def beginning(text: str) -> str:
    return text[:_EXCERPT_CHARS] + CUT * (len(text) > _EXCERPT_CHARS)


def _main_blocks(blocks: list[Block]) -> list[Block]:
    """A file that comes with a line about its download is that file: joined, the two would corrupt a copy."""
    if len(blocks) < 2:
        return blocks
    others = [block for block in blocks if not _is_status_line(block)]
    return others if len(others) == 1 and others[0].get("type") == "resource" else blocks


def _is_status_line(block: Block) -> bool:
    if not isinstance(text := block.get("text"), str):
        return block.get("type") == "resource_link"
    return len(text) <= _STATUS_CHARS and "\n" not in text.strip()


def _begins_alike(block: Block, structured: Any) -> bool:
    """For a result that is too large to compare whole."""
    pieces = islice(json.JSONEncoder().iterencode(structured), _COMPARED_PIECES)
    whole, part = "".join(piece[:_COMPARED_CHARS] for piece in pieces), _held(block)[:_EXCERPT_CHARS]
    # In ASCII, as either may spell other characters as escapes. The last word may be cut.
    known, wanted = (re.findall("[a-z0-9]+", re.sub(r"\\(u....|[nrt])", " ", text).lower()) for text in (whole, part))
    return set(wanted[:-1]) <= set(known) | _EMPTY_WORDS


def _held(block: Block) -> str:
    body = _body(block)
    return next((body[key] for key in ("text", "data", "blob", "uri") if isinstance(body.get(key), str)), "")


def _payload(block: Block) -> str:
    """What a block holds, spelt as the structured content's JSON would spell it."""
    return compact_json(_parsed(held := _held(block)) or held)


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", re.sub(r"\\[nrt]", " ", text).lower()))


def _text_of(blocks: list[Block], media: Media) -> str:
    return "\n".join([_block_text(block, media) for block in blocks])


def _body(block: Block) -> Block:
    return resource if isinstance(resource := block.get("resource"), dict) else block


def _block_text(block: Block, media: Media) -> str:
    body = _body(block)
    if isinstance(text := body.get("text"), str):
        return text
    if isinstance(data := body.get("data", body.get("blob")), str):
        mime_type = str(body.get("mimeType") or "application/octet-stream")
        decoded = _decoded(data, mime_type)
        return media.marker(mime_type, data) if decoded is None else decoded
    if block.get("type") == "resource_link":
        return f"[resource {block.get('uri')} {block.get('name', '')}]"
    return compact_json(block)


def _decoded(data: str, mime_type: str) -> str | None:
    """The text of a blob whose type says that it is text, unless its bytes say otherwise."""
    essence, _, parameters = mime_type.lower().partition(";")
    if re.fullmatch(_TEXT_TYPES, essence.strip()):
        charset = re.search(r'charset="?([\w-]+)', parameters)
        with suppress(ValueError, LookupError):
            return b64decode(data).decode(charset[1] if charset else "utf-8").removeprefix("\ufeff")
    return None
