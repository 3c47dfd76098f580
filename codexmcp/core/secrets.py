"""Keeps configured secrets out of logs, errors and model requests."""

import json
import re
from collections.abc import Callable, Collection, Iterable
from functools import cache
from hashlib import sha256
from itertools import chain, count
from typing import Any
from urllib.parse import quote

from codexmcp.core.errors import CodexError, ToolError
from codexmcp.core.storage import encode

MASK = "[secret hidden]"
SEAL = "[secret sealed "
SEALED = rf"{re.escape(SEAL)}[0-9a-f]{{10}}\]"
CUT = "…"
_TELLING_CHARS = 5
# A model may escape a mask for Markdown, a shell, HTML or a URL.
_GAP = r"(?:\\*[\s_+-]|%20|&nbsp;)"
_MASKS = re.compile(
    rf"(?:\[|%5B|&#91;|&lsqb;)(secret{_GAP}(?:hidden(?:{_GAP}\d+)?|sealed [0-9a-f]{{10}}))(?:\\*\]|%5D|&#93;|&rsqb;)",
    re.IGNORECASE,
)
_RESTORABLE = re.compile(r"(\\{0,2})\[(secret hidden(?: \d+)?)\1\]", re.IGNORECASE)


def masks_in(text: str) -> set[str]:
    """Whatever stands in the text for a hidden secret."""
    found = _MASKS.findall(text) if "ecret" in text or "SECRET" in text else ()
    return {f"[{re.sub(_GAP, ' ', words).lower()}]" for words in found}


def holds_seal(value: Any) -> bool:
    """Whether data read from a journal holds a secret that is no longer configured, and so was not restored."""
    return re.search(SEALED, encode(value)) is not None


class Secrets:
    def __init__(self, values: Iterable[str] = (), untrusted: Collection[str] = ()) -> None:
        self._seals: dict[str, str] = {}
        self.trusted = Secrets() if untrusted else self
        """Without the values of untrusted files, which may be meant to hide part of a consent prompt or our own."""
        self._others: Callable[[], Secrets] | None = None
        self._add(untrusted)
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        values = list(values)
        for each in {self, self.trusted}:
            each._add(values)

    def _add(self, values: Iterable[str]) -> None:
        spellings = set(self._seals)
        for value in filter(None, values):
            in_json = json.dumps(value)[1:-1]
            in_url = quote(value, safe="", errors="replace")
            spellings |= {value, in_json, json.dumps(in_json)[1:-1], repr(value)[1:-1], in_url}
        # Longest first, or a secret that holds another would be left half visible.
        ordered = sorted(spellings, key=lambda spelling: (-len(spelling), spelling))
        self._seals = {text: f"{SEAL}{sha256(ascii(text).encode()).hexdigest()[:10]}]" for text in ordered}

    def __bool__(self) -> bool:
        return bool(self._seals)

    @property
    def spellings(self) -> Iterable[str]:
        return self._seals.keys()

    def mask(self, text: str, mask_of: Callable[[str], str] = lambda spelling: MASK) -> str:
        for spelling in self._seals:
            if spelling in text:
                text = _replace(text, spelling, mask_of(spelling))
        if self._seals and CUT in text:
            text = CUT.join([self._mask_ends(piece, mask_of("")) for piece in text.split(CUT)])
        return text

    def _mask_ends(self, piece: str, mask: str) -> str:
        """Text is often shortened before it gets here, and the cut may have gone through a secret."""
        for spelling in self._seals:
            start = piece.find(spelling[:_TELLING_CHARS], max(0, len(piece) - len(spelling)))
            if start >= 0 and spelling.startswith(piece[start:]):
                piece = piece[:start] + mask
            end = piece.rfind(spelling[-_TELLING_CHARS:], 0, len(spelling)) + _TELLING_CHARS
            if end >= _TELLING_CHARS and spelling.endswith(piece[:end]):
                piece = mask + piece[end:]
        return piece

    def mask_data(self, value: Any) -> Any:
        """JSON data with every string masked."""
        return in_strings(value, self.mask) if self._seals else value

    def mask_error(self, error: CodexError) -> None:
        error.args = (self.mask(str(error)),)
        if isinstance(error, ToolError):
            error.data = self.mask_data(error.data)

    def seal(self, value: Any) -> str:
        """The data as a line of JSON, masked so that `unseal`, given the same secrets, restores it exactly."""
        line = encode(value)
        if any(encode(spelling)[1:-1] in line for spelling in self._seals):
            return encode(in_strings(value, self._seal_text))
        return line

    def _seal_text(self, text: str) -> str:
        for spelling, seal in self._seals.items():
            text = text.replace(spelling, seal)
        return text

    def unseal(self, line: str) -> str:
        if SEAL in line:
            for spelling, seal in self._seals.items():
                line = line.replace(seal, json.dumps(spelling)[1:-1])
        return self._others().unseal(line) if self._others and SEAL in line else line

    def also_unseal(self, values: Callable[[], Iterable[str]]) -> None:
        """For values that a stored journal may hold sealed, and that are costly to find."""
        self._others = cache(lambda: Secrets(values()))


class Placeholders:
    """The masks of one conversation. Each secret of its prompt has its own, and only those are ever put back."""

    def __init__(self, secrets: Secrets, prompt: str = "") -> None:
        self._secrets = secrets
        taken = masks_in(prompt)
        every = chain([MASK], (f"[secret hidden {number}]" for number in count(2)))
        free = (mask for mask in every if mask not in taken)
        self._masks: dict[str, str] = {}
        secrets.mask(prompt, lambda spelling: spelling and self._masks.setdefault(spelling, next(free)))
        self._for_others = next(free)

    def mask(self, text: str) -> str:
        return self._secrets.mask(text, lambda spelling: self._masks.get(spelling, self._for_others))

    def mask_data(self, value: Any) -> Any:
        return in_strings(value, self.mask) if self._secrets else value

    def restore(self, text: str, *, in_json: bool = False) -> str:
        values = {mask: json.dumps(value)[1:-1] if in_json else value for value, mask in self._masks.items()}
        return _RESTORABLE.sub(lambda found: values.get(f"[{found[2].lower()}]", found[0]), text) if values else text


def _replace(text: str, spelling: str, mask: str) -> str:
    """Digits that are part of a longer number are that number's, and no secret."""
    if spelling.isdecimal():
        return re.sub(rf"(?<!\d)(?<!\d\.){spelling}(?!\d)", mask, text)
    return text.replace(spelling, mask)


def in_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {in_strings(key, change): in_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [in_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
