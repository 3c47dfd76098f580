"""An agent's Python file: its tools, slash commands, state and hook. It runs in the host, so it needs trust."""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import cache, cached_property, partial
from hashlib import sha256
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from anyio import to_thread

from codexmcp.agent.decorators import MARK
from codexmcp.config.settings import ServerConfig
from codexmcp.core.errors import CodexError, UsageError, unwrap
from codexmcp.core.events import Emit, Event
from codexmcp.core.imports import import_quickly
from codexmcp.core.text import as_text
from codexmcp.gate.caller import Session, calling_session

if TYPE_CHECKING:
    from mcp.server import Server
    from pydantic import BaseModel

    from codexmcp.runs.context import Context

Function = Callable[..., Any]
_STATE = "state"


class Extension:
    def __init__(self, agent: str, path: Path, source: str) -> None:
        self._agent = agent
        self._path = path
        self._source = source
        self._digest = sha256(self._source.encode()).hexdigest()[:16]
        self.server = ServerConfig(agent, "in-process", args=(str(path), self._digest), build=self._build_server)

    @cached_property
    def _module(self) -> ModuleType:
        # Compiled from the text, never imported: a .pyc beside it is not covered by trust.
        module = sys.modules[f"codexmcp_agent_{self._digest}"] = ModuleType(f"codexmcp_agent_{self._digest}")
        module.__file__ = str(self._path)
        try:
            exec(compile(self._source, self._path, "exec"), vars(module))
        except Exception as error:
            raise UsageError(f"Cannot load the agent {self._agent!r}: {self._explain(error)}") from None
        return module

    def _marked(self, *marks: str) -> dict[str, Function]:
        return {name: each for name, each in vars(self._module).items() if getattr(each, MARK, None) in marks}

    @property
    def commands(self) -> dict[str, Function]:
        return {name.replace("_", "-"): function for name, function in self._marked("command").items()}

    def state(self, session: Session) -> Any:
        """The agent's data in this chat: new, or what was saved, checked against its `State` class."""
        kind, state = getattr(self._module, "State", None), session.states.get(self._agent, {})
        if kind is None:
            raise UsageError(f"{self._path} takes a `state` but defines no class State.")
        if not isinstance(state, kind):
            from pydantic import TypeAdapter, ValidationError

            try:
                state = session.states[self._agent] = TypeAdapter(kind).validate_python(state)
            except ValidationError as error:
                raise UsageError(f"The saved state does not fit State in {self._path}: {_flaws(error)}.") from None
        return state

    def hook(self, context: Context) -> Emit:
        """Passes each event on, and then to `on_event`. A hook that fails is reported and not called again."""
        on_event = getattr(self._module, "on_event", None)
        extra = self._state_for(on_event, context.session) if on_event else {}

        def emit(event: Event) -> None:
            nonlocal on_event
            context.span.emit(event)
            try:
                if on_event:
                    on_event(event, **extra)
            except Exception as error:
                on_event = None
                context.span.notify(f"The hook of agent {self._agent!r} failed: {self._explain(error)}")

        return emit

    async def call(self, function: Function, session: Session, arguments: dict[str, Any]) -> Any:
        """Calls a tool or a command with its arguments converted to their annotated types."""
        from pydantic import ValidationError

        try:
            given = dict(arguments_model(function).model_validate(arguments))
        except ValidationError as error:
            raise UsageError(f"Bad arguments for {function.__name__}: {_flaws(error)}.") from None
        given = {name.removeprefix("p_"): value for name, value in given.items()}
        given |= self._state_for(function, session)
        try:
            if inspect.iscoroutinefunction(function):
                return await function(**given)
            return await to_thread.run_sync(partial(function, **given), abandon_on_cancel=True)
        except Exception as error:
            raise CodexError(self._explain(error)) from None

    def _state_for(self, function: Function, session: Session) -> dict[str, Any]:
        return {_STATE: self.state(session)} if _STATE in inspect.signature(function).parameters else {}

    def _explain(self, error: Exception) -> str:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(self._path)
        ]
        cause = unwrap(error)
        return f"{type(cause).__name__}: {cause} ({self._path}{f', line {lines[-1]}' if lines else ''})"

    def _build_server(self) -> Server[Any]:
        import_quickly("mcp.server")
        from mcp import types
        from mcp.server import Server
        from pydantic_core import to_jsonable_python

        functions = self._marked("reads", "writes")
        tools = [
            types.Tool(
                name=name,
                description=inspect.getdoc(function) or "",
                input_schema=arguments_model(function).model_json_schema(),
                annotations=types.ToolAnnotations(read_only_hint=getattr(function, MARK) == "reads"),
            )
            for name, function in functions.items()
        ]

        async def list_tools(_: object, params: object) -> types.ListToolsResult:
            return types.ListToolsResult(tools=tools)

        async def call_tool(_: object, params: types.CallToolRequestParams) -> types.CallToolResult:
            try:
                value = await self.call(functions[params.name], calling_session.get(), params.arguments or {})
            except CodexError as error:
                return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
            data = to_jsonable_python(value, fallback=str)
            text = types.TextContent(text="" if data is None else as_text(data))
            return types.CallToolResult(content=[text], structured_content=None if isinstance(data, str) else data)

        return Server(self._agent, on_list_tools=list_tools, on_call_tool=call_tool)


def parameters_of(function: Function) -> list[inspect.Parameter]:
    """The ones that a caller gives."""
    return [each for each in inspect.signature(function, eval_str=True).parameters.values() if each.name != _STATE]


@cache
def arguments_model(function: Function) -> type[BaseModel]:
    from pydantic import ConfigDict, Field, create_model

    # Fields get a prefix, as a parameter may be named like one of BaseModel's own attributes.
    fields: dict[str, Any] = {
        f"p_{each.name}": (
            Any if each.annotation is each.empty else each.annotation,
            Field(... if each.default is each.empty else each.default, alias=each.name),
        )
        for each in parameters_of(function)
    }
    return create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)


def _flaws(error: Any) -> str:
    return "; ".join(f"{'.'.join(map(str, flaw['loc']))}: {flaw['msg']}" for flaw in error.errors())
