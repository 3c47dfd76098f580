"""Closes the ways in which a pure library would read attributes, run text or open files on a snippet's behalf.

An adapter gets the real module and returns replacements for its facade. Some also give the module a global that
shadows a builtin, which holds the library's own code to the snippet's rules. Only workers ever use these modules.
"""

import sys
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NoReturn

from codexmcp.sandbox import names
from codexmcp.sandbox.worker import failures, guards
from codexmcp.sandbox.worker.guards import NAMESPACE, safe_getattr

Members = dict[str, Any]
ADAPTERS: dict[str, Callable[[Any], Members]] = {}
ZONE_FOLDERS: list[str] = []
"""Time zone data beyond the system's."""


def _adapts(module: str) -> Callable[[Callable[[Any], Members]], Callable[[Any], Members]]:
    return lambda adapter: ADAPTERS.setdefault(module, adapter)


def _no_files(*arguments: Any, **keywords: Any) -> NoReturn:
    raise PermissionError(names.USE_A_TOOL)


def _restricted_compiler() -> Callable[[str, str], CodeType]:
    import ast

    from codexmcp.sandbox.policy import Policy

    def compile_restricted(source: str, mode: str) -> CodeType:
        policy = Policy(None if "nonlocal" in source else set())
        tree = policy.visit(ast.parse(source, mode=mode))
        if policy.problems:
            raise PermissionError(policy.problems[0][1])
        return compile(ast.fix_missing_locations(tree), "<generated>", mode, dont_inherit=True)  # type: ignore[no-any-return]

    return compile_restricted


@_adapts("typing")
def _typing(typing: Any) -> Members:
    """String annotations are evaluated as snippet code, in the snippet's globals."""
    restricted = _restricted_compiler()

    def keep_as_text(source: str, *rest: Any) -> str:
        compile(source, "<annotation>", "eval")
        return str.__str__(source)

    typing.compile = keep_as_text
    typing.eval = lambda source, *scopes: eval(restricted(source, "eval"), NAMESPACE, {})
    return {}


@_adapts("dataclasses")
def _dataclasses(dataclasses: Any) -> Members:
    """Methods are generated from field names as text, so that text is compiled as snippet code."""
    restricted = _restricted_compiler()
    internal = ("__dataclass_fields__", "__dataclass_params__", "__weakrefoffset__", "__dictoffset__")
    is_type = dataclasses._is_type

    def get(value: Any, name: str, *default: Any) -> Any:
        return (getattr if type(name) is str and name in internal else safe_getattr)(value, name, *default)

    def is_type_through_facade(annotation: str, cls: type, module: Any, wanted: Any, predicate: Any) -> bool:
        """Recognises "typing.ClassVar[int]", where `typing` is a facade and not the module that is expected."""
        prefix, _, name = annotation.partition("[")[0].strip().partition(".")
        if name.isidentifier() and prefix.isidentifier():
            return safe_getattr(NAMESPACE.get(prefix), name, None) is wanted
        return bool(is_type(annotation, cls, module, wanted, predicate))

    def make_dataclass(*arguments: Any, **keywords: Any) -> Any:
        cls = dataclasses.make_dataclass(*arguments, **keywords)
        cls.__module__ = "__main__"
        return cls

    dataclasses.exec = lambda source, scope, found: exec(restricted(source, "exec"), NAMESPACE, found)
    dataclasses.getattr = get
    dataclasses._is_type = is_type_through_facade
    return {"make_dataclass": make_dataclass}


@_adapts("functools")
def _functools(functools: Any) -> Members:
    import typing

    _typing(typing)  # singledispatch evaluates annotations.

    def update_wrapper(
        wrapper: Any, wrapped: Any, assigned: Any = functools.WRAPPER_ASSIGNMENTS, updated: Any = ("__dict__",)
    ) -> Any:
        if not guards.is_own(wrapper) and type(wrapper) is not functools.partial:
            raise PermissionError("Only the snippet's own functions and objects can be made into wrappers.")
        for name in assigned:
            if hasattr(wrapped, name):
                value = safe_getattr(wrapped, name)
                (guards.safe_setattr if guards.is_own(wrapper) else _set_standard)(wrapper, name, value)
        for name in updated:
            if guards.is_own(wrapped):
                vars(wrapper).update(safe_getattr(wrapped, name, {}))
            else:
                vars(wrapper).update({key: safe_getattr(wrapped, key) for key in _public_variables(wrapped)})
        wrapper.__wrapped__ = wrapped
        return wrapper

    def _set_standard(wrapper: Any, name: str, value: Any) -> None:
        if type(name) is str and name in functools.WRAPPER_ASSIGNMENTS:
            setattr(wrapper, name, value)

    def wraps(wrapped: Any, *arguments: Any, **keywords: Any) -> Any:
        return lambda wrapper: update_wrapper(wrapper, wrapped, *arguments, **keywords)

    return {"update_wrapper": update_wrapper, "wraps": wraps, "cached_property": cached_property}


def _public_variables(value: Any) -> list[str]:
    return [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]


class cached_property:
    """The library's version would look up any name in the __dict__ of any object."""

    def __init__(self, func: Callable[[Any], Any]) -> None:
        self.func, self.__doc__ = func, func.__doc__

    def __set_name__(self, owner: type, name: str) -> None:
        self.attrname = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        cache = guards.read(instance, "__dict__")
        if self.attrname not in cache:
            cache[self.attrname] = self.func(instance)
        return cache[self.attrname]


@_adapts("operator")
def _operator(operator: Any) -> Members:
    """The real getters are never handed out, because their types would make unchecked ones."""

    def follow(value: Any, path: str) -> Any:
        for name in path.split("."):
            value = safe_getattr(value, name)
        return value

    def attrgetter(*paths: str) -> Any:
        getter = operator.attrgetter(*paths)
        if all(type(path) is str and all(map(names.is_open, path.split("."))) for path in paths):
            return lambda value: getter(value)
        if len(paths) == 1:
            return lambda value: follow(value, paths[0])
        return lambda value: tuple(follow(value, path) for path in paths)

    def methodcaller(name: str, /, *arguments: Any, **keywords: Any) -> Any:
        return lambda value: safe_getattr(value, name)(*arguments, **keywords)

    return {"attrgetter": attrgetter, "methodcaller": methodcaller}


@_adapts("collections")
def _collections(collections: Any) -> Members:
    collections.UserString.format = lambda self, /, *a, **k: guards.read(self.data, "format")(*a, **k)
    collections.UserString.format_map = lambda self, mapping: guards.read(self.data, "format_map")(mapping)
    return {}


@_adapts("copy")
def _copy(copy: Any) -> Members:
    """A class's __reduce__ and __slots__ could have copy read or write any attribute of any object."""
    reconstruct = copy._reconstruct

    def checked(original: Any, memo: Any, build: Any, arguments: Any, state: Any = None, *rest: Any) -> Any:
        if state is None or not guards.is_own(original):
            return reconstruct(original, memo, build, arguments, state, *rest)
        if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):
            for name in state[1]:
                if isinstance(name, str) and not names.is_open(name) and hasattr(original, name):
                    guards.owned(original, name)

        def build_own(*given: Any) -> Any:
            made = build(*given)
            if not guards.is_own(made) or isinstance(made, type | FunctionType):
                raise PermissionError("__reduce__ may give state only to instances of the snippet's own classes.")
            return made

        return reconstruct(original, memo, build_own, arguments, state, *rest)

    copy._reconstruct = checked
    return {}


@_adapts("ast")
def _ast(ast: Any) -> Members:
    def parse(source: Any, filename: str = "<unknown>", *rest: Any, **keywords: Any) -> Any:
        try:
            return ast.parse(source, "<unknown>", *rest, **keywords)
        except SyntaxError as error:  # Given the name, Python would quote the line from a file of that name.
            error.filename = filename
            raise

    ast.getattr, ast.setattr, ast.delattr = safe_getattr, guards.safe_setattr, guards.safe_delattr
    return {"parse": parse}


@_adapts("xml.etree.ElementTree")
def _element_tree(element_tree: Any) -> Members:
    element_tree.open = _no_files
    return {}


@_adapts("pathlib")
def _pathlib(pathlib: Any) -> Members:
    concrete = {name for name in dir(pathlib.Path) if not name.startswith("_")} - set(dir(pathlib.PurePath))
    members = {"__slots__": (), "__module__": "pathlib"} | dict.fromkeys(concrete, _no_files)
    return {"Path": type("PosixPath", (pathlib.PurePosixPath,), members)}


@_adapts("zoneinfo")
def _zoneinfo(zoneinfo: Any) -> Members:
    def not_found(key: str) -> NoReturn:
        raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")

    # The tzdata package is read as a plain folder, which is all that a worker is allowed.
    zoneinfo.reset_tzpath([*zoneinfo.TZPATH, *ZONE_FOLDERS])
    zoneinfo._common.load_tzdata = not_found
    sys.modules["tzdata"] = None  # type: ignore[assignment]
    return {}


@_adapts("sys")
def _sys(_: Any) -> Members:
    return {
        "getrecursionlimit": lambda: failures.state.recursion_limit,
        "setrecursionlimit": failures.set_recursion_limit,
    }


@_adapts("asyncio")
def _asyncio(asyncio: Any) -> Members:
    from codexmcp.sandbox.worker.awaited import REPLACEMENTS

    return REPLACEMENTS
