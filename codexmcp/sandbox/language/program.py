"""Turns source text into a checked program. Bad code becomes a list of problems; nothing here runs it."""

import __future__

import ast
import dis
import marshal
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from types import CodeType
from typing import Any

from codexmcp.core.helper_names import helper_file
from codexmcp.core.main_function import uncalled_main
from codexmcp.sandbox.language import names
from codexmcp.sandbox.language.functions import BLOCKING
from codexmcp.sandbox.language.policy import Policy, call, load
from codexmcp.sandbox.language.survey import Survey, TooComplexError

MAX_SOURCE_CHARS = 250_000


@dataclass(frozen=True)
class Problem:
    line: int
    message: str
    file: str = ""
    """A helper module's, or empty for the snippet."""

    def __str__(self) -> str:
        return f"{place(self.line, self.file)}: {self.message}"


def place(line: int, file: str) -> str:
    return f"line {line} of {file}" if file else f"line {line}"


@dataclass(frozen=True)
class Program:
    source: str
    tree: ast.Module | None = None
    """The snippet as written. It is shared between callers, so it must not be changed."""
    problems: tuple[Problem, ...] = ()
    undefined: tuple[tuple[str, int], ...] = ()
    """Global names that are read but never bound, each with the first line that reads it."""
    main: ast.FunctionDef | ast.AsyncFunctionDef | None = None
    """Set when the snippet defines main and leaves the call to us."""
    awaited: bool = False
    """Whether its calls are awaited rather than blocking."""
    names_read: frozenset[str] = frozenset()
    modules: frozenset[str] = frozenset()
    code: bytes = field(default=b"", repr=False)
    """Marshalled code that defines the function names.BODY. Empty if there are problems."""
    statements: tuple[ast.stmt, ...] = ()
    """At the top level. In a linked helper these, `calls` and `undefined` are only what its snippet may reach."""
    calls: tuple[ast.Call, ...] = ()
    """Of the functions that it is given."""
    needs: tuple[tuple[int, str, str], ...] = ()
    """The line, the helper module and the name in it, if any, of each that must exist."""
    file: str = ""
    """A helper module's, or empty for a snippet."""
    helpers: Mapping[str, Program] = field(default_factory=dict)

    @property
    def files(self) -> list[Program]:
        """Its helpers and then itself, which is the order that a worker is given them in."""
        return [*self.helpers.values(), self]

    @property
    def reachable(self) -> ast.Module:
        """The snippet, and what it uses of its helpers, as one tree."""
        return ast.Module([statement for file in self.files for statement in file.statements], [])

    def after(self, inherited: Collection[str]) -> Program:
        """As it is when it begins with variables of these names."""
        undefined = tuple(each for each in self.undefined if each[0] not in inherited)
        calls = tuple(call for call in self.calls if ast.unparse(call.func) not in inherited)
        return replace(self, undefined=undefined, calls=calls)


def prepare(source: str, helpers: Mapping[str, str] | None = None) -> Program:
    """`helpers` has the source of each helper module. Without it they are not looked for, and cannot be run."""
    program = _prepare_file(source)
    if helpers is None or not (helpers or program.needs):
        return program
    return _linked(source, tuple(helpers.items()))


@lru_cache(maxsize=32)
def _linked(source: str, helpers: tuple[tuple[str, str], ...]) -> Program:
    from codexmcp.sandbox.language.linking import link  # Only a snippet with helpers pays for loading it.

    compiled = {name: replace(_prepare_file(text, is_helper=True), file=helper_file(name)) for name, text in helpers}
    return link(_prepare_file(source), compiled)


def _prepare_file(source: str, *, is_helper: bool = False) -> Program:
    if len(source) > MAX_SOURCE_CHARS:
        advice = "Pass large data as an argument, or fetch it with a tool."
        return _refused(source, 1, f"The snippet is longer than {MAX_SOURCE_CHARS:,} characters. {advice}")
    return _prepare(source, is_helper)


def _refused(source: str, line: int, message: str) -> Program:
    return Program(source, problems=(Problem(line, message),))


@lru_cache(maxsize=32)
def _prepare(source: str, is_helper: bool) -> Program:
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as for "\d", which Python would print.
            return _compile(source, is_helper=is_helper)
    except SyntaxError as error:
        return _refused(source, *_syntax_problem(error))
    except ValueError:
        return _refused(source, 1, "The snippet holds a NUL or a lone surrogate. Write it as an escape.")
    except TooComplexError, RecursionError, MemoryError:
        return _refused(source, 1, "The snippet is too deeply nested or too complex to compile. Split it into steps.")


def _syntax_problem(error: SyntaxError) -> tuple[int, str]:
    return error.lineno or 1, f"{type(error).__name__}: {error.msg}"


def _compile(source: str, *, is_helper: bool) -> Program:
    tree = ast.parse(source, names.FILENAME)
    survey = Survey(tree)
    main = None if is_helper else uncalled_main(tree)
    policy = _SnippetPolicy(survey)
    guarded = policy.visit(ast.parse(source, names.FILENAME))
    # An import cannot be awaited, so the top level of a helper is never a coroutine.
    wrapped = _as_function(guarded, survey, call_main=main is not None, is_async=survey.awaited and not is_helper)
    problems = survey.problems + policy.problems
    unbound: dict[str, int] = {}
    code = None
    try:
        flags = __future__.annotations.compiler_flag if survey.lazy_annotations else 0
        code = compile(wrapped, names.FILENAME, "exec", flags, dont_inherit=True, optimize=0)
        unbound = _unbound_names(code, survey)
    except SyntaxError as error:
        problems.append(_syntax_problem(error))
    for name in unbound.keys() & names.REFUSED_BUILTINS:
        problems.append((unbound.pop(name), f"{name} is not available in a snippet. {names.REFUSED_BUILTINS[name]}"))
    return Program(
        source,
        tree,
        problems=tuple(Problem(*problem) for problem in sorted(set(problems))),
        undefined=tuple(sorted(unbound.items(), key=lambda item: item[::-1])),
        main=main,
        awaited=survey.awaited,
        names_read=frozenset(read.id for read in survey.reads),
        modules=frozenset(survey.modules),
        code=b"" if problems else marshal.dumps(code),
        statements=tuple(tree.body),
        calls=tuple(survey.calls),
        needs=tuple(survey.needs),
    )


class _SnippetPolicy(Policy):
    """The policy, and what it takes to run a module's statements as a function's."""

    def __init__(self, survey: Survey) -> None:
        super().__init__({name for name, times in survey.parameters.items() if times == survey.bindings[name]})
        self._survey = survey

    def visit_Await(self, node: ast.Await) -> Any:
        if self._survey.is_injected(node.value, BLOCKING):
            return self.visit(node.value)
        return super().visit_Await(node)

    def visit_Call(self, node: Any) -> Any:
        self.node_contents_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id == "answer":  # It is a common name for a variable, too.
            node.func = ast.copy_location(call(names.ANSWER_OR, node.func), node.func)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if node.module == "__future__" or (node.module, node.names[0].name) == (names.TYPED_MODULE, "*"):
            return ast.copy_location(ast.Pass(), node)
        return super().visit_ImportFrom(node)

    def visit_AnnAssign(self, node: Any) -> Any:
        if self._scope.node is None:
            node.simple = 0  # A name that is declared global may carry only this kind of annotation.
        return self.node_contents_visit(node)


def _return_last_expression(body: list[ast.stmt]) -> None:
    match body[-1:]:
        case [ast.Expr(value) as last]:
            body[-1] = ast.copy_location(ast.Return(value), last)
        case [ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), guarded)]:
            _return_last_expression(guarded)


def _as_function(tree: ast.Module, survey: Survey, *, call_main: bool, is_async: bool) -> ast.Module:
    """The statements as one function, so that return and await work, with every name still global."""
    docstring = ast.Assign([ast.Name("__doc__", ast.Store())], ast.Constant(ast.get_docstring(tree, clean=False)))
    if call_main:
        last = ast.Return(call(names.CALL_MAIN, load("main")))
        tree.body.append(ast.copy_location(last, ast.Pass(lineno=0, end_lineno=0, col_offset=0, end_col_offset=0)))
    else:
        _return_last_expression(tree.body)
    module = ast.parse("async def _(): pass" if is_async else "def _(): pass")
    function: Any = module.body[0]
    function.name = names.BODY
    function.body = [ast.Global(["__doc__", *survey.bindings, *sorted(survey.typed_imports)]), docstring, *tree.body]
    return ast.fix_missing_locations(module)


def _code_objects(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_objects(constant)


def _unbound_names(code: CodeType, survey: Survey) -> dict[str, int]:
    """Read from the compiled code, where Python has already settled which names are global."""
    wanted = {read.id for read in survey.reads} - names.PROVIDED - names.RESERVED_VARIABLES - survey.starred
    first_reads: dict[str, int] = {}
    bound = set()
    for inner in _code_objects(code):
        if wanted.isdisjoint(inner.co_names):
            continue
        instructions = [step for step in dis.get_instructions(inner) if step.opcode in dis.hasname]
        class_names = {step.argval for step in instructions if step.opname == "STORE_NAME"}
        for step in instructions:
            name = step.argval
            if step.opname == "STORE_GLOBAL":
                bound.add(name)
            elif step.opname == "LOAD_GLOBAL" or (step.opname == "LOAD_NAME" and name not in class_names):
                line = (step.positions and step.positions.lineno) or 1
                if name in wanted and line not in survey.optional_lines:
                    first_reads[name] = min(line, first_reads.get(name, line))
    return {name: line for name, line in first_reads.items() if name not in bound}
