"""The eight meta-tools."""

import json
from typing import Any

from codexmcp.agent import prompts
from codexmcp.agent.actions import Action, Observation
from codexmcp.agent.discovery import PAGE, Discovery, snippet_line
from codexmcp.errors import CodexError, DeclinedError, ToolError, UsageError
from codexmcp.gate import audit
from codexmcp.gate.context import Context
from codexmcp.gate.gate import Gate
from codexmcp.models.messages import ToolDefinition
from codexmcp.runs.attempt import RunResult
from codexmcp.runs.check import require_sound
from codexmcp.runs.replay import Resume
from codexmcp.runs.report import preview, side_effects
from codexmcp.runs.runner import STDOUT_SUFFIX, Runner
from codexmcp.sandbox.host import SnippetError
from codexmcp.sandbox.program import prepare
from codexmcp.servers.tool import Tool
from codexmcp.store.library import Library, Snippet, replace_once
from codexmcp.text import as_text, compact_json

Arguments = dict[str, Any]
_MOST_RESULTS = 100


class MetaTools:
    def __init__(self, gate: Gate, runner: Runner, library: Library, discovery: Discovery) -> None:
        self._gate = gate
        self._runner = runner
        self._library = library
        self._discovery = discovery

    def actions(self) -> dict[str, Action]:
        return {
            name: Action(ToolDefinition(name, spec.pop("description"), {"type": "object", **spec}), getattr(self, name))
            for name, spec in json.loads(prompts.read("meta_tools.json")).items()
        }

    async def list_mcp_tools(self, context: Context, given: Arguments) -> Observation:
        limit = min(_at_least(1, given, "limit", PAGE), _MOST_RESULTS)
        offset = _at_least(0, given, "offset", 0)
        return Observation(
            data=await self._discovery.page(context, given.get("query"), given.get("server"), limit, offset)
        )

    async def get_mcp_tool_details(self, context: Context, given: Arguments) -> Observation:
        parts, failures = [], 0
        for name in given["names"][:_MOST_RESULTS]:
            try:
                found = await self._discovery.details(context.scope, name)
            except ToolError as error:
                parts.append(str(error))
                failures += 1
                continue
            output = compact_json(found["output_schema"]) if found["output_schema"] else found["learned_shape"]
            parts.append(
                f"{name} ({'read-only' if found['read_only'] else 'needs consent'})\n{found['description']}\n"
                f"input: {compact_json(found['input_schema'])}\noutput: {output or 'not seen yet, probably str'}"
            )
        rest = "In a snippet, get_mcp_tool_details(names) gives all of it as data."
        text, note = self._preview(context, "\n\n".join(parts), rest)
        return Observation(data=text, advice=note or "", is_error=failures == len(parts))

    async def new_mcp_snippet(self, context: Context, given: Arguments) -> Observation:
        name = given["name"]
        if name in self._library.file_names():
            raise UsageError(f"The name {name!r} is taken by a snippet file. Choose another name.")
        warnings = await self._check_for_storing(context, given["code"])
        self._library.store.add(name, given["code"], given["description"])
        return Observation(f"Stored {name}@1.", warnings)

    async def read_mcp_snippet(self, context: Context, given: Arguments) -> Observation:
        snippet = self._library.get(given["name"])
        lines = snippet.code.removesuffix("\n").split("\n")
        first = _at_least(1, given, "start_line", 1)
        if first > len(lines):
            raise UsageError(f"{snippet.name} has only {len(lines)} lines.")
        wanted = lines[first - 1 : first - 1 + _at_least(1, given, "num_lines", len(lines))]
        numbered = "\n".join(f"{number}\t{line}" for number, line in enumerate(wanted, first))
        text, note = self._preview(context, numbered, "Read the rest with start_line and num_lines.")
        revision = f"@{snippet.revision}" if snippet.revision else f" ({snippet.source}, read-only)"
        return Observation(f"{snippet.name}{revision}, {len(lines)} lines", text, note or "")

    async def edit_mcp_snippet(self, context: Context, given: Arguments) -> Observation:
        snippet = self._library.get_stored(given["name"])
        if ("old" in given) != ("new" in given) or given.keys() == {"name"}:
            raise UsageError("Give old and new together, or a description.")
        code = replace_once(snippet.code, given["old"], given["new"]) if "old" in given else snippet.code
        warnings = await self._check_for_storing(context, code)
        await self._require_consent(context, snippet, "edit_mcp_snippet", given)
        revision = self._library.revise(snippet, code, given.get("description", snippet.description))
        return Observation(f"Stored {snippet.name}@{revision}.", warnings)

    async def delete_mcp_snippet(self, context: Context, given: Arguments) -> Observation:
        snippet = self._library.get_stored(given["name"])
        _refuse_in_dry_run(context)
        await self._require_consent(context, snippet, "delete_mcp_snippet", given)
        self._library.delete(snippet)
        return Observation(f"Deleted {snippet.name}. The user can undo that with `codexmcp snippets restore`.")

    async def preview_all_mcp_snippets(self, context: Context, given: Arguments) -> Observation:
        snippets = self._discovery.snippets(context, given.get("query"))
        lines, room = [], context.budget.limits.output_chars
        for snippet in snippets:
            if (room := room - len(line := snippet_line(snippet)) - 1) < 0:
                break
            lines.append(line)
        more = f"{len(snippets) - len(lines)} more: give a query." if len(lines) < len(snippets) else ""
        return Observation("" if snippets else "No snippet matches.", "\n".join(lines), more)

    async def execute_mcp_snippet(self, context: Context, given: Arguments) -> Observation:
        name, code, run = given.get("name"), given.get("code"), given.get("resume")
        if name and code:
            raise UsageError("Give name or code, not both. To keep code, use new_mcp_snippet.")
        if run and run not in context.session.runs:
            raise UsageError(f"No run of this chat has the id {run!r}.")
        snippet = self._library.get(name) if name else Snippet.one_off(code) if code else None
        result = await self._runner.run(context, snippet, given.get("args"), Resume(run) if run else None)
        return await self.report(context, result)

    async def report(self, context: Context, result: RunResult) -> Observation:
        if result.run is None:
            return Observation(f"Error: {result.error}", is_error=True)
        declined = isinstance(result.exception, DeclinedError)
        outputs = [
            ("printed", result.stdout.removesuffix("\n"), f"result_of({result.run + STDOUT_SUFFIX!r})"),
            ("result", result.result, f"result_of({result.run!r})"),
            ("error", None if declined else result.error, ""),
        ]
        outputs = [output for output in outputs if output[1] is not None and (output[1] != "" or output[0] == "result")]
        data, advice, room = {}, [], context.budget.limits.output_chars
        # The shortest goes first, so that what it leaves of its share goes to the others.
        for index, (label, value, source) in enumerate(sorted(outputs, key=lambda output: len(as_text(output[1])))):
            rest = f"In a snippet, {source} gives all of it." if source else ""
            data[label], note = preview(value, room // (len(outputs) - index), self._gate.secrets, rest)
            room -= len(data[label])
            advice += [note] if note else []
        labelled = len(outputs) > 1
        lines = [f"{label}:\n{data[label]}" if labelled else data[label] for label, _, _ in outputs]
        failed = result.status != "completed"
        if failed:
            lines += side_effects(result) + await self._shapes_seen(context, result)
            if result.writes("ok", "replayed", "unknown"):
                advice.append(
                    f"To go on without repeating them, execute the whole corrected code with resume={result.run!r}."
                )
        elif errors := result.writes("error", "unknown", "blocked"):
            advice.append(f"{len(errors)} of its writes failed or went unanswered; the snippet caught the errors.")
        heading = f"Run {result.run} {'stopped at a limit' if result.status == 'limit' else result.status}"
        heading += f": {result.error}" if declined else "." if lines else " with no output."
        return Observation(heading, "\n".join(lines), "\n".join(advice), failed, result.result)

    async def _shapes_seen(self, context: Context, result: RunResult) -> list[str]:
        """A wrong guess at a result is the commonest failure, and this saves the request that would look at one."""
        if not isinstance(result.exception, SnippetError):
            return []
        names = {call["tool"]: None for call in reversed(result.calls) if call["outcome"] == "ok"}
        lines = []
        for name in [name for name in names if context.scope.owners(name)][:3]:
            try:
                tool = await self._gate.catalog.find(context.scope, name)
            except ToolError:
                continue
            lines.append(f"{name} gave: {self._discovery.returns(context.scope, tool)}")
        return lines

    async def _check_for_storing(self, context: Context, code: str) -> str:
        _refuse_in_dry_run(context)
        program = prepare(code)
        return "\n".join(
            f"Warning, {each}" for each in require_sound(await self._runner.check(context, program), program)
        )

    async def _require_consent(self, context: Context, snippet: Snippet, action: str, given: Arguments) -> None:
        if not snippet.in_use:
            return
        why = f"would change {snippet.name!r}, which a job may depend on"
        try:
            await self._gate.consent.require(context, snippet.name, Tool(action, "snippets", action), given, why)
        except CodexError:
            self._gate.audit.add(context, "decline", action, audit.EXCESSIVE_AGENCY, outcome="declined")
            raise
        self._gate.audit.add(context, "call", action, argument_keys=list(given), outcome="ok")

    def _preview(self, context: Context, text: str, rest: str) -> tuple[str, str | None]:
        return preview(text, context.budget.limits.output_chars, self._gate.secrets, rest)


def _at_least(least: int, given: Arguments, name: str, default: int) -> int:
    if (value := int(given.get(name, default))) < least:
        raise UsageError(f"{name} must be at least {least}.")
    return value


def _refuse_in_dry_run(context: Context) -> None:
    if context.dry_run:
        raise UsageError("This is a dry run, so stored snippets cannot be changed.")
