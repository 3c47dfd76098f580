import json
import re

import pytest
from support.command import codexmcp
from support.model import Call, Truncated, call
from support.runtimes import Ledger, Rig, last, offered

from codexmcp.sandbox.language import libraries

pytestmark = pytest.mark.anyio
EIGHT = [
    *("list_mcp_tools", "get_mcp_tool_details", "new_mcp_snippet", "read_mcp_snippet"),
    *("edit_mcp_snippet", "execute_mcp_snippet", "preview_all_mcp_snippets", "delete_mcp_snippet"),
]


async def test_without_a_first_page_a_request_is_small_whatever_the_catalog_and_starts_no_server(
    configure, ledger, model
):
    configure(mcpServers={f"server-number-{n}": ledger.entry() for n in range(400)}, limits={"preview_chars": 0})
    model.script(call("execute_mcp_snippet", code="1"), "done")
    async with Rig() as rig:
        await rig.say("hi")
    first, second = ([request["messages"][0], request["tools"]] for request in model.requests)
    assert (offered(model.requests[0]), first, ledger.log) == (EIGHT, second, [])
    assert len(json.dumps(first, separators=(",", ":"))) <= 5500


async def test_search_replies_stay_small_on_real_tools(ledger, public_data):
    catalog = json.loads((public_data / "catalog-3371.json").read_text())
    ledger.offer([{**tool, "name": f"{server}_{tool['name']}"} for server, tools in catalog.items() for tool in tools])
    queries = [json.loads(line)["query"] for line in (public_data / "searches.jsonl").read_text().splitlines()]
    async with Rig() as rig:
        sizes = [len((await rig.meta("list_mcp_tools", query=query)).text) for query in queries]
    assert 500 < max(sizes) < 3000


async def test_listing_servers_pages_and_misses(configure, tmp_path):
    configure(mcpServers={name: Ledger(tmp_path / name).entry() for name in ("one", "two")})
    async with Rig() as rig:
        assert "one: 6 tools\ntwo: 6 tools" in (await rig.meta("list_mcp_tools")).text
        page = (await rig.meta("list_mcp_tools", server="two", limit=2, offset=1, query=None)).text
        assert "two__read" in page and "two__write" not in page
        assert "(3 more at offset=3: two__unmarked, two__token" in page
        missed = (await rig.meta("list_mcp_tools", query="wrrite")).text
        assert re.search(r"No tool matches. Nearest names: \w+__write.* Servers: one, two", missed)
        assert "Did you mean 'two'?" in (await rig.meta("list_mcp_tools", server="twoo")).text
        assert "limit must be at least 1" in (await rig.meta("list_mcp_tools", limit=0)).text


async def test_a_learned_shape_is_shown_after_a_wrong_guess_and_in_later_searches(ledger):
    ledger.path.write_text("a\n")
    async with Rig() as rig:
        seen = await rig.meta("execute_mcp_snippet", code='found = call_mcp_tool("ledger__read")\nfound["lines"]')
    assert "line 2" in seen.text.lower() and 'found["lines"]' in seen.text
    assert "ledger__read gave: JSON str of list[str]" in seen.text
    async with Rig() as rig:
        assert "-> JSON str of list[str]" in (await rig.meta("list_mcp_tools", query="read")).text
        assert "output: JSON str of list[str]" in (await rig.meta("get_mcp_tool_details", names=["ledger__read"])).text


async def test_a_snippets_life(ledger):
    code = "def main(n: int = 1):\n    return n + n + 0"
    async with Rig() as rig:
        assert (await rig.meta("new_mcp_snippet", name="twice", description="Doubles", code=code)).text.startswith(
            "Stored twice@1. A shell or cron runs it as `codexmcp run twice`"
        )
        for name in ("twice", "workspace-report"):
            assert "is taken" in (await rig.meta("new_mcp_snippet", name=name, description="", code="1")).text
        assert "cannot name" in (await rig.meta("new_mcp_snippet", name="../x", description="", code="1")).text
        assert "more than once" in (await rig.meta("edit_mcp_snippet", name="twice", old="n +", new="")).text
        assert "not in the snippet" in (await rig.meta("edit_mcp_snippet", name="twice", old="zz", new="")).text
        assert "'m' is not defined" in (await rig.meta("edit_mcp_snippet", name="twice", old="0", new="m")).text
        assert (await rig.meta("edit_mcp_snippet", name="twice", old="0", new="100")).text == "Stored twice@2."
        assert "2\t    return n + n + 100" in (await rig.meta("read_mcp_snippet", name="twice", start_line=2)).text
        assert (await rig.meta("execute_mcp_snippet", name="twice", args={"n": 2})).value == 104
        assert (await rig.meta("execute_mcp_snippet", name="twice@1")).value == 2
        assert "no parameter 'm'" in (await rig.meta("execute_mcp_snippet", name="twice", args={"m": 2})).text
        assert "twice(n: int=1): Doubles" in (await rig.meta("list_mcp_tools", query="doubles")).text
        assert "twice(" in (await rig.meta("preview_all_mcp_snippets")).text
        assert (await rig.meta("edit_mcp_snippet", name="workspace-report", description="x")).is_error
        assert not (await rig.meta("delete_mcp_snippet", name="twice")).is_error
        assert "was deleted" in (await rig.meta("execute_mcp_snippet", name="twice")).text
        assert "is taken" in (await rig.meta("new_mcp_snippet", name="twice", description="", code="1")).text


async def test_once_a_job_has_used_a_snippet_a_model_needs_consent_to_change_it(ledger):
    codexmcp("snippets", "add", "inner", input="1")
    codexmcp("run", "-", input='run_snippet("inner")')
    async with Rig() as rig:
        assert "--allow edit_mcp_snippet" in (await rig.meta("edit_mcp_snippet", name="inner", old="1", new="2")).text
        assert "--allow delete_mcp_snippet" in (await rig.meta("delete_mcp_snippet", name="inner")).text
        assert rig.library.get("inner").code == "1"
    async with Rig(["once"]) as rig:
        assert not (await rig.meta("edit_mcp_snippet", name="inner", old="1", new="2")).is_error


async def test_large_output_is_previewed_and_result_of_gives_all_of_it(ledger):
    async with Rig() as rig:
        seen = await rig.meta("execute_mcp_snippet", code='print("y" * 50_000)\n[{"id": n} for n in range(100_000)]')
        (run,) = rig.session.runs
        assert len(seen.text) < 8000
        assert (
            "shape: list[{id: int}]" in seen.text
            and "100,000 items" in seen.text
            and f"result_of('{run}')" in seen.text
        )
        assert await rig.value(f'result_of("{run}")[-1], len(result_of("{run}.stdout"))') == [{"id": 99_999}, 50_001]
    async with Rig() as other:
        assert "no earlier run of this chat" in (await other.run(f'result_of("{run}")')).error
        assert "No run of this chat" in (await other.meta("execute_mcp_snippet", resume=run)).text


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (Call("execute_mcp_snippet", '{"code": "1'), "not valid JSON"),
        (Truncated(Call("execute_mcp_snippet", '{"code": "1')), "cut off"),
        (Call("execute_mcp_snippet", "[1]"), "must be a JSON object"),
        (call("execute_mcp_snippet", code=5), 'code: 5 is not of type "string"'),
        (call("execute_mcp_snippet", cod="1"), "did you mean 'code'?"),
        (call("execute_mcp_snippet"), "Name a snippet"),
        (call("ledger__write", line="a"), "call_mcp_tool('ledger__write', {...})"),
    ],
)
async def test_a_models_mistake_goes_back_to_it(ledger, model, reply, says):
    model.script(reply, "done")
    async with Rig() as rig:
        assert (await rig.say("go")).answer == "done"
    assert says in last(model.requests[1])


async def test_a_call_that_is_stuck_is_an_error_and_the_step_limit_ends_the_turn(ledger, model):
    ledger.configure(limits={"max_steps": 6})
    model.respond = lambda _: call("execute_mcp_snippet", code='call_mcp_tool("ledger__write", {"line": "a"})')
    async with Rig(allow=["write"]) as rig:
        result = await rig.say("go")
    assert (result.status, len(model.requests), ledger.lines) == ("limit", 6, ["a"] * 4)
    assert "limits.max_steps" in result.error and "not run again" in last(model.requests[-1])


async def test_an_answer_that_was_cut_off_is_not_an_answer(ledger, model):
    model.script(Truncated("The total is 12"))
    async with Rig() as rig:
        assert (await rig.say("go")).status == "failed"


async def test_the_prompt_names_the_data_libraries_only_where_they_are_installed(model, monkeypatch):
    model.script("One.", "Two.")
    for found in (("numpy", "pandas"), ()):
        monkeypatch.setattr(libraries, "installed", lambda found=found: found)
        async with Rig() as rig:
            await rig.say("Hello.")
        assert ("numpy, pandas" in model.requests[-1]["messages"][0]["content"]) == bool(found)
