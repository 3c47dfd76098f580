"""Compares two texts by lines and by words, quickly however long they are."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import takewhile

Edits = Counter[tuple[str, str]]
"""Words that went and the words in their place, with how often."""
Block = tuple[range, range]
"""Some old items, and the new ones in their place."""

_MOST_PAIRS = 4_000_000
_MOST_EDITS = 3
_EDIT_CHARS = 60


class Diff:
    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = lines_of(old), lines_of(new)
        self._blocks = _differences(self._old, self._new)
        self.removed = sum(len(gone) for gone, _ in self._blocks)
        self.added = sum(len(come) for _, come in self._blocks)

    def lines(self, context: int) -> Iterator[tuple[str, str]]:
        """Each with its sign: "-", "+", " ", or "⋯" for a count of the unchanged lines that are left out."""
        at = 0
        for index, (gone, come) in enumerate(self._blocks):
            yield from _unchanged(self._new[at : come.start], context if index else 0, context)
            yield from (("-", self._old[number]) for number in gone)
            yield from (("+", self._new[number]) for number in come)
            at = come.stop
        yield from _unchanged(self._new[at:], context if self._blocks else 0, 0)

    def edits(self) -> Edits | None:
        """All that differs, if that is a few short replacements."""
        found: Edits = Counter()
        for gone, come in self._blocks:
            old, new = self._old[gone.start : gone.stop], self._new[come.start : come.stop]
            pairs = zip(old, new, strict=True) if len(old) == len(new) else [("".join(old), "".join(new))]
            for before, after in (map(_words, pair) for pair in pairs):
                for went, came in _differences(before, after):
                    edit = "".join(before[went.start : went.stop]), "".join(after[came.start : came.stop])
                    found[edit] += 1
                    if len(found) > _MOST_EDITS or max(map(len, edit)) > _EDIT_CHARS:
                        return None
        return found


def lines_of(text: str) -> list[str]:
    """With their endings. splitlines() would also break at characters that no file's reader does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _words(line: str) -> list[str]:
    return re.findall(r"(?s)\w+|.", line)


def _unchanged(lines: list[str], head: int, tail: int) -> list[tuple[str, str]]:
    if (hidden := len(lines) - head - tail) < 2:
        return [(" ", line) for line in lines]
    first, last = lines[:head], lines[head + hidden :]
    return [*((" ", line) for line in first), ("⋯", f"{hidden:,} unchanged lines"), *((" ", line) for line in last)]


def _differences(old: list[str], new: list[str]) -> list[Block]:
    start = _in_common(old, new)
    end = _in_common(old[start:][::-1], new[start:][::-1])
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    if len(old) * len(new) <= _MOST_PAIRS:
        spans = [span for tag, *span in SequenceMatcher(None, old, new).get_opcodes() if tag != "equal"]
    else:
        spans = list(_between_anchors(old, new))
    return [(range(start + a, start + b), range(start + c, start + d)) for a, b, c, d in spans]


def _in_common(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new, strict=False)))


def _between_anchors(old: list[str], new: list[str]) -> Iterator[list[int]]:
    """For what is too long for difflib. It aligns the items that each side has once, in one pass."""
    in_old, in_new = Counter(old), Counter(new)
    places = {item: at for at, item in enumerate(new) if in_new[item] == 1 == in_old[item]}
    anchors = [(at, places[item]) for at, item in enumerate(old) if item in places]
    a = c = 0
    for b, d in [*anchors, (len(old), len(new))]:
        if d < c:
            continue
        if b - a == d - c:
            yield from ([a + n, a + n + 1, c + n, c + n + 1] for n in range(b - a) if old[a + n] != new[c + n])
        else:
            yield [a, b, c, d]
        a, c = b + 1, d + 1
