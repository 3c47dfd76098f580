"""The eight meta-tools. A model is sent each one's description, and a schema that is made from its parameters."""

import inspect
import re
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from textwrap import dedent
from types import UnionType
from typing import Any, get_origin

from codexmcp.agent.actions import Action, Effect, Observation
from codexmcp.agent.discovery import PAGE, Discovery, snippet_line
from codexmcp.agent.run_report import report
from codexmcp.catalog.recent import RecentTools
from codexmcp.core.errors import CodexError, LimitError, ToolError, UsageError
from codexmcp.core.text import compact_json
from codexmcp.gate import audit
from codexmcp.gate.consent import Consent
from codexmcp.gate.urls import hosts_in_code
from codexmcp.models.messages import ToolDefinition
from codexmcp.runs.check import require_sound
from codexmcp.runs.context import Context
from codexmcp.runs.decisions import Resume
from codexmcp.runs.report import preview
from codexmcp.runs.result import RunResult
from codexmcp.runs.runner import Runner
from codexmcp.runs.steps import TaskStep
from codexmcp.runs.variables import VariablesLostError
from codexmcp.sandbox.language.program import prepare
from codexmcp.servers.tool import Tool
from codexmcp.store.library import Library, Snippet, replace_once

_MOST_RESULTS = 100
_A_SERVERS_PAGE = 20
_EXECUTE = "execute_mcp_snippet"
_VARIABLES_LOST = "The variables of earlier snippets are lost, so define or fetch them again."
_SCHEMAS: dict[type, dict[str, Any]] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    list: {"type": "array", "items": {"type": "string"}},
    dict: {"type": "object"},
}
_DECLARED: list[tuple[ToolDefinition, Effect]] = []


def _meta_tool[Method: Callable[..., Awaitable[Any]]](
    effect: Effect, description: str, **notes: dict[str, Any]
) -> Callable[[Method], Method]:
    """`notes` adds to a parameter's schema. One that changes the store gives text, and any other an Observation."""

    def declare(method: Method) -> Method:
        parameters = list(inspect.signature(method).parameters.values())[2:]
        properties = {each.name: _schema_of(each.annotation) | notes.get(each.name, {}) for each in parameters}
        required = [each.name for each in parameters if each.default is each.empty]
        schema = {"type": "object", "properties": properties, **({"required": required} if required else {})}
        _DECLARED.append((ToolDefinition(method.__name__, description, schema), effect))
        return method

    return declare


def _schema_of(annotation: Any) -> dict[str, Any]:
    kind = annotation.__args__[0] if isinstance(annotation, UnionType) else annotation
    return _SCHEMAS[get_origin(kind) or kind]


class MetaTools:
    def __init__(
        self,
        runner: Runner,
        library: Library,
        discovery: Discovery,
        consent: Consent,
        log: audit.AuditLog,
        recent: RecentTools,
    ) -> None:
        self._runner = runner
        self._library = library
        self._discovery = discovery
        self._consent = consent
        self._audit = log
        self._recent = recent
        self.actions = {
            definition.name: Action(
                definition, partial(self._use, definition.name, effect), is_step=True, is_lenient=True, effect=effect
            )
            for definition, effect in _DECLARED
        }
        self.agents_actions = self.actions | {_EXECUTE: _without_after(self.actions[_EXECUTE])}
        """For our own agents, whose variables last without their asking."""

    async def _use(self, name: str, effect: Effect, context: Context, given: dict[str, Any]) -> Observation:
        method: Callable[[Context], Awaitable[Any]] = partial(getattr(self, name), **given)
        if effect not in ("adds to the store", "changes the store"):
            seen: Observation = await method(context)
            return seen
        # A change to the store is a side effect: a dry run refuses it, and a resume does not repeat it.
        if context.step and context.step.attempt.dry_run:
            raise UsageError("This is a dry run, so stored snippets cannot be changed.")
        said, _, warnings = (await context.once(TaskStep, name, given, method)).partition("\n")
        return Observation(said, warnings)

    @_meta_tool(
        "reads servers",
        "Search tools and stored snippets by keywords. With no query, lists servers or a server's tools.",
        limit={"default": PAGE},
    )
    async def list_mcp_tools(
        self, context: Context, query: str = "", server: str = "", limit: int | None = None, offset: int = 0
    ) -> Observation:
        if limit is None:
            limit = _A_SERVERS_PAGE if server and not query else PAGE
        limit, offset = min(_at_least(1, "limit", limit), _MOST_RESULTS), _at_least(0, "offset", offset)
        return Observation(data=await self._discovery.page(context, query, server, limit, offset))

    @_meta_tool("reads servers", "Full descriptions and schemas.")
    async def get_mcp_tool_details(self, context: Context, names: list[str]) -> Observation:
        parts, failures = [], 0
        for name in names[:_MOST_RESULTS]:
            try:
                found = await self._discovery.details(context.scope, name)
            except ToolError as error:
                parts.append(str(error))
                failures += 1
                continue
            output = found["learned_shape"] or (found["output_schema"] and compact_json(found["output_schema"]))
            parts.append(
                f"{name} ({'read-only' if found['read_only'] else 'needs consent'})\n{found['description']}\n"
                f"input: {compact_json(found['input_schema'])}\noutput: {output or 'not seen yet, probably str'}"
            )
        rest = "In a snippet, get_mcp_tool_details(names) gives all of it as data."
        text, note = preview("\n\n".join(parts), context.budget.limits.output_chars, rest)
        return Observation(data=text, advice=note or "", is_error=failures == len(parts))

    @_meta_tool("adds to the store", "Store a snippet, without running it.")
    async def new_mcp_snippet(self, context: Context, name: str, description: str, code: str) -> str:
        if name in self._library.file_names():
            raise UsageError(f"The name {name!r} is taken by a snippet file. Choose another name.")
        warnings = await self._check_for_storing(context, code := _unwrapped(code))
        self._library.store.add(name, code, description)
        how = f"`codexmcp run {name}`, with `--allow TOOL` for each tool that needs consent"
        return f"Stored {name}@1. A shell or cron runs it as {how}.\n{warnings}"

    @_meta_tool("reads the store", "A stored snippet's code.")
    async def read_mcp_snippet(
        self, context: Context, name: str, start_line: int = 1, num_lines: int | None = None
    ) -> Observation:
        snippet = self._library.get(name)
        context.session.exposure.note_data()
        lines = snippet.code.removesuffix("\n").split("\n")
        first = _at_least(1, "start_line", start_line)
        if first > len(lines):
            raise UsageError(f"{snippet.name} has only {len(lines)} lines.")
        wanted = lines[first - 1 :][: None if num_lines is None else _at_least(1, "num_lines", num_lines)]
        numbered = "\n".join(f"{number}\t{line}" for number, line in enumerate(wanted, first))
        text, note = preview(
            numbered, context.budget.limits.output_chars, "Read the rest with start_line and num_lines."
        )
        revision = f"@{snippet.revision}" if snippet.revision else f" ({snippet.source}, read-only)"
        return Observation(f"{snippet.name}{revision}, {len(lines)} lines", text, note or "")

    @_meta_tool(
        "changes the store",
        "In a stored snippet, replace old (must be unique) with new, or set its description.",
    )
    async def edit_mcp_snippet(
        self,
        context: Context,
        name: str,
        old: str | None = None,
        new: str | None = None,
        description: str | None = None,
    ) -> str:
        snippet = self._library.get_stored(name)
        if (old is None) != (new is None) or (old is None and description is None):
            raise UsageError("Give old and new together, or a description.")
        code = snippet.code if old is None or new is None else replace_once(snippet.code, old, new)
        warnings = await self._check_for_storing(context, code)
        await self._require_consent(context, snippet, "edit_mcp_snippet", old=old, new=new, description=description)
        revision = self._library.revise(snippet, code, snippet.description if description is None else description)
        return f"Stored {snippet.name}@{revision}.\n{warnings}"

    @_meta_tool(
        "runs code",
        "Run one-off Python code, or a stored snippet by name. args go to main. "
        "resume: the id of a failed run to continue.",
    )
    async def execute_mcp_snippet(
        self,
        context: Context,
        code: str = "",
        name: str = "",
        args: dict[str, Any] | None = None,
        resume: str = "",
        after: str = "",
    ) -> Observation:
        if name and code and name in self._library.names():  # Otherwise the name is only a label.
            raise UsageError("Give name or code, not both. To keep code, use new_mcp_snippet.")
        for run in {resume, after} - {"", *context.session.runs}:
            raise UsageError(f"No run of this chat has the id {run!r}.")
        if after and name and not code:
            raise UsageError("A stored snippet always starts clean, so it cannot take after.")
        snippet = Snippet.one_off(_unwrapped(code)) if code else self._library.get(name) if name else None
        if snippet and name and not code and not snippet.revision:  # A file, which no model has stored.
            context.session.exposure.name(hosts_in_code(snippet.code))
        run_it = partial(self._runner.run, context, snippet, args, Resume.of(resume))
        if context.session.last_runs is None or context.step or (name and not code):
            result, note = await run_it(before=self._runner.variables.get(after) if after else None), ""
        else:
            result, note = await self._with_chats_variables(context.session.last_runs, context.scope.agent, run_it)
        self._recent.note(call["tool"] for call in reversed(result.calls) if call["outcome"] == "ok")
        seen = await report(context, self._discovery, result)
        return replace(seen, advice=f"{seen.advice}\n{note}".strip())

    async def _with_chats_variables(
        self, last_runs: dict[str, str], agent: str, run: Callable[..., Awaitable[RunResult]]
    ) -> tuple[RunResult, str]:
        """The result, and what the model must know if variables were lost."""
        before, note = None, ""
        try:
            before = self._runner.variables.get(last_runs[agent]) if agent in last_runs else None
        except CodexError:
            del last_runs[agent]
            note = _VARIABLES_LOST
        result = await run(before=before, keeps_variables=True)
        is_full = isinstance(result.exception, LimitError) and result.exception.key == "memory_mb"
        if before and (is_full or isinstance(result.exception, VariablesLostError)):
            last_runs.pop(agent, None)
            return result, _VARIABLES_LOST * is_full
        if result.status == "completed" and last_runs.get(agent) != (before and before.run):
            note = "Its variables were not kept, as a snippet of another task ran beside it."
        elif result.run and result.status == "completed":
            last_runs[agent] = result.run
            if before and result.after != before.run:
                note = "It went on from the variables that it first had. Those that were defined since are lost."
        return result, note

    @_meta_tool("reads the store", "List stored snippets.")
    async def preview_all_mcp_snippets(self, context: Context, query: str = "") -> Observation:
        snippets = self._discovery.snippets(context, query)
        lines, room = [], context.budget.limits.output_chars
        for snippet in snippets:
            if (room := room - len(line := snippet_line(snippet)) - 1) < 0:
                break
            lines.append(line)
        more = f"{len(snippets) - len(lines)} more: give a query." if len(lines) < len(snippets) else ""
        return Observation("" if snippets else "No snippet matches.", "\n".join(lines), more)

    @_meta_tool("changes the store", "Delete a stored snippet.")
    async def delete_mcp_snippet(self, context: Context, name: str) -> str:
        snippet = self._library.get_stored(name)
        await self._require_consent(context, snippet, "delete_mcp_snippet")
        self._library.delete(snippet)
        return f"Deleted {snippet.name}. The user can undo that with `codexmcp snippets restore`."

    async def _check_for_storing(self, context: Context, code: str) -> str:
        program = prepare(code, self._library.with_helpers(Snippet.one_off(code)).helpers)
        findings = require_sound(await self._runner.check(context, program), program)
        return "\n".join(f"Warning, {each}" for each in findings)

    async def _require_consent(self, context: Context, snippet: Snippet, action: str, **changes: str | None) -> None:
        if not snippet.in_use:
            return
        given = {"name": snippet.name} | {key: value for key, value in changes.items() if value is not None}
        why = f"would change {snippet.name!r}, which a job may depend on"
        try:
            await self._consent.require(context, snippet.name, Tool(action, "snippets", action), given, why)
        except CodexError:
            self._audit.add(context, "decline", action, audit.EXCESSIVE_AGENCY, outcome="declined")
            raise
        self._audit.add(context, "call", action, argument_keys=list(given), outcome="ok")


def _without_after(action: Action) -> Action:
    schema = deepcopy(action.definition.parameters)
    del schema["properties"]["after"]
    return replace(action, definition=replace(action.definition, parameters=schema))


def _unwrapped(code: str) -> str:
    """Without a Markdown fence or a margin, neither of which Python could parse."""
    if prepare(code).tree:
        return code
    fenced = re.fullmatch(r"\s*(`{3,}|~{3,})[\w ]*\r?\n(.*)", code, re.DOTALL)
    return dedent(fenced[2].rstrip().removesuffix(fenced[1]) if fenced else code)


def _at_least(least: int, name: str, value: float) -> int:
    if value < least:
        raise UsageError(f"{name} must be at least {least}.")
    return int(value)  # JSON Schema counts 2.0 as an integer.
