import json
import os

import pytest
from support.command import codexmcp
from support.model import call
from support.privileges import without_privileges
from support.runtimes import last, offered


@pytest.fixture(autouse=True)
def files(project):
    (project / "a.md").write_bytes(b"cats purr\r\nTODO feed\r\n")
    (project / "b.md").write_text("dogs bark\n")
    (project / "c.bin").write_bytes(b"\0" * 2000)


def test_workspace_report_needs_no_model_and_no_config():
    lines = codexmcp("run", "workspace-report", "top=1").out.splitlines()
    assert lines[0] == "3 files, 2 KB, 1 TODO or FIXME notes"
    assert (lines[3].split(), lines[-1].split()) == ([".md", "2", "32", "B"], ["2", "KB", "c.bin"])


def test_find_todos():
    assert codexmcp("run", "find-todos", "glob=*.md").json == {"a.md": [{"line": 2, "text": "TODO feed"}]}


def test_replace_text_previews_asks_and_changes_nothing_else(project):
    command = "run", "replace-text", "old=cats", "new=owls", "glob=*.md"
    assert "- cats purr\n      + owls purr\n" in codexmcp(*command, "--dry-run").err
    codexmcp(*command, code=4)
    assert codexmcp(*command, "--allow", "files__write_file").json == {"a.md": 1}
    assert (project / "a.md").read_bytes() == b"owls purr\r\nTODO feed\r\n"


def test_map_reduce(model):
    def respond(body):
        if "response_format" in body:
            return json.dumps({"relevant": "cats" in last(body), "note": "they purr"})
        return f"merged {last(body)}"

    model.respond = respond
    done = codexmcp("run", "map-reduce", "question=cats?", "glob=*")
    assert done.out == "merged a.md: they purr\n" and "'c.bin' is binary" in done.err
    assert len(model.requests) == 3


def test_router(model):
    model.script(
        '{"value": "numbers"}', call("summarise", numbers=[1, 2, 6], how="mean"), lambda body: last(body).split()[1]
    )
    assert codexmcp("run", "router", "request=mean?").json == {"specialist": "numbers", "answer": "3"}
    assert offered(model.requests[1]) == ["summarise"]


def test_write_then_critique(model):
    model.script(
        "v1", call("verdict", approved=False, problems=["dull"]), "v2", call("verdict", approved=True, problems=[])
    )
    assert codexmcp("run", "write-then-critique", "task=a poem").json == {
        "text": "v2",
        "rounds": 2,
        "approved": True,
        "problems": [],
    }
    assert "dull" in last(model.requests[2])


def test_a_resumed_replacement_never_undoes_newer_work(project):
    command = "run", "replace-text", "old=cats", "new=owls", "--json"
    run = codexmcp(*command, code=4).json["run"]
    (project / "a.md").write_text("cats, and more")
    codexmcp(*command, "--resume", run, "--allow", "*")
    assert (project / "a.md").read_text() == "owls, and more"


@pytest.mark.parametrize("words", [["workspace-report"], ["find-todos"], ["replace-text", "old=none", "new=x"]])
def test_text_that_could_not_be_searched_is_named(project, words):
    (project / "old.md").write_bytes(b"caf\xe9 TODO")
    (project / "wide.md").write_bytes("TODO".encode("utf-16"))
    done = codexmcp("run", *words)
    lines = done.err.splitlines()
    for name, reason in {"old.md": "is not UTF-8", "wide.md": "UTF-16", "c.bin": "is binary"}.items():
        assert any(name in line and reason in line for line in lines)
        assert f"{name} is" not in done.out


def test_encoding_reads_the_files_that_are_not_utf8(project, model):
    (project / "old.md").write_bytes(b"TODO caf\xe9")
    (project / "b.md").write_text("TODO thé")
    found = codexmcp("run", "find-todos", "glob=[bo]*.md", "encoding=cp1252")
    assert ({name: notes[0]["text"] for name, notes in found.json.items()}, found.err) == (
        {"b.md": "TODO thé", "old.md": "TODO café"},
        "",
    )
    model.respond = json.dumps({"relevant": False, "note": ""})
    codexmcp("run", "map-reduce", "question=?", "glob=[bo]*.md", "encoding=cp1252")
    assert {last(request) for request in model.requests} == {"TODO thé", "TODO café"}


@pytest.mark.parametrize(
    ("encoding", "saved_as"),
    [("cp1252", {"old": "cp1252"}), ("utf-16", {"little": "utf-16-le", "big": "utf-16-be"})],
)
def test_a_replacement_leaves_each_file_in_its_encoding_and_with_its_mark(project, encoding, saved_as):
    def saved(text):
        marked = {name: "\ufeff" * (codec != "cp1252") + text for name, codec in saved_as.items()}
        found = {name: each.encode(saved_as[name]) for name, each in marked.items()}
        return found | {"excel": text.encode("utf-8-sig"), "plain": text.encode()}

    for name, data in saved("été;colour\r\n").items():
        (project / name).write_bytes(data)
    (project / "ascii").write_text("colour")
    codexmcp("run", "replace-text", "old=colour", "new=café", f"encoding={encoding}", "--allow", "*")
    wanted = saved("été;café\r\n") | {"ascii": "café".encode("cp1252" if encoding == "cp1252" else "utf-8")}
    assert {name: (project / name).read_bytes() for name in wanted} == wanted


def test_a_file_that_cannot_hold_the_new_text_is_named_and_the_rest_are_written(project):
    (project / "0.md").write_bytes(b"caf\xe9 colour")
    (project / "z.md").write_text("café colour")
    done = codexmcp("run", "replace-text", "old=colour", "new=色", "encoding=cp1252", "--allow", "*")
    assert done.json == {"z.md": 1} and "0.md cannot hold the new text in cp1252" in done.err
    assert (project / "0.md").read_bytes() == b"caf\xe9 colour"


def replace(*words):
    command = "run", "replace-text", "old=colour", "new=colours", "--json", "--allow", "*", *words
    return codexmcp(*command, preexec_fn=without_privileges).json


def written(run):
    return [call["arguments"] for call in run["calls"] if call["tool"] == "files__write_file"]


def test_a_dry_run_foretells_a_replacement_that_names_all_that_it_leaves_out(project):
    text = b"a colour\n"
    left_out = dict.fromkeys([".env", ".env.example", "prompts/p.md", "read-only", "shut/f", "unreadable"], text)
    left_out |= {"binary": text + b"\0", "late-latin": text * 20_000 + b"\xe9", "huge": text + b"x" * 10_000_000}
    for name, content in {**left_out, "file": text, "z": text}.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_bytes(content)
    (project / "link").symlink_to("file")
    (project / "dangling").symlink_to("nothing")
    os.link(project / "file", project / "hard")
    for name, mode in {"read-only": 0o444, "shut": 0o555, "unreadable": 0o200}.items():
        (project / name).chmod(mode)

    preview, real = replace("--dry-run"), replace()
    assert (preview["result"], preview["stderr"], written(preview)) == (real["result"], real["stderr"], written(real))
    assert real["result"] == {"file": 1, "z": 1}
    assert all(f"Left out: {name} " in real["stderr"] for name in (*left_out, "dangling"))
    assert {(project / name).read_text() for name in ("file", "link", "hard", "z")} == {"a colours\n"}
    (project / "unreadable").chmod(0o600)
    assert all((project / name).read_bytes() == content for name, content in left_out.items())
    assert replace()["result"] == {"unreadable": 1}


def test_text_that_is_already_replaced_stays_unless_asked(project):
    (file := project / "file").write_text("colour, colours")
    assert "already read 'colours': 1" in replace()["stderr"]
    assert (written(replace()), file.read_text()) == ([], "colours, colours")
    replace("again=true")
    assert file.read_text() == "colourss, colourss"
