"""A number for each variable that changes with its value. Only the start of a large value is looked at."""

from collections import deque
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from codexmcp.sandbox.worker.guards import OWN_MODULES

_MOST_VARIABLES = 200
_MOST_PARTS = 200
_SHOWN_BY_REPR = frozenset({"float", "complex", "Decimal", "Fraction", "date", "datetime", "timedelta", "UUID"})
_ENDS = 500


def fingerprints(variables: dict[str, Any]) -> dict[str, int]:
    return {name: _fingerprint(value) for name, value in islice(variables.items(), _MOST_VARIABLES)}


def _fingerprint(value: Any) -> int:
    """Hashes of text are the same in every worker. No address counts, nor the order of a set."""
    waiting, parts = deque([value]), list[object]()
    while waiting and len(parts) < _MOST_PARTS:
        kind = type(item := waiting.popleft())
        room = max(0, _MOST_PARTS - len(parts) - len(waiting))
        if kind is str or kind is bytes:
            parts.append((len(item), item[:_ENDS], item[-_ENDS:]))
        elif kind is int or kind is bool:
            parts.append(item)
        elif issubclass(kind, dict):
            parts.append(dict.__len__(item))
            waiting += islice(chain.from_iterable(dict.items(item)), room)
        elif base := next((each for each in (list, tuple) if issubclass(kind, each)), None):
            parts.append(base.__len__(item))
            waiting += islice(base.__iter__(item), room)
        else:
            parts.append(_outline(item, waiting))
    return hash(tuple(parts))


def _outline(item: Any, waiting: deque[Any]) -> str:
    kind = type(item)
    if type(kind) is not type:
        return ""
    with suppress(Exception):
        if kind.__module__ not in OWN_MODULES:
            return repr(item) if kind.__name__ in _SHOWN_BY_REPR else kind.__name__
        waiting.append(object.__getattribute__(item, "__dict__"))
    return ""
