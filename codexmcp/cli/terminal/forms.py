"""What a typed line means as the answer to one field of a server's form, and where an address leads."""

from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from codexmcp.core.errors import UsageError
from codexmcp.core.text import as_text
from codexmcp.gate.schemas import compile_schema
from codexmcp.runs.parameters import parse_pairs


def options_of(field: dict[str, Any]) -> list[tuple[Any, str]]:
    """An enum's values, each with its title."""
    if values := field.get("enum"):
        titles = dict(enumerate(field.get("enumNames") or ()))
        return [(value, as_text(titles.get(index, value))) for index, value in enumerate(values)]
    listed = [each for each in field.get("oneOf") or field.get("anyOf") or () if "const" in each]
    return [(each["const"], as_text(each.get("title") or each["const"])) for each in listed]


def value_of(text: str, field: dict[str, Any], options: list[tuple[Any, str]]) -> Any:
    if not text.strip():
        raise UsageError("This one is required.")
    if options:
        known = {as_text(name).lower(): value for value, title in options for name in (title, value)}
        known |= {str(number): value for number, (value, _) in enumerate(options, 1)}
        words = [word.strip().lower() for word in (text.split(",") if field.get("type") == "array" else [text])]
        if any(word not in known for word in words):
            raise UsageError(f"Choose from 1 to {len(options)}.")
        value = [known[word] for word in words] if field.get("type") == "array" else known[words[0]]
    else:
        text = {"y": "yes", "n": "no"}.get(text.strip().lower(), text) if field.get("type") == "boolean" else text
        # Typed as a KEY=VALUE argument is. The key is chosen for its error: "The argument here must be ...".
        value = parse_pairs([f"here={text}"], {"properties": {"here": field}})["here"]
    with suppress(ValueError):  # A broken schema does not block its form.
        for error in compile_schema(field).errors(value):
            raise UsageError(f"{error.message}.")
    return value


def site_of(url: str) -> str:
    """The host that a browser would go to, spelt so that no letter can pass for another."""
    with suppress(ValueError):
        if host := urlsplit(url.replace("\\", "/")).hostname:
            return host.encode("idna").decode()
    return "an unclear address"
