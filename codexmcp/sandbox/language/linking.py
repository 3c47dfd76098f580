"""Joins a snippet to the helper modules that it imports."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import replace

from codexmcp.core.helper_names import helper_file, is_helper
from codexmcp.core.text import did_you_mean
from codexmcp.sandbox.language.modules import no_such_module
from codexmcp.sandbox.language.program import Problem, Program
from codexmcp.sandbox.language.variables import names_bound

_SNIPPET = ""
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def link(snippet: Program, helpers: Mapping[str, Program]) -> Program:
    """The snippet with its helpers, their problems, and all that a worker must load for them."""
    files = {_SNIPPET: snippet, **helpers}
    reached = _Reach(files).statements
    problems = [
        replace(problem, file=program.file)
        for program in files.values()
        for problem in (*program.problems, *_missing(program, helpers))
    ]
    return replace(
        snippet,
        problems=tuple(problems),
        helpers={name: _narrowed(helper, reached) for name, helper in helpers.items()},
        names_read=frozenset().union(*(program.names_read for program in files.values())),
        modules=frozenset().union(*(program.modules for program in files.values())),
    )


def _missing(program: Program, helpers: Mapping[str, Program]) -> Iterator[Problem]:
    offered = {name: names_bound(helper.tree) for name, helper in helpers.items() if helper.tree}
    for line, module, name in program.needs:
        if module not in helpers:
            yield Problem(line, no_such_module(module))
        elif name and module in offered and name not in offered[module]:
            yield Problem(line, f"{helper_file(module)} has no {name!r}.{did_you_mean(name, offered[module])}")


def _narrowed(helper: Program, reached: set[ast.stmt]) -> Program:
    """A function that this snippet never uses may call a server that it does not have, which is no fault of its."""
    unused = [statement for statement in helper.statements if statement not in reached]
    lines = {line for statement in unused for line in range(statement.lineno, (statement.end_lineno or 0) + 1)}
    return replace(
        helper,
        statements=tuple(statement for statement in helper.statements if statement in reached),
        calls=tuple(call for call in helper.calls if call.lineno not in lines),
        undefined=tuple((name, line) for name, line in helper.undefined if line not in lines),
    )


class _Reach:
    """The top-level statements that may run: all but the functions and classes of helpers that nothing names."""

    def __init__(self, files: Mapping[str, Program]) -> None:
        self.statements: set[ast.stmt] = set()
        self._definitions: dict[tuple[str, str], list[ast.stmt]] = {}
        self._imported: dict[tuple[str, str], tuple[str, str]] = {}
        """The helper and the name in it, or "" for the helper itself, behind a name in a file."""
        self._pending: list[tuple[str, ast.stmt]] = []
        for file, program in files.items():
            for statement in program.statements:
                self._note_imports(file, statement)
                if file != _SNIPPET and isinstance(statement, _DEFINITIONS):
                    self._definitions.setdefault((file, statement.name), []).append(statement)
                else:
                    self._pending.append((file, statement))
        while self._pending:
            self._follow(*self._pending.pop())

    def _note_imports(self, file: str, statement: ast.stmt) -> None:
        for node in ast.walk(statement):
            match node:
                case ast.Import(aliases):
                    self._imported |= {(file, a.asname or a.name): (a.name, "") for a in aliases if is_helper(a.name)}
                case ast.ImportFrom(str(module), aliases) if is_helper(module):
                    self._imported |= {(file, a.asname or a.name): (module, a.name) for a in aliases}

    def _follow(self, file: str, statement: ast.stmt) -> None:
        self.statements.add(statement)
        for node in ast.walk(statement):
            match node:
                case ast.Name(name):
                    self._want((file, name))
                case ast.Attribute(ast.Name(name), member) if origin := self._imported.get((file, name)):
                    if not origin[1]:
                        self._want((origin[0], member))

    def _want(self, name: tuple[str, str] | None) -> None:
        seen = set()
        while name and name not in seen:  # Helpers may import a name from each other.
            seen.add(name)
            self._pending += [(name[0], statement) for statement in self._definitions.pop(name, ())]
            name = self._imported.get(name)
