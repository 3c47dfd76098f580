"""What an import gives a snippet: an object with the module's chosen names, never the module."""

import sys
from importlib import import_module
from types import SimpleNamespace
from typing import Any

from codexmcp.core.helper_names import is_helper
from codexmcp.sandbox.language import libraries, modules, names
from codexmcp.sandbox.worker import adapters, helpers
from codexmcp.sandbox.worker.guards import NAMESPACE
from codexmcp.sandbox.worker.stand_ins import STAND_INS


class Facade:
    """It has no __name__, which `from x import y` would use to find the real x.y."""

    __slots__ = ("__dict__", "_module")

    def __init__(self, module: str) -> None:
        self._module = module

    def __repr__(self) -> str:
        return f"<module '{self._module}'>"

    def __getattr__(self, name: str) -> Any:
        if f"{self._module}.{name}" in modules.MODULES:
            return load(f"{self._module}.{name}")
        raise AttributeError(_absence(self._module, name))


def _stream(name: str) -> property:
    return property(lambda _: getattr(sys, name), lambda _, stream: setattr(sys, name, stream))


class _SysFacade(Facade):
    """Its streams are the ones that print() uses, however they are redirected."""

    stdout, stderr = _stream("stdout"), _stream("stderr")


def _absence(module: str, name: str) -> str:
    if name in modules.MODULES[module]:
        return f"{module}.{name} needs a newer Python than {sys.version_info.major}.{sys.version_info.minor}."
    return modules.no_such_name(module, name)


_loaded: dict[str, Facade] = {}


def load(module: str) -> Facade:
    """The parent calls this for a snippet's imports before it forks, while libraries can still be read."""
    if module not in _loaded:
        if module not in modules.MODULES:
            raise ModuleNotFoundError(modules.no_such_module(module))
        outer, _, inner = module.rpartition(".")
        holder = load(outer) if outer else None
        if module in STAND_INS:
            members = STAND_INS[module]()
        else:
            real = import_module(module)
            members = {name: getattr(real, name) for name in modules.MODULES[module] if hasattr(real, name)}
            members |= adapters.replacements(module, real)
        facade = _loaded[module] = (_SysFacade if module == "sys" else Facade)(module)
        vars(facade).update(members)
        if holder:
            setattr(holder, inner, facade)
    return _loaded[module]


def import_facade(name: str, scope: Any = None, local_scope: Any = None, wanted: Any = (), level: int = 0) -> Any:
    if type(wanted) is list:
        # C code, such as strptime, imports like this and then looks in sys.modules. No statement passes a list.
        import_module(name)
        return None
    if not level and is_helper(name):
        return helpers.import_helper(name, wanted)
    if not level and wanted and name == names.TYPED_MODULE:
        for member in sorted(set(wanted) - names.TYPED_NAMES):
            raise ImportError(f"{name} has no {member!r}.")
        return SimpleNamespace({member: NAMESPACE["__builtins__"][member] for member in wanted})
    if not level and libraries.library_of(name) in sys.modules:
        return __import__(name, fromlist=wanted)
    facade = load("." * level + name)
    for member in wanted or ():
        if not hasattr(facade, member):
            raise ImportError(_absence(name, member))
    return facade if wanted else load(name.partition(".")[0])


def import_all(module: str) -> None:
    sys._getframe(1).f_globals.update(vars(load(module)))
