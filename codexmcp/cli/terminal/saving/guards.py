"""A model returns data early to look at it before going on. A job has no model, so there that must fail."""

import ast
from collections.abc import Iterable, Iterator

from codexmcp.cli.terminal.saving.steps import Step

UNEXPECTED = "The job stopped at data that it did not expect: "


def with_failing_guards(step: Step, *, is_last: bool) -> str:
    """Its code. Only a run that got to its answer() shows that each `return` is a guard, and that none fired."""
    program = step.program
    if not step.history.output.get("answered"):
        return program.source
    statements = [*program.statements, *(program.main.body if program.main else ())]
    lines = program.source.encode().splitlines(keepends=True)  # Python counts columns in bytes.
    for guard in sorted(_returns(statements), key=lambda node: (node.lineno, node.col_offset), reverse=True):
        if _is_guard(guard.value, is_last=is_last):
            value = ast.unparse(guard.value) if guard.value else "None"
            failure = f"raise SystemExit({UNEXPECTED!r} + repr({value})[:1000])".encode()
            first, last = guard.lineno - 1, (guard.end_lineno or guard.lineno) - 1
            lines[first : last + 1] = [lines[first][: guard.col_offset] + failure + lines[last][guard.end_col_offset :]]
    return b"".join(lines).decode()


def _is_guard(value: ast.expr | None, *, is_last: bool) -> bool:
    """The last step may end the job with a message, such as that there is nothing to do."""
    match value:
        case ast.Call(ast.Name("answer")):
            return False
        case None | ast.Constant() | ast.JoinedStr():
            return not is_last
    return True


def _returns(nodes: Iterable[ast.AST]) -> Iterator[ast.Return]:
    for node in nodes:
        if isinstance(node, ast.Return):
            yield node
        elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _returns(ast.iter_child_nodes(node))
