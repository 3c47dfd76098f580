"""Closes the ways in which a pure library would read attributes, run text or open files on a snippet's behalf.

An adapter gets the real module and returns replacements for its facade. Some also give the module a global that
shadows a builtin, which holds the library's own code to the snippet's rules. Only workers ever use these modules.
"""

import collections
import copy
import functools
import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn

from codexmcp.sandbox.language import names
from codexmcp.sandbox.worker import determinism, guards, tracebacks
from codexmcp.sandbox.worker.diskless import keep_off_disk, no_files
from codexmcp.sandbox.worker.generated_code import restricted_compiler
from codexmcp.sandbox.worker.guards import NAMESPACE, safe_getattr

Members = dict[str, Any]
Adapter = Callable[[Any], Members]
_adapters: dict[str, Adapter] = {}
_guarding: dict[str, Adapter] = {}
ZONE_FOLDERS: list[str] = []
"""Time zone data beyond the system's."""
_ASSIGNED = functools.WRAPPER_ASSIGNMENTS
_CachedFunction = functools._lru_cache_wrapper


def _adapts(*modules: str, is_guard: bool = True) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        (_guarding if is_guard else _adapters).update(dict.fromkeys(modules, adapter))
        return adapter

    return register


def replacements(module: str, real: Any) -> Members:
    return _adapters[module](real) if module in _adapters else {}


def install(*, guards_libraries: bool) -> None:
    determinism.install()
    if not guards_libraries:
        return
    _adapters.update(_guarding)
    # These are reached through other libraries too, so they are adapted whether or not a snippet imports them.
    vars(functools)["update_wrapper"] = _update_wrapper
    vars(copy)["_reconstruct"] = _reconstruct
    for method in names.FORMATTERS:
        setattr(collections.UserString, method, _user_string_formatter(method))


def _user_string_formatter(method: str) -> Callable[..., Any]:
    return lambda self, /, *arguments, **keywords: guards.read(self.data, method)(*arguments, **keywords)


_real_update_wrapper = functools.update_wrapper


def _update_wrapper(wrapper: Any, wrapped: Any, assigned: Any = _ASSIGNED, updated: Any = ("__dict__",)) -> Any:
    """Copies only the usual attributes, and no __dict__ that the snippet could not read for itself."""
    assigned, updated = tuple(assigned), tuple(updated)
    if not all(type(name) is str and name in (*_ASSIGNED, "__dict__") for name in assigned + updated):
        raise PermissionError("update_wrapper() copies only the standard attributes. Use setattr() for others.")
    is_readable = type(wrapped) is FunctionType or guards.has_own_variables(wrapped)
    copied = [name for name in assigned if name != "__dict__"]
    return _real_update_wrapper(wrapper, wrapped, copied, updated if is_readable else ())


_real_reconstruct = vars(copy)["_reconstruct"]


def _reconstruct(original: Any, memo: Any, build: Any, arguments: Any, state: Any = None, *rest: Any) -> Any:
    """A class's __reduce__ and __slots__ could have copy read or write any attribute of any object."""
    if state is None or not guards.is_own(original):
        return _real_reconstruct(original, memo, build, arguments, state, *rest)
    if isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict):
        for name in state[1]:
            if isinstance(name, str) and not names.is_open(name) and hasattr(original, name):
                guards.owned(original, name)

    def build_own(*given: Any) -> Any:
        made = build(*given)
        if not guards.has_own_variables(made) or issubclass(type(made), type | FunctionType):
            raise PermissionError("__reduce__ may give state only to instances of the snippet's own classes.")
        return made

    return _real_reconstruct(original, memo, build_own, arguments, state, *rest)


@_adapts("typing")
def _typing(_: Any) -> Members:
    restricted_compiler()  # For string annotations.
    return {}


@_adapts("dataclasses")
def _dataclasses(dataclasses: Any) -> Members:
    """Methods are generated from field names as text, so that text is compiled as snippet code."""
    restricted = restricted_compiler()
    internal = {"__dataclass_fields__", "__dataclass_params__", "__weakrefoffset__", "__dictoffset__"}
    internal |= {"__generated_by_dataclasses__"}

    def get(value: Any, name: str, *default: Any) -> Any:
        return (getattr if type(name) is str and name in internal else safe_getattr)(value, name, *default)

    def named_type(annotation: str, cls: type) -> Any:
        """Recognises "typing.ClassVar[int]", where `typing` is a facade and not the module that is expected."""
        first, *path = (part.strip() for part in annotation.partition("[")[0].split("."))
        start = guards.globals_of(cls.__module__).get(first)
        return functools.reduce(lambda outer, name: safe_getattr(outer, name, None), path, start)

    def make_dataclass(*arguments: Any, **keywords: Any) -> Any:
        return dataclasses.make_dataclass(*arguments, **keywords | {"module": "__main__"})

    dataclasses.exec = lambda source, scope, found: exec(restricted(source, "exec"), NAMESPACE, found)
    dataclasses.getattr = get
    # Python 3.15 calls the first of these, and 3.14 the second.
    dataclasses._get_type_from_annotation = named_type
    dataclasses._is_type = lambda annotation, cls, module, _, is_it: is_it(named_type(annotation, cls), module)
    return {"make_dataclass": make_dataclass}


@_adapts("functools")
def _functools(_: Any) -> Members:
    restricted_compiler()  # singledispatch evaluates annotations.

    def update_wrapper(wrapper: Any, *arguments: Any, **keywords: Any) -> Any:
        if not guards.has_own_variables(wrapper) and type(wrapper) not in (functools.partial, _CachedFunction):
            raise PermissionError("Only the snippet's own functions and objects can be made into wrappers.")
        return _update_wrapper(wrapper, *arguments, **keywords)

    def wraps(wrapped: Any, *arguments: Any, **keywords: Any) -> Any:
        return lambda wrapper: update_wrapper(wrapper, wrapped, *arguments, **keywords)

    return {"update_wrapper": update_wrapper, "wraps": wraps, "cached_property": cached_property}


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
    element_tree.open = no_files
    return {}


@_adapts("gzip", "bz2", "lzma", "zipfile", "tarfile")
def _archives(_: Any) -> Members:
    keep_off_disk("gzip", "bz2", "lzma", "compression.zstd._zstdfile", "zipfile", "tarfile")  # They use each other.
    return {}


@_adapts("configparser", is_guard=False)
def _configparser(configparser: Any) -> Members:
    configparser.RawConfigParser.read = no_files  # It would pass over a file that it cannot open.
    return {}


@_adapts("mimetypes", is_guard=False)
def _mimetypes(mimetypes: Any) -> Members:
    mimetypes.knownfiles = []  # The same answers on every machine.
    mimetypes.init()
    return {}


@_adapts("sqlite3")
def _sqlite3(_: Any) -> Members:
    from codexmcp.sandbox.worker.database import Connection

    return {"connect": Connection, "Connection": Connection}


@_adapts("sqlite3", is_guard=False)
def _sqlite3_for_pandas(_: Any) -> Members:
    from codexmcp.sandbox.worker.database import connect

    return {"connect": connect}


@_adapts("pathlib", is_guard=False)
def _pathlib(pathlib: Any) -> Members:
    concrete = {name for name in dir(pathlib.Path) if not name.startswith("_")} - set(dir(pathlib.PurePath))
    members = {"__slots__": (), "__module__": "pathlib"} | dict.fromkeys(concrete, no_files)
    return {"Path": type("PosixPath", (pathlib.PurePosixPath,), members)}


@_adapts("zoneinfo", is_guard=False)
def _zoneinfo(zoneinfo: Any) -> Members:
    def not_found(key: str) -> NoReturn:
        raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")

    # The tzdata package is read as a plain folder, which is all that a worker is allowed.
    zoneinfo.reset_tzpath([*zoneinfo.TZPATH, *ZONE_FOLDERS])
    zoneinfo._common.load_tzdata = not_found
    sys.modules["tzdata"] = None  # type: ignore[assignment]
    return {}


@_adapts("random", is_guard=False)
def _random(random: Any) -> Members:
    determinism.adapt_random(random)
    return {"seed": random.seed}


@_adapts("sys", is_guard=False)
def _sys(_: Any) -> Members:
    return {
        "getrecursionlimit": lambda: tracebacks.state.recursion_limit,
        "setrecursionlimit": tracebacks.set_recursion_limit,
    }


@_adapts("asyncio", is_guard=False)
def _asyncio(asyncio: Any) -> Members:
    from codexmcp.sandbox.worker.awaited import REPLACEMENTS

    return REPLACEMENTS
