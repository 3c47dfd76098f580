"""Reads what a config file says of each request for a model: `llm.options`, `llm.headers` and `llm.prices`."""

import json
import re
from dataclasses import dataclass
from typing import Any

from codexmcp.config.credentials import secrets_in
from codexmcp.config.fields import Field
from codexmcp.config.servers import HEADER_NAME
from codexmcp.config.settings import Price
from codexmcp.config.variables import Expander

_OWN_FIELDS = frozenset(
    {"model", "messages", "input", "instructions", "tools", "functions", "stream", "n"}
    | {"previous_response_id", "conversation", "background"}
)
_OWN_HEADERS = ("host", "content-length", "content-type", "content-encoding", "transfer-encoding", "connection")
# Under this name a value is a secret only if it looks generated, so that a title or a version stays readable.
_ANY_HEADER = "auth header"


@dataclass(frozen=True)
class Entry:
    name: str
    value: Any
    problem: str | None
    """It counts only if the entry is used."""
    may_be_secret: bool = False


def read_options(block: Field, expand: Expander) -> list[Entry]:
    block.members()  # Checks its shape. A null is kept, as it takes a field out of the request.
    return [_option(block.child(name), expand) for name in block.value]


def read_headers(block: Field, expand: Expander) -> list[Entry]:
    return [_header(name, given, expand) for name, given in block.members().items()]


def read_prices(block: Field) -> list[Entry]:
    return [Entry(model, _price(given), None) for model, given in block.members().items()]


def _price(given: Field) -> Price:
    rates = {key: rate.number(zero=True) for key, rate in given.only(("input", "output", "cached")).items()}
    if not {"input", "output"} <= rates.keys():
        raise given.error('needs "input" and "output", in US dollars for a million tokens.')
    return Price(rates["input"], rates["output"], rates.get("cached", rates["input"]))


def _option(given: Field, expand: Expander) -> Entry:
    name = str(given.keys[-1])
    if name in _OWN_FIELDS:
        raise given.error("is a field that codexmcp must decide itself; remove it.")
    try:
        json.dumps(given.value, allow_nan=False)
    except TypeError, ValueError:
        raise given.error("must be a value that JSON can hold.") from None
    expand.unset.clear()
    value = _expanded(name, given.value, expand)
    return Entry(name, value, expand.problem(f"llm.options in {given.source}"))


def _expanded(name: str, value: Any, expand: Expander) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(key, item, expand) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(name, item, expand) for item in value]
    if isinstance(value, str):
        expand.expanded.add((name, value := expand(value)))  # So that a key among them is masked.
    return value


def _header(name: str, given: Field, expand: Expander) -> Entry:
    if not re.fullmatch(HEADER_NAME, name):
        raise given.error("is not a header's name; use letters, digits and '-'.")
    if name.lower() in _OWN_HEADERS:
        raise given.error("is a header that codexmcp must decide itself; remove it.")
    expand.unset.clear()
    value = expand(given.scalar()).strip()
    problem = expand.problem(f"llm.headers in {given.source}")
    if not (value.isascii() and value.isprintable()):
        problem = given.says("holds a line break or a character that is not ASCII, which a header cannot.")
    named = {(name, value), (_ANY_HEADER, value)}
    expand.expanded |= named  # So that it is masked, whether or not it is sent.
    return Entry(name.lower(), value, problem, "${" in given.scalar() or any(secrets_in(*pair) for pair in named))
