"""How servers that call themselves compatible really behave."""

import json
import re

import pytest
from support.model import Call, Raw, Stream, call, chunk, refusal

from codexmcp.core.errors import ModelError
from codexmcp.core.events import Usage

pytestmark = pytest.mark.anyio
TWO_CALLS = [("add", '{"a":1}'), ("add", '{"a":2}')]


def piece(arguments=None, name=None, **rest):
    return chunk(tool_calls=[{"function": {"name": name, "arguments": arguments}, **rest}])


def stream(*events):
    return Stream([*events, chunk("stop"), "[DONE]"])


def assistant(body):
    return next(message for message in body["messages"] if message["role"] == "assistant")


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param([{"id": "a"}, {"id": "b"}], id="Gemini: no index"),
        pytest.param([{"id": ""}, {"id": ""}], id="Gemini: no index and no id"),
        pytest.param([{"id": "a", "index": 0}, {"id": "b", "index": 0}], id="Ollama: one index"),
        pytest.param([{"id": "a", "index": 0}, {"id": "a", "index": 0}], id="one index and one id"),
        pytest.param([{"id": "a", "index": 0}, {"id": "a", "index": 1}], id="one id"),
    ],
)
async def test_whole_calls_stay_apart_though_the_stream_ends_with_stop(server, connect, labels):
    server.script(stream(piece('{"a":1}', "add", **labels[0]), piece('{"a":2}', "add", **labels[1])))
    calls = (await connect().next()).message.calls
    assert [(each.name, each.arguments) for each in calls] == TWO_CALLS
    assert calls[0].id == (labels[0]["id"] or calls[0].id) != calls[1].id


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param([{"index": 0}, {"index": 1}], id="by index"),
        pytest.param([{"id": "a"}, {"id": "b"}], id="by id"),
        pytest.param([{"id": "a", "index": 0}, {"id": "b", "index": 0}], id="by id under one index"),
    ],
)
@pytest.mark.parametrize("name_again", [None, "add"])
async def test_interleaved_pieces_find_their_calls(server, connect, labels, name_again):
    starts = [piece('{"a":', "add", **label) for label in labels]
    server.script(stream(*starts, piece("1}", name_again, **labels[0]), piece("2}", name_again, **labels[1])))
    assert await connect().calls() == TWO_CALLS


async def test_calls_without_arguments_get_an_empty_object(server, connect):
    server.script(stream(piece("", "now", index=0), piece("", "add", index=0)))
    assert await connect().calls() == [("now", "{}"), ("add", "{}")]


async def test_gemini_gets_its_thought_signatures_back(server, connect):
    signature = {"google": {"thought_signature": "abc"}}
    server.script(stream(piece("{}", "now", id="a", extra_content=signature), piece("{}", "now", id="b")), "ok")
    talk = connect()
    await talk.next()
    await talk.next()
    assert [each.get("extra_content") for each in assistant(server.requests[1])["tool_calls"]] == [signature, None]


@pytest.mark.parametrize("status", [200, 400])
@pytest.mark.parametrize("body", [[{"error": {"message": "No such thing"}}], {"error": "No such thing"}])
async def test_errors_in_geminis_list_and_lm_studios_string(server, connect, body, status):
    server.script(Raw(body, status))
    with pytest.raises(ModelError, match=r"\(No such thing\)"):
        await connect().next()


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_under_its_own_key_in_every_later_request(server, connect, key):
    server.script(stream(chunk(**{key: "Let me "}), chunk(**{key: "see."}), piece("{}", "now", id="a")), "a", "b", "c")
    talk = connect()
    for model in ("m", "m", "m", "other"):
        await talk.next(model=model)
    sent = [
        {name: value for name, value in assistant(body).items() if "reason" in name} for body in server.requests[1:]
    ]
    assert sent == [{key: "Let me see."}, {key: "Let me see."}, {}]
    assert talk.shown == ["a", "b", "c"]


async def test_deepseek_takes_a_chat_that_began_elsewhere(server, connect):
    server.script(call("now"), refusal("Missing `reasoning_content` field in the assistant message"), "ok")
    talk = connect()
    await talk.next()
    await talk.next(model="deepseek")
    assert assistant(server.requests[2])["reasoning_content"] == ""


async def test_deepseeks_cache_hits_are_counted(server, connect):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 7}
    server.script(Stream([{**chunk("stop", content="Hi"), "usage": usage}]), stream(chunk(content="Hi")))
    talk = connect()
    assert [(await talk.next()).usage, (await talk.next()).usage] == [Usage(1, 9, 7, 2, None), Usage(1, cost=None)]


async def test_openrouters_reasoning_details_are_collected(server, connect):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "index": 1, "data": "x"}
    details = [text | {"text": "Let me "}, text | {"text": "see."}, text | {"signature": "sig"}, sealed]
    server.script(stream(*(chunk(reasoning_details=[each]) for each in details), piece("{}", "now", id="a")), "ok")
    talk = connect()
    await talk.next()
    await talk.next()
    whole = text | {"text": "Let me see.", "signature": "sig"}
    assert assistant(server.requests[1])["reasoning_details"] == [whole, sealed]


async def test_cerebras_is_spared_the_reasoning_that_it_refuses(server, connect):
    server.script(stream(chunk(reasoning_content="Hm."), piece("{}", "now", id="a")))
    server.script(refusal("property 'messages.2.assistant.reasoning_content' is unsupported"), "ok")
    talk = connect()
    await talk.next()
    await talk.next()
    assert ["reasoning_content" in assistant(body) for body in server.requests[1:]] == [True, False]


async def test_lm_studio_gets_no_tool_choice_and_never_json_object(server, connect):
    server.script("a", "{}")
    talk = connect()
    await talk.next()
    await talk.next(schema={"type": "object"}, tools=())
    assert "tool_choice" not in server.requests[0]
    assert server.requests[1]["response_format"]["type"] == "json_schema"


async def test_an_unparsed_call_in_the_content_is_made_and_not_shown(server, connect, api):
    server.script('I will add.\n<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call>', "ok")
    talk = connect(api=api)
    assert await talk.calls() == [("add", '{"a":1}')]
    assert "".join(talk.shown) == "I will add.\n"
    await talk.next()
    assert "<tool_call>" not in json.dumps(server.requests[1])
    assert json.dumps(server.requests[1]).count(talk.messages[1].calls[0].id) == 2


async def test_text_beside_real_calls_stays_text(server, connect):
    written = '{"name": "add", "arguments": {"a": 1}}'
    server.script([written, call("now")])
    talk = connect()
    assert (await talk.calls(), "".join(talk.shown)) == ([("now", "{}")], written)


async def test_llama_cpps_object_arguments(server, connect):
    server.script(stream(piece({"a": 1}, "add", index=0)))
    (made,) = (await connect().next()).message.calls
    assert made.arguments == '{"a":1}'
    assert re.fullmatch("[a-zA-Z0-9]{9}", made.id)


async def test_mistral_templates_get_nine_character_ids(server, connect):
    server.script(call("now"), refusal("Tool call IDs should be alphanumeric strings with length 9!", 500), "ok")
    talk = connect()
    await talk.next()
    await talk.next()
    asked, answered = server.requests[2]["messages"][-2:]
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"]
    assert re.fullmatch("[a-zA-Z0-9]{9}", answered["tool_call_id"])


async def test_malformed_arguments_reach_the_caller_but_do_not_poison_later_requests(server, connect, api):
    server.script(Call("add", '{"a": '), "ok")
    talk = connect(api=api)
    assert await talk.calls() == [("add", '{"a": ')]
    await talk.next()
    body = server.requests[1]
    resent = assistant(body)["tool_calls"][0]["function"] if api == "chat" else body["input"][1]
    assert json.loads(resent["arguments"]) == {"malformed_arguments": '{"a": '}


@pytest.mark.parametrize(
    ("answer", "remedy"),
    [
        (refusal("tools param requires --jinja flag", 500), "start llama.cpp with --jinja"),
        (refusal('"auto" tool choice requires --enable-auto-tool-choice to be set'), "start vLLM with"),
        (refusal("library/gemma does not support tools"), "a model that can call tools"),
    ],
)
async def test_servers_that_need_setting_up_for_tools(server, connect, answer, remedy):
    server.script(answer)
    with pytest.raises(ModelError, match=remedy):
        await connect().next()


@pytest.mark.parametrize(
    "answer",
    [refusal("Unknown field stream_options"), Raw({"detail": [{"loc": ["body", "stream_options"]}]}, 422)],
)
async def test_a_strict_gateway_refuses_stream_options_once(server, connect, answer):
    server.respond = lambda body: answer if "stream_options" in body else "ok"
    talk = connect()
    await talk.next()
    await talk.next()
    assert ["stream_options" in body for body in server.requests] == [True, False, False]


async def test_a_server_that_always_names_the_parameter_is_not_asked_for_ever(server, connect):
    server.respond = lambda _: refusal("Unknown field stream_options")
    with pytest.raises(ModelError, match="stream_options"):
        await connect().next()
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}),
        ("chat", {"choices": [{"message": {"content": [{"type": "text", "text": "Hi"}]}, "finish_reason": "stop"}]}),
        ("responses", {"status": "completed", "output": [{"type": "message", "content": [{"text": "Hi"}]}]}),
    ],
)
async def test_a_server_that_does_not_stream(server, connect, api, body):
    server.script(Raw(body))
    talk = connect(api=api)
    assert ((await talk.next()).message.text, talk.shown) == ("Hi", ["Hi"])
