"""Runs helper modules when they are imported, each in globals of its own that have the snippet's guards."""

import sys
from types import CodeType, ModuleType, SimpleNamespace
from typing import Any

from codexmcp.core.helper_names import helper_file
from codexmcp.sandbox.language import modules, names
from codexmcp.sandbox.worker import guards

_known: dict[str, tuple[str, CodeType]] = {}
"""The source and code of each, from the latest snippet that brought it."""
_loaded: dict[str, tuple[dict[str, Any], object]] = {}
"""The globals of each, and what `import` gives for it."""
_loading: set[str] = set()


def offer(name: str, source: str, code: CodeType) -> None:
    if name in _known and _known[name][0] != source:
        _loaded.clear()  # It was edited during a chat, and the others may hold parts of it.
    _known[name] = source, code


def import_helper(name: str, wanted: tuple[str, ...] | None) -> object:
    if name not in _loaded:
        _load(name)
    namespace, view = _loaded[name]
    for member in wanted or ():
        if not (_is_shared(member) and member in namespace):
            why = " yet, as helpers import each other. Move the import into a function" if name in _loading else ""
            raise ImportError(f"{helper_file(name)} has no {member!r}{why}.")
    # Not the view, which a snippet can change: `from` looks among the real modules for what an object lacks.
    return SimpleNamespace({member: namespace[member] for member in wanted}) if wanted else view


def _load(name: str) -> None:
    if name not in _known:
        raise ModuleNotFoundError(modules.no_such_module(name))
    # Under its bare name, a helper called _csv would make that library's classes the snippet's own.
    module = sys.modules[f"snippets.{name}"] = ModuleType(f"snippets.{name}")
    namespace = guards.adopt(module)
    namespace.update(guards.essential_globals())
    _loaded[name] = namespace, _view(name, namespace)
    _loading.add(name)
    try:
        exec(_known[name][1], namespace)
        namespace.pop(names.BODY)()
    except BaseException:
        del _loaded[name]
        raise
    finally:
        _loading.discard(name)


def _is_shared(name: object) -> bool:
    """The guards and the builtins are among a helper's globals, and must stay out of reach."""
    return type(name) is str and name.isidentifier() and not names.is_dunder(name)


def _view(name: str, namespace: dict[str, Any]) -> object:
    def read(_: object, member: str) -> Any:
        if type(member) is str and member in namespace and (_is_shared(member) or member in ("__name__", "__doc__")):
            return namespace[member]
        raise AttributeError(f"{helper_file(name)} has no {member!r}.")

    def write(_: object, member: str, value: object) -> None:
        if not _is_shared(member):
            raise AttributeError(f"{member!r} cannot be set on a helper module.")
        namespace[member] = value

    members = {
        "__module__": guards.MAIN.__name__,  # So that its private names are the snippet's.
        "__doc__": property(lambda view: read(view, "__doc__")),
        "__getattr__": read,
        "__setattr__": write,
        "__dir__": lambda _: list(filter(_is_shared, namespace)),
        "__repr__": lambda _: f"<module '{name}'>",
    }
    return type("module", (), members)()
