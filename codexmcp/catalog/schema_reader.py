"""Reads any JSON Schema, however malformed or recursive, as a union of plain ones, in a bounded number of steps."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

Schema = dict[str, Any]

FORMS = "x-forms"
"""The keyword under which a learned shape lists the layouts of a text."""
PYTHON_LITERAL = "text/x-python"

_KINDS = ("string", "integer", "number", "boolean", "null", "array", "object")
_MAX_STEPS = 300  # References and combinations followed for one type.


class SchemaReader:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._steps = 0

    def begin_type(self) -> None:
        """Each type gets the same number of steps."""
        self._steps = _MAX_STEPS

    def options(self, schema: Any, depth: int = 0) -> list[Schema | None]:
        """The schema as a union of schemas free of $ref, allOf, anyOf and oneOf. None stands for any left unread."""
        self._steps -= 1
        if self._steps < 0 or depth > 20:
            return [None]
        if not isinstance(schema, dict):
            return [] if schema is False else [{}]
        options: list[Schema | None] = [schema]
        for union in self._conditions(schema):
            others = [option for each in union[:_MAX_STEPS] for option in self.options(each, depth + 1)]
            if len(union) > _MAX_STEPS:
                others.append(None)
            combined = (_both(one, other) for one in options for other in others)
            options = list(islice(combined, max(self._steps, 1)))
            if next(combined, False) is not False or self._steps < 0:
                return [*options, None]
        return options

    def _conditions(self, schema: Schema) -> Iterator[list[Any]]:
        """The unions that a value must also fit."""
        if isinstance(reference := schema.get("$ref"), str):
            yield [self._follow(reference)]
        for member in keyword_of(schema, "allOf", list):
            yield [member]
        for keyword in ("anyOf", "oneOf"):
            union = keyword_of(schema, keyword, list)
            # "One of these keys is required" would repeat the whole object for each key.
            if not all(isinstance(member, dict) and member.keys() == {"required"} for member in union):
                yield union

    def _follow(self, reference: str) -> Any:
        from urllib.parse import unquote

        start, *steps = unquote(reference).split("/")
        target = self._root if start == "#" else None
        for step in steps:
            if isinstance(target, list):
                target = {str(index): member for index, member in enumerate(target)}
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target


def _both(one: Schema | None, other: Schema | None) -> Schema | None:
    if one is None or other is None:
        return None
    merged = one | other
    if (ours := keyword_of(one, "properties", dict)) and (theirs := keyword_of(other, "properties", dict)):
        shared = {key: {"allOf": [ours[key], theirs[key]]} for key in ours if key in theirs}
        merged["properties"] = ours | theirs | shared
    if "required" in merged:
        merged["required"] = keyword_of(one, "required", list) + keyword_of(other, "required", list)
    return merged


def keyword_of(schema: Schema, keyword: str, kind: type) -> Any:
    """The keyword's value, or an empty one if it is missing or malformed."""
    value = schema.get(keyword)
    return value if isinstance(value, kind) else kind()


def kinds_of(schema: Schema) -> list[str]:
    declared = keyword_of(schema, "type", list) or [schema.get("type")]
    if kinds := [kind for kind in _KINDS if kind in declared]:
        return sorted(kinds, key=declared.index)
    if schema.keys() & {"properties", "additionalProperties"}:
        return ["object"]
    return ["array" if schema.keys() & {"items", "prefixItems"} else "any"]
