"""A value's shape as a JSON Schema, read from a bounded sample of it, and the merging of two shapes.

A shape is {} when nothing is known, or else {"anyOf": [...]} with at most one member of each kind. Text that holds
JSON or a Python literal has a "contentSchema". Other text may have "x-forms", the layouts that it has come in.
"""

import ast
import json
import re
import warnings
from functools import reduce
from itertools import islice
from typing import Any

from codexmcp.catalog.schema_reader import FORMS, PYTHON_LITERAL
from codexmcp.catalog.shapes_keys import MAX_FIELDS, field_names, words_of
from codexmcp.catalog.shapes_text import form_of
from codexmcp.servers.tool import Tool

Shape = dict[str, Any]

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
_KINDS = ("string", "integer", "number", "boolean", "array", "object", "json", "null")
_MAX_DEPTH = 8
_MAX_VALUES = 1000  # Read from one result.
_MAX_SHAPE_CHARS = 100_000
_SAMPLE = 12  # Members read from one list or map.
_HEAD_CHARS = 128_000  # Parsed from the start of a longer text.
_TAIL_CHARS = 2_000
_MOST_FORMS = 4  # A text that comes in more has no form to rely on.
_FEWEST_SHARED_KEYS = 3


class _Partial(dict[str, Any]):
    """An object of which some keys were not read."""


def infer(value: Any, tool: Tool) -> Shape:
    return _Reader(tool).shape(value, 0, "", is_result=True)


def merge(old: Shape, new: Shape) -> Shape:
    """The shape that covers both. One that has grown past all use stops growing."""
    merged = _union(old, new)
    return old if old and merged != old and len(json.dumps(merged)) > _MAX_SHAPE_CHARS else merged


def with_records_merged(shapes: list[Shape]) -> list[Shape]:
    """Gives all records with the same keys one shape, since each tool has seen only some of what the keys can hold."""
    records: dict[frozenset[str], Shape] = {}

    def visit(node: Any, *, replace: bool) -> Any:
        if isinstance(node, list):
            return [visit(each, replace=replace) for each in node]
        if not isinstance(node, dict):
            return node
        if node.get("type") == "object" and len(keys := frozenset(node.get("properties", ()))) >= _FEWEST_SHARED_KEYS:
            if not replace:
                records[keys] = _same_kind(records.get(keys, node), node)
            return records[keys]
        return {key: visit(member, replace=replace) for key, member in node.items()}

    visit(shapes, replace=False)
    return [visit(shape, replace=True) for shape in shapes]


class _Reader:
    def __init__(self, tool: Tool) -> None:
        self._tool_words = words_of(tool)
        self._values_left = _MAX_VALUES
        self._chars_left = 2 * _HEAD_CHARS

    def shape(self, value: Any, depth: int, parent: str, *, is_result: bool = False) -> Shape:
        """`is_result` is for the whole result, or all that a wrapper such as {"result": ...} holds."""
        self._values_left -= 1
        member: Shape
        if isinstance(value, dict | list | tuple) and (depth >= _MAX_DEPTH or self._values_left < 0):
            member = {"type": "object" if isinstance(value, dict) else "array"}
        elif isinstance(value, dict):
            member = self._object(value, depth, parent)
        elif isinstance(value, list | tuple):
            # Spread over the whole list, since its later members often differ.
            member = {
                "type": "array",
                "items": self._common([*value[:: len(value) // _SAMPLE + 1], *value[-1:]], depth),
            }
        elif isinstance(value, str) and depth < 2 and (parsed := self._parse(value, is_result)):
            # Deeper down, text is somebody's data even if it is JSON; near the top it is a wrapped result.
            member = {"type": "string", "contentSchema": self.shape(parsed[0], depth + 2, parent), **parsed[1]}
        elif isinstance(value, str) and is_result and (form := form_of(value, self._tool_words)):
            member = {"type": "string", FORMS: [form]}
        elif type(value) in _SCALARS:
            member = {"type": _SCALARS[type(value)]}
        else:
            return {}
        return {"anyOf": [member]}

    def _common(self, values: list[Any], depth: int) -> Shape:
        shapes = (
            self.shape(value, depth + 1, "") for index, value in enumerate(values) if not index or self._values_left > 0
        )
        return reduce(_union, shapes, {})

    def _object(self, value: dict[Any, Any], depth: int, parent: str) -> Shape:
        names = field_names(value, parent, self._tool_words)
        wraps = depth == 0 and len(value) == 1
        properties = {name: self.shape(value[name], depth + 1, name, is_result=wraps) for name in names}
        others = list(islice((member for key, member in value.items() if key not in properties), _SAMPLE))
        return {
            "type": "object",
            "properties": properties,
            "required": names,
            "additionalProperties": self._common(others, depth) or isinstance(value, _Partial),
        }

    def _parse(self, text: str, is_result: bool) -> tuple[Any, Shape] | None:
        """What the text holds, and a keyword for its language unless that is JSON. Of long JSON, the ends are read."""
        if is_result and text in ("null", "true", "false"):
            return json.loads(text), {}
        if self._chars_left < 0 or text[:100].lstrip()[:1] + text[-100:].rstrip()[-1:] not in ("{}", "[]"):
            return None
        self._chars_left -= min(len(text), _HEAD_CHARS)
        try:
            value = json.loads(text) if len(text) <= _HEAD_CHARS else _parse_ends(text)
        except ValueError, RecursionError:
            value = _parse_python(text)
            return None if value is None else (value, {"contentMediaType": PYTHON_LITERAL})
        return None if value is None else (value, {})


def _parse_python(text: str) -> Any:
    """The list or dict that the text is the repr of, or None. Of a long list of records, the first are read."""
    if len(text) > _HEAD_CHARS:
        text = text[: text.rfind("}, {", 0, _HEAD_CHARS) + 1] + "]"
    try:
        with warnings.catch_warnings(action="ignore"):  # The compiler warns of odd escapes, on stderr.
            value = ast.literal_eval(text.strip())
    except ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError:
        return None
    return value if isinstance(value, list | dict) else None


def _parse_ends(text: str) -> Any:
    from jiter import from_json

    head = text[:_HEAD_CHARS]
    try:
        json.JSONDecoder().raw_decode(head.lstrip())
    except ValueError:
        value = _without_cut_member(from_json(head.encode(errors="replace"), partial_mode="trailing-strings"))
    else:
        return None  # A whole value with more after it, as in JSON Lines, which json.loads refuses.
    if isinstance(value, dict):
        # Totals and cursors often follow the bulk. Only a tail that starts at a top-level key parses.
        tail = text[-_TAIL_CHARS:]
        for comma in re.finditer(r',(?=\s*"[^"]*"\s*:)', tail):
            try:
                value.update(json.loads("{" + tail[comma.end() :]))
            except ValueError:
                continue
            break
    return value


def _without_cut_member(value: Any) -> Any:
    """Keeps a record that was cut short from making its missing keys look optional."""
    if isinstance(value, list):
        return value[:-1] or [_without_cut_member(member) for member in value]
    if not isinstance(value, dict):
        return value
    partial = _Partial(value)
    if partial:
        key, last = partial.popitem()
        if len(partial) < _SAMPLE or not isinstance(last, dict):
            partial[key] = _without_cut_member(last)
    return partial


def _kind(member: Shape) -> str:
    return "json" if "contentSchema" in member else str(member["type"])


def _union(one: Shape, other: Shape) -> Shape:
    if not one or not other:
        return one or other
    members = {_kind(member): member for member in one["anyOf"]}
    for member in other["anyOf"]:
        kind = _kind(member)
        members[kind] = _same_kind(members[kind], member) if kind in members else member
    if "number" in members:
        members.pop("integer", None)
    return {"anyOf": [members[kind] for kind in _KINDS if kind in members]}


def _same_kind(one: Shape, other: Shape) -> Shape:
    if FORMS in one or FORMS in other:
        forms = sorted({*one.get(FORMS, [""]), *other.get(FORMS, [""])})
        # An empty list stays empty, so that the shape settles.
        return {
            "type": "string",
            FORMS: [] if len(forms) > _MOST_FORMS or [] in (one.get(FORMS), other.get(FORMS)) else forms,
        }
    if len(one) == 1 or len(other) == 1:  # A scalar, or a container that was not read.
        return one | other
    for keyword in ("items", "contentSchema"):
        if keyword in one:
            return one | other | {keyword: _union(one[keyword], other[keyword])}
    ours, theirs = one["properties"], other["properties"]
    properties = {key: _union(ours.get(key, {}), theirs.get(key, {})) for key in ours | theirs}
    required = [key for key in one["required"] if key in other["required"]]
    extras = [one["additionalProperties"], other["additionalProperties"]]
    others = [extra for extra in extras if isinstance(extra, dict)]
    # Keys that never stop coming, or that come and go among keys known to be data, are data too.
    if len(properties) > 2 * MAX_FIELDS or (
        others and not required and all(each in others for each in properties.values())
    ):
        others += properties.values()
        properties, required = {}, []
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": reduce(_union, others) if others else any(extras),
    }
