"""Consent by argument: whether a rule covers a call, and which rule to offer. What is in doubt does not match."""

import json
import posixpath
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from codexmcp.config.allow import KEY, Conditions, spelt
from codexmcp.files_server.globs import translate
from codexmcp.gate.parameters import COMMANDS, FOLDERS, PATHS, RECIPIENTS, URLS, is_one_of, texts_in
from codexmcp.gate.urls import Url

_ROOTED = r"[/~$%]|[A-Za-z]:|\w+:/"
_SEPARATORS = ((RECIPIENTS, ",; <"), (COMMANDS, ";&|`$<>("))
"""With these, one value could hold a second address or command."""
_MOST_OFFERED_CHARS = 160


def objection(when: Conditions, arguments: dict[str, Any]) -> str | None:
    """Why the conditions do not cover the call, or None if they do."""
    for key, pattern in when:
        if key not in arguments:
            return f"the call has no {key}"
        values = arguments[key] if isinstance(arguments[key], list | tuple) else [arguments[key]]
        if not values or not all(_fits(key, pattern, value) for value in values):
            return f"{key} does not match"
    # A rule for where a file comes from must not leave open where it goes.
    kinds = [kind for kind in (PATHS, RECIPIENTS, URLS) if any(is_one_of(kind, key) for key, _ in when)]
    others = {key: value for key, value in arguments.items() if key not in dict(when)}
    for name, text in texts_in(others):
        if text and any(is_one_of(kind, name) for kind in kinds):
            return f"it says nothing of {name[:80]}"
    return None


def _fits(key: str, pattern: str, value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, int | float) and json.dumps(value) == pattern
    if value == pattern and not re.search(r"[*?[]", pattern):
        return True
    if not value.isprintable():
        return False
    if "://" in pattern:
        url = Url.of(value)
        if not url.host:
            return False
        rest = re.split("[?#]", url.rest)[0] if pattern.endswith("**") else url.rest
        value = f"{url.scheme}://{url.host}{rest}" + "index" * (rest.endswith("/") and pattern.endswith("/**"))
    value, pattern = value.removeprefix("./"), pattern.removeprefix("./")
    decoded = unquote(value)
    if "\\" in decoded or any(part.strip() in (".", "..") for part in decoded.split("/")):
        return False
    if re.match(_ROOTED, value.lstrip()) and value[0] != pattern[:1]:
        return False
    marks = (mark for kind, marks in _SEPARATORS if is_one_of(kind, key) for mark in marks)
    if any(value.count(mark) > pattern.count(mark) for mark in marks):
        return False
    return re.match(translate(pattern), value) is not None


def offer(arguments: dict[str, Any], user_home: Path) -> Conditions:
    """Conditions that keep every path of the call to its folder. There are none if paths would not bound the call."""
    if any(is_one_of(COMMANDS | URLS, name) for name in arguments):
        return ()
    paths = {key: value for key, value in arguments.items() if value and is_one_of(PATHS, key)}
    when = tuple((key, _pattern_for(key, value, user_home)) for key, value in paths.items())
    is_fit = all(pattern and re.fullmatch(KEY, key) for key, pattern in when) and spelt(when).isprintable()
    return when if is_fit and len(spelt(when)) <= _MOST_OFFERED_CHARS and not objection(when, arguments) else ()


def _pattern_for(key: str, value: Any, user_home: Path) -> str:
    paths = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(path, str) and ".." not in path.split("/") for path in paths):
        return ""
    try:
        folder = posixpath.commonpath([posixpath.dirname(path) for path in paths])
    except ValueError:  # Some are absolute and some are not.
        return ""
    is_too_wide = folder in ("", "~") or user_home.is_relative_to(folder) or re.fullmatch("/[^/]*", folder)
    if is_too_wide or is_one_of(FOLDERS, key.lower().removesuffix("path")):
        return _literal(paths[0]) if len(paths) == 1 else ""
    return f"{_literal(folder)}/**"


def _literal(text: str) -> str:
    return re.sub(r"[*?[]", r"[\g<0>]", text)
