"""Makes one snippet of several steps. It gives the result and the output of the last, whose comments it keeps."""

import ast
from collections.abc import Iterator
from keyword import iskeyword
from typing import Any, NoReturn

from codexmcp.cli.terminal.saving.guards import UNEXPECTED, with_failing_guards
from codexmcp.cli.terminal.saving.steps import WHOLE_JOB, Step
from codexmcp.core.errors import UsageError
from codexmcp.core.main_function import uncalled_main
from codexmcp.core.text import shorten
from codexmcp.runs.parameters import bytes_parameters, schema_of
from codexmcp.sandbox.language.functions import AWAITED
from codexmcp.sandbox.language.program import Program, prepare

_EARLIER_MAIN = "earlier_main"
_SILENCED = "from contextlib import redirect_stdout\nfrom io import StringIO\nwith redirect_stdout(StringIO()): pass"


def join(steps: list[Step]) -> Program:
    """Raises where the steps might do something else as one snippet than they did apart."""
    *earlier, last = steps
    ending = with_failing_guards(last, is_last=True)
    if not earlier:
        return prepare(ending, last.attempt.get("helpers"))
    programs = [step.program for step in steps]
    if any(each.awaited for each in programs) and any(
        not each.awaited and each.names_read & AWAITED for each in programs
    ):
        _refuse("some of them await their calls and others do not")
    if any(
        isinstance(node, ast.FunctionDef) and node.name == "answer" for each in programs for node in each.statements
    ):
        _refuse("one of them defines its own answer()")
    is_main_used = any("main" in each.names_read for each in programs)

    parts = []
    for step in earlier:
        tree = _as_earlier_step(step, is_main_used=is_main_used)
        if last.program.main:  # We call a `main` only if nothing else uses that name.
            _rename_main(tree)
        parts.append(f"# From run {step.run}\n{ast.unparse(tree)}")
    code = "\n\n".join([*parts, f"# From run {last.run}\n{ending}"])
    program = prepare(code, {name: text for step in steps for name, text in step.attempt.get("helpers", {}).items()})
    if program.problems:
        _refuse(f"together they break a rule ({program.problems[0].message.rstrip('.')})")
    if bool(program.main) != bool(last.program.main):
        _refuse("another main() would be called")
    return program


def _refuse(why: str) -> NoReturn:
    raise UsageError(f"That snippet needs earlier ones, and they cannot be joined: {why}. {WHOLE_JOB}.")


def _as_earlier_step(step: Step, *, is_main_used: bool) -> ast.Module:
    """Its code, changed so that it goes on to the next step, and prints nothing."""
    program, args = step.program, step.attempt["args"]
    tree = ast.parse(with_failing_guards(step, is_last=False))
    if main := uncalled_main(tree):
        if args and (main.args.posonlyargs or bytes_parameters(schema_of(program))):
            _refuse("an earlier main() takes bytes, or arguments by position only")
        if not is_main_used and (text := _answered(main.body[-1])):
            main.body[-1] = ast.Return(text)
        call = f"main({_keywords(args)})"
        tree.body += ast.parse(f"await {call}" if isinstance(main, ast.AsyncFunctionDef) else call).body
    _drop_result(tree.body)
    if ending := next(_early_exits(tree.body), None):
        _refuse(f"`{shorten(ast.unparse(ending), 60)}` in an earlier one could end the job early")
    if "print" in program.names_read or "stdout" in program.source or program.helpers:
        silenced: Any = ast.parse(_SILENCED)
        silenced.body[-1].body, tree.body = tree.body, silenced.body
    return tree


def _early_exits(statements: list[ast.stmt]) -> Iterator[ast.AST]:
    """Whatever in them could end the snippet: `return` outside a function, `answer()` and `exit()`."""
    pending: list[tuple[ast.AST, bool]] = [(statement, False) for statement in statements]
    for node, is_in_function in pending:
        match node:
            case ast.Raise(ast.Call(_, [ast.BinOp(ast.Constant(text))])) if text == UNEXPECTED:
                continue
            case ast.Return() if not is_in_function:
                yield node
            case ast.Name("SystemExit") | ast.Call(ast.Attribute(attr="exit") | ast.Name("answer" | "exit" | "quit")):
                yield node
        pending += [
            (child, is_in_function or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
            for child in ast.iter_child_nodes(node)
        ]


def _keywords(args: dict[str, Any]) -> str:
    if all(key.isidentifier() and not iskeyword(key) for key in args):
        return ", ".join(f"{key}={value!r}" for key, value in args.items())
    return f"**{args!r}"


def _answered(statement: ast.stmt) -> ast.expr | None:
    """The text, if the statement is `answer(text)`."""
    match statement:
        case ast.Expr(ast.Call(ast.Name("answer"), [text])) | ast.Return(ast.Call(ast.Name("answer"), [text])):
            return text
    return None


def _drop_result(body: list[ast.stmt]) -> None:
    """The closing `return` or `answer()` becomes a plain expression, which is still worked out for its effects."""
    match body[-1:]:
        case [ast.If(_, then, otherwise)]:
            _drop_result(then)
            _drop_result(otherwise)
        case [ast.Return(None)]:
            body[-1] = ast.Pass()
        case [ast.Return(ast.expr() as value) | ast.Expr(value)]:
            body[-1] = ast.Expr(_answered(body[-1]) or value)


def _rename_main(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        match node:
            case ast.Name("main"):
                node.id = _EARLIER_MAIN
            case ast.FunctionDef("main") | ast.AsyncFunctionDef("main") if node.col_offset == 0:
                node.name = _EARLIER_MAIN
