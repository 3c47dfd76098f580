"""Reads the consent and journals that version 1 stored, when a value was a secret if its name merely sounded so.

What this module picks out must never change. tests/released holds a sample.
"""

import re
from collections.abc import Collection, Iterable

from codexmcp.config.credentials import Pair, digest_without, secret_parts, secrets_among

_SECRET_NAME = r"(?i)key|token|secret|passw|credential|auth|cookie|(^|[-_])(pat|pass|sig|signature)$|[-_]pwd$"
_ORDINARY_NAME = (
    r"(?i)author(?!i[sz]ation)|keyboard|keyword|tokenizer|(max|min|num)[-_]?\w*tokens|(project|space|issue|sort)[-_]?key"
    r"|[-_](file|path|dir|sock|url|uri|endpoint|type|mode|method|scopes?|header|name|user|username|prefix|provider)$"
)


def fingerprint(definition: list[object], values: Iterable[Pair]) -> str:
    return digest_without(_secrets_among(values), definition)


def sealed_values(values: Collection[Pair]) -> set[str]:
    """Those that a journal of any version may hold sealed, and that a resume must restore."""
    return secrets_among(values) | _secrets_among(values)


def _secrets_among(values: Iterable[Pair]) -> set[str]:
    return {secret for name, value in values for secret in secret_parts(name, value, _sounds_secret)}


def _sounds_secret(name: str, _value: str) -> bool:
    return bool(re.search(_SECRET_NAME, name)) and not re.search(_ORDINARY_NAME, name)
