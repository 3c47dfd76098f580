"""Which configured values are secrets. Masking an ordinary word would damage every text that holds it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING
from urllib.parse import unquote, unquote_plus

if TYPE_CHECKING:
    from codexmcp.config.settings import ServerConfig

_MIN_LENGTH = 6
_SECRET_NAME = r"(?i)key|token|secret|passw|credential|auth|cookie|(^|[-_])(pat|pass|sig|signature)$|[-_]pwd$"
_ONLY_SOUNDS_SECRET = (
    r"(?i)author(?!i[sz]ation)|keyboard|keyword|tokenizer|(max|min|num)[-_]?\w*tokens|(project|space|issue|sort)[-_]?key"
    r"|[-_](file|path|dir|sock|url|uri|endpoint|type|mode|method|scopes?|header|name|user|username|prefix|provider)$"
)
_ORDINARY = frozenset(
    {"default", "enabled", "disabled", "required", "optional", "bearer", "oauth2", "secret", "password", "apikey"}
    | {"api-key", "api_key", "changeme", "placeholder", "example", "unused", "not-needed", "no-key", "public"}
    | {"ollama", "lm-studio", "lmstudio", "openai", "postgres", "localhost", "development", "production"}
)


def secrets_of(server: "ServerConfig") -> set[str]:
    pairs = [*server.env.items(), *server.headers.items(), *server.oauth.items(), ("", server.url)]
    return set(server.secrets).union(*(secrets_in(*pair) for pair in [*pairs, *_options(server.args)]))


def secrets_in(name: str, value: str) -> set[str]:
    """The value if its name says that it is secret, and under any name the secret parts of its URLs and headers."""
    found = []
    if _is_secret(name):
        found.append(re.sub(r"(?i)^\s*(bearer|basic|token|apikey)\s+", "", value))
        if "cookie" in name.lower():
            found += [pair.partition("=")[2] for pair in value.split(";")]
    found += re.findall(r"(?i)\bbearer\s+([\w.~+/=-]{8,})", value)
    for user, password in re.findall(r"://([^\s/:@]*)(?::([^\s/]*))?@", value):
        credential = password or (user if len(user) >= 20 else "")  # A long user name alone is a token.
        found += [credential, unquote(credential)]
    for key, part in re.findall(r"[?&;]([\w.-]+)=([^&;#\s]+)", value) + re.findall(r'"([\w-]+)":\s*"([^"]+)"', value):
        if _is_secret(key) and not part.lower().startswith("bearer "):
            found += [part, unquote_plus(part)]
    return {secret for each in found if _is_worth_masking(secret := each.strip())}


def plain_credentials(variables: Mapping[str, str]) -> set[str]:
    """Those that no config names. Nobody chose them for us, so only an unmistakable name and length count."""
    named = (pair for pair in variables.items() if pair[0].endswith(("_KEY", "_TOKEN", "_SECRET", "_PASSWORD")))
    return {secret for pair in named for secret in secrets_in(*pair) if len(secret) >= 16}


def _options(args: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each argument with the name that it goes by: --name VALUE, --name=VALUE, NAME=VALUE or "Name: VALUE"."""
    for previous, argument in zip(["", *args], args, strict=False):
        is_value = previous.startswith("-") and "=" not in previous and not argument.startswith("--")
        yield previous if is_value else "", argument
        if named := re.match(r"(?:--[\w-]+=)?([\w-]+)(?:=|:(?!//))(.+)", argument):
            yield named[1], named[2]
        if argument.startswith("--"):
            yield argument.partition("=")[::2]


def _is_secret(name: str) -> bool:
    return bool(re.search(_SECRET_NAME, name)) and not re.search(_ONLY_SOUNDS_SECRET, name)


def _is_worth_masking(value: str) -> bool:
    is_path = value.startswith(("~/", "./", "../")) or (value.startswith("/") and os.path.lexists(value))
    is_reference = value.startswith("${") and value.endswith("}")
    return len(value) >= _MIN_LENGTH and value.lower() not in _ORDINARY and not is_path and not is_reference
