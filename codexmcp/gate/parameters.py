"""What an argument is for, as far as its name tells."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

FOLDERS = frozenset({"dir", "directory", "directories", "folder", "cwd", "root", "repo", "repository"})
PATHS = FOLDERS | {"path", "pathname", "file", "filename", "filepath", "source", "src", "from", "to"}
PATHS |= {"destination", "dest", "dst", "target", "output"}
RECIPIENTS = frozenset({"to", "cc", "bcc", "recipient", "email"})
URLS = frozenset({"url", "uri", "href", "link", "endpoint", "host", "hostname", "domain", "site", "website", "webpage"})
COMMANDS = frozenset({"command", "cmd", "script", "code", "sql", "query", "statement", "arg", "argv", "argument"})


@lru_cache(1024)
def words_of(name: str) -> tuple[str, ...]:
    return tuple(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()))


def is_one_of(kind: frozenset[str], name: str) -> bool:
    """By its last word, in either number: `newPath` and `file_names` are paths, and `target_branch` is not."""
    words = words_of(name[-100:])
    words = words[:-1] if len(words) > 1 and words[-1] in ("name", "names", "list") else words
    return bool(words) and (words[-1] in kind or words[-1].removesuffix("s") in kind)


def texts_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string at any depth, with the name that it is given under. A key comes with no name."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from texts_in(item, name)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield "", str(key)
            yield from texts_in(item, str(key))
