"""Values to JSON: arguments exactly or not at all, and results by the documented conversions."""

import io
import json
import math
import sys
from binascii import b2a_base64
from collections.abc import Awaitable, Callable, Iterable, Mapping
from enum import Enum
from itertools import chain
from typing import Any

from codexmcp.sandbox.worker import guards, tracebacks
from codexmcp.sandbox.worker.skipped import SkippedResult

_SCALARS = frozenset({str, int, float, bool, type(None)})
_TEXT, _DICT = frozenset({str}), frozenset({dict})
_ITERABLE_TEXTS = (
    ("collections", "UserString"),
    ("ipaddress", "_BaseNetwork"),
    ("email.message", "Message"),
    ("bs4", "Tag"),
)
_MANY = 8
_MAX_DEPTH = 200
_MAX_BITS = 14_284  # About 4,300 digits, beyond which Python does not read a JSON number.
library_values: list[Callable[[Any, bool], Any]] = []
"""With the data libraries: gives one of their values as Python's own, and is told whether it is an argument."""


def _not_json(value: object) -> None:
    raise TypeError(type(value).__name__)


# The C encoder itself: quicker for small values than JSONEncoder, whose methods a snippet can replace.
_chunks = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, _not_json, json.encoder.encode_basestring, None, ":", ",", False, False, False
)


def encode(value: Any) -> bytes:
    return "".join(_chunks(value, 0)).encode("utf-8", "surrogatepass")


def _is_plain(value: Any, depth: int = 0) -> bool:
    """Whether it is built from JSON's own types alone. The loops over scalars run in C."""
    kind = type(value)
    if kind is dict:
        if not _TEXT.issuperset(map(type, value)):
            return False
        value = value.values()
    elif kind is not list:
        return kind in _SCALARS
    if _SCALARS.issuperset(map(type, value)):
        return True
    if len(value) > _MANY and _DICT.issuperset(map(type, value)) and _are_flat(value):
        return True
    if depth < _MAX_DEPTH:
        for item in value:
            if type(item) not in _SCALARS and not _is_plain(item, depth + 1):
                break
        else:
            return True
    return False


def _are_flat(rows: Iterable[dict[Any, Any]]) -> bool:
    cells = chain.from_iterable(map(dict.values, rows))
    return _SCALARS.issuperset(map(type, cells)) and _TEXT.issuperset(map(type, chain.from_iterable(rows)))


def _encode_plain(value: Any) -> bytes | None:
    try:
        return encode(value) if _is_plain(value) else None
    except ValueError:  # NaN, an infinity or a huge integer.
        return None


def encode_call(function: str, line: int, arguments: dict[str, Any]) -> bytes:
    message = [function, line, arguments]
    if payload := _encode_plain(message):
        return payload
    if library_values:
        message[2] = arguments = _without_library_values(arguments, 0)
    for parameter, value in arguments.items():
        if fault := _fault(value, parameter, 0):
            raise TypeError(f"{function}() takes only JSON data, but {fault}.")
    return encode(message)


def encode_state(state: dict[str, Any]) -> bytes:
    """The next run must get just what this one left, so nothing is converted."""
    if plain := _encode_plain(state):
        return plain
    fault = _fault(state, "job_state()", 0)
    if not fault and json.loads(payload := encode(state)) != state:
        fault = "it holds a tuple, which would come back as a list. Use a list"
    if fault:
        raise TypeError(f"A job's state takes only JSON data, but {fault}.")
    return payload


def _without_library_values(value: Any, depth: int) -> Any:
    if depth > _MAX_DEPTH or _is_plain(value := library_values[0](value, True)):
        return value
    if isinstance(value, dict):
        return {library_values[0](key, True): _without_library_values(item, depth + 1) for key, item in value.items()}
    return [_without_library_values(item, depth + 1) for item in value] if isinstance(value, list | tuple) else value


def _fault(value: Any, path: str, depth: int) -> str | None:
    if type(value) is SkippedResult:
        tracebacks.need_skipped_value()
    if depth > _MAX_DEPTH:
        return f"{path.partition('[')[0]} contains itself or is nested more than {_MAX_DEPTH} deep"
    if isinstance(value, float) and not math.isfinite(value):
        return f"{path} is {value}. Use None or a string"
    if value is None or isinstance(value, str | int | float):
        return None
    if isinstance(value, dict):
        for key in value:
            if not isinstance(key, str):
                return f"{path} has the key {key!r}, which is not a string. Convert it with str()"
    elif isinstance(value, bytes | bytearray):
        return f"{path} is bytes. Pass text, or base64.b64encode(data).decode() where the tool takes base64"
    elif not isinstance(value, list | tuple):
        return f"{path} is of type {type(value).__name__}. Convert it to a string, number, list or dict"
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return next(filter(None, (_fault(item, f"{path}[{key!r}]", depth + 1) for key, item in items)), None)


def encode_result(value: Any) -> bytes:
    return _encode_plain(value) or encode(_convert(value, 0))


def _is_a(value: object, module: str, name: str) -> bool:
    """isinstance, without importing a module that the snippet never used."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _convert(value: Any, depth: int) -> Any:
    if type(value) is SkippedResult:
        return repr(value)
    if depth > _MAX_DEPTH:
        raise ValueError(f"The result contains itself or is nested more than {_MAX_DEPTH} deep, so it is not JSON.")
    if library_values and type(value) not in _SCALARS and (own := library_values[0](value, False)) is not value:
        return own if _encode_plain(own) else _convert(own, depth + 1)
    if isinstance(value, Enum):
        return _convert(value.value, depth + 1)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        sys.set_int_max_str_digits(0)
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, io.BytesIO | io.StringIO):  # Iterating would give only what lies after its position.
        return _convert(value.getvalue(), depth + 1)
    if _is_a(value, "sqlite3", "Row"):
        return _convert_pairs(zip(value.keys(), value, strict=True), depth + 1)
    if isinstance(value, Mapping):
        return _convert_mapping(value, depth + 1)
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            return {"base64": b2a_base64(value, newline=False).decode()}
    if (fields := _fields(value)) is not None:
        return _convert_mapping({name: guards.safe_getattr(value, name) for name in fields}, depth + 1)
    if isinstance(value, set | frozenset):
        items = [_convert(item, depth + 1) for item in value]
        try:
            return sorted(items)
        except TypeError:
            return sorted(items, key=encode)
    if isinstance(value, Awaitable):
        raise TypeError("The result holds a call or task that was never awaited. Write 'await' before it.")
    if isinstance(value, Iterable) and not _is_iterable_text(value):
        return [_convert(item, depth + 1) for item in value]
    return _convert_other(value, depth)


def _is_iterable_text(value: object) -> bool:
    return any(_is_a(value, *kind) for kind in _ITERABLE_TEXTS)


def _fields(value: Any) -> Iterable[str] | None:
    if isinstance(value, tuple):
        return getattr(value, "_fields", None)
    if hasattr(type(value), "__dataclass_fields__"):
        return [field.name for field in sys.modules["dataclasses"].fields(value)]
    return None


def _convert_other(value: Any, depth: int) -> Any:
    if _is_a(value, "datetime", "date") or _is_a(value, "datetime", "time"):
        return _convert(value.isoformat(), depth + 1)
    if isinstance(value, BaseException):
        return tracebacks.summary(value)
    if _is_a(value, "xml.etree.ElementTree", "Element"):
        return sys.modules["xml.etree.ElementTree"].tostring(value, encoding="unicode")
    if guards.is_own(value) and not callable(value):
        held = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        if public := [name for name in held if not name.startswith("_") and hasattr(value, name)]:
            return _convert_mapping({name: guards.safe_getattr(value, name) for name in public}, depth + 1)
    return str(value)


def _convert_mapping(mapping: Mapping[Any, Any], depth: int) -> Any:
    return _convert_pairs(mapping.items(), depth)


def _convert_pairs(items: Iterable[tuple[Any, Any]], depth: int) -> Any:
    pairs = [[_convert(key, depth), _convert(item, depth)] for key, item in items]
    keyed = {key if isinstance(key, str) else encode(key).decode(errors="replace"): item for key, item in pairs}
    return keyed if len(keyed) == len(pairs) else pairs  # Keys such as 1 and "1" would overwrite each other.
