"""The API's one implementation. The blocking classes only carry calls to it."""

import asyncio
import json
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import anyio
from anyio import to_thread

from codexmcp.agent import prompts
from codexmcp.agent.actions import Action, ActionResult
from codexmcp.agent.attached import Attached
from codexmcp.agent.chat import ChatSession, TurnResult
from codexmcp.agent.direct import direct_actions
from codexmcp.api.batches import BatchResult, Rows, run_batch
from codexmcp.api.callbacks import Callbacks, ConsentCallback, ElicitCallback, ReviewCallback
from codexmcp.api.embedding import dispatch
from codexmcp.catalog.catalog import Listing
from codexmcp.config.allow import Allow, allowed
from codexmcp.config.fields import Field
from codexmcp.config.load import load_settings
from codexmcp.config.settings import Settings
from codexmcp.core.errors import CodexError, ToolError, UsageError
from codexmcp.core.events import Emit, Event, Usage
from codexmcp.gate.caller import Session
from codexmcp.gate.exposure import Exposure
from codexmcp.gate.inputs import read_input
from codexmcp.models.messages import ToolDefinition
from codexmcp.runs.context import Context
from codexmcp.runs.decisions import Resume
from codexmcp.runs.parameters import bytes_parameters, schema_of, with_inputs
from codexmcp.runs.result import RunResult
from codexmcp.runtime import Invocation
from codexmcp.sandbox.language.program import prepare
from codexmcp.store.library import Snippet, from_file

StrPath = str | os.PathLike[str]
CLOSED = "This codexmcp is closed. Open another."


class Options(TypedDict, total=False):
    servers: Mapping[str, Any] | None
    """`mcpServers` entries, in place of the configured ones."""
    folder: StrPath | None
    agent: str | None
    model: str | None
    allow: Allow
    no_confirmations: bool
    limits: Mapping[str, float] | None
    """Over the configured ones."""
    consent: ConsentCallback | None
    elicit: ElicitCallback | None
    on_event: Emit | None


class ConsentOptions(TypedDict, total=False):
    allow: Allow
    """Consent for this run or turn alone, besides the object's."""
    consent: ConsentCallback | None
    """Is asked in place of the object's."""
    review: ReviewCallback | None
    """Is given all the writes that are left, when `consent` answers "review"."""


class RunOptions(ConsentOptions, total=False):
    input: Mapping[str, StrPath]
    """Parameters, each with the file whose content it gets."""
    dry_run: bool
    apply: str | None
    """The id of a dry run whose writes to make."""
    replay: StrPath | None
    """The id of a run, or the path of its export, to test the code against."""
    resume: str | None
    """The id of a run to continue."""
    retry: Iterable[int]
    """On a resume, the doubtful writes to make."""
    skip: Iterable[int]
    """On a resume, the doubtful writes to go on without."""
    check: bool
    """Raise a failure instead of returning it."""
    on_event: Emit | None


class BatchOptions(ConsentOptions, total=False):
    jobs: int
    """How many items run at once."""
    resume: str | None
    """The id of a batch, to do what is left of it."""
    dry_run: bool
    on_event: Emit | None


class MessageOptions(ConsentOptions, total=False):
    input: str | bytes | None
    """Data, as if it were piped in."""
    attach: Sequence[StrPath] | StrPath
    """Files that go with the message."""


class AsyncCodexMCP:
    """The configured MCP servers, a sandbox and a model. Each starts when it is first needed. Use it on one loop."""

    def __init__(self, config: StrPath | Settings | None = None, **options: Unpack[Options]) -> None:
        _refuse_unknown(options, Options)
        self._agent = options.get("agent")
        self._session = Session()
        self._tasks: set[asyncio.Future[Any]] = set()
        self._chats: set[ChatSession] = set()
        self._closed = False
        if isinstance(config, Settings) and options.get("limits"):
            raise UsageError("limits cannot go with ready-made settings, which hold their own.")
        settings = config if isinstance(config, Settings) else _settings(config, options)
        self._callbacks = Callbacks(
            options.get("consent"), options.get("elicit"), options.get("on_event"), settings.masker
        )
        self._invocation = Invocation(settings, self._callbacks.log_notice, shows_forms=bool(options.get("elicit")))
        self._scope = self._invocation.scope(self._agent)

    async def run(
        self, code: str | None = None, args: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> RunResult:
        """Runs code in the sandbox. With `resume`, the code and arguments default to that run's."""
        return await self._run(None if code is None else Snippet.one_off(code), args, options)

    async def run_snippet(
        self, name: StrPath, args: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> RunResult:
        """Runs a stored snippet, or the file at a Path."""
        return await self._run(self._snippet(name), args, options)

    async def each(
        self,
        name: StrPath | None = None,
        rows: Rows | None = None,
        args: Mapping[str, Any] | None = None,
        **options: Unpack[BatchOptions],
    ) -> BatchResult:
        """Runs a stored snippet, or the file at a Path, once for each of a file's rows or an iterable's dicts."""
        _refuse_unknown(options, BatchOptions)
        snippet, given = None if name is None else self._snippet(name), _json_arguments(args or {})
        jobs, resume, dry_run = options.get("jobs", 1), options.get("resume"), options.get("dry_run", False)
        batch = partial(run_batch, self._invocation, self._job_context(options), snippet, rows, given)
        return await self._do(partial(batch, jobs=jobs, resume=resume, dry_run=dry_run))

    async def call_tool(self, name: str, arguments: Mapping[str, Any] | None = None, *, raw: bool = False) -> Any:
        """What `call_mcp_tool` would give a snippet."""
        context = self._context(self._session)
        return await self._do(lambda: self._invocation.gate.call(context, name, dict(arguments or {}), raw=raw))

    async def search(
        self, query: str | None = None, *, server: str | None = None, limit: int | None = None
    ) -> list[dict[str, Any]]:
        """The tools that match, best first, or with no query all of them."""
        found = await self._do(lambda: self._invocation.discovery.find(self._scope, query, server))
        self._report_problems(found.listing)
        return [self._invocation.discovery.entry(self._scope, tool) for tool in found.tools[:limit]]

    async def describe(self, name: str) -> dict[str, Any]:
        """A tool's whole description and its schemas."""
        return deepcopy(await self._do(lambda: self._invocation.discovery.details(self._scope, name)))

    def chat(self, agent: str | None = None, path: StrPath | None = None) -> AsyncChat:
        """Starts a chat. With a path it is saved there as it happens, and resumed from there."""
        self._require_open()
        chat = self._invocation.chat(agent or self._agent, Path(path) if path else None)
        if path:
            self._chats.add(chat)
        return AsyncChat(self, chat)

    async def toolkit(self, *, direct: bool = False) -> AsyncToolkit:
        """The meta-tools for your own agent loop, or if `direct` the servers' own tools."""
        if not direct:
            return AsyncToolkit(self, self._invocation.meta_tools.actions, self._invocation.roster.manual(self._scope))
        listing = await self._do(lambda: self._invocation.catalog.listing(self._scope))
        self._report_problems(listing)
        return AsyncToolkit(self, direct_actions(self._invocation.gate, listing.flat()), prompts.read("untrusted.md"))

    async def aclose(self) -> None:
        """Cancels what is running, and stops every server and worker."""
        if self._closed:
            return
        self._closed = True
        with anyio.CancelScope(shield=True):
            try:
                await _stop(self._tasks)
            finally:
                for chat in self._chats:
                    chat.close()
                await self._invocation.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def _run(self, snippet: Snippet | None, args: Mapping[str, Any] | None, options: RunOptions) -> RunResult:
        _refuse_unknown(options, RunOptions)
        has_bytes = isinstance(args, Mapping) and any(isinstance(value, bytes) for value in args.values())
        if has_bytes or options.get("input"):
            args = await to_thread.run_sync(self._with_inputs, snippet, dict(args or {}), options)
        given = _json_arguments(args or {})
        resume = Resume.of(
            options.get("resume"), options.get("retry", ()), options.get("skip", ()), options.get("apply")
        )
        context, dry_run = self._job_context(options), options.get("dry_run", False)
        runner, replay = self._invocation.runner, options.get("replay")
        if replay:
            if resume or dry_run or not snippet:
                raise UsageError("replay needs code to test, and cannot go with resume, apply or dry_run.")
            result = await self._do(lambda: runner.replay(context, snippet, given, os.fspath(replay)))
        else:
            result = await self._do(lambda: runner.run(context, snippet, given, resume, dry_run=dry_run))
        if result.exception and (options.get("check") or not (result.run or replay)):
            raise result.exception
        return result

    def _snippet(self, name: StrPath) -> Snippet:
        return self._invocation.library.get(name) if isinstance(name, str) else from_file(Path(name))

    def _job_context(self, options: RunOptions | BatchOptions) -> Context:
        # A program that runs a stored snippet depends on it, as a cron job does.
        session = self._session.branch(is_job=not options.get("dry_run"))
        session.allow, session.exposure = allowed(options.get("allow") or ()), Exposure()
        context = self._invocation.context(self._agent, session)
        return self._callbacks.bind(context, options.get("on_event"), options.get("consent"), options.get("review"))

    def _with_inputs(self, snippet: Snippet | None, args: dict[str, Any], options: RunOptions) -> dict[str, Any]:
        if not isinstance(files := options.get("input") or {}, Mapping):
            raise UsageError('input must be a dict of parameters and paths, such as {"rows": "sales.csv"}.')
        run = options.get("resume") or options.get("apply") or ""
        code = snippet.code if snippet else self._invocation.journals.read(run).attempts[-1]["code"]
        names = bytes_parameters(schema_of(program := prepare(code)))
        data = {name: args.pop(name) for name in names if isinstance(args.get(name), bytes) and name not in files}
        return with_inputs(program, args, data | {name: read_input(Path(path)) for name, path in files.items()})

    def _context(self, session: Session) -> Context:
        return self._callbacks.bind(self._invocation.context(self._agent, session))

    async def _do[Result](self, work: Callable[[], Awaitable[Result]]) -> Result:
        """Works in a task of its own. anyio cancels again at every await, which would cut a clean-up short."""
        self._require_open()
        task = asyncio.ensure_future(work())
        self._tasks.add(task)
        try:
            await asyncio.wait([task])
        finally:
            await _stop([task])
            self._tasks.discard(task)
        if task.cancelled():
            self._require_open()
        if isinstance(error := task.exception(), CodexError):
            self._invocation.secrets.mask_error(error)
        elif isinstance(outcome := task.result(), RunResult | TurnResult):
            outcome.mask(self._invocation.secrets)
        return task.result()

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError(CLOSED)

    def _report_problems(self, listing: Listing) -> None:
        if listing.problems and not listing.tools:
            raise ToolError(self._invocation.secrets.mask("\n".join(listing.problems.values())))
        for problem in listing.problems.values():
            self._invocation.warn(problem)


class AsyncChat:
    """A conversation with one agent. Its turns are taken one at a time."""

    def __init__(self, owner: AsyncCodexMCP, chat: ChatSession) -> None:
        self._owner = owner
        self._chat = chat
        self._one_turn = anyio.Lock()
        self._closed = False

    @property
    def usage(self) -> Usage:
        return self._chat.usage

    async def send(
        self, prompt: str, *, check: bool = False, on_event: Emit | None = None, **options: Unpack[MessageOptions]
    ) -> TurnResult:
        """One turn. A failure is in the result unless `check` is set, and the chat can go on after it."""
        _refuse_unknown(options, MessageOptions)
        async with self._one_turn:
            if self._closed:
                raise UsageError("This chat is closed. Start another.")
            attached = await to_thread.run_sync(_attached, options) if options else []
            self._chat.context.session.allow = allowed(options.get("allow") or ())
            self._chat.context = self._owner._callbacks.bind(
                self._chat.context, on_event, options.get("consent"), options.get("review")
            )
            result = await self._owner._do(lambda: self._chat.send(prompt, attached))
        if check and result.exception:
            raise result.exception
        return result

    async def stream(self, prompt: str, **options: Unpack[MessageOptions]) -> AsyncGenerator[Event]:
        """One turn's events. A failure is raised after the last, and closing the stream cancels the turn."""
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        turn = asyncio.create_task(self.send(prompt, check=True, on_event=events.put_nowait, **options))
        turn.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
        finally:
            await _stop([turn])
        turn.result()

    async def aclose(self) -> None:
        """Lets go of the chat's file, once the turn under way has ended."""
        async with self._one_turn:
            self._closed = True
            self._chat.close()
            self._owner._chats.discard(self._chat)


class AsyncToolkit:
    """Tools to offer a model, what to tell it about them, and the dispatcher for its calls."""

    def __init__(self, owner: AsyncCodexMCP, actions: dict[str, Action], instructions: str) -> None:
        mask = owner._invocation.secrets.mask_data
        self.definitions = [ToolDefinition(**deepcopy(mask(vars(each.definition)))) for each in actions.values()]
        self._session = replace(owner._session.branch(), exposure=Exposure())
        self.instructions = instructions
        self._owner = owner
        self._actions = actions

    async def call(self, name: str, arguments: dict[str, Any] | str) -> ActionResult:
        """Takes the arguments as data or as the model's JSON. Whatever the model got wrong is an error result."""
        owner = self._owner
        context = owner._context(self._session)
        return await owner._do(lambda: dispatch(owner._invocation, context, self._actions, name, arguments))


async def _stop(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancels each task once, and waits for its clean-up."""
    if running := [task for task in tasks if task.cancel()]:
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*running, return_exceptions=True)


def _json_arguments(args: Mapping[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(given := dict(args))
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"args must be a dict of JSON data: {error}.") from None
    return given


def _attached(options: MessageOptions) -> list[Attached]:
    paths, data = options.get("attach") or (), options.get("input")
    if not isinstance(data, str | bytes | None):
        raise UsageError(f"input must be str or bytes, not {type(data).__name__}. For a file, use attach.")
    files = [Attached.file(Path(path)) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    return files if data is None else [*files, Attached.piped(data)]


def _settings(config: StrPath | None, options: Options) -> Settings:
    folder = options.get("folder")
    return load_settings(
        config=Path(config) if config else None,
        folder=Path(folder) if folder else None,
        servers=options.get("servers"),
        model=options.get("model"),
        allow=options.get("allow") or (),
        no_confirmations=options.get("no_confirmations", False),
        limits=Field(options.get("limits") or {}, "The options", ("limits",)),
    )


def _refuse_unknown(given: Mapping[str, object], known: type) -> None:
    for name in given.keys() - known.__annotations__.keys():
        raise TypeError(f"There is no option {name!r}. The options are {', '.join(known.__annotations__)}.")
