"""Which global names a snippet leaves behind, and which it may read before it has bound them itself."""

import ast
from collections.abc import Iterable, Iterator

from codexmcp.sandbox.language.modules import MODULES
from codexmcp.sandbox.language.names import TYPED_MODULE

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def names_bound(tree: ast.Module) -> set[str]:
    declared = (name for node in ast.walk(tree) if isinstance(node, ast.Global) for name in node.names)
    return {*_bound_in(tree.body), *declared}


def names_inherited(tree: ast.Module) -> set[str]:
    flow = _Flow()
    bound = flow.block(tree.body, set())
    return flow.unbound | (flow.in_functions - bound)


def _bound_in(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """In the scope that these nodes stand in."""
    for node in nodes:
        match node:
            case ast.ImportFrom(module) if module == TYPED_MODULE:  # Every snippet has those.
                continue
            case ast.Name(name, ast.Store()) | ast.MatchMapping(rest=str(name)):
                yield name
            case ast.ImportFrom(module, [ast.alias("*")]):
                yield from MODULES.get(module or "", ())
            case ast.alias(name, alias):
                yield alias or name.partition(".")[0]
            case _ if isinstance(defined := getattr(node, "name", None), str):
                yield defined
        if isinstance(node, _COMPREHENSIONS):
            yield from (each.target.id for each in ast.walk(node) if isinstance(each, ast.NamedExpr))
        elif not isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            yield from _bound_in(ast.iter_child_nodes(node))


class _Flow:
    def __init__(self) -> None:
        self.unbound: set[str] = set()
        self.in_functions: set[str] = set()
        """These are read only when the function is called."""
        self._when_used: dict[str, set[str]] = {}
        """What the functions behind each name read."""

    def block(self, statements: list[ast.stmt], bound: set[str]) -> set[str]:
        """The names that are sure to be bound afterwards."""
        for statement in statements:
            bound = self._statement(statement, bound)
        return bound

    def _statement(self, node: ast.stmt, bound: set[str]) -> set[str]:
        match node:
            case ast.If(test, body, orelse):
                bound = self._after([test], bound)
                return self.block(body, bound) & self.block(orelse, bound)
            case ast.For(target, source, body, orelse) | ast.AsyncFor(target, source, body, orelse):
                self.block(body, self._after([source, target], bound))
                self.block(orelse, bound)
                return bound
            case ast.While(test, body, orelse):
                inside = self.block(body, bound := self._after([test], bound))
                self.block(orelse, bound)
                return inside if isinstance(test, ast.Constant) and test.value else bound
            case ast.With(items, body) | ast.AsyncWith(items, body):
                return self.block(body, self._after(items, bound))
            case ast.Try(body, handlers, orelse, final) | ast.TryStar(body, handlers, orelse, final):
                after = self.block(orelse, self.block(body, bound))
                for handler in handlers:
                    named = self._after(filter(None, [handler.type]), bound) | {handler.name or ""}
                    after = after & self.block(handler.body, named)
                return after | self.block(final, bound)
            case ast.Match(subject, cases):
                for case in cases:
                    self.block(case.body, self._after(filter(None, [subject, case.pattern, case.guard]), bound))
                return bound
        return self._after([node], bound)

    def _after(self, nodes: Iterable[ast.AST], bound: set[str]) -> set[str]:
        for node in nodes:
            earlier, self.in_functions = self.in_functions, set()
            read, defined = set(self._reads(node)), set(_bound_in([node]))
            self._when_used |= dict.fromkeys(defined, self.in_functions)
            self.in_functions = self.in_functions | earlier
            while more := {name for each in read for name in self._when_used.get(each, ())} - read:
                read |= more
            self.unbound |= read - bound
            bound = bound | defined
        return bound

    def _reads(self, node: ast.AST) -> Iterator[str]:
        if isinstance(node, _FUNCTIONS):
            body: list[ast.AST] = [*node.body] if isinstance(node.body, list) else [node.body]
            own = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}.union(_bound_in(body))
            own -= {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}
            inner = _Flow()
            read = {name for each in body for name in inner._reads(each)}
            self.in_functions |= (read | inner.in_functions) - own
            for part in (node.args, *getattr(node, "decorator_list", ())):
                yield from self._reads(part)
            return
        match node:
            case ast.Name(name, ast.Load() | ast.Del()) | ast.AugAssign(ast.Name(name)):
                yield name
        inside = (name for child in ast.iter_child_nodes(node) for name in self._reads(child))
        if isinstance(node, _COMPREHENSIONS):
            yield from self._reads(node.generators[0].iter)
            yield from set(inside).difference(_bound_in(each.target for each in node.generators))
        else:
            yield from inside
