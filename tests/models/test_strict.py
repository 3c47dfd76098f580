import pytest

from codexmcp.models.strict import is_strict

TEXT = {"type": "string"}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def nested(levels):
    return closed(a=nested(levels - 1)) if levels else TEXT


@pytest.mark.parametrize(
    "schema",
    [
        closed(a={"type": ["string", "null"]}, b={"type": "array", "items": closed(c=TEXT)}),
        closed(a={"anyOf": [TEXT, {"type": "null"}]}, default={"type": "string", "enum": ["x"]}),
        closed(a={"$ref": "#/$defs/a"}) | {"$defs": {"a": closed(b=TEXT)}},
        nested(10),
    ],
)
def test_qualifies(schema):
    assert is_strict(schema)


@pytest.mark.parametrize(
    "schema",
    [
        closed(a=TEXT) | {"required": []},
        closed(a=TEXT) | {"additionalProperties": True},
        closed(a={"type": "object"}),
        closed(a={"type": "array"}),
        closed(a={}),
        closed(a=True),
        closed(a={"allOf": [TEXT]}),
        closed(a={"type": "string", "format": "uri"}),
        closed(a={"type": 5}),
        closed(a={"type": "integer", "enum": list(range(1001))}),
        closed(**{f"p{number}": TEXT for number in range(5001)}),
        closed(**{"p" * 120_001: TEXT}),
        closed(a={"$ref": "#/$defs/a"}) | {"$defs": {"a": {"type": "object"}}},
        nested(11),
    ],
)
def test_does_not_qualify(schema):
    assert not is_strict(schema)
