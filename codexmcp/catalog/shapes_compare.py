"""Whether a tool's output schema is as good as the shape that was learned from its results."""

from typing import Any

from codexmcp.catalog.schema_reader import FORMS, Schema, SchemaReader, keyword_of, kinds_of

_MAX_COMPARISONS = 2000  # Of a schema's parts with a shape's. After that, the schema is believed.


def describes(schema: Schema, shape: Schema) -> bool:
    """Whether an output schema allows the results that a shape was learned from, and says as much about them."""
    return _Comparison(schema).describes(schema, shape, is_result=True)


class _Comparison:
    def __init__(self, root: Schema) -> None:
        self._reader = SchemaReader(root)
        self._comparisons_left = _MAX_COMPARISONS

    def describes(self, schema: Any, shape: Schema, *, is_result: bool = False) -> bool:
        self._comparisons_left -= 1
        if self._comparisons_left < 0:
            return True
        self._reader.begin_type()
        options = self._reader.options(schema)
        return all(
            any(option is None or self._covers(option, member, is_result) for option in options)
            for member in shape.get("anyOf", ())
        )

    def _covers(self, schema: Schema, member: Schema, is_result: bool) -> bool:
        """`is_result` is for the result or what a wrapper holds, where a bare `dict` or `str` says too little."""
        kinds, kind = kinds_of(schema), member["type"]
        if kinds == ["any"]:
            return not is_result
        if kind not in kinds:
            is_number = kind in ("integer", "number") and not {"integer", "number"}.isdisjoint(kinds)
            return is_number or (kind == "null" and schema.get("nullable") is True)
        if kind == "array":
            return self.describes(schema.get("items", {}), member.get("items", {}), is_result=is_result)
        if kind == "object" and (seen := member.get("properties")):
            declared = keyword_of(schema, "properties", dict)
            if not declared:
                return not is_result or bool(keyword_of(schema, "additionalProperties", dict))
            # A key that looked like data is not in the shape, and may be the required one.
            missing = [key for key in keyword_of(schema, "required", list) if key not in member["required"]]
            if (missing and not member["additionalProperties"]) or declared.keys().isdisjoint(seen):
                return False
            wraps = is_result and len(declared) == 1
            return all(self.describes(declared[key], seen[key], is_result=wraps) for key in seen if key in declared)
        return not (is_result and ("contentSchema" in member or member.get(FORMS))) or "contentSchema" in schema
