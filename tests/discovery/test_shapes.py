import json
from dataclasses import replace

import pytest
from support.runtimes import Rig

from codexmcp.catalog import shapes_infer
from codexmcp.catalog.shapes import Shapes
from codexmcp.catalog.type_text import type_text
from codexmcp.servers.tool import Tool

TOOL = Tool("s__find", "s", "find", "For example, alice.", {"properties": {"dosage": {}}})


def learned(home, *values, tool=TOOL):
    """The shape as another process sees it."""
    shapes = Shapes(home)
    for value in values:
        shapes.learn("print", tool, value)
    shapes.save()
    return Shapes(home).describe("print", tool)


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([], None),
        (["words", "[INFO] [done]", "{1, 2}", "[f(x)]"], "str"),
        (["null"], "JSON str of None"),
        (
            ["[]", "[{'id': 1, 'tags': ('\\d',), 'ok': True}]"],
            "Python-literal str of list[{id: int, tags: list[str], ok: bool}]",
        ),
        ([{"id_": "1", "from_": "a"}], "{id_: str, from_: str}"),
        ([{"_id": "1", "alice": "a", "bob": "b"}], "{_id: str, [str]: str}"),
        (["a,b\n1,2", "Nothing found"], "str(CSV)|str"),
        (["a,b\n1,2", "1", "a\nb", "- a\n- b", "2024-01-02", "2"], "str"),
        ([{"result": "a\nb"}], "{result: str(one item a line)}"),
        ([{"id": 1, "body": "a\nb"}], "{id: int, body: str}"),
        (['[{"id": 1, "title": "a"}, {"id": 2}]'], "JSON str of list[{id: int, title?: str}]"),
        (["[1]", "No results"], "str|JSON str of list[int]"),
        ([{"items": []}, {"items": [1, 2.5], "next": None}], "{items: list[number], next?: None}"),
        ([{"result": '{"ok": true}'}], "{result: JSON str of {ok: bool}}"),
        ([{"counts": {}}, {"counts": {"a.py": 1}}], "{counts: dict[str, int]}"),
        ([{"name": "", "email": "", "dosage": ""}], "{name: str, email: str, dosage: str}"),
        ([{"id": 1, "flavour": "", "vegan": True}], "{id: int, flavour: str, vegan: bool}"),
        ([{"marketCapRank": 1, "volume_24h": 2}], "{marketCapRank: int, volume_24h: int}"),
        ([{"by_status": {"open": 1}}], "{by_status: dict[str, int]}"),
        ([{"total": 1, "alice": 1}], "{total: int, [str]: int}"),
        ([{1: object()}], "dict"),
    ],
)
def test_shapes(home, values, text):
    assert learned(home, *values) == text


@pytest.mark.parametrize(
    ("text", "form"),
    [
        ("It rained. Then it stopped.\nAlice went home.", None),
        ("2024-01-02", "YYYY-MM-DD"),
        ("Name: Alice\nEmail address: a@example.com", '"Label: value" lines for Name, Email address'),
        ("Id: 1\nName: Alice\n\nId: 2\nName: Bob", 'blocks of "Label: value" lines for Id, Name'),
        ("Alice: hello\nMax: hello", '"Label: value" lines'),
        ("Alice\nBob\n", "one item a line"),
        ("Friends of Alice:\nBob\nCarol", "a heading line, then one item a line"),
        ("Friends of Alice: Bob\nCarol", '"Heading: first item", then one item a line'),
        ("Found 2 for Alice\n\n- Bob\n- Carol", 'a heading line, then "- item" lines'),
        ('name,note\nAlice,"a, b"', "CSV"),
        ("| name |\n|---|\n| Alice |", "a Markdown table"),
    ],
)
def test_the_form_of_a_text(home, text, form):
    assert learned(home, text) == (f"str({form})" if form else "str")


def declaring(**properties):
    return replace(TOOL, output_schema={"type": "object", "properties": properties, "required": list(properties)})


@pytest.mark.parametrize(
    ("values", "text"),
    [
        ([{"id": 1, "tags": []}, {"id": 2.0, "tags": ["a"], "note": ""}], None),
        ([{"id": 1, "tags": []}, {"id": "2", "tags": []}], "{id: str|int, tags: list}"),
        ([{"id": 1, "tags": [1]}], "{id: int, tags: list[int]}"),
        ([{"id": 1}], "{id: int}"),
        (['{"id": 1, "tags": []}'], "JSON str of {id: int, tags: list}"),
    ],
)
def test_an_output_schema_stands_until_results_contradict_it(home, values, text):
    tool = declaring(id={"type": "integer"}, tags={"items": {"type": "string"}})
    assert learned(home, *values, tool=tool) == text
    assert learned(home, tool=declaring(other={})) is None


def test_a_declared_wrapper_gives_way_to_what_it_holds(home):
    tool = declaring(result={"type": "string"})
    assert learned(home, {"result": "words"}, tool=tool) is None
    assert learned(home, {"result": "[1]"}, tool=tool) == "{result: str|JSON str of list[int]}"


def test_records_with_the_same_keys_get_one_shape():
    values = [{"id": 1, "type": None, "tags": ["a"]}, [{"id": 1, "type": "", "tags": []}], {"id": 1}]
    shapes = shapes_infer.with_records_merged([shapes_infer.infer(value, TOOL) for value in values])
    row = "{id: int, type: str|None, tags: list[str]}"
    assert list(map(type_text, shapes)) == [row, f"list[{row}]", "{id: int}"]


@pytest.mark.anyio
async def test_signatures_shown_together_have_shapes_and_consent_marks(ledger):
    ledger.path.write_text("a\n")
    async with Rig() as rig:
        await rig.value('call_mcp_tool("ledger__read")')
        scope = rig.context().scope
        tools = (await rig.discovery.find(scope, None)).tools
        lines = dict(zip(tools, rig.discovery.signatures(scope, tools), strict=True))
    assert "ledger__read({}) -> JSON str of list[str]" in lines.values()
    assert {line.endswith(" [consent]") for tool, line in lines.items() if not tool.read_only} == {True}


KEYS = ["alice", "Alice Smith", "john_doe", "user_alice", "alice-test", "a@example.com", "2024-01-02", "src/main.py"]
KEYS += [
    "README.md",
    "Makefile",
    "48213",
    "U024BE7LH",
    "cus_NffrFeUf",
    "deadbeef",
    "PROJ-12",
    "user_17",
    "张三",
    "AAPL",
]


@pytest.mark.parametrize("key", KEYS)
def test_neither_values_nor_data_keys_are_stored(home, key):
    person = {"name": "hunter2", "age": 31337}
    maps = [{key: 1}, {key: person}, {key: [1], "bob": None}, {key: person, "bob": person, "total": 2}]
    maps += [{key: 1, "bob": "x"}, {key: 3, "status": "ok"}]
    assert learned(home, *maps, json.dumps(maps), repr(maps), {"data": maps}, f"{key}: hunter2\nName: bob")
    (stored,) = (home / "shapes").iterdir()
    for secret in (json.dumps(key)[1:-1], "bob", "hunter2", "31337"):
        assert secret not in stored.read_text()
    assert stored.stat().st_mode & 0o077 == 0


ROWS = [{"id": number, "title": "é" * 40} for number in range(20_000)]


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (json.dumps(ROWS), "JSON str of list[{id: int, title: str}]"),
        (
            json.dumps({"items": ROWS, "page": {"size": 1, "next": ""}, "total": 1}, indent=1),
            "JSON str of {items: list[{id: int, title: str}], page: {size: int, next: str}, total: int, …}",
        ),
        (json.dumps({f"k{row['id']}": row for row in ROWS}), "JSON str of dict[str, {id: int, title: str}]"),
        (json.dumps({"body": "x" * 500_000, "id": 1}), "JSON str of {body: str, id: int, …}"),
        ("\n".join(map(json.dumps, ROWS)), "str(JSON Lines)"),
        ("[INFO] [started]\n" * 20_000, 'str("[tag] item" lines)'),
        ("[2024-01-02] [started]\n" * 20_000, "str(one item a line)"),
        (repr(ROWS), "Python-literal str of list[{id: int, title: str}]"),
        ("[" * 500_000 + "]" * 500_000, "str"),
    ],
    ids=range(9),
)
def test_a_long_text_is_learned_from_its_ends(home, text, shape):
    assert learned(home, text) == shape


def test_a_cycle_is_cut_short(home):
    cycle = {"id": 1}
    cycle["children"] = [cycle] * 100
    assert learned(home, cycle).startswith("{id: int, children: list[{id: int")


def test_a_settled_shape_is_rarely_read_again_but_a_new_kind_is(home, monkeypatch):
    seen, infer = [], shapes_infer.infer
    monkeypatch.setattr(shapes_infer, "infer", lambda value, tool: seen.append(value) or infer(value, tool))
    assert learned(home, *["[]"] * 1000, "[1]", "Failed") == "str|JSON str of list[int]"
    assert len(seen) < 25


def test_processes_add_to_each_other_and_an_idle_save_writes_nothing(home):
    first = Shapes(home)
    first.learn("print", TOOL, {"id": 1})
    learned(home, {"id": 1, "name": ""})
    first.save()
    (stored,) = (home / "shapes").iterdir()
    before = stored.stat().st_ino
    assert learned(home, {"id": 2}) == "{id: int, name?: str}"
    assert stored.stat().st_ino == before
    assert first.describe("another server", TOOL) is None


@pytest.mark.parametrize(
    "damage",
    [b"", b"\xff", b"[]", b'{"version": 2, "shape": 3}', b'{"version": 2, "shape": {"anyOf": [{"type": "?"}]}}'],
)
def test_damage_is_learned_over(home, damage):
    learned(home, "text")
    next((home / "shapes").iterdir()).write_bytes(damage)
    assert learned(home) is None
    assert learned(home, [1]) == "list[int]"


def test_a_home_that_cannot_be_written_is_no_error(home):
    home.write_text("a file")
    shapes = Shapes(home)
    shapes.learn("print", TOOL, "text")
    shapes.save()
    assert shapes.describe("print", TOOL) == "str"
