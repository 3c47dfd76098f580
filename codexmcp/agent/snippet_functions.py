"""What the host does for each function that a snippet calls. sandbox/language/functions.py has their signatures."""

import re
from base64 import b64decode
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from anyio import to_thread

from codexmcp.agent.discovery import Discovery
from codexmcp.core.errors import BadCallError, ToolError, UsageError
from codexmcp.core.text import shorten
from codexmcp.gate.gate import Gate
from codexmcp.gate.inputs import PIPED, Content
from codexmcp.runs.context import Context
from codexmcp.runs.journal import Journals
from codexmcp.runs.result import STDOUT_SUFFIX
from codexmcp.runs.runner import Runner
from codexmcp.runs.steps import Step, TaskStep, WorkerStep
from codexmcp.runs.tool_step import ToolStep
from codexmcp.sandbox.host import Request
from codexmcp.sandbox.language.functions import AWAITED

if TYPE_CHECKING:
    from codexmcp.agent.call_llm import CallLlm
    from codexmcp.agent.roster import Roster

# How an awaited function is journalled. Any other is a TaskStep, whose result a resume gives back whole.
_STEPS: dict[str, type[Step]] = {"call_llm": Step, "run_snippet": WorkerStep}
# The answers to these do not change and may be large, but for a job's state, which is journalled by itself.
_NOT_JOURNALLED = ("result_of", "attach", "bytes_of", "job_state")


class SnippetFunctions:
    def __init__(
        self,
        gate: Gate,
        runner: Runner,
        journals: Journals,
        discovery: Discovery,
        roster: Callable[[], Roster],
        call_llm: Callable[[], CallLlm],
    ) -> None:
        """The last two are made when a snippet first needs a model."""
        self._gate = gate
        self._runner = runner
        self._journals = journals
        self._discovery = discovery
        self._roster = roster
        self._call_llm = call_llm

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

    async def call_llm(self, context: Context, **given: Any) -> Any:
        return await self._call_llm()(context, **given)

    async def call_agent(self, context: Context, name: str, task: str) -> str:
        return await self._roster().delegate(context, name, task)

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
        context.step.attempt.output.attached[marker := context.session.media.marker(mime_type.lower(), data)] = None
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
