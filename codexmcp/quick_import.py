"""Imports a library that is made of pydantic models, without most of what that usually costs."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from threading import RLock

_importing = RLock()


@contextmanager
def collector_paused() -> Iterator[None]:
    """For code that makes many objects and no garbage, which the collector would walk again and again."""
    was_enabled = gc.isenabled()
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
    try:
        yield
    finally:
        BaseModel.model_config = config
        if deferring:
            TypeAdapter._defer_build = deferring  # type: ignore[method-assign]


def import_quickly(name: str) -> None:
    """Imports the module, and leaves the collector and pydantic as they were."""
    if name not in sys.modules:
        with _importing, collector_paused(), _validators_deferred():
            import_module(name)
