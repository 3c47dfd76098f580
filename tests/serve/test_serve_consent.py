import asyncio
import re
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, MCPError, types
from support.command import codexmcp
from support.demo_server import DEMO
from support.servers import rough_entry, until
from support.serving import ERAS, User, appending, connect, execute, said

from codexmcp.config.load import load_settings
from codexmcp.serve import dispatcher
from codexmcp.serve.server import open_server

pytestmark = pytest.mark.anyio
YES = types.ElicitResult(action="accept", content={})


@pytest.fixture(autouse=True)
def demo(configure):
    configure(mcpServers={"demo": {**DEMO, "env": {"API_KEY": "hunter2hunter2"}}})


def written():
    return Path("out").read_text().split() if Path("out").exists() else []


@asynccontextmanager
async def by_hand():
    """Gives a function that makes one round of a modern call, to a server in this process."""
    async with (
        open_server(load_settings(), print, None, (), has_many_clients=False) as server,
        Client(server, elicitation_callback=User()) as client,
    ):

        async def one_round(code, paused=None, answer=YES):
            retry = paused and {
                "request_state": paused.request_state,
                "input_responses": answer and dict.fromkeys(paused.input_requests, answer),
            }
            return await client.session.call_tool(
                "execute_mcp_snippet", {"code": code}, allow_input_required=True, **retry or {}
            )

        yield one_round


@pytest.mark.parametrize("era", ERAS)
async def test_each_choice_reaches_as_far_as_it_says(era):
    user = User()
    async with connect(mode=era, elicitation_callback=user) as client:
        for choice, questions in [("once", 2), ("run", 1), ("run", 1), ("chat", 1), ("no", 0)]:
            user.fields, user.forms = {"choice": choice}, []
            assert not (await execute(client, appending("a", "b"))).is_error
            assert len(user.forms) == questions
    assert written() == ["a", "b"] * 5


@pytest.mark.parametrize("era", ERAS)
async def test_anything_but_an_offered_yes_declines(era):
    user = User()
    async with connect(mode=era, elicitation_callback=user) as client:
        for user.fields in [{}, {"choice": "read_only"}, {"choice": "no", "reason": "Not today"}]:
            result = await execute(client, appending("hunter2hunter2\u202e"))
            assert result.is_error and "declined" in said(result)
    assert "Not today" in said(result)
    assert 'line: "[secret hidden]\\u202e"' in user.forms[0].message and "demo__append" in user.forms[0].message
    assert written() == []


@pytest.mark.parametrize("era", ERAS)
async def test_a_client_that_cannot_ask_is_given_the_flag_which_works(era):
    async with connect(mode=era) as client:
        flag = re.search(r"--allow \S+", said(await execute(client, appending("a"))))[0].split()
    async with connect(*flag, mode=era) as client:
        assert not (await execute(client, appending("b"))).is_error
    assert written() == ["b"]


@pytest.mark.parametrize("era", ERAS)
async def test_a_servers_own_form_is_passed_on(era):
    user = User(name="Ada")
    async with connect(mode=era, elicitation_callback=user) as client:
        assert "Hello, Ada" in said(await execute(client, "call_mcp_tool('demo__ask')"))
    assert user.forms[0].message == "The server 'demo' asks: Who are you?"


async def test_past_the_clients_rounds_the_run_ends_and_can_be_resumed():
    lines = list("abcdefghijklm")
    async with connect(elicitation_callback=User(choice="once")) as client:
        stopped = await execute(client, appending(*lines))
        assert stopped.is_error and "only 10 questions" in said(stopped)
        assert written() == lines[:10]
        assert not (await execute(client, appending(*lines), resume=said(stopped).split()[1])).is_error
    assert written() == lines


async def test_an_answer_counts_once_and_only_for_its_own_call():
    async with by_hand() as one_round:
        code = appending("a")
        paused = await one_round(code)
        assert (await one_round(appending("b"), paused)).is_error
        for state in ("guess", "é", f"{paused.request_state}0"):
            with pytest.raises(MCPError, match="did not give that requestState"):
                await one_round(code, paused.model_copy(update={"request_state": state}))
        again = await one_round(code, paused, answer=None)
        assert again.input_requests and written() == []
        assert not (await one_round(code, again)).is_error
        assert (await one_round(code, again)).is_error
    assert written() == ["a"]


async def test_an_open_question_holds_up_no_other_call():
    async with by_hand() as one_round:
        first, second = await asyncio.gather(one_round(appending("a")), one_round(appending("b")))
        await one_round(appending("b"), second)
        await one_round(appending("a"), first)
    assert written() == ["b", "a"]


@pytest.mark.parametrize(("limit", "value"), [("PAUSE_SECONDS", 0.05), ("MOST_PAUSED", 1)])
async def test_an_abandoned_run_is_cancelled(monkeypatch, limit, value):
    monkeypatch.setattr(dispatcher, limit, value)
    async with by_hand() as one_round:
        paused = await one_round(appending("a"))
        await one_round(appending("b"))
        await until(lambda: "cancelled" in [run["status"] for run in codexmcp("runs", "list", "--json").json])
        assert "no run is waiting" in said(await one_round(appending("a"), paused))
    assert written() == []


@pytest.mark.parametrize("mode", ERAS)
@pytest.mark.parametrize("shows_pages", [True, False])
async def test_a_servers_address_reaches_the_clients_user(configure, mode, shows_pages):
    async def accept(context, question):
        questions.append(question)
        return types.ElicitResult(action="accept")

    configure(mcpServers={"rough": rough_entry(read_only=["ask"])})
    url, questions = "https://pay.invalid/in", []
    offered = types.ElicitationCapability.model_validate({"url" if shows_pages else "form": {}})
    async with connect(
        "--allow", "host=pay.invalid", mode=mode, elicitation_callback=accept, elicitation_capabilities=offered
    ) as client:
        assert "accept" in said(await execute(client, f"call_mcp_tool('rough__ask', {{'url': {url!r}}})"))
    assert [url in (each.url if shows_pages else each.message) for each in questions] == [True]


@pytest.mark.parametrize("era", ERAS)
async def test_one_form_carries_the_review(era):
    forms, replies = [], [{"choice": "review"}, {"leave_out": "b"}, {"choice": "yes", "leave_out": "2"}]

    async def user(context, form):
        forms.append(form.message)
        return types.ElicitResult(action="accept", content=replies.pop(0))

    async with connect(mode=era, elicitation_callback=user) as client:
        assert "Left out by the user" in said(await execute(client, appending(*"abcdefghijklm")))
    assert "13 × demo__append" in forms[1] and 'call 13: line: "m"' in forms[1] and "Nothing was done" in forms[2]
    assert written() == list("acdefghijklm")
