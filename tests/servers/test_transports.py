"""What must hold on every transport and in both eras of the protocol, against a server on the SDK."""

import asyncio
import subprocess
import sys
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import partial

import anyio
import pytest
from support import demo_server
from support.servers import SUPPORT, Host, until

from codexmcp.config.settings import ServerConfig
from codexmcp.core.errors import OutcomeUnknownError, ToolError

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def urls():
    with demo_server.serving("http", "--extras") as http, demo_server.serving("sse", "--extras") as sse:
        yield {"http": http, "sse": sse}


def define(transport, mode, urls):
    if transport == "stdio":
        return ServerConfig("demo", transport, sys.executable, (demo_server.__file__, "--extras"), mode=mode)
    if transport == "in-process":
        return ServerConfig("demo", transport, build=partial(demo_server.build, extras=True), mode=mode)
    return ServerConfig("demo", transport, url=urls[transport], mode=mode)


@pytest.fixture(
    params=["stdio auto", "stdio legacy", "http auto", "http legacy", "http stateless", "sse auto", "in-process auto"]
)
def server(request, urls):
    return define(*request.param.split(), urls)


async def test_tools_results_and_resources(server):
    async with Host() as host:
        tools = await host.named(server)
        assert [tools[name].read_only for name in ("echo", "append", "unmarked")] == [True, False, None]
        assert (tools["add"].name, tools["add"].description) == ("demo__add", "Adds two numbers.")
        assert tools["add"].output_schema["required"] == ["sum"]
        texts = [f"é\u2028😀\n{number}" for number in range(40)]
        assert await asyncio.gather(*(host.text(server, "echo", {"text": text}) for text in texts)) == texts
        assert (await host.use(server, "add", {"a": 1, "b": 2})).structured == {"sum": 3}
        failed = await host.use(server, "fail", {"message": "no luck"})
        assert failed.is_error and "no luck" in failed.content[0]["text"]
        image = {"type": "image", "data": demo_server.PIXEL, "mimeType": "image/png"}
        assert (await host.use(server, "picture")).content == [image]

        assert tools["list_resources"].read_only and tools["read_resource"].read_only
        listed = (await host.use(server, "list_resources")).structured
        assert [resource["uri"] for resource in listed["resources"]] == ["demo://motto", "demo://logo"]
        assert listed["templates"][0]["uriTemplate"] == "demo://hello/{name}"
        assert await host.text(server, "read_resource", {"uri": "demo://hello/Ada"}) == "Hello, Ada"
        assert (await host.use(server, "read_resource", {"uri": "demo://logo"})).content == [
            {**image, "data": "iVBORw=="}
        ]
        with pytest.raises(ToolError, match="demo://nothing") as refusal:
            await host.use(server, "read_resource", {"uri": "demo://nothing"})
        assert not isinstance(refusal.value, OutcomeUnknownError)


async def test_the_clock_is_renewed_by_progress_and_stopped_by_a_question(server):
    forms, steps = [], []

    async def ponder(form):
        forms.append(form)
        await anyio.sleep(1.2)
        return {"name": "Ada"}

    async with Host(shows_forms=True, tool_seconds=1) as host:
        counted, greeted = await asyncio.gather(
            host.text(server, "count", {"steps": 12, "seconds": 0.1}, on_progress=lambda *step: steps.append(step)),
            host.text(server, "ask", elicit=ponder),
        )
        assert (counted, greeted) == ("counted", "Hello, Ada")
        assert steps[:2] == [(1, 12, "step 1"), (2, 12, "step 2")]
        assert [(form.server, form.message, form.schema["required"]) for form in forms] == [
            ("demo", "Who are you?", ["name"])
        ]
        assert await host.text(server, "ask") == "declined"


async def test_a_call_that_is_cancelled_or_overdue_is_cancelled_on_the_server(server, project):
    def notes(name):
        return (project / name).read_text().split() if (project / name).exists() else []

    async with Host() as host:
        async with anyio.create_task_group() as group:
            group.start_soon(host.use, server, "hang", {"path": str(project / "cancelled")})
            await until(lambda: notes("cancelled"))
            group.cancel_scope.cancel()
        await until(lambda: notes("cancelled") == ["started", "cancelled"])
        with pytest.raises(OutcomeUnknownError, match=r"demo__hang .* 0\.5 seconds.* tool_seconds"):
            await host.use(replace(server, tool_seconds=0.5), "hang", {"path": str(project / "overdue")})
        await until(lambda: notes("overdue") == ["started", "cancelled"])
        assert await host.text(server, "echo", {"text": "still here"}) == "still here"


@pytest.mark.parametrize("route", ["stdio auto", "http auto", "http legacy", "sse auto", "in-process auto"])
async def test_a_large_result_arrives_and_one_over_the_limit_does_not(route, urls):
    server = define(*route.split(), urls)
    async with Host(max_result_mb=50) as host:
        assert len(await host.text(server, "big", {"size": 50_000_000})) == 50_000_000
    async with Host(max_result_mb=1) as host:
        with pytest.raises(OutcomeUnknownError, match=r"larger than 1 MB .*limits\.max_result_mb"):
            await host.use(server, "big", {"size": 3_000_000})
        assert await host.text(server, "echo", {"text": "next"}) == "next"


@pytest.mark.parametrize("route", ["stdio auto", "stdio legacy", "in-process auto"])
async def test_a_changed_list_is_read_again(route):
    server = define(*route.split(), {})
    async with Host() as host:
        before = await host.tools(server, live=True)
        await host.use(server, "echo", {"text": ""})
        assert await host.tools(server, live=True) is before
        await host.use(server, "grow")
        with anyio.fail_after(20):
            while await host.tools(server) is before:
                await anyio.sleep(0.01)
        assert await host.text(server, "grown", {"text": "new"}) == "new"


@pytest.mark.parametrize("route", ["stdio auto", "http auto", "sse auto"])
async def test_unencodable_arguments_fail_only_their_own_call(route, urls):
    async def meanwhile(form):
        with pytest.raises(ToolError) as refusal:
            await host.use(server, "echo", {"text": "\ud800"})
        refusals.append(refusal.value)
        return {"name": "Ada"}

    server, refusals = define(*route.split(), urls), []
    async with Host(shows_forms=True) as host:
        assert await host.text(server, "ask", elicit=meanwhile) == "Hello, Ada"
    assert [isinstance(refusal, OutcomeUnknownError) for refusal in refusals] == [False]


@pytest.mark.parametrize("kind", ["http", "sse"])
async def test_a_bare_url_finds_its_transport(kind, urls):
    async with Host() as host:
        assert await host.text(ServerConfig("demo", "http-or-sse", url=urls[kind]), "echo", {"text": kind}) == kind


@pytest.mark.parametrize("route", ["http auto", "http legacy", "sse auto"])
async def test_a_remote_server_that_dies_in_a_call_is_reached_again(route, project):
    kind, mode = route.split()
    async with Host() as host:
        with demo_server.serving(kind, "--extras") as url:
            server = ServerConfig("demo", kind, url=url, mode=mode)
            call = asyncio.create_task(host.use(server, "hang", {"path": str(project / "notes")}))
            await until((project / "notes").exists)
        with pytest.raises(OutcomeUnknownError):
            await call
        with demo_server.serving(kind, "--port", url.split(":")[2].split("/")[0]):
            assert await host.text(server, "echo", {"text": "back"}) == "back"


@pytest.mark.parametrize("route", ["http auto", "http legacy", "sse auto"])
async def test_an_answer_that_cannot_be_delivered_does_not_make_its_call_look_unsent(route):
    async def outlast(form):
        running.close()
        return {"name": "Ada"}

    kind, mode = route.split()
    with ExitStack() as running:
        server = ServerConfig("demo", kind, url=running.enter_context(demo_server.serving(kind)), mode=mode)
        async with Host(shows_forms=True) as host:
            with pytest.raises(OutcomeUnknownError):
                await host.use(server, "ask", elicit=outlast)


async def test_an_in_process_tool_sees_its_callers_context_and_is_listed_from_the_cache():
    from mcp.server.mcpserver import MCPServer

    who, built = ContextVar("who"), []

    def build():
        built.append(server := MCPServer("mine"))
        server.add_tool(lambda: who.get(), name="whoami")
        return server

    async def call_as(name):
        who.set(name)
        return await host.text(mine, "whoami")

    mine = ServerConfig("mine", "in-process", args=("v1",), build=build)
    async with Host() as host:
        assert await asyncio.gather(call_as("a"), call_as("b")) == ["a", "b"]
    for server, builds in [(mine, 1), (replace(mine, args=()), 2), (replace(mine, args=()), 3)]:
        async with Host() as host:
            assert list(await host.named(server)) == ["whoami"]
            assert len(built) == builds


def test_the_sdk_imported_quickly_serves_in_process_and_logs_nothing():
    script = """
import asyncio, gc, logging
from codexmcp.core.imports import own_process
own_process()
from support import demo_server, servers
async def main():
    async with servers.Host() as host:
        await host.use(servers.rough(), "noisy")
        for mode in ("auto", "legacy"):
            server = servers.ServerConfig("demo", "in-process", build=demo_server.build, mode=mode)
            assert (await host.use(server, "add", {"a": 1, "b": 2})).structured == {"sum": 3}
            assert (await host.use(server, "picture")).content[0]["type"] == "image"
            assert await host.text(server, "ask") == "declined"
asyncio.run(main())
logging.getLogger("mcp.client").error("unheard")
import mcp, pydantic
assert not mcp.types.CompleteRequest.__pydantic_complete__
assert not mcp.types.GetPromptRequestParams.__pydantic_complete__
prompt = mcp.types.GetPromptRequestParams(name="p", input_responses={"a": {"action": "decline"}})
assert prompt.model_dump(by_alias=True)["inputResponses"]["a"]["action"] == "decline"
class Later(pydantic.BaseModel):
    number: int
assert gc.isenabled() and Later.__pydantic_complete__ and pydantic.TypeAdapter(int).pydantic_complete
"""
    prelude = f"import sys; sys.path.append({str(SUPPORT.parent)!r})"
    done = subprocess.run([sys.executable, "-c", prelude + script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
