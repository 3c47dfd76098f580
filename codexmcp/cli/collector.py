"""Keeps the memory of a long command flat.

Python collects cycles by the number of objects, not by their size. One failed call leaves a cycle of a few objects (its
error, the traceback and the frames) that can hold megabytes of arguments, so these are collected by the clock as well.
"""

import asyncio
import gc
from time import process_time, thread_time

from codexmcp.core.imports import freeze_imports

_THRESHOLD = 20_000
_TICK_SECONDS = 0.05
# In CPU time, so that an idle command does not collect, and a busy one spends a small share on it.
_LEAST_WORK_SECONDS = 0.025
_WORK_PER_COLLECTION = 40


def collect_regularly() -> None:
    """For as long as the event loop runs. Call it before any work begins, as what exists by then is never collected."""
    loop = asyncio.get_running_loop()

    def tick(due: float) -> None:
        if process_time() >= due:
            began = thread_time()
            gc.collect()
            due = process_time() + max(_LEAST_WORK_SECONDS, _WORK_PER_COLLECTION * (thread_time() - began))
        loop.call_later(_TICK_SECONDS, tick, due)

    freeze_imports()
    gc.set_threshold(_THRESHOLD)
    tick(process_time() + _LEAST_WORK_SECONDS)
