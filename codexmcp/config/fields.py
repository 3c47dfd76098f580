"""A value from a config file that knows where it stands, so that each complaint names the file, line and key.

No complaint quotes a value: it could be a secret.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codexmcp.config.jsonc import line_of
from codexmcp.errors import UsageError
from codexmcp.text import nearest, printable, shorten

Warn = Callable[[str], None]
_RESTRICTIONS = {
    **dict.fromkeys(("requires_confirmation", "include_tools", "exclude_tools"), "Put it in a server's entry."),
    **dict.fromkeys(
        ("toolAllowlist", "allowedTools"), "Use toolAllowlist at the top level, or a server's include_tools."
    ),
    "allowedAgents": 'Put it in an agent, such as agents.orchestrator with "tools": "direct".',
}
_MAX_NUMBER = 1_000_000_000


@dataclass(frozen=True)
class Field:
    value: Any
    source: Path | str
    keys: tuple[str | int, ...] = ()

    def says(self, complaint: str, *, with_line: bool = True) -> str:
        line = line_of(self.source, self.keys) if with_line and isinstance(self.source, Path) else None
        name = ".".join(shorten(str(key), 60) for key in self.keys) or "the entry"
        return printable(f"{self.source}{f', line {line}' if line else ''}: {name} {complaint}")

    def error(self, complaint: str) -> UsageError:
        return UsageError(self.says(complaint))

    def holding(self, value: Any) -> "Field":
        return Field(value, self.source, self.keys)

    def child(self, key: str | int) -> "Field":
        return Field(self.value[key], self.source, (*self.keys, key))

    def members(self) -> dict[str, "Field"]:
        """Without those that are null, which counts as absent."""
        if not isinstance(self.value, Mapping):
            raise self.error("must be an object, between { and }.")
        found: dict[str, Field] = {}
        for key in self.value:
            member = self.child(key)
            name = member.holding(key).word()
            if name in found:
                raise member.error("appears twice; keep one.")
            if member.value is not None:
                found[name] = member
        return found

    def settings(self, known: Collection[str], warn: Warn, ignored: Collection[str] = ()) -> dict[str, "Field"]:
        """The known members. A misspelt one is an error, because ignoring it could drop a safeguard."""
        members = self.members()
        for name, member in members.items():
            if name not in known and name not in ignored and not is_comment(name):
                if meant := misspelling_of(name, known):
                    raise member.error(f"is not a setting. Did you mean {meant!r}?")
                if meant := misspelling_of(name, _RESTRICTIONS):
                    raise member.error(f"has no effect here. {_RESTRICTIONS[meant]}")
                warn(member.says("is not a setting of codexmcp, and is ignored.", with_line=False))
        return {name: member for name, member in members.items() if name in known}

    def items(self) -> Iterator["Field"]:
        if not isinstance(self.value, list | tuple):
            raise self.error("must be a list, between [ and ].")
        return (self.child(index) for index in range(len(self.value)))

    def named_entries(self) -> dict[str, "Field"]:
        """From an object of entries, or a list of entries that each have a name."""
        if isinstance(self.value, list | tuple):
            found = {}
            for entry in self.items():
                name = entry.members().get("name", entry.holding("")).word()
                if name in found:
                    raise entry.error("has the name of an earlier entry; rename one.")
                found[name] = entry
        else:
            found = {
                name: entry
                for name, entry in self.members().items()
                if isinstance(entry.value, Mapping) or not is_comment(name)
            }
        for name, entry in found.items():
            if not name or not name.isprintable():
                raise entry.error("needs a name of printable characters.")
        return found

    def text(self) -> str:
        if not isinstance(self.value, str):
            raise self.error("must be text, in quotes.")
        if "\0" in self.value or (not self.value.isascii() and re.search("[\ud800-\udfff]", self.value)):
            raise self.error("holds a NUL or half a character; remove it.")
        return self.value

    def word(self) -> str:
        """Text in which spaces at either end are never meant."""
        return self.text().strip()

    def scalar(self) -> str:
        """Text, or a number or truth value as text: people leave the quotes off ports and switches."""
        if isinstance(self.value, Path):
            return self.holding(str(self.value)).text()
        return str(self.value).lower() if isinstance(self.value, int | float) else self.text()

    def words(self) -> list[str]:
        entries = [self] if isinstance(self.value, str) else self.items()
        # No name that is listed holds a comma, so "a, b" is a list whose inner quotes were forgotten.
        return [word for entry in entries for part in entry.word().split(",") if (word := part.strip())]

    def flag(self) -> bool:
        word = self.value.strip().lower() if isinstance(self.value, str) else None
        if not isinstance(self.value, bool) and word not in ("true", "false"):
            raise self.error("must be true or false.")
        return self.value is True or word == "true"

    def choice(self, *choices: str) -> str:
        if (word := self.word().lower()) not in choices:
            raise self.error(f"must be one of {', '.join(choices)}.")
        return word

    def number(self, *, whole: bool = False, zero: bool = False) -> float:
        try:
            number = float(self.value)
        except (TypeError, ValueError, OverflowError):
            number = -1
        fits = 0 <= number <= _MAX_NUMBER and (number or zero) and (not whole or number.is_integer())
        if not fits or isinstance(self.value, bool):
            lowest = "from 0" if zero else "above 0 and"
            raise self.error(f"must be a {'whole ' * whole}number {lowest} up to a billion, in plain digits.")
        return int(number) if whole else number


def is_comment(key: str) -> bool:
    return key.startswith(("_", "$", "//", "#", "x-")) or key == "comment"


def misspelling_of(name: str, known: Collection[str]) -> str | None:
    plain = {re.sub("[-_ ]", "", each).lower(): each for each in reversed(list(known))}
    typed = re.sub("[-_ ]", "", name).lower()
    close = nearest(typed, plain, count=1, cutoff=0.8) or [each for each in plain if sorted(each) == sorted(typed)]
    return plain[close[0]] if close else None


def ignore(_: object) -> None:
    """Takes the place of a callback whose news is of no use."""
