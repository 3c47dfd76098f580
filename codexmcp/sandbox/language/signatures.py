"""Holds a call, as it is written, against the signature of the function that a snippet is given."""

import ast
from dataclasses import dataclass
from functools import cache
from inspect import Signature, signature

from codexmcp.core.text import did_you_mean
from codexmcp.sandbox.language.functions import ACCEPTED, SIGNATURES, wrong_type

_DISPLAYS: dict[type, type] = {
    ast.JoinedStr: str,
    ast.Tuple: tuple,
    **dict.fromkeys((ast.List, ast.ListComp), list),
    **dict.fromkeys((ast.Dict, ast.DictComp), dict),
    **dict.fromkeys((ast.Set, ast.SetComp), set),
}


@dataclass(frozen=True)
class Misuse:
    message: str
    error: str = "TypeError"
    """What the call would raise."""


def misuse(call: ast.Call) -> Misuse | None:
    function = function_of(call)
    accepted, (positional, keywords) = ACCEPTED[function], _written(call)
    for keyword in sorted(keywords.keys() - _signature(function).parameters.keys()):
        advice = did_you_mean(keyword, accepted) or f" It takes {', '.join(accepted)}."
        if "options" in accepted:
            advice += f" A field of the model's request goes in options={{{keyword!r}: ...}}."
        return Misuse(f"{function}() has no parameter {keyword!r}.{advice}")
    try:
        if len(positional) + len(keywords) == len(call.args) + len(call.keywords):
            # Its body only gathers the arguments, and has rules of its own about which must be there.
            SIGNATURES[function](*map(_stand_in, positional), **{k: _stand_in(v) for k, v in keywords.items()})
        given = _signature(function).bind_partial(*positional, **keywords).arguments
    except TypeError as error:
        said = str(error).removesuffix(".")
        return Misuse(f"{said}." if said.startswith(function) else f"{function}(): {said}.")
    for parameter, node in given.items():
        if (kind := _type_of(node)) and not issubclass(kind, accepted.get(parameter, object)):
            return Misuse(wrong_type(function, parameter, kind), "ToolError")
    return None


def function_of(call: ast.Call) -> str:
    assert isinstance(call.func, ast.Name)
    return call.func.id


def arguments_of(call: ast.Call) -> dict[str, ast.expr]:
    """By parameter, as far as the text shows. It is for a call with no misuse."""
    positional, keywords = _written(call)
    return dict(zip(_signature(function_of(call)).parameters, positional, strict=False)) | keywords


@cache
def _signature(function: str) -> Signature:
    return signature(SIGNATURES[function])


def _written(call: ast.Call) -> tuple[list[ast.expr], dict[str, ast.expr]]:
    """The arguments whose parameter is known, which leaves out * and **, and whatever follows a *."""
    end = next((index for index, node in enumerate(call.args) if isinstance(node, ast.Starred)), None)
    return call.args[:end], {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}


def _stand_in(node: ast.expr) -> str | None:
    return None if isinstance(node, ast.Constant) and node.value is None else ""


def _type_of(node: ast.expr) -> type | None:
    return type(node.value) if isinstance(node, ast.Constant) else _DISPLAYS.get(type(node))
