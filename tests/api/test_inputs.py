import json
import re
from base64 import b64decode, b64encode

import pytest
from support.demo_server import PIXEL
from support.model import call
from support.runtimes import last

from codexmcp import CodexMCP, UsageError


@pytest.fixture
def mcp(model):
    with CodexMCP(agent="codex-mcp") as opened:
        yield opened


def snippet(code):
    return call("execute_mcp_snippet", code=code)


def test_a_run_takes_files_and_bytes_also_on_a_resume(mcp, project):
    (project / "a.csv").write_text("é", "utf-8-sig")
    code = "def main(text: str, data: bytes, n: int): return [text, list(data), 1 // n]"
    failed = mcp.run(code, {"data": b"\xff", "n": 0}, input={"text": "a.csv"})
    assert mcp.run(args={"n": 1}, resume=failed.run).result == ["é", [255], 1]
    assert mcp.run(input={"data": project / "a.csv"}, resume=failed.run).result[1] == list("é".encode("utf-8-sig"))
    with pytest.raises(UsageError, match="JSON data"):
        mcp.run(code, {"text": b"a", "data": b"a", "n": 1})


def test_a_function_that_a_model_calls_gets_bytes_too(mcp, model):
    model.script(call("size", data="AP8="))
    assert mcp.run("def size(data: bytes): return list(data)\ncall_llm('?', tools=[size], stop_on=size)").result == [
        0,
        255,
    ]


def test_media_are_seen_and_their_markers_work_in_a_resumed_chat(mcp, model, project):
    (project / "photo.PNG").write_bytes(b64decode(PIXEL))
    (project / "bill.pdf").write_bytes(b"%PDF-1.4")
    model.script("Seen.")
    chat = mcp.chat(path="chat.jsonl")
    chat.send("Look", attach=["photo.PNG", project / "bill.pdf"], check=True)
    chat.close()
    text, image, pdf = model.requests[0]["messages"][-1]["content"]
    assert image["image_url"]["url"] == f"data:image/png;base64,{PIXEL}"
    assert pdf["file"]["file_data"].endswith(b64encode(b"%PDF-1.4").decode())

    photo, bill = re.findall(r"\[media .*?\]", text["text"])
    talk = [
        {"role": "user", "content": photo},
        {"role": "assistant", "content": "?"},
        {"role": "user", "content": "So?"},
    ]
    model.script(snippet(f"answer(call_llm({talk}) + bytes_of({bill!r}).decode())"), "A dot. ")
    assert mcp.chat(path="chat.jsonl").send("Again", check=True).answer == "A dot. %PDF-1.4"
    assert PIXEL in json.dumps(model.requests[-1])


def test_files_share_the_room_and_snippets_get_each_whole(mcp, model, project):
    for name in "ab":
        (project / f"{name}.csv").write_text(name * 30_000, "utf-8-sig")
    (project / "c.xlsx").write_bytes(b"PK\0\xff")
    model.script(snippet("[len(result_of(name)) for name in ('@a.csv', '@b.csv', '@c.xlsx', 'input')]"), "Done.")
    list(mcp.chat().stream("Look", attach=["a.csv", "b.csv", "c.xlsx"], input="\ufeffhi"))
    sent = last(model.requests[0])
    assert "a" * 30_000 in sent and "b" * 4000 not in sent and 'result_of("@b.csv")' in sent
    assert "[30000,30000,4,2]" in last(model.requests[1])


def test_what_cannot_be_attached_is_an_error_before_any_request(mcp, model, project):
    for number in range(21):
        (project / f"{number}.png").write_bytes(bytes([number]))
    for attach, message in (("gone.png", "Cannot read gone.png"), (list(project.iterdir()), "up to 20")):
        with pytest.raises(UsageError, match=message):
            mcp.chat().send("Look", attach=attach, check=True)
    assert not model.requests


def test_bytes_given_to_an_apply_are_refused_for_the_right_reason(mcp):
    preview = mcp.run("def main(data: bytes): return len(data)", {"data": b"ab"}, dry_run=True)
    with pytest.raises(UsageError, match="applied as it was made"):
        mcp.run(args={"data": b"ab"}, apply=preview.run)
