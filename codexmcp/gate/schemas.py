"""Compiles JSON Schemas that servers and snippets wrote, and words what breaks them."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

MAX_NODES = 20_000
MOST_PROBLEMS = 5
_MAX_CHAIN = 100
_TOO_LARGE = f"with its references written out, it has over {MAX_NODES:,} parts or {_MAX_CHAIN} levels"
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_NAMES = ("$id", "id", "$anchor", "$dynamicAnchor")


def compile_schema(schema: dict[str, Any] | bool) -> "Validator":
    """Raises ValueError for a schema that is broken or too large. Never fetches a remote $ref."""
    import jsonschema_rs

    _require_bounded(schema)
    try:
        return jsonschema_rs.validator_for(schema, offline=True, validate_formats=False)
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(error.message) from None


def describe(errors: list["ValidationError"]) -> list[str]:
    def one(error: "ValidationError") -> str:
        path, message = ".".join(map(str, error.instance_path)), error.message
        # The rule that was broken comes last, after the value.
        message = message if len(message) <= 240 else f"{message[:100]}…{message[-140:]}"
        return f"{path}: {message}" if path else message

    return [one(error) for error in errors[:MOST_PROBLEMS]]


def _require_bounded(schema: Any) -> None:
    """Forty definitions that each use the next one twice would keep the validator, and the host, busy for ever."""
    named: dict[str, list[Any]] = {}
    for node in islice(_objects(schema), MAX_NODES):
        for name in (node.get(key) for key in _NAMES):
            if isinstance(name, str):
                named.setdefault(_last_part(name), []).append(node)
        if isinstance(node.get("$id", node.get("id")), str):  # Within it, "#" means it and not the root.
            named.setdefault("#", []).append(node)
    if len(named.get("#", ())) > _MAX_CHAIN:
        raise ValueError(_TOO_LARGE)
    pending: list[tuple[Any, tuple[int, ...]]] = [(schema, ())]
    size = 0
    while pending:
        part, path = pending.pop()
        for node in _objects(part):
            size += 1
            if size > MAX_NODES or len(path) > _MAX_CHAIN:
                raise ValueError(_TOO_LARGE)
            for reference in (node.get(key) for key in _REFERENCES):
                targets = _targets(reference, schema, named) if isinstance(reference, str) else []
                pending += [(target, (*path, id(target))) for target in targets if id(target) not in path]


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    pending = [value]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node


def _last_part(name: str) -> str:
    return name.strip("#").rpartition("/")[2]


def _targets(reference: str, root: Any, named: dict[str, list[Any]]) -> list[Any]:
    """Everything that the reference might mean. Too many only makes the estimate larger."""
    base, _, fragment = unquote(reference).partition("#")
    if fragment and not fragment.startswith("/"):
        return named.get(fragment, [])
    found = named.get(_last_part(base), []) if base else [root, *named.get("#", ())]
    for step in fragment.split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        members = (dict(zip(map(str, range(len(n))), n, strict=True)) if isinstance(n, list) else n for n in found)
        found = [each[key] for each in members if isinstance(each, dict) and key in each]
    return found
