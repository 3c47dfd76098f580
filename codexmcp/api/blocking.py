"""The API without `await`. Every method is its namesake in `asynchronous`, and may be called from any thread."""

from collections import deque
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any, Self, Unpack

from codexmcp.agent.actions import ActionResult
from codexmcp.agent.chat import TurnResult
from codexmcp.api.asynchronous import (
    AsyncChat,
    AsyncCodexMCP,
    AsyncToolkit,
    BatchOptions,
    MessageOptions,
    Options,
    RunOptions,
    StrPath,
)
from codexmcp.api.batches import BatchResult, Rows
from codexmcp.api.bridge import Bridge
from codexmcp.config.settings import Settings
from codexmcp.core.events import Emit, Event, Usage
from codexmcp.runs.result import RunResult


class CodexMCP:
    """The configured MCP servers, a sandbox and a model. Each starts when it is first needed."""

    def __init__(self, config: StrPath | Settings | None = None, **options: Unpack[Options]) -> None:
        self._inner = AsyncCodexMCP(config, **options)
        self._bridge = Bridge(self, self._inner.aclose)

    def run(
        self, code: str | None = None, args: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> RunResult:
        """Runs code in the sandbox. With `resume`, the code and arguments default to that run's."""
        return self._bridge.call(lambda: self._inner.run(code, args, **options))

    def run_snippet(
        self, name: StrPath, args: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> RunResult:
        """Runs a stored snippet, or the file at a Path."""
        return self._bridge.call(lambda: self._inner.run_snippet(name, args, **options))

    def each(
        self,
        name: StrPath | None = None,
        rows: Rows | None = None,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[BatchOptions],
    ) -> BatchResult:
        """Runs a stored snippet, or the file at a Path, once for each of a file's rows or an iterable's dicts."""
        return self._bridge.call(lambda: self._inner.each(name, rows, args, **options))

    def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None, *, raw: bool = False) -> Any:
        """What `call_mcp_tool` would give a snippet."""
        return self._bridge.call(lambda: self._inner.call_tool(name, arguments, raw=raw))

    def search(
        self, query: str | None = None, *, server: str | None = None, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """The tools that match, best first, or with no query all of them."""
        return self._bridge.call(lambda: self._inner.search(query, server=server, limit=limit))

    def describe(self, name: str) -> dict[str, Any]:
        """A tool's whole description and its schemas."""
        return self._bridge.call(lambda: self._inner.describe(name))

    def chat(self, agent: str | None = None, path: StrPath | None = None) -> Chat:
        """Starts a chat. With a path it is saved there as it happens, and resumed from there."""

        async def start() -> AsyncChat:
            return self._inner.chat(agent, path)

        return Chat(self, self._bridge.call(start))

    def toolkit(self, *, direct: bool = False) -> Toolkit:
        """The meta-tools for your own agent loop, or if `direct` the servers' own tools."""
        return Toolkit(self, self._bridge.call(lambda: self._inner.toolkit(direct=direct)))

    def close(self) -> None:
        """Cancels what is running, and stops every server and worker."""
        self._bridge.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Chat:
    """A conversation with one agent. Its turns are taken one at a time."""

    def __init__(self, owner: CodexMCP, inner: AsyncChat) -> None:
        self._owner = owner
        self._inner = inner

    @property
    def usage(self) -> Usage:
        return self._inner.usage

    def send(
        self, prompt: str, *, check: bool = False, on_event: Emit | None = None, **options: Unpack[MessageOptions]
    ) -> TurnResult:
        """One turn. A failure is in the result unless `check` is set, and the chat can go on after it."""
        return self._owner._bridge.call(lambda: self._inner.send(prompt, check=check, on_event=on_event, **options))

    def stream(self, prompt: str, **options: Unpack[MessageOptions]) -> Generator[Event]:
        """One turn's events. A failure is raised after the last, and closing the stream cancels the turn."""
        events: deque[Event] = deque()
        steps = self._owner._bridge.steps(
            lambda: self._inner.send(prompt, check=True, on_event=events.append, **options)
        )
        with closing(steps):
            for _ in steps:
                while events:
                    yield events.popleft()

    def close(self) -> None:
        """Lets go of the chat's file, once the turn under way has ended."""
        self._owner._bridge.call(self._inner.aclose)


class Toolkit:
    """Tools to offer a model, what to tell it about them, and the dispatcher for its calls."""

    def __init__(self, owner: CodexMCP, inner: AsyncToolkit) -> None:
        self.definitions = inner.definitions
        self.instructions = inner.instructions
        self._owner = owner
        self._inner = inner

    def call(self, name: str, arguments: dict[str, Any] | str) -> ActionResult:
        """Takes the arguments as data or as the model's JSON. Whatever the model got wrong is an error result."""
        return self._owner._bridge.call(lambda: self._inner.call(name, arguments))

    async def call_async(self, name: str, arguments: dict[str, Any] | str) -> ActionResult:
        """As `call`, for a toolkit that several event loops share."""
        return await self._owner._bridge.call_async(lambda: self._inner.call(name, arguments))
