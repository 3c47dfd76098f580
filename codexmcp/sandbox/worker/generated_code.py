"""Code that a library makes from a snippet's text, or runs in globals of its own choosing, is still snippet code.

That is string annotations, the methods of dataclasses, and annotations that name what is not defined yet.
"""

import annotationlib
import functools
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from codexmcp.sandbox.language import names
from codexmcp.sandbox.worker import guards

_library = vars(annotationlib)
_real_evaluate = annotationlib.ForwardRef.evaluate
_real_call_annotate = _library["call_annotate_function"]


@functools.cache
def restricted_compiler() -> Callable[[str, str], CodeType]:
    """Made in the parent, for the modules that need it, before any snippet could change what it relies on."""
    import ast

    from codexmcp.sandbox.language.policy import Policy

    # A snippet that imports ast can set attributes on these classes, and so could blind the policy.
    classes = [value for value in vars(ast).values() if isinstance(value, type)]

    def members() -> list[object]:
        return [member for cls in classes for name, member in vars(cls).items() if not names.is_dunder(name)]

    original = members()

    def compile_restricted(source: str, mode: str) -> CodeType:
        if list(map(id, members())) != list(map(id, original)):
            raise PermissionError("The snippet changed the classes of the ast module. Subclass them instead.")
        policy = Policy()
        tree = policy.visit(ast.parse(source, mode=mode))
        if policy.problems:
            raise PermissionError(policy.problems[0][1])
        code: CodeType = compile(ast.fix_missing_locations(tree), "<generated>", mode, dont_inherit=True)
        return code

    return compile_restricted


def adapt_annotations(builtins: Mapping[str, Any]) -> None:
    """Needed without any import, since a union of a type and a string holds a ForwardRef."""
    _library.update(
        builtins=SimpleNamespace(**builtins),
        compile=_keep_as_text,
        eval=_evaluate_text,
        call_annotate_function=_call_annotate,
        _StringifierDict=_GuardedGlobals,
    )
    annotationlib.ForwardRef.evaluate = _evaluate_reference  # type: ignore[method-assign,assignment]


def _keep_as_text(source: str, *rest: Any) -> str:
    """A ForwardRef would keep a code object made from any string."""
    compile(source, "<annotation>", "eval")
    return str.__str__(source)


def _evaluate_text(source: str, globals: Any, locals: Mapping[str, Any]) -> Any:
    if not restricted_compiler.cache_info().currsize:
        raise PermissionError("Import typing to evaluate an annotation.")
    # A type parameter can have any name, even a guard's.
    variables = {name: value for name, value in locals.items() if type(name) is str and name.isidentifier()}
    return eval(restricted_compiler()(source, "eval"), guards.globals_of(globals.get("__name__")), variables)


def _evaluate_reference(reference: Any, *, owner: Any = None, format: Any = 1, **scopes: Any) -> Any:
    """In the globals of the snippet or of a helper, whichever module the reference or its owner names."""
    namespace = guards.globals_of(reference.__forward_module__ or getattr(owner, "__module__", None))
    is_own_class = issubclass(type(owner), type) and guards.has_own_variables(owner)
    return _real_evaluate(
        reference, globals=namespace, locals=dict(vars(owner)) if is_own_class else {}, owner=owner, format=format
    )


def _call_annotate(annotate: Any, format: annotationlib.Format, **options: Any) -> Any:
    """Anything else that is run again in other globals could be a library's code, with globals of the snippet's."""
    if type(annotate) is FunctionType and (guards.is_own(annotate) or annotate.__code__.co_name == "__annotate__"):
        return _real_call_annotate(annotate, format, **options)
    try:
        return annotate(format)
    except NotImplementedError:
        return annotate(annotationlib.Format.VALUE)


class _GuardedGlobals(annotationlib._StringifierDict):  # type: ignore[misc,name-defined]
    """Globals in which every unknown name is a ForwardRef. The guards and the import function stay real."""

    def __init__(self, namespace: dict[str, Any], **options: Any) -> None:
        super().__init__(namespace | guards.essential_globals(), **options)
