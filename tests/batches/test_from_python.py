"""Batches through the Python API."""

from pathlib import Path

from support.command import codexmcp

from codexmcp import CodexMCP

JOB = Path("job.py")


def test_a_bad_row_costs_only_itself_and_a_resume_does_what_is_left(store, project):
    (helpers := project / "snippets/_names.py").parent.mkdir()
    helpers.write_text("PREFIX = 'first '")
    codexmcp("trust")
    JOB.write_text(
        "from _names import PREFIX\ndef main(key):\n"
        "    return call_mcp_tool('store__increment', {'key': PREFIX + key, 'id': key})"
    )
    store.plant(refuse=["b"])
    with CodexMCP() as mcp:
        first = mcp.each(JOB, [{"key": "a"}, {"key": "b"}, {"key": b""}, {"key": "a"}], jobs=4, allow=["*"])
        assert [item.status for item in first.items] == ["completed", "failed", "failed", "completed"]
        assert first.status == "failed" and "Line 3" in first.items[2].error
        store.plant()
        helpers.write_text("PREFIX = 'edited '")
        again = mcp.each(resume=first.batch, allow=["*"])
    assert again.items[1].status == "completed" and store.data == {"first a": 2, "first b": 1}


def test_items_take_turns_with_the_state_and_a_twin_batch_is_refused(store):
    JOB.write_text(
        "def main(n: int):\n    state = job_state()\n    call_mcp_tool('store__increment', {'key': 'n'})\n"
        "    state['sum'] = state.get('sum', 0) + n"
    )
    Path("rows.csv").write_text("n\n1\n2\n3\n4\n")
    twins = []

    def consent(question):
        twins.append(codexmcp("run", JOB, "--each", "rows.csv", "--allow", "*", code=1))
        return "run"

    with CodexMCP(consent=consent) as mcp:
        done = mcp.each(JOB, "rows.csv", jobs=4)
    assert f"{done.batch} of 'job.py' was under way" in twins[0].err and "--resume" not in twins[0].err
    assert (store.data, codexmcp("snippets", "state", JOB).json) == ({"n": 4}, {"sum": 10})
