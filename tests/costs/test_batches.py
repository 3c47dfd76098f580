"""A batch's totals, and caps on the whole of it."""

from support.batches import column, each, items, only_batch, started, until
from support.command import codexmcp

TWICE = "async def main(line):\n    return [await call_llm(line), await call_llm(line + '!')]"


def test_a_cap_holds_for_the_whole_batch_and_across_its_resumes(priced, model, home):
    model.respond = "Hi"
    first = codexmcp(*each("a", "b", "c", code=TWICE), "--limit", "max_cost=0.03", code=3)
    assert column(first.out, "status") == ["completed", "limit"] and "The batch has cost $0.030" in first.err
    resume = "run", "--resume", (batch := only_batch(home))
    assert "used 440 tokens" in codexmcp(*resume, "--limit", "max_tokens=400", code=3).err
    done = codexmcp(*resume)
    assert [item["usage"]["cost"] for item in items(done.out)] == [0.02] * 3
    assert "6 requests · $0.060" in done.err and len(model.requests) == 6
    assert "6 requests · $0.060" in codexmcp("runs", "show", batch).out


def test_what_an_item_spent_before_a_kill_is_counted(priced, model, ledger, home):
    model.respond = "Hi"
    code = f"{TWICE.replace('return ', '')}\n    while 'go' not in await call_mcp_tool('ledger__read'): pass"
    with started(*each("a", code=code)):
        until(lambda: ledger.count("read"))
    ledger.path.write_text("go\n")
    assert "2 requests · $0.020" in codexmcp("run", "--resume", only_batch(home)).err and len(model.requests) == 2
