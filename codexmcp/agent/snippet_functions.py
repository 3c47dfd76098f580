"""What the host does for each function that a snippet calls. sandbox/language/functions.py has their signatures."""

import re
from base64 import b64decode
from contextlib import suppress
from functools import partial
from typing import Any

from anyio import to_thread

from codexmcp.agent import prompts
from codexmcp.agent.actions import Action, Observation, observe
from codexmcp.agent.conversation import Conversation
from codexmcp.agent.direct import direct_actions, function_name
from codexmcp.agent.discovery import Discovery
from codexmcp.agent.loop import Loop, TurnSpec
from codexmcp.agent.roster import Roster
from codexmcp.agent.structured import Structure
from codexmcp.catalog.catalog import Catalog
from codexmcp.config.settings import Settings
from codexmcp.core.errors import BadCallError, ModelError, ToolError, UsageError
from codexmcp.core.text import matches, shorten
from codexmcp.gate.gate import Gate
from codexmcp.gate.inputs import PIPED, Content
from codexmcp.gate.media import Media
from codexmcp.models.messages import Message, ToolDefinition
from codexmcp.models.options import searches_web
from codexmcp.runs.context import Context
from codexmcp.runs.journal import Journals
from codexmcp.runs.result import STDOUT_SUFFIX
from codexmcp.runs.runner import Runner
from codexmcp.runs.steps import CallbackStep, Step, TaskStep, WorkerStep
from codexmcp.runs.tool_step import ToolStep
from codexmcp.sandbox.host import Request
from codexmcp.sandbox.language.functions import AWAITED
from codexmcp.servers.tool import Tool

# How an awaited function is journalled. Any other is a TaskStep, whose result a resume gives back whole.
_STEPS: dict[str, type[Step]] = {"call_llm": Step, "run_snippet": WorkerStep}
# The answers to these do not change and may be large, but for a job's state, which is journalled by itself.
_NOT_JOURNALLED = ("result_of", "attach", "bytes_of", "job_state")


class SnippetFunctions:
    def __init__(
        self,
        settings: Settings,
        gate: Gate,
        catalog: Catalog,
        runner: Runner,
        journals: Journals,
        loop: Loop,
        roster: Roster,
        discovery: Discovery,
    ) -> None:
        self._settings = settings
        self._gate = gate
        self._catalog = catalog
        self._runner = runner
        self._journals = journals
        self._loop = loop
        self._roster = roster
        self._discovery = discovery

    async def answer(self, context: Context, request: Request) -> Any:
        """Calls the gate for call_mcp_tool, and for any other function the method of its name."""
        assert context.step
        name, given = request.function, request.checked_arguments()
        if name == "call_mcp_tool":  # The gate journals it.
            async with ToolStep.under(context.step, given["name"], given["arguments"]) as request.tag:
                return await self._gate.call(context, given["name"], given["arguments"], request.tag, raw=given["raw"])
        method = partial(getattr(self, name), **given, **{"request": request} if name == "call_llm" else {})
        if name not in AWAITED:
            ask = partial(method, context)
            return await (ask() if name in _NOT_JOURNALLED else context.step.look_up(name, given, ask))
        # Journals know a call by these, and one with no options is the same call in any of them.
        identity = {key: value for key, value in given.items() if key != "options" or value}
        async with _STEPS.get(name, TaskStep).under(context.step, name, identity) as request.tag:
            value = await context.at(request.tag, method)
        if name == "call_agent":  # A resume gives back its answer without showing what the agent read.
            context.session.exposure.steer_unseen()
        return value

    async def call_agent(self, context: Context, name: str, task: str) -> str:
        return await self._roster.delegate(context, name, task)

    async def run_snippet(self, context: Context, name: str, args: dict[str, Any] | None) -> Any:
        return await self._runner.run_nested(context, name, args or {})

    async def result_of(self, context: Context, run_id: str) -> Any:
        if run_id.startswith((PIPED, "@")):
            return _input(context, run_id)
        context.session.exposure.note_data()
        run = run_id.removesuffix(STDOUT_SUFFIX)
        if run not in context.session.runs:
            raise BadCallError(f"result_of: no earlier run of this chat has the id {run_id!r}.")
        try:
            output = await to_thread.run_sync(self._journals.output, run, abandon_on_cancel=True)
        except UsageError as error:
            raise ToolError(str(error)) from None
        if run != run_id:
            return output.get("stdout", "")
        return output.get("stdout") or None if output.get("result") is None else output["result"]

    async def job_state(self, context: Context) -> dict[str, Any]:
        assert isinstance(context.step, WorkerStep)
        context.session.exposure.note_data()
        return await context.step.job_state()

    async def attach(self, context: Context, data: str, mime_type: str) -> str:
        assert context.step
        if not re.fullmatch(r"[\w.+-]{1,40}/[\w.+-]{1,100}", mime_type, re.ASCII):
            raise BadCallError(f"attach: {shorten(mime_type, 80)!r} is not a MIME type, such as 'image/png'.")
        try:
            b64decode(data := "".join(data.split()), validate=True)
        except ValueError:
            raise BadCallError("attach: data must be bytes, or a string of base64. For text, use .encode().") from None
        context.step.attempt.attached[marker := context.session.media.marker(mime_type.lower(), data)] = None
        return marker

    async def bytes_of(self, context: Context, marker: str) -> bytes:
        match context.session.media.named_in(marker):
            case [attachment]:
                with suppress(ValueError):
                    return b64decode(attachment.data)
                raise ToolError("bytes_of: its tool gave data that is not base64.", kind="tool")
            case []:
                raise BadCallError(f"bytes_of: {shorten(marker, 80)!r} holds no marker of media that are still kept.")
        raise BadCallError("bytes_of: the text holds several markers. Pass one.")

    async def list_mcp_tools(
        self, context: Context, query: str | None, server: str | None, limit: int | None, offset: int | None
    ) -> list[dict[str, Any]]:
        if min(limit or 0, offset or 0) < 0:
            raise BadCallError("list_mcp_tools: limit and offset cannot be negative.")
        found = await self._discovery.find(context.scope, query, server)
        for problem in found.listing.problems.values():
            context.span.notify(problem)
        if not query and not server:
            return [{"name": name, "tools": len(tools)} for name, tools in found.listing.tools.items()]
        return [self._discovery.entry(context.scope, tool) for tool in found.tools[offset:][:limit]]

    async def get_mcp_tool_details(self, context: Context, names: list[Any] | str) -> list[dict[str, Any]]:
        wanted = [names] if isinstance(names, str) else names
        return [await self._discovery.details(context.scope, str(name)) for name in wanted]

    async def call_llm(
        self,
        context: Context,
        request: Request,
        prompt: str | list[Any],
        system: str | None,
        schema: dict[str, Any] | bool | None,
        tools: list[Any] | None,
        model: str | None,
        max_steps: int | None,
        stop_on: str | None,
        options: dict[str, Any] | None,
    ) -> Any:
        systems, earlier, text = _messages(prompt, context.session.media)
        if max_steps is not None and max_steps < 1:
            raise BadCallError("call_llm: max_steps must be at least 1.")
        llm = self._settings.llm
        is_by_model = context.step and context.step.attempt.is_by_model
        if is_by_model and model and model not in (llm.model, llm.code_model) and searches_web(model):
            raise BadCallError(
                f"call_llm: {shorten(model, 80)!r} searches the web, which could carry data away. Use another model, "
                "unless the user configures this one or gives it to an agent."
            )
        actions = await self._actions(context, request, tools or [])
        most_steps = self._settings.limits.max_steps
        spec = TurnSpec(
            "llm",
            model or llm.code_model or self._roster.default_model,
            "\n\n".join(filter(None, [system, *systems, prompts.read("untrusted.md") if actions else ""])),
            min(max_steps or most_steps, most_steps),
            actions,
            None if schema is None else Structure(schema),
            _stop_on(stop_on, actions),
            options=options or {},
            chose_steps=max_steps is not None and max_steps <= most_steps,
        )
        try:
            return await self._loop.turn(context, spec, Conversation(earlier), text)
        except ModelError as error:
            raise ToolError(f"call_llm failed: {error}", kind="model") from None

    async def _actions(self, context: Context, request: Request, tools: list[Any]) -> dict[str, Action]:
        actions: dict[str, Action] = {}
        for entry in tools:
            if isinstance(entry, str):
                actions |= direct_actions(self._gate, await self._matching(context, entry))
            elif not isinstance(entry, dict):
                raise BadCallError("call_llm: tools takes tool names, globs and functions made with def.")
            elif (name := function_name(entry["name"])) in actions:
                raise BadCallError(f"call_llm: two of the tools are named {name!r}.")
            else:
                definition = ToolDefinition(name, entry["description"], entry["parameters"])
                actions[name] = Action(definition, partial(_call_back, request, name, entry["ref"]))
        return actions

    async def _matching(self, context: Context, glob: str) -> list[Tool]:
        assert context.step
        scope, found = context.scope, list[Tool]()

        async def names() -> list[tuple[str, bool | None]]:
            listing = await self._catalog.listing(scope, [server.name for server in scope.owners(glob)] or None)
            found.extend(tool for tool in listing.flat() if matches([glob], tool.name, tool.bare_name))
            found.extend([] if found else [await self._catalog.find(scope, glob)])
            return [(tool.name, tool.read_only) for tool in found]

        # A replay with no servers has only the names, and needs no more.
        recorded = await context.step.look_up("tools", glob, names)
        return found or [Tool(name, "", name, read_only=read_only) for name, read_only in recorded]


async def _call_back(request: Request, name: str, ref: int, context: Context, arguments: dict[str, Any]) -> Observation:
    async def in_worker(beneath: Context) -> Any:
        assert isinstance(beneath.step, CallbackStep)
        async with beneath.step.in_worker():
            return await request.call_back(ref, arguments, beneath.step)

    return observe(context, await context.once(CallbackStep, name, arguments, in_worker))


def _input(context: Context, name: str) -> Content:
    assert context.step
    named = context.session.inputs.of(context.step.attempt.outermost.id)
    if name in named:
        return named[name]
    advice = (
        f"There is {shorten(', '.join(map(repr, named)), 400)}."
        if named
        else "Only a chat has what was piped into it or attached. A job takes a parameter, as `run --input KEY=FILE`."
    )
    raise BadCallError(f"result_of: there is no input {shorten(name, 200)!r}. {advice}")


def _messages(prompt: str | list[Any], media: Media) -> tuple[list[str], list[Message], str]:
    """The system messages, the conversation so far, and the user's last message."""
    systems, messages = [], []
    for entry in [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt:
        match entry:
            case {"role": "system" | "developer", "content": str(text)}:
                systems.append(text)
            case {"role": "user" | "assistant" as role, "content": str(text)}:
                messages.append(Message(role, text, attachments=media.named_in(text) if role == "user" else ()))
            case _:
                raise BadCallError(
                    'call_llm: each message is {"role": "system", "user" or "assistant", "content": str}.'
                )
    if not messages or messages[-1].role != "user":
        raise BadCallError("call_llm: the last message must be the user's.")
    return systems, messages[:-1], messages[-1].text


def _stop_on(name: str | None, actions: dict[str, Action]) -> str | None:
    if name is None:
        return None
    if function_name(name) not in actions:
        raise BadCallError(
            f"call_llm: stop_on is {name!r}, which is not among its tools ({', '.join(actions) or 'none'})."
        )
    return function_name(name)
