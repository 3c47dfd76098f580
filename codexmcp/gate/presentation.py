"""Puts writes into lines for a person: a diff where the original is known, and otherwise long text as text.

Every line is masked and printable, and whatever is left out is counted.
"""

import json
from base64 import b64decode
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from codexmcp.core.secrets import Placeholders, Secrets
from codexmcp.core.text import compact_json, printable, shorten
from codexmcp.gate.diffs import Diff, Edits, lines_of
from codexmcp.gate.inputs import text_or_bytes
from codexmcp.gate.proposal import Original, Place, Write

Replacements = frozenset[tuple[str, str]]

_LONG_CHARS = 120
_LABEL_CHARS = 200


class Line(NamedTuple):
    sign: str
    """Empty for an argument's own line. Beneath that: "|" for text, and a diff's signs."""
    text: str

    @property
    def margin(self) -> str:
        return f"  {self.sign} " if self.sign else ""

    def __str__(self) -> str:
        return self.margin + self.text


@dataclass(frozen=True)
class _Field:
    name: str
    value: Any
    original: Original | None
    binary: bytes | None = None
    """The bytes of base64 that nobody could read."""

    @property
    def is_long(self) -> bool:
        return bool(self.original) or _is_long(self.value)

    @cached_property
    def diff(self) -> Diff | None:
        return Diff(_as_lines(self.original.value), _as_lines(self.value)) if self.original else None

    @property
    def brief(self) -> str:
        if self.binary:
            return f"{self.name}: {len(self.binary):,} bytes that are not text, beginning {self.binary[:8]!r}"
        if self.diff and self.original and self.original.is_whole:
            return f"+{self.diff.added:,} -{self.diff.removed:,}"
        return f"{self.name}: {_size(self.value)}" if self.is_long else f"{self.name}: {_quoted(self.value)}"

    def lines(self, context: int) -> list[Line]:
        if self.binary or not self.is_long:
            return [Line("", self.brief)]
        if self.original and self.diff:
            what = (
                f"+{self.diff.added:,} -{self.diff.removed:,} lines against"
                if self.diff.added or self.diff.removed
                else "the same as"
            )
            heading = f"{self.name}: {what} what {printable(self.original.source)} read"
            lines = list(self.diff.lines(context))
            if not self.original.is_whole:
                lines.insert(0, ("⋯", "if that read gave only a part, this may overwrite the rest too"))
            # In a long line, the change is hard to find.
            edits = any(sign == "+" and len(text) > _LONG_CHARS for sign, text in lines) and self.diff.edits()
            return [Line("", f"{heading}: {_edits(edits)}" if edits else heading), *_signed(lines)]
        return [Line("", self.brief), *_signed([("|", line) for line in lines_of(self.value)])]


class Presented:
    """One write."""

    def __init__(self, write: Write, secrets: Secrets) -> None:
        self.call, self.tool = write.call, _name(secrets.mask(write.tool))
        # With one mask for all, a secret that takes another's place would look like no change.
        texts = compact_json([write.arguments, *(each.value for each in write.originals.values())]) if secrets else ""
        mask = Placeholders(secrets, texts).mask_data
        originals = {
            place: Original(mask(each.value), mask(each.source), each.is_whole)
            for place, each in write.originals.items()
        }
        takes_base64 = "base64" in write.arguments.values()
        self.fields = [
            _Field(
                _place_name(mask(place)), mask(value), originals.get(place), _binary(value) if takes_base64 else None
            )
            for place, value in _flattened(write.arguments, (), set(originals))
        ]

    @property
    def is_short(self) -> bool:
        return not any(field.is_long for field in self.fields)

    def parts(self, context: int = 2) -> list[list[Line]]:
        """The lines of each argument. A diff has `context` unchanged lines on each side of a change."""
        return [field.lines(context) for field in self.fields]

    def indented(self, margin: str) -> list[str]:
        return [f"{margin}{line}" for part in self.parts() for line in part]

    @cached_property
    def edits(self) -> Edits | None:
        """The replacements that are all that it changes, if it is that simple."""
        long = [field for field in self.fields if field.is_long]
        if len(long) == 1 and (original := long[0].original) and original.is_whole and (diff := long[0].diff):
            return diff.edits()
        return None


@dataclass(frozen=True)
class Group:
    """Writes of one tool that are alike, in few words."""

    heading: list[str]
    rows: dict[int, str]
    """By call."""


def grouped(writes: Sequence[Presented]) -> list[Group]:
    def kind(write: Presented) -> tuple[str, tuple[str, ...], Replacements | None]:
        edits = None if write.edits is None else frozenset(write.edits)
        return write.tool, tuple(field.name for field in write.fields), edits

    counts, groups = Counter(map(kind, writes)), defaultdict(list)
    for write in writes:
        key = kind(write)
        groups[key if counts[key] > 1 else (write.tool, (), None)].append(write)
    return [_group(members, names, edits) for (_, names, edits), members in groups.items()]


def _group(writes: list[Presented], names: tuple[str, ...], edits: Replacements | None) -> Group:
    """`names` are those of the fields that all of them have, and `edits` the changes that all of them make."""
    heading = [f"{len(writes):,} × {writes[0].tool}"]
    columns = [[write.fields[index] for write in writes] for index in range(len(names))]
    same = {at for at, column in enumerate(columns) if not any(f.is_long or f.brief != column[0].brief for f in column)}
    if edits is not None:
        heading.append(f"in each: {_edits(edits)}")
    if same:
        heading.append(f"with {', '.join(columns[at][0].brief for at in sorted(same))}")
    if edits is None:
        rows = {
            write.call: [field.brief for at, field in enumerate(write.fields) if at not in same]
            + ([_edits(write.edits), *_times(write)] if write.edits is not None else [])
            for write in writes
        }
    else:  # The first argument that differs says which is which, so that many fit on a screen.
        differing = [at for at, column in enumerate(columns) if at not in same and not any(f.is_long for f in column)]
        differing.sort(key=lambda at: len(columns[at][0].brief) > 64)  # Not a digest, if there is another.
        if others := ", ".join(names[at] for at in differing[1:]):
            heading.append(f"not shown here: {others}")
        rows = {write.call: [_bare(write.fields[at].value) for at in differing[:1]] + _times(write) for write in writes}
    return Group(heading, {call: _cut("  ".join(row)) for call, row in rows.items()})


def _times(write: Presented) -> list[str]:
    return [f"×{write.edits.total():,}"] if write.edits and write.edits.total() > len(write.edits) else []


def _edits(edits: Edits | Replacements) -> str:
    return ", ".join(f"{_quoted(old)} → {_quoted(new)}" for old, new in sorted(edits)) or "no change"


def _flattened(value: Any, place: Place, compared: set[Place]) -> Iterator[tuple[Place, Any]]:
    """Opens a list or a dict only to get at long text or at a change within it."""
    has_more = not place or _holds_long(value) or any(each[: len(place)] == place for each in compared)
    if isinstance(value, dict | list) and has_more and place not in compared:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flattened(item, (*place, key), compared)
    else:
        yield place, value


def _binary(value: Any) -> bytes | None:
    with suppress(ValueError):
        if _is_long(value) and isinstance(data := text_or_bytes(b64decode(value, validate=True)), bytes):
            return data
    return None


def _holds_long(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_long, value.values() if isinstance(value, dict) else value))
    return _is_long(value)


def _is_long(value: Any) -> bool:
    return isinstance(value, str) and (len(value) > _LONG_CHARS or "\n" in value.removesuffix("\n"))


def _signed(lines: list[tuple[str, str]]) -> Iterator[Line]:
    """A line's ending is spelt out only where it differs from that of the others."""
    endings = Counter(text[len(text.rstrip("\r\n")) :] for sign, text in lines if sign != "⋯")
    usual = "\r\n" if endings["\r\n"] and not endings["\n"] else "\n"
    for sign, text in lines:
        remark = "  (no line break)" if sign in "+-" and not text.endswith("\n") and len(endings) > 1 else ""
        yield Line(sign, printable(text.removesuffix(usual).removesuffix("\n")) + remark)
    if usual != "\n":
        yield Line("⋯", "lines end in CR LF")


def _as_lines(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=1)


def _size(text: str) -> str:
    lines = len(lines_of(text))
    return f"{lines:,} lines of text" if lines > 1 else f"{len(text):,} characters of text"


def _quoted(value: Any) -> str:
    return printable(json.dumps(value, ensure_ascii=False))


def _bare(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() and value.split() == [value] else _quoted(value)


def _name(text: str) -> str:
    return _quoted(text)[1:-1]


def _place_name(place: Sequence[str | int]) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{_name(key)}" for key in place)[1:]


def _cut(text: str) -> str:
    return text if len(text) <= _LABEL_CHARS else shorten(text, _LABEL_CHARS)
