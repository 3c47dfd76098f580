"""A snippet's parameters, which are those of its `main`: shown, typed from KEY=VALUE, and checked."""

import ast
import json
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from codexmcp.core.errors import UsageError
from codexmcp.core.text import did_you_mean, shorten
from codexmcp.gate.arguments import canonical_json
from codexmcp.gate.inputs import text_or_bytes
from codexmcp.gate.schemas import compile_schema, describe
from codexmcp.sandbox.language.annotations import parameters_schema

if TYPE_CHECKING:
    from codexmcp.sandbox.language.program import Program

_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def schema_of(program: Program) -> dict[str, Any]:
    if program.main:
        return parameters_schema(program.main)
    return {"type": "object", "properties": {}, "additionalProperties": False}


def check_names(program: Program, names: Collection[str]) -> None:
    require_parameters(program, schema := schema_of(program), names)
    if missing := [name for name in schema.get("required", ()) if name not in names]:
        raise UsageError(f"Missing argument: {', '.join(missing)}. {_usage(program)}")


def check_arguments(program: Program, args: dict[str, Any]) -> None:
    check_names(program, args)
    if not program.main:
        return
    schema = schema_of(program)
    try:
        errors = compile_schema(schema).errors(args) if args else []
    except ValueError as error:
        raise UsageError(f"The arguments are not valid JSON data: {error}.") from None
    if errors:
        raise UsageError(f"Bad argument {'; '.join(describe(errors))}. {_usage(program)}")
    for name in filter(args.get, bytes_parameters(schema)):
        try:
            b64decode(args[name], validate=True)
        except ValueError:
            raise UsageError(
                f"The argument {name} is bytes: give base64, or a file with --input {name}=FILE."
            ) from None


def require_parameters(program: Program, schema: dict[str, Any], names: Iterable[str]) -> None:
    for name in names:
        if not program.main:
            raise UsageError(
                f"Nothing takes the argument {shorten(name, 80)!r}: a snippet's parameters are those of a "
                "`main` that it defines and does not itself call."
            )
        if name not in (known := schema["properties"]) and schema["additionalProperties"] is False:
            raise UsageError(
                f"There is no parameter {shorten(name, 80)!r}.{did_you_mean(name, known)} {_usage(program)}"
            )


def _usage(program: Program) -> str:
    return f"The parameters are ({ast.unparse(program.main.args) if program.main else ''})."


def bytes_parameters(schema: dict[str, Any]) -> list[str]:
    return [name for name, each in schema["properties"].items() if "contentEncoding" in each]


def with_inputs(program: Program, args: dict[str, Any], inputs: Mapping[str, bytes]) -> dict[str, Any]:
    """The arguments, and one more for each file's content. They are JSON, so that the journal has them for a resume."""
    if inputs and not program.tree:  # Its parameters are unknown.
        raise UsageError(f"Line {program.problems[0].line}: {program.problems[0].message}")
    schema, args = schema_of(program), dict(args)
    require_parameters(program, schema, inputs)
    for name, data in inputs.items():
        if name in args:
            raise UsageError(f"The argument {name!r} is given twice.")
        if name in bytes_parameters(schema):
            args[name] = b64encode(data).decode()
        elif isinstance(text := text_or_bytes(data), str):
            args[name] = _typed(name, text, schema["properties"].get(name))
        else:
            raise UsageError(
                f"The input for {name} is not UTF-8 text, or holds a NUL. Save it as UTF-8, or make the parameter "
                f'`{name}: bytes` and decode it in the snippet, as with {name}.decode("cp1252") or "utf-16".'
            )
    return args


def parse_pairs(pairs: Iterable[str], schema: dict[str, Any]) -> dict[str, Any]:
    """KEY=VALUE words as arguments, each of the type that the schema gives its key."""
    args: dict[str, Any] = {}
    properties = schema.get("properties") or {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not (key and equals):
            raise UsageError(f"{shorten(pair, 80)!r} is not KEY=VALUE.")
        if key in args:
            raise UsageError(f"The argument {key!r} is given twice.")
        args[key] = _typed(key, text, properties.get(key))
    return args


def parse_cells(cells: Mapping[str, str], schema: dict[str, Any]) -> dict[str, Any]:
    """A CSV row as arguments. An empty cell gives no argument, unless its parameter takes text."""
    args = {}
    for key, text in cells.items():
        try:
            args[key] = _typed(key, text, schema["properties"].get(key))
        except UsageError:
            if text.strip():
                raise
    return args


def _typed(key: str, text: str, schema: Any) -> Any:
    options = _options(schema)
    for choice in (choice for option in options for choice in option.get("enum", ())):
        if text == (choice if isinstance(choice, str) else json.dumps(choice)):
            return choice
    kinds = {kind for option in options for kind in _listed(option.get("type"))}
    if "string" in kinds or not kinds - {"null"}:
        return text
    if "boolean" in kinds and text.lower() in _BOOLEANS and not (text.isdigit() and kinds & {"integer", "number"}):
        return _BOOLEANS[text.lower()]
    readers: list[Callable[[str], Any]] = [int] if "integer" in kinds else [float] if "number" in kinds else []
    cause = ""
    for read in (*readers, json.loads):
        try:
            canonical_json(value := read(text))  # Refuses nan and inf, which JSON does not have.
            return value
        except (ValueError, RecursionError) as error:
            cause = f" ({error})" if kinds & {"array", "object"} else ""
    spelling = {"array": 'a JSON list such as ["a","b"]', "object": 'a JSON object such as {"a":1}'}
    wanted = " or ".join(spelling.get(kind, f"of type {kind}") for kind in sorted(kinds - {"null"}))
    raise UsageError(f"The argument {key} must be {wanted}, not {shorten(text, 80)!r}{cause}.")


def _options(schema: Any) -> list[dict[str, Any]]:
    if not isinstance(schema, dict):
        return []
    alternatives = _listed(schema.get("anyOf")) + _listed(schema.get("oneOf"))
    return [schema, *(option for alternative in alternatives for option in _options(alternative))]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
