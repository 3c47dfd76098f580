"""What runs and turns are said to have cost, and the caps on that."""

import json
import subprocess
import sys
import threading

import pytest
from support.model import Stream, Truncated, call, chunk, refusal
from support.pages import examples
from support.runtimes import Rig

from codexmcp import AsyncCodexMCP, Usage, UsageError
from codexmcp.config.load import load_settings
from codexmcp.config.settings import ModelConfig
from codexmcp.models.prices import Prices

pytestmark = pytest.mark.anyio
FIVE = "for n in range(5):\n    call_llm(str(n))"


def replies(count):
    return Usage(count, 100 * count, 40 * count, 10 * count, count / 100)


@pytest.mark.parametrize(
    ("config", "name", "is_known"),
    [
        (ModelConfig(provider="openai"), ModelConfig().model, True),
        (ModelConfig(provider="gemini"), "gemini-2.5-pro", True),
        (ModelConfig(provider="openrouter"), "anthropic/claude-sonnet-4.5", True),
        (ModelConfig(base_url="https://api.mistral.ai/v1"), "mistral-large-latest", True),
        (ModelConfig(provider="openai"), "no-such-model", False),
        (ModelConfig(base_url="https://gateway.invalid/v1"), ModelConfig().model, False),
        (ModelConfig(provider="ollama", base_url="http://localhost:11434/v1"), ModelConfig().model, False),
    ],
)
def test_a_listed_price_is_for_its_own_provider(config, name, is_known):
    cost = Prices(config).priced(name, Usage(1, 1000, 0, 1000)).cost
    assert cost > 0 if is_known else cost is None


def test_a_local_model_imports_no_prices(model):
    model.script("Hi")
    code = """
import sys, codexmcp
with codexmcp.CodexMCP(servers={}) as app:
    print(app.run("call_llm('a')").usage.cost, "genai_prices" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None False\n"


@pytest.mark.parametrize(("price", "said"), [({"input": 1}, '"output"'), ({"input": -1, "output": 1}, "from 0")])
def test_a_bad_price_is_refused(configure, price, said):
    configure(llm={"prices": {"*": price}})
    with pytest.raises(UsageError, match=said):
        load_settings()


async def test_failed_requests_count_and_refused_ones_do_not(priced, model):
    model.script(Truncated("Half"), refusal("No"), Stream([chunk(content="Bro")], hang_up=True), "Whole")
    code = """
for prompt in ("a", "b"):
    try:
        call_llm(prompt)
    except ToolError:
        pass
call_llm("c" * 400)
"""
    async with Rig() as rig:
        result = await rig.run(code)
        assert (result.result, result.usage.requests, result.usage.estimated) == ("Whole", 3, 1)
        assert result.usage.input_tokens > 300 and result.usage.cost > 0.03
        assert rig.journals.read(result.run).usage == result.usage


async def test_a_request_that_the_end_of_the_run_cancels_is_counted(priced, model, home):
    arrived, ended = threading.Event(), threading.Event()

    def respond(body):
        if body["messages"][-1]["content"] == "slow":
            arrived.set()
            ended.wait(30)
        arrived.wait(30)
        return "Hi"

    model.respond = respond
    async with Rig() as rig:
        result = await rig.run("import asyncio\nasyncio.ensure_future(call_llm('slow'))\nawait call_llm('a')\n1 / 0")
        ended.set()
        assert (result.usage.requests, result.usage.estimated) == (2, 1)
        assert rig.journals.read(result.run).usage == result.usage
        assert next(rig.journals.summaries(1))["status"] == "failed"


@pytest.mark.parametrize(("key", "low", "high"), [("max_tokens", 220, 1000), ("max_cost", 0.02, 1)])
async def test_a_cap_holds_across_resumes_which_count_nothing_twice(priced, model, key, low, high):
    model.respond = "Hi"
    async with AsyncCodexMCP(limits={key: low}) as app:
        first = await app.run(FIVE)
        again = await app.run(resume=first.run)
    assert first.status == again.status == "limit" and f"limits.{key}" in again.error
    assert first.usage == again.usage == replies(2)
    async with AsyncCodexMCP(limits={key: high}) as app:
        done = await app.run(resume=first.run)
        tested = await app.run(FIVE, replay=first.run)
    assert (done.status, done.usage, len(model.requests)) == ("completed", replies(5), 5)
    assert (tested.status, tested.usage) == ("completed", Usage())


async def test_queued_requests_do_not_pass_a_cap(priced, model):
    priced(max_cost=0.01, concurrency=2)
    model.respond = "Hi"
    async with Rig() as rig:
        result = await rig.run("import asyncio\nawait asyncio.gather(*(call_llm(str(n)) for n in range(30)))")
    assert result.status == "limit" and len(model.requests) <= 2


async def test_a_turns_cap_covers_its_runs_and_the_next_turn_starts_afresh(priced, model):
    priced(max_cost=0.03)
    model.script(call("execute_mcp_snippet", code=FIVE)).respond = "Hi"
    async with Rig() as rig:
        chat = rig.chat("codex-mcp")
        first, second = await chat.send("Go"), await chat.send("Well?")
    assert (first.status, first.usage, second.status, chat.usage) == ("limit", replies(3), "completed", replies(4))
    assert "The turn has cost $0.030" in first.error


async def test_a_cap_fails_closed(model):
    model.script(Stream([chunk("stop", content="Hi")]))
    code = "try:\n    call_llm('a')\nexcept Exception:\n    pass"
    async with AsyncCodexMCP(servers={}, limits={"max_cost": 1}) as app:
        unpriced = await app.run(code)
    assert unpriced.status == "limit" and "llm.prices" in unpriced.error and not model.requests
    async with AsyncCodexMCP(servers={}, limits={"max_tokens": 1000}) as app:
        uncounted = await app.run(code)
    assert uncounted.status == "limit" and "does not report" in uncounted.error
    assert uncounted.usage == Usage(1, cost=None)


async def test_a_review_counts_each_request_once(priced, model, ledger):
    model.script("a", "b")
    code = "for n in 'xy':\n    call_mcp_tool('ledger__write', {'line': call_llm(n)})"
    async with Rig(["review", []], reviews=True) as rig:
        result = await rig.run(code)
        assert ledger.lines == ["a", "b"] and result.usage == rig.journals.read(result.run).usage == replies(2)
    assert sum(event.type == "request_ended" for event in rig.events) == 2


async def test_only_a_call_llms_own_max_steps_can_be_caught(model):
    model.respond = call("more")
    code = """
def more():
    return 1
try:
    call_llm("go", tools=[more], max_steps=steps)
except ToolError as error:
    print(error.kind, error)
"""
    async with AsyncCodexMCP(servers={}, limits={"max_steps": 3}) as app:
        own, over = await app.run(f"steps = 2{code}"), await app.run(f"steps = 9{code}")
    assert own.stdout == "model call_llm failed: The model used its max_steps=2 without answering.\n"
    assert over.status == "limit" and "limits.max_steps" in over.error


def test_an_unknown_limit_is_refused():
    with pytest.raises(UsageError, match="Did you mean 'max_cost'"):
        AsyncCodexMCP(limits={"max_costs": 1})


def test_the_manuals_prices_hold_and_a_cap_on_tokens_is_no_secret(configure, monkeypatch):
    configure(**json.loads(examples("costs.md", "json")[0]))
    monkeypatch.setenv("CODEXMCP_MAX_TOKENS", "123456789")
    settings, usage = load_settings(), Usage(1, 2_000_000, 1_000_000, 1_000_000)
    assert [Prices(settings.llm).priced(name, usage).cost for name in ("qwen3:32b", "other")] == [0.52, 0]
    assert settings.limits.max_tokens == 123456789 and settings.masker.mask("123456789") == "123456789"
