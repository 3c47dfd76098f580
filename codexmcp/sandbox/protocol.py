"""What the host, the clean parent and a worker say to each other.

The host sends marshal data, which is fast but safe only from a trusted sender. A worker sends only text and JSON.
"""

from collections.abc import Iterable
from struct import Struct

from codexmcp.sandbox.language.libraries import IMPLIED, LIBRARIES
from codexmcp.sandbox.language.modules import MODULES

HEADER = Struct("<BIQ")
"""Kind, number of the call or callback, size of the payload."""

# Host to worker
RUN, PROBE, REPLY, REPLY_ERROR, REPLY_SKIPPED, CALLBACK = range(6)
# Worker to host
READY, PRINT, CALL, CANCEL, RETURNED, RAISED, DONE, FAILED, OUT_OF_MEMORY, TOO_DEEP, NEEDS_SKIPPED = range(10, 21)
SEEN = 21
"""Goes ahead of all that the snippet does: how many answers and callbacks it has taken, and its clocks' readings."""
IDLE = 22
"""On a resume: it has taken this many, and can do nothing until the next."""
VARIABLES = 23
"""Ahead of DONE: a fingerprint of each variable that the snippet used."""
JOB_STATE = 24
"""Ahead of DONE: what the snippet has made of the dict that job_state() gave it."""

STREAMS = ("stdout", "stderr")
"""By the number of a PRINT."""

WINDOW = 512
"""The most calls that a snippet's body, or any one callback, has in the host at a time. The rest wait in the worker."""

ENDING = Struct("<id?")
"""From the parent: a worker's exit code (negative for a signal), its CPU seconds, and whether memory ran out."""

_LOADABLE = (*MODULES, *LIBRARIES, *IMPLIED)
ORDER_SIZE = len(_LOADABLE) // 8 + 2
"""To the parent: whether the worker lasts, and a bit for each module to load. No snippet's text enters the parent."""

LASTING_CPU_FACTOR = 20
"""A worker that keeps its variables gets one snippet's CPU limit for each, and this many times that in all."""

MEGABYTE = 1 << 20


def pack_order(modules: Iterable[str], *, lasts: bool = False) -> bytes:
    wanted = set(modules)
    bits = sum(1 << bit for bit, module in enumerate(_LOADABLE) if module in wanted)
    return bytes([lasts]) + bits.to_bytes(ORDER_SIZE - 1)


def unpack_order(order: bytes) -> tuple[list[str], bool]:
    bits = int.from_bytes(order[1:])
    return [module for bit, module in enumerate(_LOADABLE) if bits >> bit & 1], bool(order[0])


SKIPPED_MARK = "<skipped call on line "
"""How the text of a placeholder begins."""
