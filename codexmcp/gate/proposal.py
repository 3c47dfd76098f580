"""Writes that have yet to be made, as they are put before a person."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Place = tuple[str | int, ...]
"""The keys and indexes that lead to a value among a call's arguments."""


@dataclass(frozen=True)
class Original:
    """What a read gave, of something that a write replaces."""

    value: Any
    source: str
    """Such as "call 3"."""
    is_whole: bool = True
    """False if the read had arguments of its own, which may have asked for only a part."""


Originals = Mapping[Place, Original]


@dataclass(frozen=True)
class Write:
    call: int
    tool: str
    arguments: dict[str, Any]
    originals: Originals = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Review:
    """The writes that a run has left to make, as far as they can be known without making any."""

    run: str
    writes: list[Write]
    caveats: list[str]
    """Why there may be more. Those are asked about when the run comes to them."""
