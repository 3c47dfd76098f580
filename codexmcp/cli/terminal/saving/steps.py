"""Which of a chat's earlier snippets the last one needs. A job starts clean, so without them it would fail, or quietly
give another result.

Any step that holds a variable may change its value in place, so steps that share one are taken together.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from codexmcp.config.settings import DEFAULT_SERVER
from codexmcp.core.errors import CodexError, UsageError
from codexmcp.core.storage import Record
from codexmcp.runs.history import History
from codexmcp.runtime import Invocation
from codexmcp.sandbox.language.program import Program, prepare
from codexmcp.sandbox.language.variables import names_bound, names_inherited

WHOLE_JOB = "Ask for one snippet that does the whole job"
_SETS_UP = "(?i)log_?[io]n|sign_?in|auth|connect|session|select|switch|navigate|__(use|open|set|cd|chdir|change)"
"""Tools that change what a server remembers are often marked read-only."""
_LOGS_IN = "(?i)__(log_?[io]n|sign_?in|authenticate|connect)$"
"""The only writes of an earlier step that a job may repeat. _SETS_UP would let in open_issue and set_price."""
_MODULE_STATE = {"decimal": r"[gs]etcontext\(", "random": r"\bseed\("}
_RUN_LATER = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Step:
    """A run of the chat, as its journal has it."""

    run: str
    history: History

    @property
    def attempt(self) -> Record:
        return self.history.attempts[-1]

    @property
    def program(self) -> Program:
        return prepare(self.attempt["code"], self.attempt.get("helpers"))

    @property
    def calls(self) -> list[Record]:
        """Those that it made, or tried to."""
        return [call for call in self.history.calls.values() if call["outcome"] not in ("blocked", "declined")]


def needed_steps(invocation: Invocation, last_run: str, other_runs: set[str]) -> list[Step]:
    """The oldest first, ending with the last run. Raises if they cannot stand for the chat.

    `other_runs` are those whose calls the last one may be counting on.
    """
    lineage = invocation.runner.variables.get(last_run).lineage()
    steps = [Step(each.run, invocation.journals.read(each.run)) for each in lineage]
    inherited = [each.before.read_by(each.program) if each.before else set() for each in lineage]
    links = [*_variable_links(steps, inherited), *_module_links(steps)]
    others = {step.run: step for step in readable_steps(invocation, other_runs - {each.run for each in steps})}
    others |= {step.run: step for step in steps if step.run in other_runs}

    needed = steps[-1:]
    while True:
        chosen = set(needed)
        chosen.update(step for link in links if not chosen.isdisjoint(link) for step in link)
        if len(chosen) == len(needed):
            left_out = [step for step in others.values() if step not in chosen]
            if not (found := _call_counted_on(invocation, needed, left_out)):
                break
            step, call = found
            if step not in steps or _is_lasting_write(call):  # A step that failed is not among them.
                raise UsageError(
                    f"That snippet may need the earlier call to {call['tool']}, which a job would not make. "
                    f"{WHOLE_JOB}, or add --alone if it does not."
                )
            chosen.add(step)
        needed = [step for step in steps if step in chosen]

    if write := next((call for step in needed[:-1] for call in step.calls if _is_lasting_write(call)), None):
        raise UsageError(
            f"That snippet may need an earlier one that called {write['tool']}, and a job would repeat that write "
            f"on every run. {WHOLE_JOB}."
        )
    return needed


def readable_steps(invocation: Invocation, runs: set[str]) -> Iterator[Step]:
    for run in runs:
        with suppress(CodexError):
            yield Step(run, invocation.journals.read(run))


def _variable_links(steps: list[Step], inherited: list[set[str]]) -> Iterator[tuple[Step, Step]]:
    trees = [ast.Module(list(step.program.statements), []) for step in steps]
    bound = list(map(names_bound, trees))
    for at, step in enumerate(steps):
        for name in inherited[at]:
            for earlier in (each for each in reversed(range(at)) if name in bound[each]):
                yield step, steps[earlier]
                if _always_binds(trees[earlier], name):
                    break
        used_later = _names_in_functions(trees[at])
        yield from ((step, steps[later]) for later in range(at + 1, len(steps)) if used_later & bound[later])


def _always_binds(tree: ast.Module, name: str) -> bool:
    """If so, what earlier snippets bound to the name is gone by its end."""
    return name not in names_inherited(ast.Module([*tree.body, ast.Expr(ast.Name(name))], []))


def _names_in_functions(tree: ast.Module) -> set[str]:
    """The globals that its functions read or set. They get whatever a later snippet has bound to those names."""
    functions = [node for node in ast.walk(tree) if isinstance(node, _RUN_LATER)]
    statements = [node if isinstance(node, ast.stmt) else ast.Expr(node) for node in functions]
    declared = {name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names}
    return declared.union(*(names_inherited(ast.Module([statement], [])) for statement in statements))


def _module_links(steps: list[Step]) -> Iterator[tuple[Step, Step]]:
    """A helper module keeps its variables from step to step, and so does a module that a step has set up."""
    for at, step in enumerate(steps):
        program = step.program
        for earlier in steps[:at]:
            if program.helpers.keys() & earlier.program.helpers.keys() or any(
                module in program.modules
                and re.search(setter, earlier.program.source)
                and not re.search(setter, program.source)
                for module, setter in _MODULE_STATE.items()
            ):
                yield step, earlier


def _call_counted_on(invocation: Invocation, needed: list[Step], left_out: list[Step]) -> tuple[Step, Record] | None:
    """The latest call that may have changed a server which the needed steps used afterwards, and that they lack."""
    for step in sorted(left_out, key=lambda each: each.attempt["time"], reverse=True):
        began = step.history.attempts[0]["time"]
        later = [call for each in needed if each.attempt["time"] > began for call in each.calls if call.get("server")]
        servers = {call["server"][0] for call in later}
        servers -= {DEFAULT_SERVER} - invocation.settings.servers.keys()  # It remembers nothing but what is on disk.
        # A login stands in for an earlier one only if it comes first.
        made_anyway = {call["tool"] for call in later if not _sets_up(call)}
        made_anyway |= {call["tool"] for call in takewhile(_sets_up, later)}
        for call in step.calls:
            is_related = call.get("server") and call["server"][0] in servers and call["tool"] not in made_anyway
            if is_related and call["outcome"] == "ok" and (call.get("writes") or _sets_up(call)):
                return step, call
    return None


def _sets_up(call: Record) -> bool:
    return re.search(_SETS_UP, call["tool"]) is not None


def _is_lasting_write(call: Record) -> bool:
    return bool(call.get("writes")) and not re.search(_LOGS_IN, call["tool"])
