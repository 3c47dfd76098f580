"""Small text jobs that every layer shares."""

import json
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from math import floor, log10
from typing import Any

from codexmcp.core.errors import UsageError

NAME = r"\w[\w-]{0,63}"
# Controls, direction overrides, invisible characters and lone surrogates: all can make a terminal lie or fail.
_UNPRINTABLE = (
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff"
    "\U000e0000-\U000e007f]"
)

compact_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def json_encoder(*, sort_keys: bool = False, allow_nan: bool = True) -> Callable[[Any], str]:
    """Gives compact ASCII. JSONEncoder would build this C encoder anew for each value, and a call encodes four."""
    chunks = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
        None,
        json.JSONEncoder().default,
        json.encoder.encode_basestring_ascii,
        None,
        ":",
        ",",
        sort_keys,
        False,
        allow_nan,
    )
    return lambda value: "".join(chunks(value, 0))


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else compact_json(value)


def printable(text: str) -> str:
    """The text with everything that a terminal would obey spelt out as an escape."""
    return re.sub(_UNPRINTABLE, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def encodable(text: str) -> str:
    """The text with each lone surrogate, which UTF-8 cannot hold, spelt out as an escape."""
    return text.encode(errors="backslashreplace").decode()


def shorten(text: str, width: int) -> str:
    """One line of at most `width` characters."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def matches(globs: Iterable[str], *names: str) -> bool:
    """Whether any of the names is one of the globs, or fits one."""
    return any(name == glob or fnmatchcase(name, glob) for glob in globs for name in names)


def nearest(name: str, known: Iterable[str], count: int = 3, cutoff: float = 0.6) -> list[str]:
    from difflib import get_close_matches

    return get_close_matches(name[:200], list(known), count, cutoff)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest names; or nothing."""
    close = nearest(name, known)
    return f" Did you mean {' or '.join(map(repr, close))}?" if close else ""


def require_name(name: str, of: str) -> None:
    if not re.fullmatch(NAME, name):
        raise UsageError(f"{shorten(name, 80)!r} cannot name {of}. Use up to 64 letters, digits, '_' and '-'.")


def dollars(amount: float) -> str:
    """To the cent, or to two digits that say something for less than ten cents."""
    places = 1 - floor(log10(amount)) if 0 < amount < 0.1 else 2
    return f"${amount:,.{places}f}"
