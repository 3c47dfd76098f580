import json
import random
import re

import pytest

from codexmcp.catalog.signature import name_repeats, signature, summary
from codexmcp.catalog.type_text import type_text
from codexmcp.servers.tool import Tool

STR, INT, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def tool(schema, output=None, name="s__t"):
    return Tool(name, "s", "t", "", schema, output)


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (True, "any"),
        (False, "never"),
        ({"type": ["string", "null"]}, "str|None"),
        (STR | {"nullable": True}, "str|None"),
        (STR | {"format": "date"}, "str(date)"),
        ({"enum": ["a\nb", 1, True, None]}, '"a\\nb"|1|True|None'),
        ({"const": None}, "None"),
        ({"anyOf": [{"anyOf": [{"not": {}}, STR]}, STR, NULL]}, "str|None"),
        ({"items": {"oneOf": [STR, INT]}}, "list[str|int]"),
        ({"prefixItems": [STR, INT]}, "[str, int]"),
        ({"type": "object"}, "dict"),
        ({"additionalProperties": INT}, "dict[str, int]"),
        (record("b", a=STR, b=INT) | {"additionalProperties": INT}, "{b: int, a?: str, [str]: int}"),
        (record(["ghost"], **{"from": STR, "a-b": INT}), '{ghost: any, from?: str, "a-b"?: int}'),
        ({"allOf": [record("a", a=STR), record("b", a={"format": "uri"}, b=INT)]}, "{a: str(uri), b: int}"),
        (record("a", a=STR) | {"oneOf": [record("b", b=INT), record(c=INT)]}, "{a: str, b: int}|{a: str, c?: int}"),
        (record(a=STR, b=INT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}, "{a?: str, b?: int}"),
        ({"$ref": "#/$defs/a~1b%20/anyOf/1", "$defs": {"a/b ": {"anyOf": [STR, INT]}}}, "int"),
        ({"$ref": "other.json#/x"}, "any"),
        ({"$ref": "#"}, "…"),
        (record("a", a=INT, next={"$ref": "#"}), "{a: int, next?: {…}}"),
        ({"items": {"$ref": "#"}}, "list[list[…]]"),
    ],
)
def test_types(schema, text):
    assert type_text(schema) == text


def test_depth_is_lost_before_breadth_and_visibly():
    schema = record("ab", a=record("xy", x=STR, y=STR), b={"items": INT})
    assert [type_text(schema, budget) for budget in (35, 30, 22, 12, 1)] == [
        "{a: {x: str, y: str}, b: list[int]}",
        "{a: {x: …, …+1}, b: list[int]}",
        "{a: {…}, b: list[int]}",
        "{a: …, b: …}",
        "…",
    ]


def test_signatures():
    limit = INT | {"default": 10, "minimum": 1, "maximum": 50}
    schema = record(["path"], limit=limit, path=STR, since={"anyOf": [STR, NULL], "default": None})
    assert signature(tool(schema), STR) == "s__t({path: str, limit?: int(1..50) = 10, since?: str}) -> str"
    assert signature(tool({}, name="My Server__!go")) == '"My Server__!go"({})'
    assert signature(tool({}, record(a={"anyOf": [STR, NULL]}))) == "s__t({}) -> {a?: str|None}"
    assert signature(tool({}, INT), STR, needs_consent=True) == "s__t({}) -> str [consent]"


@pytest.mark.parametrize(
    ("key", "description", "hint"),
    [
        ("title", "The title of the page.", None),
        ("start", "When it starts. Must be in format YYYY-MM-DD HH:MM.", "YYYY-MM-DD HH:MM"),
        ("since", "An ISO 8601 timestamp", "ISO 8601"),
        ("timeout", "How long to wait, in milliseconds", "milliseconds"),
        ("timeout_seconds", "Timeout in seconds", None),
        ("pair", "Trading pair (e.g., BTC/USDT). Case-insensitive.", "e.g. BTC/USDT"),
        ("repo", "The repository, in the format owner/name.", "owner/name"),
        ("order", "Sort order, 'asc' or 'desc'", "'asc' or 'desc'"),
        ("tags", "Comma-separated tags, such as a,b", "Comma-separated, e.g. a,b"),
        ("chapter", "Chapter number (1-114)", "1-114"),
        ("color", "For example: \x1b[31m", "e.g. \\x1b[31m"),
    ],
)
def test_a_description_gives_only_what_the_name_does_not(key, description, hint):
    line = signature(tool(record([key], **{key: STR | {"description": description}})))
    assert line == (f"s__t({{{key}: str ({hint})}})" if hint else f"s__t({{{key}: str}})")


def test_an_untyped_dict_has_its_whole_description():
    said = {"description": "The rows.\nEach has `sku` and `count`. A gift also has a note."}
    schema = record(rows={"anyOf": [{"items": {"type": "object"}}, NULL]} | said, typed=record(a=INT) | said)
    whole = "s__t({rows?: list[dict] (The rows. Each has sku and count. A gift also has a note.), typed?: {a?: int}})"
    assert signature(tool(schema)) == whole
    assert "(The rows. Each has sku and count. …+1)" in signature(tool(schema), budget=len(whole) - 10)


def test_a_repeated_record_is_spelt_out_once():
    row = '{id: int, title: str, kind: "}"|"{", owner: {id: int}}'
    lines = [f"a({row})", f"b({{}}) -> list[{row}]", f"c({{}}) -> {row} [consent]", "d({}) -> {id: int}"]
    assert name_repeats(lines) == [lines[0], f"b({{}}) -> list[T1={row}]", "c({}) -> T1 [consent]", lines[3]]


def test_required_arguments_outlast_optional_ones():
    schema = record(["last"], **{f"option{number}": STR for number in range(30)}, last=INT)
    assert signature(tool(schema), budget=40) == "s__t({last: int, option0?: str, …+29})"


def test_a_long_result_is_cut_visibly():
    line = signature(tool(record("a", a=STR)), record(**{f"key{number}": INT for number in range(30)}), 50)
    assert line == "s__t({a: str}) -> {key0?: int, key1?: int, …+28}"


@pytest.mark.parametrize(
    ("description", "text"),
    [
        ("", ""),
        ("\n  Gets a thing\n  by its id. More.", "Gets a thing by its id."),
        ("Gets a thing\n  Args:\n  id: x", "Gets a thing"),
        ("Reads v1.2 files, e.g. CSV. More", "Reads v1.2 files, e.g. CSV."),
        ("获取天气。支持城市", "获取天气。"),
        ("Red \x1b[31m", "Red \\x1b[31m"),
        ("a" * 500, "a" * 109 + "…"),
    ],
)
def test_summaries(description, text):
    assert summary(Tool("t", "", "t", description)) == text


@pytest.mark.parametrize("keyword", ["anyOf", "allOf", "prefixItems", "properties"])
def test_exponential_references(keyword):
    levels = {"60": STR}
    for level in range(60):
        members = [{"$ref": f"#/$defs/{level + 1}"} for _ in range(9)]
        levels[str(level)] = {
            keyword: dict(zip("abcdefghi", members, strict=True)) if keyword == "properties" else members
        }
    text = type_text({"$ref": "#/$defs/0", "$defs": levels}, 2000)
    assert "…" in text
    assert len(text) <= 2000


def test_junk_never_raises_or_overflows():
    chance = random.Random(0)
    keywords = "type properties required items prefixItems anyOf oneOf allOf enum const $ref default format not"
    keywords = [*keywords.split(), "additionalProperties", "contentSchema", "minimum", "maximum", "a"]
    keywords += ["description", "x-forms"]
    atoms = [None, True, False, 1, 10**400, float("nan"), "#", "#/properties", "#/anyOf/0", "a", "\n\ud800\u2028"]
    atoms += ["object", "array", "string", "integer"]

    def junk(depth):
        roll = chance.random()
        if depth == 0 or roll < 0.25:
            return chance.choice(atoms)
        if roll < 0.45:
            return [junk(depth - 1) for _ in range(chance.randrange(4))]
        return {key: junk(depth - 1) for key in chance.sample(keywords, chance.randrange(6))}

    for _ in range(3000):
        schema, budget = junk(5), chance.randrange(20, 300)
        for text in (type_text(schema, budget), signature(tool(schema, schema), budget=budget)):
            assert 0 < len(text) <= budget
            assert text.isprintable()


def test_every_real_tool(large_catalog):
    for each in large_catalog:
        line, whole = signature(each), signature(each, budget=100_000)
        assert len(line) <= 300
        assert line.startswith((f"{each.name}({{", f"{json.dumps(each.name)}({{"))
        assert line == whole or "…" in line
        assert len(summary(each)) <= 110
        required = each.input_schema.get("required") or []
        for key in each.input_schema.get("properties") or {}:
            mark = "" if key in required else r"\?"
            assert re.search(f'[{{ ]"?{re.escape(key)}"?{mark}: ', line if key in required else whole), (key, line)
