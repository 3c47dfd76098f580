"""Finds the lines of a text that match a pattern, in bounded time."""

import math
import re
from collections.abc import Callable, Iterator

from codexmcp.errors import ToolError

REGEX_SECONDS = 5.0
"""For one block of a file, which an ordinary expression gets through in milliseconds."""
_MAX_REPEATS = 100_000

Finder = Callable[[str], Iterator[tuple[int, str]]]
"""Gives each matching line of a text with its index. Lines end with a bare newline."""


def finder(pattern: str, *, is_regex: bool, ignore_case: bool) -> Finder:
    if is_regex:
        return _regex_finder(pattern, ignore_case)
    if "\n" in pattern:
        raise ToolError(
            "The pattern has a line break, and lines are searched one at a time. Search for one line of it."
        )
    needle = pattern.casefold() if ignore_case else pattern

    def find(text: str) -> Iterator[tuple[int, str]]:
        haystack = text.casefold() if ignore_case else text
        if needle in haystack:
            lines = _lines(text)
            searched = _lines(haystack) if ignore_case else lines
            yield from [(index, lines[index]) for index, line in enumerate(searched) if needle in line]

    return find


def _regex_finder(pattern: str, ignore_case: bool) -> Finder:
    from time import monotonic

    import regex

    _refuse_huge_repeats(pattern)
    flags = regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0)
    try:
        search = regex.compile(pattern, flags, cache_pattern=False).search
    except (regex.error, ValueError, LookupError, RecursionError, OverflowError) as error:
        raise ToolError(f"The pattern is not a regular expression ({error}). Fix it, or pass regex=False.") from None
    # One pass over the whole text finds the next line worth trying, unless the pattern can tell a line from a text.
    can_skip = not re.search(r"\\[AZzGK]|\(\?[^:P]|\(\*|[*+?}]\+", pattern.removeprefix("(?i)"))

    def find(text: str) -> Iterator[tuple[int, str]]:
        deadline = monotonic() + REGEX_SECONDS
        first = 0
        if can_skip:
            try:
                if not (found := search(text, concurrent=True, timeout=REGEX_SECONDS / 100)):
                    return
                first = text.count("\n", 0, found.start())
            except TimeoutError:
                pass  # Slow across lines, it may still be quick within each.
        try:
            for index, line in enumerate(_lines(text)[first:], first):
                if search(line, concurrent=True, timeout=max(deadline - monotonic(), 0.001)):
                    yield index, line
                if monotonic() > deadline:
                    raise TimeoutError
        except (TimeoutError, MemoryError):
            raise ToolError("The regular expression takes too long. Simplify it: avoid nested repeats.") from None

    return find


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n")


def _refuse_huge_repeats(pattern: str) -> None:
    """Compiling unrolls counted repeats and has no timeout. Only those that follow a group can multiply."""
    if re.search(r"\(\?[a-zA-Z0-9]*x", pattern):  # Verbose: comments and spaces may stand anywhere.
        pattern = re.sub(r"\s+", "", re.sub(r"#[^\n{]*\n", "", pattern)).replace("{", "){")
    counts = [(before, max(int(count), 1)) for before, count in re.findall(r"(?s)(?<=(.))\{(\d+)", pattern)]
    nested = math.prod(count for before, count in counts if before in ")}")
    if nested * sum(count for before, count in [("", 1), *counts] if before not in (")", "}")) > _MAX_REPEATS:
        raise ToolError("The regular expression repeats too much. Use smaller counts in {}.")
