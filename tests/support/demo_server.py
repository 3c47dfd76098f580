"""A real MCP server for tests: `python demo_server.py` serves stdio, and `--http` or `--sse` a loopback port."""

import argparse
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
DEMO = {"command": sys.executable, "args": [__file__]}
"""An `mcpServers` entry."""


def build(extras=False):
    from typing import TypedDict

    import anyio
    from mcp import types
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from pydantic import BaseModel

    server = MCPServer("demo", log_level="ERROR")
    reads = server.tool(annotations=types.ToolAnnotations(read_only_hint=True), structured_output=False)

    class Sum(TypedDict):
        sum: int

    class Name(BaseModel):
        name: str

    @reads
    async def echo(text: str) -> str:
        """Gives the text back."""
        return text

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    async def add(a: int, b: int) -> Sum:
        """Adds two numbers."""
        return {"sum": a + b}

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=False), structured_output=False)
    async def append(path: str, line: str) -> str:
        """Appends a line to a file."""
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(line + "\n")
        return "appended"

    @server.tool(structured_output=False)
    async def unmarked(text: str) -> str:
        """Repeats the text, and does not say whether it writes."""
        return text

    @reads
    async def fail(message: str) -> str:
        """Fails with the message."""
        raise ToolError(message)

    @reads
    async def sleep(seconds: float) -> str:
        """Waits."""
        await anyio.sleep(seconds)
        return "slept"

    @reads
    async def picture() -> types.ImageContent:
        """Draws one pixel."""
        return types.ImageContent(data=PIXEL, mime_type="image/png")

    @reads
    async def ask(ctx: Context) -> str | types.InputRequiredResult:
        """Asks for the user's name, and greets them."""
        if ctx.protocol_version < "2026":
            answer = await ctx.elicit("Who are you?", Name)
            return f"Hello, {answer.data.name}" if answer.action == "accept" else "declined"
        if not ctx.input_responses:
            form = types.ElicitRequestFormParams(message="Who are you?", requested_schema=Name.model_json_schema())
            return types.InputRequiredResult(input_requests={"name": types.ElicitRequest(params=form)})
        answer = ctx.input_responses["name"]
        return f"Hello, {answer.content['name']}" if answer.action == "accept" else "declined"

    if not extras:
        return server

    @reads
    async def count(steps: int, seconds: float, ctx: Context) -> str:
        """Reports progress after each pause."""
        for step in range(1, steps + 1):
            await anyio.sleep(seconds)
            await ctx.report_progress(step, steps, f"step {step}")
        return "counted"

    @reads
    async def hang(path: str) -> str:
        """Waits for ever, and notes in a file that it started and that it was cancelled."""
        await append(path, "started")
        try:
            await anyio.sleep_forever()
        finally:
            await append(path, "cancelled")

    @reads
    async def big(size: int) -> str:
        """Gives that many characters."""
        return "x" * size

    @reads
    async def grow(ctx: Context) -> str:
        """Adds the tool `grown`."""
        server.add_tool(echo, name="grown")
        await (ctx.session.send_tool_list_changed() if ctx.protocol_version < "2026" else ctx.notify_tools_changed())
        return "grew"

    server.resource("demo://motto", name="motto")(lambda: "Less is more")
    server.resource("demo://logo", name="logo", mime_type="image/png")(lambda: b"\x89PNG")
    server.resource("demo://hello/{name}", name="hello")(lambda name: f"Hello, {name}")
    return server


@contextmanager
def serving(kind, *flags):
    """Runs the server over "http" or "sse", and gives its URL."""
    with subprocess.Popen([sys.executable, __file__, f"--{kind}", *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--http", action="store_true", help="serve streamable HTTP, and print the URL")
    parser.add_argument("--sse", action="store_true", help="serve SSE, and print the URL")
    parser.add_argument("--port", type=int, default=0, help="by default, any free one")
    parser.add_argument("--extras", action="store_true", help="add resources and the tools count, hang, big and grow")
    options = parser.parse_args()
    server = build(options.extras)
    if not (options.http or options.sse):
        server.run()
        return
    import uvicorn

    listener = socket.create_server(("127.0.0.1", options.port))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/{'sse' if options.sse else 'mcp'}", flush=True)
    app = server.sse_app() if options.sse else server.streamable_http_app()
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if __name__ == "__main__":
    main()
