"""Finds what is wrong with a snippet, all at once and before it makes any call."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from codexmcp.catalog.catalog import Catalog, UnknownToolError
from codexmcp.catalog.scope import Scope
from codexmcp.core.concurrency import concurrently
from codexmcp.core.errors import CodexError, ToolError
from codexmcp.core.text import did_you_mean
from codexmcp.gate.arguments import ArgumentError, has_misspelling, schema_errors, unknown_names
from codexmcp.gate.schemas import describe
from codexmcp.runs.control_flow import conditional, guarded
from codexmcp.runs.unlocking import may_be_unlocked, may_precede
from codexmcp.sandbox.language.functions import FUNCTIONS
from codexmcp.sandbox.language.program import Program, place
from codexmcp.sandbox.language.signatures import misuse
from codexmcp.servers.tool import Tool

_MOST_SHOWN = 20
# The schema keywords whose verdict on a whole object cannot change with a value that is only known at run time.
_ABOUT_NAMES = ("required", "additionalProperties")


@dataclass(frozen=True, order=True)
class Finding:
    line: int
    message: str
    certain: bool = True
    """If not, it is a warning."""
    tool: str = field(default="", compare=False)
    is_unknown_tool: bool = field(default=False, compare=False)
    is_unchecked: bool = field(default=False, compare=False)
    """The tool's server gave no list to check the call against."""
    file: str = ""
    """A helper module's, or empty for the snippet."""

    @property
    def place(self) -> str:
        return place(self.line, self.file)

    def __str__(self) -> str:
        return f"{self.place}: {self.message}"


class CheckError(CodexError):
    def __init__(self, findings: Iterable[Finding], program: Program) -> None:
        sources, shown = {each.file: each.source.split("\n") for each in program.files}, list(findings)
        report = ["The snippet was refused before it made any call:"]
        for finding in shown[:_MOST_SHOWN]:
            quoted = sources[finding.file][finding.line - 1 : finding.line]
            report += [str(finding), *(f"    {text.strip()[:200]}" for text in quoted)]
        if len(shown) > _MOST_SHOWN:
            report.append(f"…and {len(shown) - _MOST_SHOWN} more.")
        super().__init__("\n".join(report))


@dataclass(frozen=True)
class ToolUse:
    """A call_mcp_tool whose tool is named by a literal."""

    node: ast.Call
    name: str
    arguments: ast.expr | None


def tool_uses(tree: ast.Module | None) -> list[ToolUse]:
    uses = []
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "call_mcp_tool":
            given = dict(zip(("name", "arguments"), node.args, strict=False))
            given |= {keyword.arg or "arguments": keyword.value for keyword in node.keywords}
            if isinstance(name := given.get("name"), ast.Constant) and isinstance(name.value, str):
                uses.append(ToolUse(node, name.value, given.get("arguments")))
    return uses


def sure_uses(tree: ast.Module | None) -> list[ToolUse]:
    """The calls that the snippet makes whatever its data, so that their servers can be started early."""
    uses = tool_uses(tree)
    maybe = conditional(tree) if tree and uses else set()
    return [use for use in uses if use.node not in maybe]


_IF_ADDED = "If an earlier call adds it, call it under `except ToolError`."


async def check(program: Program, scope: Scope, catalog: Catalog, *, live: bool = False) -> list[Finding]:
    """A `live` check asks the running servers. No run follows it, so it fails on what it could not check."""
    findings = [Finding(problem.line, problem.message, file=problem.file) for problem in program.problems]
    if program.tree and not program.tree.body:
        findings.append(Finding(1, "The snippet is empty."))
    findings += await _check_tools(program, scope, catalog, live)
    for each in program.files:
        found = list(_check_calls(each, program, live))
        if each.tree and each.undefined:
            found += await _check_names(each.tree, each.undefined, scope, catalog)
        findings += [replace(finding, file=each.file) for finding in found]
    return in_order(findings)


def in_order(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(set(findings), key=lambda finding: (finding.file, finding))


def _check_calls(file: Program, program: Program, live: bool) -> Iterator[Finding]:
    """Those that break their function's signature. They can never work, so a live check excuses none."""
    for call in file.calls:
        if fault := misuse(call):
            yield Finding(call.lineno, fault.message, live or call not in guarded(program.reachable, fault.error))


async def _check_tools(program: Program, scope: Scope, catalog: Catalog, live: bool) -> list[Finding]:
    files = {use: each.file for each in program.files for use in tool_uses(ast.Module([*each.statements], []))}
    if not (uses := list(files)):
        return []
    await catalog.listing(scope, {server.name for use in uses for server in scope.owners(use.name)})
    checked = await concurrently(lambda use: _check_use(use, scope, catalog, live), uses)
    if not any(checked):
        return []
    findings, tree = [], program.reachable
    handled = guarded(tree, "ToolError")
    # A snippet that lists tools may be choosing among the ones that exist.
    chosen = conditional(tree) if "list_mcp_tools" in program.names_read else set()
    for use, flaw in zip(uses, checked, strict=True):
        if not flaw:
            continue
        if flaw.is_unchecked and live:
            flaw = replace(flaw, message=not_checked(use.name, flaw.message), certain=True)
        elif flaw.is_unknown_tool and await _may_appear(use, tree, scope, catalog, live):
            said = f"There is no tool {use.name!r} yet. This call fails unless an earlier one adds it."
            flaw = replace(flaw, message=said, certain=False)
        elif use.node in handled or (flaw.is_unknown_tool and use.node in chosen):
            flaw = replace(flaw, certain=False)
        elif flaw.is_unknown_tool and use is not uses[0]:
            flaw = replace(flaw, message=f"{flaw.message} {_IF_ADDED}")
        findings.append(replace(flaw, file=files[use]))
    return findings


def not_checked(tool: str, why: object) -> str:
    return f"{tool} could not be checked: {why}"


def require_sound(findings: list[Finding], program: Program) -> list[Finding]:
    """Raises for the errors, and gives the warnings."""
    if errors := [finding for finding in findings if finding.certain]:
        raise CheckError(errors, program)
    return findings


async def _check_use(use: ToolUse, scope: Scope, catalog: Catalog, live: bool) -> Finding | None:
    try:
        tool = await catalog.find(scope, use.name, live=live)
    except ToolError as error:
        is_unknown = isinstance(error, UnknownToolError)
        return Finding(use.node.lineno, str(error), is_unknown, use.name, is_unknown, not is_unknown)
    known, unknown, complete = literal_arguments(use.arguments)
    given = {**known, **dict.fromkeys(unknown)}
    errors = [
        error
        for error in await schema_errors(tool, given)
        if (error.instance_path[0] in known if error.instance_path else complete)
        and (not unknown or not _is_conditional(error.schema_path))
        and (error.instance_path or not unknown or error.keyword in _ABOUT_NAMES)
    ]
    is_certain = bool(errors) or has_misspelling(tool, given)
    if is_certain and not live:
        return await _check_use(use, scope, catalog, live=True)
    if problems := describe(errors) + unknown_names(tool, given):
        return Finding(use.node.lineno, str(ArgumentError(tool, problems)), is_certain, use.name)
    return None


async def _may_appear(use: ToolUse, tree: ast.Module, scope: Scope, catalog: Catalog, live: bool) -> bool:
    """Whether an earlier call may add the tool. A `live` check is followed by no run that would settle the doubt."""
    names = {each.node: each.name for each in tool_uses(tree)}
    called = {names[node] for node in may_precede(tree, use.node, list(names))}
    listing = await catalog.listing(scope, {server.name for name in called for server in scope.owners(name)})
    earlier = [tool for tool in listing.flat() if tool.name in called]
    costs_nothing = not live and all(tool.read_only for tool in earlier)
    return any(
        may_be_unlocked(
            use.name.removeprefix(server.tool_prefix),
            [tool for tool in earlier if tool.server == server.name],
            listing.tools[server.name],
            costs_nothing=costs_nothing,
        )
        for server in scope.owners(use.name)
        if server.name in listing.tools and catalog.could_gain(scope, server, use.name)
    )


def _is_conditional(schema_path: list[str | int]) -> bool:
    return any(step in ("then", "else", "dependentSchemas") for step in schema_path)


def literal_arguments(node: ast.expr | None) -> tuple[dict[str, Any], list[str], bool]:
    """The arguments with literal values, the names of the rest, and whether those are all that there are."""
    if node is None:
        return {}, [], True
    if not isinstance(node, ast.Dict):
        return {}, [], False
    known: dict[str, Any] = {}
    unknown: list[str] = []
    complete = True
    for key, value in zip(node.keys, node.values, strict=True):
        if not (isinstance(key, ast.Constant) and isinstance(key.value, str) and key.value.isprintable()):
            # A ** or a computed key may override anything before it.
            known, unknown, complete = {}, [*unknown, *known], False
        elif _is_json(value):
            known[key.value] = ast.literal_eval(value)
        else:
            known.pop(key.value, None)
            unknown.append(key.value)
    return known, unknown, complete


def _is_json(node: ast.expr | None) -> bool:
    match node:
        case ast.Constant(str(text)):
            return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)
        case ast.Constant(int() | float() | None) | ast.UnaryOp(ast.USub(), ast.Constant(int() | float())):
            return True
        case ast.List(items) | ast.Tuple(items):
            return all(map(_is_json, items))
        case ast.Dict(keys, values):
            named = all(isinstance(key, ast.Constant) and isinstance(key.value, str) for key in keys)
            return named and all(map(_is_json, [*keys, *values]))
    return False


async def _check_names(
    tree: ast.Module, undefined: Iterable[tuple[str, int]], scope: Scope, catalog: Catalog
) -> list[Finding]:
    nodes = list(ast.walk(tree))
    handled = {(node.id, node.lineno) for node in guarded(tree, "NameError") if isinstance(node, ast.Name)}
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)}
    called = {node.func.id for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)}
    tools = (await catalog.listing(scope)).flat() if any(name in called for name, _ in undefined) else []
    return [
        Finding(line, _undefined(name, scope, tools, bound), (name, line) not in handled) for name, line in undefined
    ]


def _undefined(name: str, scope: Scope, tools: list[Tool], bound: set[str]) -> str:
    for tool in tools:
        if name in (spelling.replace("-", "_").replace(".", "_") for spelling in (tool.name, tool.bare_name)):
            return f"{name} is an MCP tool, not a function. Write call_mcp_tool({tool.name!r}, {{...}})."
    if name in scope.servers:
        return (
            f"{name} is a server, not an object. Write call_mcp_tool('{scope.servers[name].tool_prefix}TOOL', {{...}})."
        )
    if name == "args":
        return "'args' is not defined. Arguments arrive as the parameters of `def main(...)`."
    if name in ("true", "false", "null"):
        return f"{name!r} is not defined. Python spells them True, False and None."
    advice = did_you_mean(name, {*bound, *FUNCTIONS})
    return f"{name!r} is not defined.{advice or ' Import or assign it.'}"
