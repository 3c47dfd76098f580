"""The run-time half of the attribute policy.

A private or special attribute belongs to whoever defined it: a snippet may use those of its own classes, instances and
functions, unless a library class among their bases has one of that name.
"""

import string
from abc import ABCMeta
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinMethodType, FunctionType, GenericAlias, MethodType, ModuleType, SimpleNamespace
from typing import Any

from codexmcp.sandbox import names

MAIN = ModuleType("__main__")
NAMESPACE = vars(MAIN)
"""The snippet's globals."""
OWN_TYPES: set[type] = set()
"""Snippet classes whose bases have nothing private, so that any private name on an instance is the snippet's."""

# A metaclass can lie about these, so they are read through type's own descriptors.
_mro_of = vars(type)["__mro__"].__get__
_vars_of = vars(type)["__dict__"].__get__
_flags_of = vars(type)["__flags__"].__get__
_IMMUTABLE_TYPE = 1 << 8
_MATCHES_ITSELF = 1 << 22

_HOOKS = ("__getattribute__", "__setattr__", "__delattr__")
_FORWARDERS = (GenericAlias, MethodType, ModuleType, super)
_PLAIN_GETATTR = ("enum", "codexmcp.sandbox.worker.facades")
_PLAIN_BASES = (None, "abc", "collections.abc", "builtins")
_NOTHING: Any = object()


def _module_of(cls: type) -> str | None:
    module = _vars_of(cls).get("__module__")
    return module if type(module) is str else None


def _is_class(value: object) -> bool:
    return issubclass(type(value), type)


def is_own(value: Any) -> bool:
    if type(value) is FunctionType:
        return value.__globals__ is NAMESPACE
    return type(value) is SimpleNamespace or _module_of(value if _is_class(value) else type(value)) == "__main__"


def _library_classes(value: object) -> list[type]:
    """Every class that is not the snippet's and takes part in looking up the value's attributes."""
    classes = _mro_of(type(value)) + (_mro_of(value) if _is_class(value) else ())
    return [cls for cls in classes if _module_of(cls) != "__main__"]


def _forwards(cls: type) -> bool:
    """Whether instances hand attribute lookups on to some other object."""
    has_hook = "__getattr__" in _vars_of(cls) and _module_of(cls) not in _PLAIN_GETATTR
    return has_hook or any(cls is forwarder for forwarder in _FORWARDERS)


def _is_snippets(value: Any, name: str) -> bool:
    if type(value) is super or type(value) is MethodType:
        behind = value.__self__ if type(value) is super else value.__func__  # type: ignore[attr-defined]
        return not hasattr(type(value), name) and _is_snippets(behind, name)
    libraries = _library_classes(value)
    if any(name in _vars_of(cls) or _forwards(cls) for cls in libraries):
        return False
    if not is_own(value):
        return not name.startswith("_")
    is_plain = type(value) is not FunctionType and not _is_class(value) and not isinstance(value, AttributeError)
    is_plain = is_plain and all(_module_of(cls) in _PLAIN_BASES or cls.__name__ == "Generic" for cls in libraries)
    if is_plain and any(type(type(value)) is metaclass for metaclass in (type, ABCMeta)):
        OWN_TYPES.add(type(value))
    return True


def _refusal(value: object, name: str) -> PermissionError:
    return PermissionError(
        f"The attribute {name} of this {type(value).__name__} is internal to Python or a library. "
        "Use its public attributes; private ones work on the snippet's own classes."
    )


def owned(value: Any, name: str) -> Any:
    """The value, if the snippet may read this attribute from it unfiltered."""
    if _is_snippets(value, name):
        return value
    getattr(value, name)  # An attribute that is simply absent raises AttributeError, as it would anywhere.
    raise _refusal(value, name)


def writable(value: Any, name: str) -> Any:
    """The value, if the snippet may set or delete this attribute on it."""
    if not name.startswith("_") or (type(value) in OWN_TYPES and not names.is_dunder(name)):
        return value
    if name in ("__cause__", "__context__", "__suppress_context__", "__traceback__", "__notes__"):
        allowed = issubclass(type(value), BaseException)
    elif names.is_open(name) or name in (*_HOOKS, "__dict__"):
        allowed = is_own(value) and name not in ("__class__", "__bases__")
    else:
        allowed = _is_snippets(value, name)
    if not allowed:
        raise _refusal(value, name)
    return value


def read(value: Any, name: str, fetch: Callable[[Any, str], Any] = getattr) -> Any:
    if name in names.FORMATTERS:
        return _safe_formatter(fetch(value, name))
    if names.is_open(name) or (type(value) in OWN_TYPES and not names.is_dunder(name)):
        return fetch(value, name)
    if name in _HOOKS:
        return _safe_hook(value, name)
    if name in ("__dict__", "__subclasses__", "__defaults__") and is_own(value):
        if any(map(_forwards, _library_classes(value))) or (name == "__subclasses__" and _is_metaclass(value)):
            raise _refusal(value, name)
        return fetch(value, name)
    return fetch(owned(value, name), name)


def _is_metaclass(value: Any) -> bool:
    """Read from a metaclass, a method of type is unbound and would work on any class."""
    return _is_class(value) and any(cls is type for cls in _mro_of(value))


def _exact(name: object) -> str:
    """A subclass of str could pass the checks as one name and be looked up as another."""
    if not issubclass(type(name), str):
        raise TypeError(f"attribute name must be string, not '{type(name).__name__}'")
    return str.__str__(name)  # type: ignore[arg-type]


def safe_getattr(value: Any, name: str, default: Any = _NOTHING, /) -> Any:
    try:
        return read(value, name if type(name) is str else _exact(name))
    except AttributeError:
        if default is _NOTHING:
            raise
        return default


def safe_setattr(value: Any, name: str, new: Any, /) -> None:
    name = _exact(name)
    setattr(writable(value, name), name, new)


def safe_delattr(value: Any, name: str, /) -> None:
    name = _exact(name)
    delattr(writable(value, name), name)


def _safe_hook(owner: Any, hook: str) -> Callable[..., Any]:
    """object.__setattr__, super().__getattribute__ and their kin, held to the same rules as the dot."""
    method = getattr(owner, hook)
    bound = getattr(method, "__self__", _NOTHING)

    def checked(*arguments: Any) -> Any:
        target, name, *rest = arguments if bound is _NOTHING else (bound, *arguments)
        name = _exact(name)
        head = (target,) if bound is _NOTHING else ()
        if hook == "__getattribute__":
            return read(target, name, lambda _, attribute: method(*head, attribute))
        writable(target, name)
        return method(*head, name, *rest)

    return checked


# Format strings can name attributes. With this, string.Formatter reads them as the dot would.
vars(string)["getattr"] = safe_getattr
_is_plain_template = lru_cache(maxsize=256)(names.is_plain_template)


def safe_format(template: str, /, *arguments: Any, **keywords: Any) -> str:
    if _is_plain_template(str.__str__(template)):
        return str.format(template, *arguments, **keywords)
    return string.Formatter().vformat(template, arguments, keywords)


def safe_format_map(template: str, mapping: Any, /) -> str:
    if _is_plain_template(str.__str__(template)):
        return str.format_map(template, mapping)
    return string.Formatter().vformat(template, (), mapping)


def _safe_formatter(method: Any) -> Any:
    """Judged by what was found and not by where, so that super(), subclasses and aliases are all covered."""
    if type(method) is BuiltinMethodType and issubclass(type(method.__self__), str):
        if _is_plain_template(str.__str__(method.__self__)):  # type: ignore[arg-type]
            return method
        return MethodType(safe_format if method.__name__ == "format" else safe_format_map, method.__self__)
    return safe_format if method is str.format else safe_format_map if method is str.format_map else method


class _Pattern(type):
    """Stands for a class in a pattern, with a list of attributes that cannot change once it is checked."""

    target: type
    guarded: list[str]

    def __instancecheck__(cls, value: object) -> bool:
        if not isinstance(value, cls.target):
            return False
        for name in cls.guarded:
            if not _is_snippets(value, name):
                raise _refusal(value, name)
        return True


_patterns: dict[tuple[Any, ...], tuple[Any, type]] = {}


def matchable(cls: Any, positional: int, *keywords: str) -> Any:
    if not _is_class(cls):
        return None  # The pattern raises its usual TypeError if it is reached.
    if _flags_of(cls) & _IMMUTABLE_TYPE and _flags_of(cls) & _MATCHES_ITSELF and not keywords:
        return cls
    listed = getattr(cls, "__match_args__", _NOTHING)
    key = (id(cls), positional, keywords)
    if key not in _patterns or _patterns[key][0] is not listed:
        read_names = (*listed[:positional], *keywords) if type(listed) is tuple else keywords
        guarded = [name for name in read_names if type(name) is str and not names.is_open(name)]
        body = {"target": cls, "guarded": guarded}
        if listed is not _NOTHING:
            body["__match_args__"] = listed if type(listed) is tuple else None
        bases = (int,) if _flags_of(cls) & _MATCHES_ITSELF else ()
        _patterns[key] = listed, _Pattern(cls.__name__, bases, body)
    return _patterns[key][1]
