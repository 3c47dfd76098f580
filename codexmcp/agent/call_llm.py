"""A snippet's call_llm: one turn of the loop, with the tools and the schema that the snippet chose."""

from functools import partial
from typing import Any

from codexmcp.agent import prompts
from codexmcp.agent.actions import Action, Observation, observe
from codexmcp.agent.conversation import Conversation
from codexmcp.agent.direct import direct_actions, function_name
from codexmcp.agent.loop import Loop, TurnSpec
from codexmcp.agent.roster import Roster
from codexmcp.agent.structured import Structure
from codexmcp.catalog.catalog import Catalog
from codexmcp.config.settings import Settings
from codexmcp.core.errors import BadCallError, ModelError, ToolError
from codexmcp.core.text import matches, shorten
from codexmcp.gate.gate import Gate
from codexmcp.gate.media import Media
from codexmcp.models.messages import Message, ToolDefinition
from codexmcp.models.options import searches_web
from codexmcp.runs.context import Context
from codexmcp.runs.steps import CallbackStep
from codexmcp.sandbox.host import Request
from codexmcp.servers.tool import Tool


class CallLlm:
    def __init__(self, settings: Settings, gate: Gate, catalog: Catalog, loop: Loop, roster: Roster) -> None:
        self._settings = settings
        self._gate = gate
        self._catalog = catalog
        self._loop = loop
        self._roster = roster

    async def __call__(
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
