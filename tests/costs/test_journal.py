"""What a journal keeps of models, and how the command shows it."""

import json

import pytest
from support.command import codexmcp
from support.model import call
from support.runtimes import Rig

from codexmcp.runs.model_log import messages_of
from codexmcp.runs.recordings import export

SECRET = "hunter2-hunter2"


def test_a_run_is_shown_as_a_tree_with_totals_and_on_request_prompts(ledger, model, home):
    prices = {"*": {"input": 100, "cached": 50, "output": 200}}
    ledger.configure({"env": {"API_TOKEN": SECRET}}, llm={"prices": prices}, agents={"clerk": {"description": "x"}})
    model.script("One", call("execute_mcp_snippet", code="call_llm('inner')"), "Two", "Three")
    code = f"call_llm('first\\n{SECRET}', system='Be brief.')\ncall_agent('clerk', 'go')"
    ran = codexmcp("run", "-", "--json", "--limit", "max_cost=1", input=code).json
    assert (ran["usage"]["requests"], ran["usage"]["cost"]) == (4, 0.04)
    assert not any(SECRET in path.read_text() for path in home.glob("runs/r*"))

    shown = codexmcp("runs", "show", ran["run"], "--prompts").out
    rows = [line[23:] for line in shown.splitlines() if line[6:9] == "ok "]
    assert [(len(row) - len(row.lstrip()), row.split()[0]) for row in rows] == [
        *[(0, "model"), (0, "call_agent"), (2, "model"), (2, "execute_mcp_snippet"), (4, "model"), (2, "model")]
    ]
    assert rows[1].endswith("3 requests · $0.030]") and shown.endswith("4 requests · $0.040\n")
    assert "| Be brief.\n" in shown and "| [secret hidden]\n" in shown and "| One" in shown
    whole = codexmcp("runs", "show", ran["run"], "--prompts", "--json").json
    assert whole["usage"] == ran["usage"] and whole["requests"][2]["reply"]["text"] == "Two"


@pytest.mark.parametrize(
    ("limit", "said"), [("max_cost", "KEY=VALUE"), ("max_tokens=1.5", "max_tokens must be a whole")]
)
def test_a_bad_limit_is_named(limit, said):
    assert said in codexmcp("run", "-", "--limit", limit, input="1", code=2).err


def test_a_chat_shows_its_cost_and_takes_a_limit(priced, model):
    model.respond = call("list_mcp_tools")
    assert "1 request · $0.010" in codexmcp("Go", "--limit", "max_cost=0.01", code=3).err


def test_a_chat_counts_the_snippets_that_the_user_runs_and_caps_each_alone(priced, model, project):
    model.respond = "Hi"
    (project / "ask.py").write_text("call_llm('a')")
    done = codexmcp("--limit", "max_cost=0.01", input="/run ask.py\n/run ask.py\n/usage")
    assert "2 requests · $0.020" in done.out


@pytest.mark.anyio
async def test_a_conversation_is_kept_once_and_a_journal_without_it_still_resumes(priced, model, home):
    model.respond = "Hi"
    code = """
said = []
for n in range(10):
    said.append({"role": "user", "content": f"{'x' * 200} question {n}"})
    said.append({"role": "assistant", "content": call_llm(said)})
"""
    async with Rig() as rig:
        run = (await rig.run(code)).run
        history, path = rig.journals.read(run), home / "runs" / f"{run}.jsonl"
        assert path.read_text().count("question 0") == 1
        assert [each["text"] for each in messages_of(history, history.requests[-1])[1:-1]] == [
            each["content"] for each in model.requests[-1]["messages"]
        ]
        assert "question 0" not in "".join(export(rig.journals, run))

        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if json.loads(line)["type"] not in ("request", "message")))
        resumed = await rig.run(None, resume=run)
    assert (resumed.status, resumed.usage.requests, resumed.usage.cost) == ("completed", 10, None)
    assert len(model.requests) == 10
