"""Decides whether arguments are fit to send. Bad ones are refused, never cleaned."""

import json
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary

from codexmcp.errors import ToolError
from codexmcp.servers.signature import signature
from codexmcp.servers.tool import Tool
from codexmcp.text import did_you_mean, shorten

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError, Validator

MAX_DEPTH = 64
MAX_STRING_CHARS = 10_000_000
MAX_TOTAL_CHARS = 20_000_000
_MOST_PROBLEMS = 5
canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False).encode
_validators: "WeakKeyDictionary[Tool, Validator | None]" = WeakKeyDictionary()


class ArgumentError(ToolError):
    def __init__(self, tool: Tool, problems: list[str]) -> None:
        super().__init__(
            f"Bad arguments for {tool.name}: {'; '.join(problems)}. Signature: {signature(tool, budget=900)}"
        )


def canonical(tool: Tool, arguments: Any) -> str:
    """The arguments as JSON with sorted keys, if they are within the limits."""
    if not isinstance(arguments, dict):
        raise ArgumentError(tool, [f"they must be a dict, not {type(arguments).__name__}"])
    for name, value in arguments.items():
        if flaw := _flaw(name, 1) or _flaw(value, 1):
            raise ArgumentError(tool, [f"{shorten(str(name), 80)!a} {flaw}"])
    try:
        text = canonical_json(arguments)
    except (TypeError, ValueError) as error:
        raise ArgumentError(tool, [f"they are not JSON ({error})"]) from None
    if len(text) > MAX_TOTAL_CHARS:
        raise ArgumentError(tool, [f"together they are over {MAX_TOTAL_CHARS:,} characters of JSON"])
    return text


def _flaw(value: Any, depth: int) -> str | None:
    if isinstance(value, str):
        if len(value) > MAX_STRING_CHARS:
            return f"holds a string of over {MAX_STRING_CHARS:,} characters"
        try:
            value.isascii() or value.encode()
        except UnicodeEncodeError:
            return "holds a lone surrogate, which is not valid text"
    elif isinstance(value, dict | list | tuple):
        if depth > MAX_DEPTH:
            return f"is nested over {MAX_DEPTH} deep"
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            if flaw := _flaw(item, depth + 1):
                return flaw
    return None


def schema_errors(tool: Tool, arguments: dict[str, Any]) -> list["ValidationError"]:
    """How the arguments break the tool's schema. A schema that is itself broken finds nothing."""
    if tool not in _validators:
        try:
            _validators[tool] = compile_schema(tool.input_schema)
        except ValueError:
            _validators[tool] = None
    validator = _validators[tool]
    if validator is None or validator.is_valid(arguments):
        return []
    return list(validator.iter_errors(arguments))


def validate(tool: Tool, arguments: dict[str, Any]) -> None:
    if errors := schema_errors(tool, arguments):
        raise ArgumentError(tool, describe(errors) + unknown_names(tool, arguments))


def unknown_names(tool: Tool, arguments: dict[str, Any]) -> list[str]:
    """Names that the schema does not list. Most servers would ignore them without a word."""
    known = tool.input_schema.get("properties")
    open_ended = {"additionalProperties", "patternProperties", "anyOf", "oneOf", "allOf", "$ref"}
    if not isinstance(known, dict) or any(tool.input_schema.get(key) not in (None, False) for key in open_ended):
        return []
    strangers = [name for name in arguments if name not in known][:_MOST_PROBLEMS]
    return [f"it has no argument {shorten(name, 80)!r}.{did_you_mean(name, known)}".rstrip(".") for name in strangers]


def describe(errors: list["ValidationError"]) -> list[str]:
    def one(error: "ValidationError") -> str:
        path, message = ".".join(map(str, error.instance_path)), error.message
        # The rule that was broken comes last, after the value.
        message = message if len(message) <= 240 else f"{message[:100]}…{message[-140:]}"
        return f"{path}: {message}" if path else message

    return [one(error) for error in errors[:_MOST_PROBLEMS]]


def compile_schema(schema: dict[str, Any] | bool) -> "Validator":
    """Raises ValueError for a broken schema. Never fetches a remote $ref."""
    import jsonschema_rs

    def refuse(uri: str) -> NoReturn:
        raise ValueError(f"{uri} is outside the schema")

    try:
        return jsonschema_rs.validator_for(schema, retriever=refuse, validate_formats=False)
    except jsonschema_rs.ReferencingError as error:
        raise ValueError(error.message) from None
