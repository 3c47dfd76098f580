"""The run-time half of the attribute policy.

A private or special attribute belongs to whoever defined it: a snippet may use those of its own classes, instances and
functions, unless a library class among their bases has one of that name.
"""

import string
from collections.abc import Callable
from functools import lru_cache
from types import BuiltinMethodType, FunctionType, GenericAlias, MethodType, ModuleType, SimpleNamespace
from typing import Any

from codexmcp.sandbox.language import names

MAIN = ModuleType("__main__")
NAMESPACE = vars(MAIN)
"""The snippet's globals."""
OWN_MODULES = {MAIN.__name__: NAMESPACE}
"""The globals of the snippet and of its helpers, by the name that their classes carry."""
_own_globals = {id(NAMESPACE): NAMESPACE}
PLAIN_TYPES: set[type] = set()
"""Classes for which is_plain() holds. Ask it only about a class whose metaclass is type: another can fake equality."""

# A metaclass can lie about these, so they are read through type's own descriptors.
_mro_of = vars(type)["__mro__"].__get__
_vars_of = vars(type)["__dict__"].__get__
_flags_of = vars(type)["__flags__"].__get__
_IMMUTABLE_TYPE = 1 << 8
_MATCHES_ITSELF = 1 << 22

_HOOKS = ("__getattribute__", "__setattr__", "__delattr__")
_OWN_SPECIALS = ("__dict__", "__subclasses__", "__defaults__", "__kwdefaults__")
_FORWARDERS = (GenericAlias, MethodType, ModuleType, super)
_PLAIN_GETATTR = ("enum", "codexmcp.sandbox.worker.facades")
_BOOKKEEPING = ("_abc_impl", "_is_protocol", "_is_runtime_protocol")
_NOTHING: Any = object()


def adopt(module: ModuleType) -> dict[str, Any]:
    """Makes what a helper defines the snippet's own, and gives its globals."""
    namespace = OWN_MODULES[module.__name__] = _own_globals[id(vars(module))] = vars(module)
    return namespace


def globals_of(module: object) -> dict[str, Any]:
    """Those of the helper with this `__name__`, and for anything else the snippet's."""
    return OWN_MODULES.get(module, NAMESPACE) if type(module) is str else NAMESPACE


def essential_globals() -> dict[str, Any]:
    """The guards and the builtins, which all code that the policy has compiled needs in its globals."""
    return {name: held for name, held in NAMESPACE.items() if name == "__builtins__" or not name.isidentifier()}


def _module_of(cls: type) -> str | None:
    module = _vars_of(cls).get("__module__")
    return module if type(module) is str else None


def _is_class(value: object) -> bool:
    return issubclass(type(value), type)


def is_own(value: Any) -> bool:
    if type(value) is FunctionType:
        return id(value.__globals__) in _own_globals
    return type(value) is SimpleNamespace or _module_of(value if _is_class(value) else type(value)) in OWN_MODULES


def _library_classes(value: object) -> list[type]:
    """Every class that is not the snippet's and takes part in looking up the value's attributes."""
    inherited = _mro_of(value) if _is_class(value) else None  # Also None while a class is being made.
    classes = _mro_of(type(value)) + (inherited or ())
    return [cls for cls in classes if _module_of(cls) not in OWN_MODULES]


def _forwards(cls: type) -> bool:
    """Whether instances hand attribute lookups on to some other object."""
    has_hook = "__getattr__" in _vars_of(cls) and _module_of(cls) not in _PLAIN_GETATTR
    return has_hook or any(cls is forwarder for forwarder in _FORWARDERS)


def has_own_variables(value: object) -> bool:
    return is_own(value) and not any(map(_forwards, _library_classes(value)))


_verdicts: dict[tuple[int, bool, str], type] = {}
"""Names found to be the snippet's, by class. The class is held so that its id stays its own."""


def _is_snippets(value: Any, name: str) -> bool:
    kind = type(value)
    if kind is super or kind is MethodType:
        return not hasattr(kind, name) and _is_snippets(value.__self__ if kind is super else value.__func__, name)
    is_class = issubclass(kind, type)
    cls = value if is_class else kind
    if (id(cls), is_class, name) in _verdicts:
        return True
    libraries = _library_classes(value)
    if any(name in _vars_of(library) or _forwards(library) for library in libraries):
        return False
    if not is_own(value):
        return not name.startswith("_") and name not in names.FRAME_ATTRIBUTES
    if kind is not FunctionType:
        _verdicts[id(cls), is_class, name] = cls
    return True


_plainness: dict[int, tuple[type, bool]] = {}


def is_plain(value: object) -> bool:
    """Whether all its private names are the snippet's: it is of a snippet's class whose library bases have none."""
    cls = type(value)
    if id(cls) not in _plainness:
        plain = cls is not FunctionType and not _is_class(value) and has_own_variables(value)
        _plainness[id(cls)] = cls, plain and all(map(_has_nothing_private, _library_classes(value)))
        if _plainness[id(cls)][1] and type(cls) is type:
            PLAIN_TYPES.add(cls)
    return _plainness[id(cls)][1]


def _has_nothing_private(cls: type) -> bool:
    return all(names.is_open(name) or names.is_dunder(name) or name in _BOOKKEEPING for name in _vars_of(cls))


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
    if name[:1] != "_" or (name[:2] != "__" and is_plain(value)):
        return value
    if name in ("__cause__", "__context__", "__suppress_context__", "__traceback__", "__notes__"):
        allowed = issubclass(type(value), BaseException)
    elif names.is_open(name) or name in (*_HOOKS, "__dict__"):
        allowed = has_own_variables(value) and name not in ("__class__", "__bases__")
    else:
        allowed = _is_snippets(value, name)
    if not allowed:
        raise _refusal(value, name)
    return value


def read(value: Any, name: str, fetch: Callable[[Any, str], Any] = getattr) -> Any:
    if name in names.FORMATTERS:
        if type(value) is str and "." not in value:
            return fetch(value, name)
        return _safe_formatter(fetch(value, name))
    if names.is_open(name) or (name[:2] != "__" and is_plain(value)):
        return fetch(value, name)
    if name in _HOOKS:
        return _safe_hook(value, name)
    if name in _OWN_SPECIALS and has_own_variables(value) and not (name == "__subclasses__" and _is_metaclass(value)):
        return fetch(value, name)
    return fetch(owned(value, name), name)


def _is_metaclass(value: Any) -> bool:
    """Read from a metaclass, a method of type is unbound and would work on any class."""
    return _is_class(value) and any(cls is type for cls in _mro_of(value))


def _exact(name: object) -> str:
    """A subclass of str could pass the checks as one name and be looked up as another."""
    if not issubclass(type(name), str):
        raise TypeError(f"attribute name must be string, not '{type(name).__name__}'")
    return str.__str__(name)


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
        if _is_plain_template(str.__str__(method.__self__)):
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
