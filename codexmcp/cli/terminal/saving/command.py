"""Stores the snippet, unless it needs something that only the chat has."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from codexmcp.agent.chat import OneOff
from codexmcp.cli.terminal.saving.cron_line import cron_line
from codexmcp.cli.terminal.saving.guards import UNEXPECTED
from codexmcp.cli.terminal.saving.joining import join
from codexmcp.cli.terminal.saving.steps import needed_steps, readable_steps
from codexmcp.core.errors import UsageError
from codexmcp.core.text import shorten
from codexmcp.gate.media import holds_marker
from codexmcp.runs.parameters import check_names
from codexmcp.runtime import Invocation
from codexmcp.sandbox.language.program import Program, prepare
from codexmcp.store.library import Library, docstring_of

_STAND_ALONE = "Ask for one that stands alone. It can take data as a parameter, which `run --input KEY=FILE` fills."


@dataclass(frozen=True)
class SavedJob:
    reference: str
    code: str
    earlier_steps: int
    """How many were joined to the last snippet."""
    line: str
    variables: list[str]
    """Those that the line needs and does not set, as their values may be secret."""

    @property
    def has_guards(self) -> bool:
        return UNEXPECTED in self.code


async def save(
    invocation: Invocation, one_off: OneOff, name: str, config: str | None, other_runs: set[str]
) -> SavedJob:
    """`other_runs` are those whose calls the snippet may be counting on."""
    steps = needed_steps(invocation, one_off.run, other_runs)
    program, last = join(steps), steps[-1].attempt
    nodes = list(_nodes(invocation.library, program, set()))
    for entry in (each for each in steps[-1].history.entries().values() if each.is_left_out):
        raise UsageError(
            f"You left out a call to {entry.name}, which a job would make. Ask for a snippet that leaves it out itself."
        )
    if any(isinstance(node, ast.Name) and node.id == "result_of" for node in nodes):
        raise UsageError(f"That snippet uses result_of, which works only in this chat. {_STAND_ALONE}")
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    if any(map(holds_marker, [*texts, json.dumps(last["args"])])):
        raise UsageError(f"That snippet holds the marker of media that only this chat has. {_STAND_ALONE}")
    if name in invocation.library.file_names():
        raise UsageError(f"The name {name!r} is taken by a snippet file. Choose another name.")

    calls = [call for step in steps for call in step.calls]
    line, variables = await cron_line(invocation, f"{name}@1", program, nodes, last, calls, config)
    invocation.library.store.add(name, program.source, docstring_of(last["code"]) or shorten(one_off.prompt, 200))
    return SavedJob(f"{name}@1", program.source, len(steps) - 1, line, variables)


async def already_stored(invocation: Invocation, name: str, agent: str, config: str | None, runs: set[str]) -> SavedJob:
    """For a snippet that the model stored. Its latest run among `runs`, if it has had one, gives the arguments."""
    snippet = invocation.library.with_helpers(invocation.library.get_stored(name))
    program, reference = prepare(snippet.code, snippet.helpers), f"{snippet.name}@{snippet.revision}"
    tried = (
        step
        for step in readable_steps(invocation, runs)
        if step.attempt["code"] == snippet.code and step.history.end.get("status") == "completed"
    )
    latest = max(tried, key=lambda step: step.attempt["time"], default=None)
    attempt, calls = (latest.attempt, latest.calls) if latest else ({"agent": agent, "args": {}}, [])
    try:
        check_names(program, attempt["args"])
    except UsageError as error:
        raise UsageError(f"{error} Ask for {snippet.name} to be run once, and the line will have them.") from None
    nodes = list(_nodes(invocation.library, program, set()))
    line, variables = await cron_line(invocation, reference, program, nodes, attempt, calls, config)
    return SavedJob(reference, snippet.code, 0, line, variables)


def _nodes(library: Library, program: Program, seen: set[str]) -> Iterator[ast.AST]:
    """Of the program, and of the snippets that it runs by name."""
    for node in ast.walk(program.reachable):
        yield node
        match node:
            case ast.Call(ast.Name("run_snippet"), [ast.Constant(str(name)), *_]) if name not in seen:
                seen.add(name)
                with suppress(UsageError):
                    snippet = library.with_helpers(library.get(name))
                    yield from _nodes(library, prepare(snippet.code, snippet.helpers), seen)
