"""JSON Schemas as compact Python-like types.

A type starts as one gap, shown as "…". Gaps are filled in order of importance while the text fits its budget, so what
is missing is always marked, and the work is bounded by the budget whatever the schema.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from typing import Any

from codexmcp.catalog.schema_reader import FORMS, PYTHON_LITERAL, Schema, SchemaReader, keyword_of, kinds_of
from codexmcp.catalog.signature_hints import hint, sentences
from codexmcp.core.text import compact_json, printable, shorten

_SCALARS = {"string": "str", "integer": "int", "number": "number", "boolean": "bool", "null": "None"}
_PLAIN_KEY = r"[A-Za-z_][A-Za-z0-9_]*"
_MAX_DEFAULT = 24
_FIRST_CHOICES = 8

# What each kind of detail adds to a gap's rank. The lowest rank is filled first.
_TYPE, _NESTED, _OPTIONAL, _LATER_CHOICE = 1, 10, 15, 40


@dataclass(eq=False)
class _Gap:
    rank: int
    fill: Callable[[], list[_Part]]
    mark: str = "…"
    parts: list[_Part] | None = None


_Part = str | _Gap


def type_text(schema: Any, budget: int = 200, *, for_input: bool = False) -> str:
    """The schema as a type of at most `budget` characters. One `for_input` shows defaults, bounds and formats."""
    return _fit(_Writer(schema, for_input=for_input).type(schema, 0, ()), budget)


def _fit(root: _Gap, budget: int) -> str:
    order = count()
    waiting = [(root.rank, next(order), root)]
    length = len(root.mark)
    while waiting:
        gap = heappop(waiting)[2]
        parts = gap.fill()
        growth = sum(len(part if isinstance(part, str) else part.mark) for part in parts) - len(gap.mark)
        if length + growth <= budget:
            length += growth
            gap.parts = parts
            for part in parts:
                if isinstance(part, _Gap):
                    heappush(waiting, (part.rank, next(order), part))

    pieces = []
    stack: list[_Part] = [root]
    while stack:
        part = stack.pop()
        if isinstance(part, str):
            pieces.append(part)
        else:
            stack.extend(reversed(part.parts or [part.mark]))
    return "".join(pieces)[: max(budget, 0)]


def _series(size: int, separator: str, rank: Callable[[int], int], item: Callable[[int], list[_Part]]) -> _Gap:
    """Items that appear one at a time, in order, followed by the number still missing."""

    def rest(index: int) -> _Gap:
        def fill() -> list[_Part]:
            return item(index) if index + 1 == size else [*item(index), separator, rest(index + 1)]

        return _Gap(rank(index), fill, f"…+{size - index}" if index else "…")

    return rest(0)


class _Writer:
    """Turns the parts of one schema into text and gaps. `above` holds the enclosing containers, to stop at a cycle."""

    def __init__(self, root: Any, *, for_input: bool = False) -> None:
        self._reader = SchemaReader(root)
        self._for_input = for_input

    def type(self, schema: Any, rank: int, above: tuple[int, ...], *, without_none: bool = False) -> _Gap:
        def fill() -> list[_Part]:
            self._reader.begin_type()
            found = (
                tuple(parts) for option in self._reader.options(schema) for parts in self._choices(option, rank, above)
            )
            choices = list(dict.fromkeys(found))
            if without_none and len(choices) > 1:
                choices = [choice for choice in choices if choice != ("None",)]
            if len(choices) < 2:
                return list(choices[0]) if choices else ["never"]

            def choice_rank(index: int) -> int:
                return rank + (_TYPE if index < _FIRST_CHOICES else _LATER_CHOICE)

            return [_series(len(choices), "|", choice_rank, lambda index: list(choices[index]))]

        return _Gap(rank, fill)

    def _hint(self, key: str, schema: Any, rank: int) -> _Part:
        """What the description adds to the type. Of a dict with no declared keys, that is all of it."""
        if not (self._for_input and isinstance(schema, dict)):
            return ""
        self._reader.begin_type()
        options = [option for option in self._reader.options(schema) if option and option.get("type") != "null"]
        description = next(filter(None, (keyword_of(each, "description", str) for each in (schema, *options))), "")
        if not description.strip():
            return ""
        items = [
            item for option in options if "items" in option for item in self._reader.options(option["items"]) if item
        ]
        if any("object" in kinds_of(each) and not each.get("properties") for each in options + items):
            said = sentences(description)
            whole = _series(len(said), " ", lambda _: rank + _OPTIONAL, lambda index: [said[index]])
            return _Gap(rank + _OPTIONAL, lambda: [" (", whole, ")"])
        if all(
            each.keys() & {"enum", "const", "properties"} or each.get("type") == "boolean" for each in items or options
        ):
            return ""
        text = hint(key, description, has_range=any("maximum" in option for option in options))
        return _Gap(rank, lambda: [f" ({text})"]) if text else ""

    def _choices(self, schema: Schema | None, rank: int, above: tuple[int, ...]) -> Iterator[Sequence[_Part]]:
        if schema is None:
            yield ["…"]
            return
        if values := [schema["const"]] if "const" in schema else keyword_of(schema, "enum", list):
            yield from ([_literal(value)] for value in values)
        elif schema.get("not") != {}:  # Zod's way to write "undefined".
            for kind in kinds_of(schema):
                if kind == "object":
                    yield self._object(schema, rank, above)
                elif kind == "array":
                    yield self._array(schema, rank, above)
                elif kind == "string" and "contentSchema" in schema:
                    language = "Python-literal" if schema.get("contentMediaType") == PYTHON_LITERAL else "JSON"
                    yield self._wrapped(f"{language} str of ", schema["contentSchema"], "", rank, above)
                elif kind == "string" and (forms := keyword_of(schema, FORMS, list)):
                    for form in reversed(forms):
                        yield [f"str({shorten(printable(str(form)), 160)})" if form else "str"]
                else:
                    yield [_scalar(kind, schema, self._for_input)]
        if schema.get("nullable") is True:
            yield ["None"]

    def _wrapped(self, before: str, inner: Any, after: str, rank: int, above: tuple[int, ...]) -> list[_Part]:
        return [before, "…" if id(inner) in above else self.type(inner, rank, (*above, id(inner))), after]

    def _array(self, schema: Schema, rank: int, above: tuple[int, ...]) -> list[_Part]:
        if members := keyword_of(schema, "prefixItems", list) or keyword_of(schema, "items", list):

            def member(index: int) -> list[_Part]:
                return self._wrapped("", members[index], "", rank + _TYPE, above)

            return ["[", _series(len(members), ", ", lambda _: rank + _TYPE, member), "]"]
        items = keyword_of(schema, "items", dict)
        return self._wrapped("list[", items, "]", rank, above) if items else ["list"]

    def _object(self, schema: Schema, rank: int, above: tuple[int, ...]) -> list[_Part]:
        properties = keyword_of(schema, "properties", dict)
        required = dict.fromkeys(key for key in keyword_of(schema, "required", list) if isinstance(key, str))
        keys = [key for key in properties if key in required]
        keys += [key for key in required if key not in properties]
        keys += [key for key in properties if key not in required and properties[key] is not False]
        others = keyword_of(schema, "additionalProperties", dict)
        if not keys:
            if others:
                return self._wrapped("dict[str, ", others, "]", rank, above)
            return ["{}" if self._for_input and schema.get("additionalProperties") is False else "dict"]
        if id(schema.get("properties")) in above:
            return ["{…}"]
        inside = (*above, id(properties))

        def field_rank(index: int) -> int:
            return rank + _NESTED + (0 if index < len(required) else _OPTIONAL)

        def field(index: int) -> list[_Part]:
            if index == len(keys):
                return self._wrapped("[str]: ", others, "", field_rank(index), inside)
            key = keys[index]
            optional = key not in required
            # Every required key comes before any of their types; an optional key is of little use without its type.
            type_rank = field_rank(index) + (0 if optional else _TYPE)
            value = self.type(properties.get(key), type_rank, inside, without_none=optional and self._for_input)
            default = _default(properties[key]) if optional and self._for_input else ""
            said = self._hint(str(key), properties.get(key), type_rank + _TYPE)
            return [quoted(str(key), _PLAIN_KEY), "?: " if optional else ": ", value, default, said]

        is_open = not self._for_input and schema.get("additionalProperties") is True
        return ["{", _series(len(keys) + bool(others), ", ", field_rank, field), ", …}" if is_open else "}"]


def _scalar(kind: str, schema: Schema, with_bounds: bool) -> str:
    name = _SCALARS.get(kind, "any")
    if kind == "string" and re.fullmatch(r"[a-z0-9-]{1,20}", form := keyword_of(schema, "format", str)):
        return f"{name}({form})"
    if with_bounds and kind in ("integer", "number"):
        # Generators write the limits of the machine's integers, which tell a caller nothing.
        low, high = (
            f"{bound:.10g}" if isinstance(bound, int | float) and abs(bound) < 2**31 - 1 else ""
            for bound in (schema.get("minimum"), schema.get("maximum"))
        )
        if high:
            return f"{name}({low}..{high})"
    return name


def _default(schema: Any) -> str:
    value = schema.get("default") if isinstance(schema, dict) else None
    if value is None or value in ("", [], {}):
        return ""
    text = _literal(value)
    return f" = {text if len(text) <= _MAX_DEFAULT else '…'}"


def _literal(value: Any, depth: int = 0) -> str:
    """The value as Python source."""
    if isinstance(value, str):
        return printable(compact_json(value)).replace("\xa0", "\\xa0")
    if not isinstance(value, list | dict):
        return repr(value)
    if depth > 2 or len(value) > 8:
        return "…"
    if isinstance(value, list):
        return f"[{', '.join(_literal(member, depth + 1) for member in value)}]"
    return "{" + ", ".join(f"{_literal(key)}: {_literal(member, depth + 1)}" for key, member in value.items()) + "}"


def quoted(text: str, plain: str) -> str:
    return text if re.fullmatch(plain, text) else _literal(text)
