"""Imports a library that is made of pydantic models, without most of what that usually costs."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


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


def import_quickly(name: str) -> None:
    if name in sys.modules:
        return
    with collector_paused():
        import_module(name)
