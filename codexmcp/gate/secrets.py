"""Keeps configured secrets out of logs, errors and model requests."""

import json
from collections.abc import Iterable
from hashlib import sha256
from typing import Any
from urllib.parse import quote

MASK = "[secret hidden]"
SEAL = "[secret sealed "


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self._seals: dict[str, str] = {}
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        spellings = set(self._seals)
        for value in filter(None, values):
            in_json = json.dumps(value)[1:-1]
            in_url = quote(value, safe="", errors="replace")
            spellings |= {value, in_json, json.dumps(in_json)[1:-1], repr(value)[1:-1], in_url}
        # Longest first, or a secret that holds another would be left half visible.
        ordered = sorted(spellings, key=lambda spelling: (-len(spelling), spelling))
        self._seals = {text: f"{SEAL}{sha256(ascii(text).encode()).hexdigest()[:10]}]" for text in ordered}

    def mask(self, text: str) -> str:
        for spelling in self._seals:
            text = text.replace(spelling, MASK)
        return text

    def mask_data(self, value: Any) -> Any:
        """JSON data with every string masked."""
        if isinstance(value, str):
            return self.mask(value)
        if self._seals and isinstance(value, dict):
            return {self.mask_data(key): self.mask_data(item) for key, item in value.items()}
        if self._seals and isinstance(value, list | tuple):
            return [self.mask_data(item) for item in value]
        return value

    def seal(self, line: str) -> str:
        """Masks a line of JSON so that `unseal`, given the same secrets, restores it exactly."""
        for spelling, seal in self._seals.items():
            line = line.replace(json.dumps(spelling)[1:-1], seal)
        return line

    def unseal(self, line: str) -> str:
        if SEAL in line:
            for spelling, seal in self._seals.items():
                line = line.replace(seal, json.dumps(spelling)[1:-1])
        return line
