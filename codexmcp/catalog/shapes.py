"""What each tool's results look like, learned from real results and kept as one small JSON Schema a tool.

It is a cache: nothing here raises, and a damaged file is learned again.
"""

import json
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from codexmcp.core.storage import load_cache, save_cache
from codexmcp.servers.tool import Tool

VERSION = 2
_SETTLED_AFTER = 8  # Results in a row that taught nothing new.
_RECHECK_EVERY = 128

_Key = tuple[str, str, str]


@dataclass
class _Learned:
    shape: dict[str, Any] = field(default_factory=dict)
    unchanged: int = 0
    outlines: set[object] = field(default_factory=set)
    unsaved: bool = False


class Shapes:
    def __init__(self, home: Path) -> None:
        self._folder = home / "shapes"
        self._learned: dict[_Key, _Learned] = {}

    def learn(self, fingerprint: str, tool: Tool, value: Any) -> None:
        """Takes in one result."""
        key = _key(fingerprint, tool)
        learned = self._learned.get(key) or self._learned.setdefault(key, _Learned())
        outline = _outline(value)
        learned.unchanged += 1
        if learned.unchanged > _SETTLED_AFTER and learned.unchanged % _RECHECK_EVERY and outline in learned.outlines:
            return
        from codexmcp.catalog.shapes_infer import infer, merge

        if len(learned.outlines) < 256:
            learned.outlines.add(outline)
        shape = merge(learned.shape, infer(value, tool))
        if shape != learned.shape:
            learned.shape, learned.unchanged, learned.unsaved = shape, 0, True

    def describe(self, fingerprint: str, tool: Tool, budget: int = 200) -> str | None:
        """The shape as a type."""
        from codexmcp.catalog.type_text import type_text

        shape = self.shape(fingerprint, tool)
        return type_text(shape, budget) if shape else None

    def shape(self, fingerprint: str, tool: Tool) -> dict[str, Any]:
        """Empty if no result has been seen, or if the tool's output schema is as good."""
        from codexmcp.catalog.shapes_compare import describes

        shape = self._known(_key(fingerprint, tool))[1]
        return {} if shape and tool.output_schema and describes(tool.output_schema, shape) else shape

    def save(self) -> None:
        """Adds what this process learned to what is on disk."""
        for key, learned in list(self._learned.items()):
            if not learned.unsaved:
                continue
            learned.unsaved = False
            stored, shape = self._known(key)
            if shape != stored:
                save_cache(self._path(key), VERSION, {"shape": shape})

    def _known(self, key: _Key) -> tuple[dict[str, Any], dict[str, Any]]:
        """The shape on disk, and the same with what this process has learned."""
        from codexmcp.catalog.shapes_infer import merge

        learned = self._learned.get(key, _Learned()).shape

        def parse(record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]] | None:
            # A sound shape is unchanged by a merge with itself, and the merge reads all of it.
            stored = record["shape"]
            return (stored, merge(stored, learned)) if merge(stored, stored) == stored else None

        return load_cache(self._path(key), VERSION, parse) or ({}, learned)

    def _path(self, key: _Key) -> Path:
        from hashlib import sha256

        return self._folder / f"{sha256(json.dumps(key).encode()).hexdigest()[:32]}.json"


@lru_cache(maxsize=256)
def _key(fingerprint: str, tool: Tool) -> _Key:
    """Results from before a change of output schema must not be held against the new one."""
    return fingerprint, tool.bare_name, json.dumps(tool.output_schema, sort_keys=True)


def _outline(value: Any) -> object:
    """A glance at a result, enough to notice that it is of a new kind."""
    if isinstance(value, str):
        return value[0] if value.startswith(("{", "[")) else "", len(value) > 2, "\n" in value[:200]
    if isinstance(value, dict):
        return tuple([bool(member) for member in value.values()]) if len(value) <= 32 else dict
    return type(value), bool(value)
