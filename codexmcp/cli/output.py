"""Results to stdout and everything else to stderr. Text from tools and models never drives the terminal.

A result is written exactly. Whatever else leaves here is masked.
"""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from codexmcp.core.errors import UsageError
from codexmcp.core.secrets import Secrets
from codexmcp.core.text import as_text, printable, shorten


class Cleaner:
    """Makes text fit to show. It masks before it shortens, or half a secret would show."""

    _secrets = Secrets()  # A process has one terminal.

    def __init__(self, *, for_consent: bool = False) -> None:
        self._for_consent = for_consent

    @classmethod
    def hide(cls, secrets: Secrets) -> None:
        cls._secrets = secrets

    @property
    def secrets(self) -> Secrets:
        return self._secrets.trusted if self._for_consent else self._secrets

    def text(self, text: str) -> str:
        return printable(self.secrets.mask(text))

    def line(self, value: Any, width: int = 200) -> str:
        try:
            text = as_text(self.secrets.mask_data(value))
        except RecursionError:
            text = "(nested too deeply to show)"
        return printable(shorten(text, width))


clean = Cleaner()


def is_dumb_terminal() -> bool:
    """Such a one must be sent no colour and no cursor movement."""
    return os.environ.get("TERM", "") in ("", "dumb", "unknown")


def write(text: str, stream: str = "stdout") -> None:
    """Exact in a pipe, and harmless on a terminal."""
    file = getattr(sys, stream)
    file.buffer.write((printable(text) if file.isatty() else text).encode(errors="backslashreplace"))
    file.buffer.flush()


def say(text: str) -> None:
    print(clean.text(text), file=sys.stderr, flush=True)


def write_json(value: Any) -> None:
    text = json.dumps(value, ensure_ascii=False, indent=2 if sys.stdout.isatty() else None)
    # JSON's own escapes are the ones that keep it JSON.
    write(f"{json.dumps(value, indent=2) if sys.stdout.isatty() and printable(text) != text else text}\n")


def write_value(value: Any) -> None:
    """A string as it is, nothing for None, and anything else as JSON."""
    if isinstance(value, str):
        write(value if value.endswith("\n") else f"{value}\n")
    elif value is not None:
        write_json(value)


def write_listing(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], as_json: bool, empty: str) -> None:
    """Aligned columns for a person, or with `as_json` every field."""
    rows = clean.secrets.mask_data([dict(row) for row in rows])
    if as_json:
        write_json(rows)
    elif not rows:
        say(empty)
    else:
        cells = [
            [printable(shorten("" if row[key] is None else str(row[key]), 160)) for key in columns] for row in rows
        ]
        write(f"{aligned(cells)}\n")


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """The rows as columns. A very long cell pushes on only the rest of its own row."""
    widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def read_stdin() -> str:
    if sys.stdin is None:
        raise UsageError("Standard input is closed.")
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise UsageError("Standard input is not UTF-8 text.") from None


def local_time(seconds: float | None) -> str | None:
    import time

    return None if seconds is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))
