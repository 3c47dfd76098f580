"""Consent that is given ahead, as a flag, a config or a program spells it. gate/rules.py matches it against calls."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from glob import escape
from typing import Any

from codexmcp.config.fields import Field
from codexmcp.core.errors import UsageError
from codexmcp.core.text import shorten

Conditions = tuple[tuple[str, str], ...]
"""Arguments, each with the pattern that it must match."""
Allow = str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]]
"""One entry or several, as in a config."""

KEY = r"[\w$@.-]+"
_FORMS = "Write GLOB, GLOB:KEY=PATTERN or host=HOST."
_HOSTS = "Give only a host, such as host=example.com, host=*.example.com or host=localhost:8080."
_HOST = r"(\[[0-9a-fA-F:.]+\]|[^\s/\\:@?#,\[\]]+)(:(\d+|\*))?"


@dataclass(frozen=True)
class Allowance:
    """Calls to the tools that match a glob, or else URLs at the hosts that match one."""

    tool: str = ""
    when: Conditions = ()
    host: str = ""

    @classmethod
    def of_tool(cls, name: str, when: Conditions = ()) -> Allowance:
        return cls(escape(name).replace("=", "[=]"), when)

    @property
    def is_for_a_server(self) -> bool:
        """Hosts and meta-tools belong to none."""
        return not (self.host or self.tool.endswith("_mcp_snippet"))

    def __str__(self) -> str:
        if self.host:
            return f"host={self.host}"
        return f"{self.tool}:{spelt(self.when)}" if self.when else self.tool


def spelt(when: Conditions) -> str:
    return ",".join(f"{key}={re.sub(f',(?={KEY}=)', '[,]', pattern)}" for key, pattern in when)


def conditions(text: str) -> Conditions:
    """The reverse of `spelt`."""
    before, *words = re.split(f",({KEY})=", f",{text}")
    if before:
        raise UsageError(_FORMS)
    return _checked(tuple(zip(words[::2], words[1::2], strict=True)))


def parse(text: str) -> Allowance:
    """A tool's name may hold colons, so it is the first = outside brackets that marks a condition."""
    if not (sign := re.search(r"(?<!\[)=", text)):
        if re.search(r":.*(/\*|\*\*)", text):  # A pattern without its key, which would match no tool.
            raise UsageError(f"Cannot allow {shorten(text, 200)!r}. {_FORMS}")
        return Allowance(text)
    (tool, _, key), rest = text[: sign.start()].rpartition(":"), text[sign.end() :]
    try:
        if tool:
            return Allowance(tool, conditions(f"{key}={rest}"))
        if text.startswith("host=") and re.fullmatch(_HOST, rest):
            return Allowance(host=rest)
        raise UsageError(_HOSTS if key == "host" else _FORMS)
    except UsageError as error:
        raise UsageError(f"Cannot allow {shorten(text, 200)!r}. {error}") from None


def allowed(allow: Allow) -> tuple[Allowance, ...]:
    """From flags or a program, whose text is taken as it stands."""
    entries = Field([allow] if isinstance(allow, str | Mapping) else list(allow), "The arguments", ("allow",)).items()
    return tuple(parse(each.value) if isinstance(each.value, str) else _object(each, Field.text) for each in entries)


def allowed_in(field: Field, expand: Callable[[Field], str]) -> list[Allowance]:
    found = []
    for entry in [field] if isinstance(field.value, Mapping) else field.one_or_more():
        if not isinstance(entry.value, str):
            found.append(_object(entry, expand))
            continue
        words = [entry.word()] if "=" in entry.value else entry.words()
        for text in filter(None, [expand(entry.holding(word)) for word in words]):
            try:
                found.append(parse(text))
            except UsageError as error:
                raise entry.error(f"is wrong. {error}") from None
    return found


def _object(entry: Field, expand: Callable[[Field], str]) -> Allowance:
    """A `when` that is missing, empty or null would allow every call, so it is refused."""
    if not isinstance(entry.value, Mapping):
        raise entry.error('must be text, or {"tool": GLOB, "when": {KEY: PATTERN}}.')
    members = entry.only(("tool", "when"))
    if len(members) < 2 or not members["when"].members():
        raise entry.error(
            'needs a "tool", and a "when" with at least one argument. For every call, give the name alone.'
        )
    when = []
    for key in members["when"].value:
        pattern = members["when"].child(key)
        if not (isinstance(key, str) and re.fullmatch(KEY, key)):
            raise pattern.error("cannot name an argument in a rule. Use letters, digits and any of _-.$@")
        if not isinstance(pattern.value, str | int | float):
            raise pattern.error("must be one pattern, number or truth value. For a choice, write an entry for each.")
        when.append((key, expand(pattern.holding(pattern.scalar()))))
    if not (tool := expand(members["tool"]).strip()):
        raise members["tool"].error("is empty.")
    try:
        return Allowance(tool, _checked(tuple(when)))
    except UsageError as error:
        raise entry.error(f"is wrong. {error}") from None


def _checked(when: Conditions) -> Conditions:
    for key in (key for key, pattern in when if not pattern):
        raise UsageError(f"The pattern for {key} is empty.")
    if len(dict(when)) < len(when):
        raise UsageError("It names an argument twice. For a choice, give a rule for each.")
    return when
