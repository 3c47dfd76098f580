import json
import subprocess
import sys
import threading
from dataclasses import asdict, replace

import anyio
import pytest
from support.model import Raw, Stream, Truncated, call, chunk, refusal

from codexmcp.config.settings import Limits
from codexmcp.core.errors import ModelError, UsageError
from codexmcp.core.events import Usage
from codexmcp.models.client import ContextOverflowError
from codexmcp.models.messages import Attachment, Message, ToolCall

pytestmark = pytest.mark.anyio
STRICT = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
PICTURE = Attachment("image/png", "cGljdHVyZQ==")
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
CALL_ITEM = {"type": "function_call", "id": "fc_1", "call_id": "call_a", "name": "now", "arguments": "{}"}


def response(*items):
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    return Stream([*done, {"type": "response.completed", "response": {}}])


def output_format(body):
    return body.get("response_format", {}).get("json_schema") or body.get("text", {}).get("format")


def with_result(talk, *attachments):
    calls = (ToolCall("one", "now", "{}"), ToolCall("two", "now", "{}"))
    talk.messages += [Message("assistant", calls=calls), Message("tool", "see", call_id="one", attachments=attachments)]
    talk.messages.append(Message("tool", "fine", call_id="two"))
    return talk


async def test_streams_text_and_calls(server, connect, api):
    server.script(["One moment, café.", call("add", a=1), call("now")], "Done.")
    talk = connect(api=api)
    reply = await talk.next()
    assert talk.shown == ["One", " moment,", " café."]
    assert reply.message.text == "One moment, café."
    assert [(each.name, each.arguments) for each in reply.message.calls] == [("add", '{"a": 1}'), ("now", "{}")]
    assert (reply.usage, reply.truncated) == (Usage(1, 100, 40, 10, None), False)
    json.dumps(asdict(reply.message))
    assert (await talk.next()).message.text == "Done."
    assert all(json.dumps(server.requests[1]).count(f'"{each.id}"') == 2 for each in reply.message.calls)
    assert server.paths[0] == {"chat": "/v1/chat/completions", "responses": "/v1/responses"}[api]


async def test_sends_nothing_that_was_not_asked_for(server, connect):
    server.script("a", "b")
    await connect().next(tools=())
    await connect(api="responses").next(tools=())
    assert server.requests[0].keys() == {"model", "stream", "stream_options", "messages"}
    assert server.requests[1] == {
        "model": "m",
        "stream": True,
        "store": False,
        "instructions": "Be brief.",
        "input": [{"role": "user", "content": "Hello"}],
    }


async def test_says_when_the_output_limit_cut_the_reply(server, connect, api):
    server.script(Truncated("Half a"))
    assert (await connect(api=api).next()).truncated


async def test_responses_items_go_back_whole_but_only_to_their_model(server, connect):
    said = {"type": "message", "role": "assistant", "phase": "commentary", "content": [{"text": "Looking."}]}
    server.script(response(REASONING, said, CALL_ITEM), "a", "b", "c")
    talk = connect(api="responses")
    assert (await talk.next()).message.text == "Looking."
    await talk.next()
    assert server.requests[1]["input"][1:4] == [REASONING, said, CALL_ITEM]
    assert server.requests[1]["tools"][0]["strict"] is False
    await talk.next(model="other")
    assert server.requests[2]["input"][1:4] == [
        {"role": "assistant", "content": "Looking."},
        {"type": "function_call", "call_id": "call_a", "name": "now", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_a", "output": "ok"},
    ]
    elsewhere = connect(api="chat")
    elsewhere.messages = talk.messages
    await elsewhere.next()
    assert server.requests[3]["messages"][2]["tool_calls"][0]["id"] == "call_a"
    assert "sealed" not in json.dumps(server.requests[3])


async def test_an_edited_message_is_sent_as_edited(server, connect):
    server.script("the secret", "ok")
    talk = connect(api="responses")
    await talk.next()
    talk.messages[-1] = replace(talk.messages[-1], text="the [masked]")
    await talk.next()
    assert server.requests[1]["input"][-1] == {"role": "assistant", "content": "the [masked]"}


async def test_reasoning_that_another_account_sealed_is_dropped(server, connect):
    server.script(response(REASONING, CALL_ITEM), refusal("The encrypted content could not be verified."), "ok")
    talk = connect(api="responses")
    await talk.next()
    assert (await talk.next()).message.text == "ok"
    assert REASONING not in server.requests[2]["input"]


async def test_call_ids_are_unique_in_a_conversation(server, connect):
    server.respond = lambda _: response(CALL_ITEM, CALL_ITEM)
    talk = connect(api="responses")
    ids = [each.id for _ in range(3) for each in (await talk.next()).message.calls]
    assert len(set(ids)) == 6
    assert [item["call_id"] for item in server.requests[2]["input"] if item.get("type") == "function_call"] == ids[:4]


async def test_lone_surrogates_are_replaced(server, connect, api):
    server.script("ok")
    await connect(api=api).next(system="a\udc80b \ud83d\ude00")
    assert "a\ufffdb 😀" in json.dumps(server.requests[0], ensure_ascii=False)


@pytest.mark.parametrize(("schema", "strict"), [(STRICT, True), (STRICT | {"required": []}, False)])
async def test_asks_for_structured_output(server, connect, api, schema, strict):
    server.script("{}")
    await connect(api=api).next(schema=schema, tools=())
    assert (output_format(server.requests[0])["schema"], output_format(server.requests[0])["strict"]) == (
        schema,
        strict,
    )


async def test_a_grammar_never_shuts_out_tools(server, connect):
    server.script("{}")
    await connect().next(schema=STRICT)
    assert "response_format" not in server.requests[0]


@pytest.mark.parametrize("words", ["This response_format type is unavailable now", "Bad request"])
async def test_a_refused_schema_is_dropped_and_remembered(server, connect, api, words):
    server.respond = lambda body: refusal(words) if output_format(body) else "{}"
    talk = connect(api=api)
    for _ in range(2):
        await talk.next(schema=STRICT, tools=())
    assert [bool(output_format(body)) for body in server.requests] == [True, False, False]


async def test_a_concession_that_did_not_help_is_forgotten(server, connect):
    server.script(refusal("Bad request"), refusal("Bad request"), "{}")
    talk = connect()
    with pytest.raises(ModelError, match="Bad request"):
        await talk.next(schema=STRICT, tools=())
    await talk.next(schema=STRICT, tools=())
    assert output_format(server.requests[2])


async def test_a_refused_temperature_is_dropped(server, connect, api):
    server.script(refusal("Unsupported parameter", param="temperature"), "ok")
    await connect(api=api, temperature=0).next()
    assert [body.get("temperature") for body in server.requests] == [0, None]


async def test_attachments_follow_the_results_on_chat(server, connect):
    server.script("ok")
    await with_result(connect(), PICTURE, Attachment("audio/wav", "c291bmQ=")).next()
    first, second, user = server.requests[0]["messages"][-3:]
    assert (first["content"], second["content"], user["role"]) == ("see", "fine", "user")
    assert user["content"][1:] == [
        {"type": "image_url", "image_url": {"url": "data:image/png;base64,cGljdHVyZQ=="}},
        {"type": "input_audio", "input_audio": {"data": "c291bmQ=", "format": "wav"}},
    ]


async def test_attachments_are_part_of_the_result_on_responses(server, connect):
    server.script("ok")
    await with_result(connect(api="responses"), PICTURE, Attachment("audio/wav", "c291bmQ=")).next()
    text, image = server.requests[0]["input"][-2]["output"]
    assert "(audio/wav) was left out" in text["text"]
    assert image["image_url"] == "data:image/png;base64,cGljdHVyZQ=="


@pytest.mark.parametrize("answer", [refusal("image input is not supported", 500), refusal("content must be a string")])
async def test_a_refused_attachment_becomes_a_note(server, connect, api, answer):
    server.respond = lambda body: answer if PICTURE.data in json.dumps(body) else "ok"
    talk = with_result(connect(api=api), PICTURE)
    await talk.next()
    await talk.next()
    assert ["(image/png) was left out" in json.dumps(body) for body in server.requests] == [False, True, True]


@pytest.mark.parametrize(
    "answer",
    [
        refusal("Your input exceeds the context window of this model.", code="context_length_exceeded"),
        refusal("This model's maximum context length is 4096 tokens."),
        refusal("the request exceeds the available context size", type="exceed_context_size_error"),
        refusal("prompt is too long: 210000 tokens > 200000 maximum"),
        refusal("The input token count (2000000) exceeds the maximum number of tokens allowed"),
        Raw("<html>Request Entity Too Large</html>", 413),
        Stream([{"error": {"message": "Context size has been exceeded."}}]),
    ],
)
async def test_overflow_has_its_own_error(server, connect, api, answer):
    server.script(answer)
    with pytest.raises(ContextOverflowError):
        await connect(api=api).next(schema=STRICT, tools=())
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (refusal("Incorrect API key provided.", 401), r"401 \(.*\); check the API key"),
        (refusal("Too many tokens per minute", 429), "wait a little"),
        (refusal("You are out of quota", 429, code="insufficient_quota"), "add credit"),
        (refusal("The model `m` does not exist", 404), "--model"),
        (refusal("Tools are not supported", param="reasoning_effort"), '"responses"'),
        (refusal("\x1b[2Jboom\nagain", 503), r"\\x1b\[2Jboom again"),
        (Raw("<html>Not here</html>", 404), r"a web page.*ends in /v1"),
        (Raw("<html>Welcome</html>"), "not an OpenAI API"),
        (Raw({"error": {"message": "Overloaded"}}), "Overloaded"),
        (Stream([]), "not an OpenAI API"),
        (Stream(["{not json"]), "not an OpenAI API"),
        (Stream([[1, 2]]), "not an OpenAI API"),
        (Stream([chunk(content="Half")]), "broke off"),
        (Stream([chunk(content="Half")], hang_up=True), "broke off"),
        (Stream([chunk(content="Half"), {"error": {"message": "Upstream died"}}]), "Upstream died"),
    ],
)
async def test_failures_are_one_sentence_without_the_key(server, connect, api, answer, words):
    server.respond = answer
    with pytest.raises(ModelError, match=words) as failure:
        await connect(api=api, api_key="sk-very-secret").next()
    assert not isinstance(failure.value, ContextOverflowError)
    assert "sk-very-secret" not in str(failure.value)
    assert "\n" not in str(failure.value)


@pytest.mark.parametrize(
    ("api", "event", "words"),
    [
        ("responses", {"type": "response.failed", "response": {"error": {"message": "Went wrong"}}}, "Went wrong"),
        ("responses", {"type": "error", "message": "Went wrong"}, "Went wrong"),
        ("responses", {"type": "response.output_text.delta", "delta": 5}, "not an OpenAI API"),
        ("chat", chunk("content_filter"), "content filter"),
        ("chat", chunk("error"), "ended with an error"),
        ("chat", chunk("stop", content=5), "not an OpenAI API"),
    ],
)
async def test_a_reply_that_ends_badly_is_no_answer(server, connect, api, event, words):
    server.respond = Stream([event])
    with pytest.raises(ModelError, match=words):
        await connect(api=api).next()


async def test_an_unreachable_server_is_named_without_its_password(connect):
    with pytest.raises(ModelError, match=r"Cannot reach the model server at http://127\.0\.0\.1:9/v1;"):
        await connect(base_url="http://me:hunter22@127.0.0.1:9/v1?key=abcdefgh").next()


async def test_a_query_in_the_base_url_is_kept(server, connect):
    server.script("ok")
    await connect(base_url=f"{server.url}/?api-version=7").next()
    assert server.paths == ["/v1/chat/completions?api-version=7"]


async def test_a_problem_waits_for_the_first_request(connect):
    talk = connect(problem="No API key is set.")
    talk.client.warm()
    with pytest.raises(UsageError, match="No API key"):
        await talk.next()


@pytest.mark.parametrize("key", [None, "meant"])
async def test_nothing_is_taken_from_the_environment(server, connect, monkeypatch, key):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: Bearer ambient\nX-Gateway: ambient")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", "")
    server.script("ok")
    await connect(api_key=key).next()
    assert "ambient" not in json.dumps(server.headers)
    assert server.headers[0].get("authorization") == (key and f"Bearer {key}")


async def test_the_time_limit_covers_a_stalled_stream(server, connect):
    release = threading.Event()
    server.script(Stream([chunk(content="Half"), lambda: release.wait(30)]))
    with pytest.raises(ModelError, match="llm_seconds"):
        await connect(Limits(llm_seconds=0.2)).next()
    release.set()


async def test_text_is_shown_as_it_comes_and_cancelling_frees_the_slot(server, connect):
    release = threading.Event()
    server.script(Stream([chunk(content="Half"), lambda: release.wait(30)]), "next")
    talk = connect(Limits(concurrency=1))
    with anyio.CancelScope() as scope:
        await talk.next(on_text=lambda _: scope.cancel())
    assert scope.cancelled_caught
    assert (await talk.next()).message.text == "next"
    release.set()


async def test_requests_run_together_up_to_the_limit(server, connect):
    together, finished, ahead = threading.Barrier(3, timeout=30), [], []

    def respond(_):
        ahead.append(len(server.requests) - len(finished))
        together.wait()
        finished.append(None)
        return "ok"

    server.respond = respond
    client = connect(Limits(concurrency=3)).client
    async with anyio.create_task_group() as group:
        for _ in range(9):
            group.start_soon(lambda: client.complete(model="m", system="", messages=[Message("user", "Hi")]))
    assert (len(finished), max(ahead)) == (9, 3)


async def test_an_error_in_the_callback_is_not_blamed_on_the_server(server, connect):
    server.script("some text")
    with pytest.raises(ValueError, match="some"):
        await connect().next(on_text=int)


async def test_lists_models(server, connect):
    server.models = ["b", "a"]
    assert await connect().client.models() == ["a", "b"]
    server.models = Raw("<html>Welcome</html>")
    with pytest.raises(ModelError, match="not an OpenAI API"):
        await connect().client.models()


def test_openai_is_imported_late_and_its_resources_never(server):
    server.script("ok")
    code = f"""
import sys, anyio
from codexmcp.config.settings import Limits, ModelConfig
from codexmcp.models.client import ModelClient
client = ModelClient(ModelConfig(base_url={server.url!r}), Limits())
assert "openai" not in sys.modules
anyio.run(lambda: client.complete(model="m", system="", messages=[]))
assert "openai.resources" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
