"""One pass over a snippet as written: its size, its names, its imports and its calling style."""

import ast
from collections import Counter
from collections.abc import Container

from codexmcp.core.helper_names import is_helper
from codexmcp.sandbox.language import libraries, modules, names
from codexmcp.sandbox.language.functions import AWAITED, SIGNATURES
from codexmcp.sandbox.language.policy import catches

_MAX_DEPTH = 200
_MAX_WORK = 100_000
"""Roughly the number of syntax nodes that the compiler has to handle."""
_FOLDING_WORK = 50  # The compiler may expand a product of constants to some kilobytes.
_FOLDABLE = (ast.Constant, ast.BinOp, ast.UnaryOp, ast.Tuple)
_ASYNC = (ast.Await, ast.AsyncFunctionDef, ast.AsyncFor, ast.AsyncWith)
_COROUTINE_METHODS = names.words("send throw close __await__ asend athrow aclose __anext__ __aiter__")
_EXITS = (ast.Return, ast.Break, ast.Continue)


class TooComplexError(Exception):
    """Compiling the snippet would tie up the host."""


def _work(node: ast.AST) -> int:
    match node:
        case ast.BinOp(left, ast.Mult(), right) if isinstance(left, _FOLDABLE) and isinstance(right, _FOLDABLE):
            return _FOLDING_WORK
        # Compiling these takes time that grows with the square of their size.
        case ast.match_case():
            return sum(1 for _ in ast.walk(node.pattern)) ** 2 // 10 + 1
        case ast.Call() | ast.ClassDef():
            return len(node.keywords) ** 2 // 500 + 1
    return 0 if isinstance(node, ast.expr_context) else 1


class Survey:
    def __init__(self, tree: ast.Module) -> None:
        self.problems: list[tuple[int, str]] = []
        self.bindings: Counter[str] = Counter()
        """How often each name is bound, in any scope."""
        self.parameters: Counter[str] = Counter()
        self.reads: list[ast.Name] = []
        self.modules: set[str] = set()
        self.starred: set[str] = set()
        """The names that `import *` brings."""
        self.optional_lines: set[int] = set()
        """Lines whose failure to find a module or name the snippet handles itself."""
        self.typed_imports: set[str] = set()
        """What it takes from codexmcp.snippet, which does not make a name its own."""
        self.needs: list[tuple[int, str, str]] = []
        """The line, the helper module and the name in it, if any, of each that must exist."""
        self.awaited = False
        self._calls: list[ast.Call] = []
        self._helpers: dict[str, str] = {}
        self._attributes_set: set[str] = set()
        self.lazy_annotations = False
        self._aliases: dict[str, str] = {}
        self._imports: list[ast.Import | ast.ImportFrom] = []
        self._attributes: list[ast.Attribute] = []
        self._used_at_once: list[ast.expr] = []
        self._coroutines = {n.name for n in tree.body if isinstance(n, ast.AsyncFunctionDef) and not n.decorator_list}
        self._walk(tree)
        for statement in self._imports:
            self._check_import(statement)
        self._check_module_attributes()
        self._check_awaits()
        self.calls = [call for call in self._calls if self.is_injected(call, SIGNATURES)]

    def is_injected(self, node: ast.expr, functions: Container[str]) -> bool:
        """Whether the node calls one of these functions, and the snippet has nothing of its own by that name."""
        called = node.func if isinstance(node, ast.Call) else None
        return isinstance(called, ast.Name) and called.id in functions and called.id not in self.bindings

    def _walk(self, tree: ast.Module) -> None:
        work = 0
        stack: list[tuple[ast.AST, int, int]] = [(tree, 0, 1)]
        while stack:
            node, depth, copies = stack.pop()
            work += copies * _work(node)
            if depth > _MAX_DEPTH or work > _MAX_WORK:
                raise TooComplexError
            self._note(node)
            if isinstance(node, ast.ImportFrom) and node.module == names.TYPED_MODULE:
                continue
            stack += [(child, depth + 1, copies) for child in ast.iter_child_nodes(node)]
            if isinstance(node, ast.Try | ast.TryStar) and node.finalbody:
                # The compiler repeats a finally block for each way out, so nested ones grow exponentially.
                inside = list(ast.walk(node))
                work += len(inside)
                repeated = copies * (2 + sum(isinstance(part, _EXITS) for part in inside))
                stack[-len(node.finalbody) :] = [(child, depth + 1, repeated) for child in node.finalbody]

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                self.reads.append(node)
                self.awaited |= name == "asyncio"
            case ast.Name(id=name) | ast.MatchMapping(rest=str(name)):
                self.bindings[name] += 1
            case ast.Attribute(ctx=ast.Load()):
                self._attributes.append(node)
                if implied := libraries.IMPLIED_BY.get(node.attr):
                    self.modules.add(implied)
                if node.attr not in _COROUTINE_METHODS:
                    self._used_at_once.append(node.value)
            case ast.Attribute():
                self._attributes_set.add(node.attr)
            case ast.Call():
                self._calls.append(node)
            case ast.Expr(value=value) | ast.Subscript(value=value) | ast.For(iter=value) | ast.If(test=value):
                self._used_at_once.append(value)
            case ast.Import() | ast.ImportFrom():
                self._imports.append(node)
            case ast.alias():
                self.bindings[node.asname or node.name.partition(".")[0]] += 1
            case ast.arg():
                self.bindings[node.arg] += 1
                self.parameters[node.arg] += 1
            case ast.comprehension():
                self.awaited |= bool(node.is_async)
            case ast.Try() if catches(node, "ImportError", "ModuleNotFoundError", "NameError", "AttributeError"):
                self.optional_lines.update(range(node.lineno, (node.body[-1].end_lineno or 0) + 1))
            case _:
                self.awaited |= isinstance(node, _ASYNC)
                if isinstance(defined := getattr(node, "name", None), str):
                    self.bindings[defined] += 1

    def _missing(self, node: ast.stmt | ast.expr, message: str) -> None:
        if node.lineno not in self.optional_lines:
            self.problems.append((node.lineno, message))

    def _use(self, node: ast.stmt | ast.expr, module: str) -> bool:
        """Whether it is a module whose names we choose."""
        if library := libraries.library_of(module):
            if library in libraries.installed():
                self.modules.add(library)
            else:
                self._missing(node, libraries.not_installed(library))
            return False
        if module not in modules.MODULES:
            self._missing(node, modules.no_such_module(module))
            return False
        self.modules.add(module)
        self.awaited |= module == "asyncio"
        return True

    def _check_import(self, node: ast.Import | ast.ImportFrom) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if is_helper(alias.name):
                    self._helpers[alias.asname or alias.name] = alias.name
                    self._need(node, alias.name)
                elif self._use(node, alias.name):
                    top = alias.name.partition(".")[0]
                    self._aliases[alias.asname or top] = alias.name if alias.asname else top
        elif node.module == "__future__":
            self.lazy_annotations |= any(alias.name == "annotations" for alias in node.names)
        elif (module := "." * node.level + (node.module or "")) == names.TYPED_MODULE:
            self._check_typed_import(node)
        elif is_helper(module) and node.names[0].name != "*":
            for alias in node.names:
                self._need(node, module, alias.name)
        elif is_helper(module):
            self.problems.append((node.lineno, f"Name what to import from {module}, in place of *."))
        elif not self._use(node, module):
            if libraries.library_of(module) and node.names[0].name == "*":
                self._missing(node, f"Name what to import from {module}, in place of *.")
            self.modules.update(filter(None, (libraries.IMPLIED_BY.get(alias.name) for alias in node.names)))
        else:
            for alias in node.names:
                if alias.name == "*":
                    self.starred |= modules.MODULES[module]
                elif not modules.offers(module, alias.name):
                    self._missing(node, modules.no_such_name(module, alias.name))
                elif (inner := f"{module}.{alias.name}") in modules.MODULES:
                    self.modules.add(inner)
                    self._aliases[alias.asname or alias.name] = inner

    def _need(self, node: ast.stmt | ast.expr, helper: str, name: str = "") -> None:
        if node.lineno not in self.optional_lines:
            self.needs.append((node.lineno, helper, name))

    def _check_typed_import(self, node: ast.ImportFrom) -> None:
        for alias in node.names:
            if alias.name not in (*names.TYPED_NAMES, "*"):
                offered = ", ".join(sorted(names.TYPED_NAMES))
                self._missing(node, f"{names.TYPED_MODULE} has no {alias.name!r}. It offers: {offered}.")
            elif alias.asname not in (None, alias.name):
                self.problems.append((node.lineno, f"Import {alias.name} without 'as', so that its calls are checked."))
            self.typed_imports.add(alias.asname or alias.name)
        self.typed_imports.discard("*")

    def _module_of(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Name):
            return self._aliases.get(node.id) if self.bindings[node.id] == 1 else None
        if isinstance(node, ast.Attribute) and (outer := self._module_of(node.value)):
            return inner if (inner := f"{outer}.{node.attr}") in modules.MODULES else None
        return None

    def _check_module_attributes(self) -> None:
        for node in self._attributes:
            module = self._module_of(node.value)
            if module and not modules.offers(module, node.attr):
                self._missing(node, modules.no_such_name(module, node.attr))
            elif inner := self._module_of(node):
                self.modules.add(inner)
            elif isinstance(owner := node.value, ast.Name) and owner.id in self._helpers:
                is_sure = self.bindings[owner.id] == 1 and node.attr not in self._attributes_set
                if is_sure and not names.is_dunder(node.attr):
                    self._need(node, self._helpers[owner.id], node.attr)

    def _is_coroutine(self, node: ast.Call) -> bool:
        called = node.func
        return isinstance(called, ast.Name) and called.id in self._coroutines and self.bindings[called.id] == 1

    def _check_awaits(self) -> None:
        if not self.awaited:
            return
        self.modules.add("asyncio")
        for node in self._used_at_once:
            if isinstance(node, ast.Call) and (self.is_injected(node, AWAITED) or self._is_coroutine(node)):
                self.problems.append((node.lineno, names.never_awaited(ast.unparse(node.func))))
