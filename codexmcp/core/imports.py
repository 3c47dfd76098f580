"""Imports a library that is made of pydantic models, without most of what that usually costs.

That takes patching libraries and the collector, so it is done only in our own command's process. In a program
that embeds codexmcp, nothing here does more than a plain import.
"""

import builtins
import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from threading import RLock, get_ident
from types import ModuleType
from typing import Any

_importing = RLock()
_freezes = False
_owns_process = False


def own_process() -> None:
    global _owns_process
    _owns_process = True


def freeze_imports() -> None:
    """Hides from the collector all that exists now, and again after each big import. For a process of our own."""
    global _freezes
    _freezes = True
    gc.freeze()


@contextmanager
def collector_paused() -> Iterator[None]:
    """For code that makes many objects and no garbage, which the collector would walk again and again."""
    was_enabled = _owns_process and gc.isenabled()
    if was_enabled:
        gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _validators_deferred() -> Iterator[None]:
    """Models and adapters defined meanwhile build their validators when first used, which most never are."""
    from pydantic import BaseModel, TypeAdapter

    # A model copies this setting from its base as it is defined, so the base can be put back afterwards.
    config = BaseModel.model_config
    BaseModel.model_config = {**config, "defer_build": True}
    # An adapter has no such default, only this private property. If pydantic drops it, we are merely slower.
    deferring = vars(TypeAdapter).get("_defer_build")
    if deferring:
        TypeAdapter._defer_build = property(lambda _: True)  # type: ignore[assignment,method-assign]
    # A library calls this with no options to build a model early. pydantic gives some when it needs one built.
    rebuild = vars(BaseModel)["model_rebuild"]
    BaseModel.model_rebuild = classmethod(  # type: ignore[assignment,method-assign]
        lambda model, **options: rebuild.__func__(model, **options) if options else None
    )
    try:
        yield
    finally:
        BaseModel.model_config, BaseModel.model_rebuild = config, rebuild  # type: ignore[method-assign]
        if deferring:
            TypeAdapter._defer_build = deferring  # type: ignore[method-assign]


def _find(name: str) -> ModuleSpec | None:
    """Unlike importlib's own search, this imports none of the packages on the way."""
    parent = name.rpartition(".")[0]
    if not parent:
        return find_spec(name)
    above = _find(parent)
    return above and PathFinder.find_spec(name, above.submodule_search_locations or [])


def _postpone(name: str) -> None:
    """Enters a package whose __init__ only gathers names from its modules. That runs when one is first asked for."""
    if name in sys.modules or not ((spec := _find(name)) and (loader := spec.loader)):
        return
    package = module_from_spec(spec)
    ran_in: set[int] = set()  # Running it again is harmless, so no thread needs to wait for another.

    def gather(attribute: str) -> object:
        if get_ident() in ran_in:
            raise AttributeError(f"module {name!r} has no attribute {attribute!r}")
        ran_in.add(get_ident())
        loader.exec_module(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = gather
    _enter(package)


def _enter(module: ModuleType) -> None:
    sys.modules[module.__name__] = module
    parent, _, child = module.__name__.rpartition(".")
    if parent in sys.modules:
        setattr(sys.modules[parent], child, module)


class _LazyName(type):
    """Stands for a class or function. Its module is imported when it is called, and has no instances before that."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return getattr(import_module(cls.__module__), cls.__name__)(*args, **kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return cls.__module__ in sys.modules and isinstance(value, getattr(import_module(cls.__module__), cls.__name__))


class _LazyModule(ModuleType):
    def __getattr__(self, name: str) -> _LazyName:
        return _LazyName(name, (), {"__module__": self.__name__})


def _import_without(name: str, unneeded: Sequence[str]) -> None:
    """Only this one module sees the stand-ins. Python 3.15's lazy imports would not do: isinstance() resolves them."""

    def importer(wanted: str, *rest: Any, **named: Any) -> ModuleType:
        is_lazy = wanted in unneeded and wanted not in sys.modules
        return _LazyModule(wanted) if is_lazy else __import__(wanted, *rest, **named)

    spec = _find(name)
    assert spec and spec.loader
    module = module_from_spec(spec)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": importer}
    _enter(module)
    spec.loader.exec_module(module)


def import_quickly(name: str, *, postponing: Sequence[str] = (), without: Sequence[str] = ()) -> None:
    """Imports the module, and leaves the collector and pydantic as they were.

    It is imported `without` modules from which it takes only classes and functions, until it calls one of those.
    """
    if not _owns_process:
        import_module(name)
    elif name not in sys.modules:
        with _importing, collector_paused(), _validators_deferred():
            for package in postponing:
                _postpone(package)
            if without and name not in sys.modules:
                _import_without(name, without)
            import_module(name)
            if _freezes:
                gc.freeze()
