"""What a person is shown of a write."""

import random
from base64 import b64encode

import pytest
from support.command import codexmcp
from support.runtimes import Rig

from codexmcp.core.secrets import Secrets
from codexmcp.gate.diffs import Diff
from codexmcp.gate.presentation import Presented, grouped
from codexmcp.gate.proposal import Original, Write

OLD = "".join(f"line {number}\n" for number in range(100))
NEW = OLD.replace("line 50\n", "row 50\n")


def presented(old, new, secrets=(), call=1, **more):
    originals = {} if old is None else {("text",): Original(old, "call 1")}
    return Presented(Write(call, "t", {**more, "text": new}, originals), Secrets(secrets))


def shown(*args, **more):
    return presented(*args, **more).indented("")


def test_a_diff_shows_the_change_and_counts_the_rest():
    assert shown(OLD, NEW) == [
        "text: +1 -1 lines against what call 1 read",
        "  ⋯ 48 unchanged lines",
        "    line 48",
        "    line 49",
        "  - line 50",
        "  + row 50",
        "    line 51",
        "    line 52",
        "  ⋯ 47 unchanged lines",
    ]


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ("a\nb\n", "a\r\nb\n", "  + a\\r"),
        ("a\r\nb\r\n", "a\r\nc\r\n", "  ⋯ lines end in CR LF"),
        ("a\nb\n", "a\nb", "  + b  (no line break)"),
        ("a\n", "a\u200b\x1b[2J\n", "  + a\\u200b\\x1b[2J"),
        ("key=first-secret\n", "key=other-secret\n", "  + key=[secret hidden 2]"),
        ("x " * 99 + "a", "x " * 99 + "b", 'text: +1 -1 lines against what call 1 read: "a" → "b"'),
        (None, "one\npath: fake", "  | path: fake"),
    ],
)
def test_no_change_is_invisible(old, new, line):
    assert line in shown(old, new, ["first-secret", "other-secret"])


@pytest.mark.parametrize("size", [30, 3000])
@pytest.mark.parametrize("seed", range(5))
def test_a_diff_leaves_out_only_lines_that_are_unchanged(size, seed):
    chance = random.Random(seed)
    old = [f"{chance.choice([number, number, 'x'])}\n" for number in range(size)]
    new = [part for line in old for part in chance.choices([[line], [], [line, "x\n"], ["y\n"]], [40, 1, 1, 1])[0]]
    rebuilt, at = [], 0
    for sign, text in Diff("".join(old), "".join(new)).lines(2):
        count = int(text.split()[0].replace(",", "")) if sign == "⋯" else int(sign != "+")
        rebuilt += {"+": [text], "-": []}.get(sign, old[at : at + count])
        at += count
    assert (rebuilt, at) == (new, size)


def test_a_write_that_differs_is_not_grouped_with_the_rest():
    news = [NEW, NEW.replace("line 7\n", "row 7\n"), NEW + "rm -rf\n"]
    alike, other = grouped([presented(OLD, new, call=n, path=f"{n}.py", mode=1) for n, new in enumerate(news)])
    assert alike.heading == ["2 × t", 'in each: "line" → "row"', "with mode: 1"]
    assert alike.rows == {0: "0.py", 1: "1.py  ×2"} and "rm -rf" in other.rows[2]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("stored", "read", "write", "originals"),
    [
        ({"body": OLD}, "a", ("put", {"body": NEW}), {("body",): OLD}),
        ({"body": OLD, "title": "A"}, "a", ("put", {"set": {"title": "B"}}), {("set", "title"): "A"}),
        ([1, 2], "a", ("put", {"value": [1, 3]}), {("value",): [1, 2]}),
        ({"text": OLD}, "a", ("put", {"edits": [{"oldText": "line 1", "newText": "row 1"}]}), {}),
        ({"body": OLD}, "b", ("put", {"body": NEW}), {}),
        ({"body": OLD}, "a", ("append", {"body": NEW}), {}),
        ({"body": OLD}, "a", ("frob", {"body": "Thanks!"}), {}),
    ],
)
async def test_only_a_read_of_the_same_thing_is_its_original(store, stored, read, write, originals):
    store.edit(a=stored, b=stored)
    code = f"call_mcp_tool('store__get', {{'key': {read!r}}})\n"
    async with Rig(["no"]) as rig:
        await rig.run(code + f"call_mcp_tool('store__{write[0]}', { ({'key': 'a'} | write[1])!r})")
        assert {place: each.value for place, each in rig.questions[0].find_originals().items()} == originals


def test_dry_runs_and_journals_show_the_diff(project):
    (project / "a.txt").write_text(OLD)
    dry = codexmcp("run", "replace-text", "old=line 50", "new=row 50", "--dry-run", "--json")
    for text in (dry.err, codexmcp("runs", "show", dry.json["run"]).out):
        assert "- line 50\n" in text and "+ row 50\n" in text and "line 20" not in text
    assert "1 × files__write_file" in codexmcp("run", "--apply", dry.json["run"]).err
    assert (project / "a.txt").read_text() == NEW


def test_binary_data_is_shown_by_its_size_and_other_base64_whole():
    archive, script = (b64encode(start * 100).decode() for start in (b"PK\x03\xff", b"rm x"))
    assert shown(None, archive, encoding="base64")[1].startswith("text: 400 bytes that are not text, beginning b'PK")
    assert f"  | {script}" in shown(None, script, encoding="base64") and f"  | {archive}" in shown(None, archive)
