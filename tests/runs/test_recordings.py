"""Testing a snippet against a journal, with no server, no model and no key."""

import json
from pathlib import Path

import pytest
from support.command import codexmcp
from support.model import call

from codexmcp import CodexMCP

SECRET = "hunter2hunter2"
CODE = """
import random, time
def main(key="a"):
    value = call_mcp_tool("store__get", {"key": key})
    summary = call_llm("Look it up", tools=["store__get"])
    call_mcp_tool("store__put", {"key": "b", "value": [value, summary, time.time(), random.random()]})
    call_mcp_tool("store__get", {"key": "b"})
    job_state()["runs"] = 1
    print("stored")
    return {"summary": summary}
"""
JOB = Path("job.py")


@pytest.fixture
def recorded(store, model, monkeypatch, tmp_path, project):
    store.configure({"env": {"API_KEY": SECRET}})
    store.edit(a=f"the key is {SECRET}", c="plain")
    model.script(call("store__get", key="c"), "A summary.")
    JOB.write_text(CODE)
    with CodexMCP(allow=["*"]) as mcp:
        text = codexmcp("runs", "export", mcp.run_snippet(JOB, check=True).run).out
    assert SECRET not in text and str(project) not in text and "sealed" not in text
    (path := tmp_path / "job.jsonl").write_text(text.strip(), "utf-8-sig", newline="\r\n")
    monkeypatch.setenv("CODEXMCP_HOME", str(tmp_path / "clean"))
    monkeypatch.delenv("CODEXMCP_MODEL")
    yield path
    assert (len(store.log), len(model.requests)) == (1, 2)


def test_the_same_code_passes_on_a_clean_machine(recorded):
    done = codexmcp("run", JOB, "--replay", recorded)
    assert done.out == f"stored\n{json.dumps({'summary': 'A summary.'})}\n" and "matches the journal" in done.err
    assert "it now calls store__get" in codexmcp("run", JOB, "key=z", "--replay", recorded, code=1).err
    assert codexmcp("snippets", "state", JOB).json == {}


def test_each_difference_fails_and_is_named(recorded):
    changes = [
        ('"key": "b", "value"', '"key": "x", "value"', 'now calls store__put {"key":"x"'),
        ('call_mcp_tool("store__get", {"key": "b"})', "", "no longer makes call 6"),
        ('print("stored")', 'call_mcp_tool("store__page")', "journal has no more calls"),
        ("Look it up", "Find it", 'now calls call_llm {"prompt":"Find it"'),
        ("Look it up", "Find it", "The journal has call 2, call_llm"),
        ('"stored"', '"kept"', "+ kept"),
        ('{"summary": summary}', "summary", "its result has changed"),
        ('["runs"] = 1', '["runs"] = True', "its job state has changed"),
    ]
    with CodexMCP() as mcp:
        for old, new, said in changes:
            JOB.write_text(CODE.replace(old, new))
            assert said in mcp.run_snippet(JOB, replay=recorded).error
        JOB.write_text(CODE.replace("value = ", "unused = value = "))
        assert mcp.run_snippet(JOB, replay=recorded).error is None


def test_a_call_that_the_snippet_did_not_wait_for_counts_too(ledger):
    write = 'call_mcp_tool("ledger__write", {"line": "a", "pause": 2})'
    code = f"import asyncio\ntry:\n    await asyncio.wait_for({write}, 0.5)\nexcept TimeoutError:\n    print('late')"
    with CodexMCP(allow=["*"]) as mcp:
        mcp.call_tool("ledger__write", {"line": "warm"})
        run = mcp.run(code, check=True).run
        assert mcp.run(code, replay=run).error is None
        assert "now calls" in mcp.run(code.replace('"a"', '"b"'), replay=run).error
        assert "no longer makes call 1" in mcp.run("print('late')", replay=run).error
