"""Tells a change that a run's own writes made from one that somebody else made. In doubt, it is somebody else's."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from codexmcp.gate.arguments import canonical_json
from codexmcp.gate.verbs import verb_of


class _HasTarget(Protocol):
    @property
    def server(self) -> str | None: ...
    @property
    def arguments(self) -> Any: ...


class Writes[Write: _HasTarget]:
    """Finds the writes that may change what a read gives: those to its server that name no other target.

    A write to path=b.txt names another target than a read of path=a.txt, but not than one of path=".".
    """

    def __init__(self, writes: Iterable[Write] = ()) -> None:
        self._all: defaultdict[tuple[str | None, frozenset[str]], set[Write]] = defaultdict(set)
        self._naming: defaultdict[tuple[str, str], set[Write]] = defaultdict(set)
        for write in writes:
            self.add(write)

    def add(self, write: Write) -> None:
        targets = targets_of(write.arguments)
        self._all[write.server, frozenset(targets)].add(write)
        for key, target in targets.items():
            parts = target.split("/")
            for end in range(len(parts) + 1):
                self._naming[key, "/".join(parts[:end])].add(write)

    def touching(self, read: _HasTarget) -> set[Write]:
        targets, found = targets_of(read.arguments), set[Write]()
        for (server, keys), writes in self._all.items():
            if server == read.server:
                found |= set.intersection(*(self._naming[key, targets[key]] for key in keys & targets.keys()), writes)
        return found

    def name(self, read: _HasTarget) -> bool:
        """Whether one of them names the read's target."""
        return any(_shares_a_key(write.arguments, read.arguments) for write in self.touching(read))


def _shares_a_key(written: Any, asked: Any) -> bool:
    return not targets_of(written).keys().isdisjoint(targets_of(asked))


def targets_of(arguments: Any) -> dict[str, str]:
    """The arguments that could be the name of something, as against prose or a query."""
    scalars = ((key, str(value)) for key, value in arguments.items() if type(value) in (str, int))
    named = ((key, text) for key, text in scalars if len(text) < 1000 and ("/" in text or len(text.split()) < 4))
    return {key: "/".join(part for part in text.split("/") if part not in ("", ".")) for key, text in named}


@dataclass(frozen=True)
class _SetValue:
    """A value that a write gave, and that no later write replaced."""

    key: str
    others: frozenset[str] | None
    """The write's other values, one of which says where it goes. None if the write names the read's target."""

    def fits(self, place: frozenset[str]) -> bool:
        return self.others is None or not place or not place.isdisjoint(self.others or [self.key])


class Explanation:
    """Whether some writes account for all that differs between two values of a read. Each explains one change."""

    def __init__(self, asked: Any, writes: Iterable[tuple[str, dict[str, Any]]]) -> None:
        """`asked` is the read's arguments. The writes come in their order, each a tool and what it sent or was told."""
        self._given: list[str] = []
        self._removable: Counter[str] = Counter()
        self._replaceable: Counter[str] = Counter()
        latest: dict[tuple[str, str, str], tuple[Any, _SetValue]] = {}
        for tool, fields in writes:
            verb, values = verb_of(tool, fields), [text for text in _scalars(fields) if text not in _scalars(asked)]
            self._given += values if verb != "removes" else ()
            if verb != "adds":
                (self._removable if verb == "removes" else self._replaceable).update(values)
            for key, value in fields.items():
                others = None if _shares_a_key(fields, asked) else frozenset(_scalars(fields | {key: None}))
                latest[tool, key, canonical_json(targets_of(fields) | {key: ""})] = value, _SetValue(key, others)
        self._set: defaultdict[str, list[_SetValue]] = defaultdict(list)
        for value, how in latest.values():
            for text in _scalars(value):
                self._set[text].append(how)
        self._added: list[Any] = []

    def holds(self, old: Any, new: Any) -> bool:
        if not self._compare(old, new, frozenset()):
            return False
        # Text of several lines counts only if all of it is there, and only for the lines that it brought.
        kept = {line for text in _scalars(old) if "\n" in text for line in text.splitlines()}
        there = "\n".join([*_scalars(new), ""])
        brought = [text for text in self._given if "\n" not in text]
        for text in (text for text in self._given if "\n" in text and text in there):
            brought += [line for line in text.splitlines() if line not in kept]
        return _words(_scalars(self._added)) <= _words(brought)

    def _compare(self, old: Any, new: Any, place: frozenset[str]) -> bool:
        """`place` is the keys that lead here, and the values beside them that could be a record's id."""
        if old == new or (type(new) in (str, int, float) and self._was_set(str(new), place)):
            return True
        old, new = parsed(old), parsed(new)
        if isinstance(new, dict) and isinstance(old, dict | None):
            old = old or {}
            place |= {str(value) for key, value in new.items() if type(value) in (str, int) and value == old.get(key)}
            gone = all(_spend(self._removable, [key]) for key in old.keys() - new.keys())
            return gone and all(self._compare(old.get(key), new[key], place | {key}) for key in new)
        if isinstance(new, list) or (isinstance(new, str) and "\n" in new):
            return self._compare_parts(*(list(map(canonical_json, _parts(value))) for value in (old, new)))
        return type(new) in (str, int, float) and self._was_set(str(new), place)

    def _compare_parts(self, old: list[str], new: list[str]) -> bool:
        """Lines or records. No write explains a change in the order of those that stay."""
        (kept, removed), (kept_now, added) = _split(old, new), _split(new, old)
        self._added += added
        common, fresh = set(_scalars(list(map(json.loads, kept)))), set(_scalars(added))
        for part in removed:
            ids = [
                value for value in ([part.strip()] if isinstance(part, str) else _scalars(part)) if value not in common
            ]
            updated = ids if isinstance(part, str) else [value for value in ids if value in fresh]
            if not (_spend(self._removable, ids) or _spend(self._replaceable, updated)):
                return False
        return kept == kept_now

    def _was_set(self, value: str, place: frozenset[str]) -> bool:
        if found := next((how for how in self._set.get(value, ()) if how.fits(place)), None):
            self._set[value].remove(found)
        return found is not None


def _split(parts: list[str], others: list[str]) -> tuple[list[str], list[Any]]:
    """The parts that the others have too, and the values of the rest."""
    unmatched, shared, own = Counter(others), [], []
    for part in parts:
        unmatched[part] -= 1
        if unmatched[part] >= 0:
            shared.append(part)
        else:
            own.append(json.loads(part))
    return shared, own


def _spend(values: Counter[str], wanted: list[str]) -> bool:
    """Uses up one of the wanted values, if there is one."""
    if (found := next((value for value in wanted if values[value] > 0), None)) is not None:
        values[found] -= 1
    return found is not None


def mentions(written: Any, asked: Any) -> bool:
    """Whether a write's arguments hold one of a read's."""
    return not set(_scalars(written)).isdisjoint(_scalars(asked))


def is_undone(tool: str, written: dict[str, Any], asked: Any, now: Any) -> bool:
    """Whether a write set the read's target to something of which the read shows no trace."""
    if verb_of(tool, written) != "sets" or not _shares_a_key(written, asked):
        return False
    values = [text for key in written.keys() - asked.keys() for text in _scalars(written[key])]
    there = "\n".join(_scalars([now, parsed(now)]))
    return any(text not in there for text in values if text not in ("True", "False"))


def parsed(value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            canonical_json(data := json.loads(value))
            return data
    return value


def _parts(value: Any) -> list[Any]:
    if isinstance(value, str):
        return value.removesuffix("\n").split("\n")
    return value if isinstance(value, list) else [] if value is None else [value]


def _scalars(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _scalars(item)
    elif value is not None:
        yield str(value)


def _words(texts: Iterable[str]) -> Counter[str]:
    """A text without any is a word itself, or an added blank line would need no explaining."""
    return Counter(word for text in texts for word in text.split() or [text])
