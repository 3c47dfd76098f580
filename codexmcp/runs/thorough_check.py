"""What `snippets check` finds: the live check, and the agents, snippets and tools for a model that a snippet names.

A run leaves those until it reaches them, since one that is missing now may be stored before then.
"""

import ast
from collections.abc import AsyncIterator, Iterator
from dataclasses import replace

from codexmcp.catalog.catalog import Catalog, UnknownToolError
from codexmcp.catalog.scope import Scope
from codexmcp.core.errors import ToolError, UsageError
from codexmcp.core.text import did_you_mean, matches, shorten
from codexmcp.runs.check import Finding, check, in_order, literal_arguments, not_checked
from codexmcp.runs.control_flow import guarded
from codexmcp.runs.parameters import check_arguments, schema_of
from codexmcp.sandbox.language.program import prepare
from codexmcp.sandbox.language.signatures import arguments_of, function_of, misuse
from codexmcp.store.library import Library, Snippet


async def check_thoroughly(snippet: Snippet, library: Library, scope: Scope, catalog: Catalog) -> list[Finding]:
    try:
        program = prepare(snippet.code, library.with_helpers(snippet).helpers)
    except UsageError as error:  # It costs only the snippets that import that helper.
        return [Finding(1, str(error))]
    findings, handled = await check(program, scope, catalog, live=True), guarded(program.reachable, "ToolError")
    for file, call in ((each.file, call) for each in program.files for call in each.calls if not misuse(call)):
        async for finding in _references(call, library, scope, catalog):
            findings.append(replace(finding, file=file, certain=finding.is_unchecked or call not in handled))
    return in_order(findings)


async def _references(call: ast.Call, library: Library, scope: Scope, catalog: Catalog) -> AsyncIterator[Finding]:
    match function_of(call), arguments_of(call):
        case "call_agent", {"name": ast.Constant(str(name))} if name not in scope.agents:
            allowed = shorten(", ".join(scope.agents), 300) or "none"
            advice = did_you_mean(name, scope.agents) or f" It may call: {allowed}."
            yield Finding(call.lineno, f"There is no agent {name!r} that {scope.agent!r} may call.{advice}")
        case "run_snippet", {"name": ast.Constant(str(name)), **rest}:
            try:
                is_spread = any(isinstance(node, ast.Starred) for node in call.args)
                is_spread |= any(keyword.arg is None for keyword in call.keywords)
                _require_runnable(library.get(name), rest.get("args", call if is_spread else None))
            except UsageError as error:
                yield Finding(call.lineno, f"run_snippet({name!r}): {error}")
        case "call_llm", {"tools": tools}:
            for glob in _strings(tools):
                try:
                    await _require_tools(glob, scope, catalog)
                except UnknownToolError as error:
                    yield Finding(call.lineno, str(error))
                except ToolError as error:
                    yield Finding(call.lineno, not_checked(glob, error), is_unchecked=True)


def _require_runnable(snippet: Snippet, args: ast.expr | None) -> None:
    program, (known, unknown, complete) = prepare(snippet.code), literal_arguments(args)
    if not program.tree:
        raise UsageError(str(program.problems[0]))
    if complete and not unknown:
        check_arguments(program, known)
        return
    schema, given = schema_of(program), {*known, *unknown}
    if schema.get("additionalProperties") is False:
        for name in sorted(given - schema["properties"].keys()):
            raise UsageError(f"It takes no argument {name!r}.{did_you_mean(name, schema['properties'])}")
    for name in sorted(set(schema.get("required", ())) - given) if complete else ():
        raise UsageError(f"It needs the argument {name!r}.")


def _strings(node: ast.expr) -> Iterator[str]:
    for item in node.elts if isinstance(node, ast.List | ast.Tuple | ast.Set) else [node]:
        if isinstance(item, ast.Constant) and isinstance(item.value, str):
            yield item.value


async def _require_tools(glob: str, scope: Scope, catalog: Catalog) -> None:
    servers = scope.owners(glob) or scope.servers.values()
    tools = [tool for server in servers for tool in await catalog.tools(scope, server, live=True)]
    if not any(matches([glob], tool.name, tool.bare_name) for tool in tools):
        await catalog.find(scope, glob, live=True)
