"""Which names a snippet may use. The compiler and the worker's guards both decide from these tables."""

import builtins

from codexmcp.sandbox.language.functions import SIGNATURES

FILENAME = "<snippet>"
TYPED_MODULE = "codexmcp.snippet"
TYPED_NAMES = frozenset({*SIGNATURES, "ToolError"})

# The guards' names are not identifiers, so no source text can read, rebind or shadow one.
READ = "<read>"
WRITABLE = "<writable>"
OWNED = "<owned>"
TYPE = "<type>"
PLAIN_TYPES = "<plain types>"
IS_PLAIN = "<is plain>"
MATCHABLE = "<matchable>"
CHECK_LIMITS = "<check limits>"
IMPORT_ALL = "<import all>"
CALL_MAIN = "<call main>"
ANSWER_OR = "<answer or>"
BODY = "<module>"
GUARDS = (READ, WRITABLE, OWNED, MATCHABLE, CHECK_LIMITS)


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _dunders(text: str) -> frozenset[str]:
    return frozenset(f"__{word}__" for word in text.split())


_PLAIN = words(
    """abs aiter all anext any ascii bin bool bytearray bytes callable chr classmethod complex dict divmod Ellipsis
    enumerate filter float format frozendict frozenset hasattr hash hex id int isinstance issubclass iter len list map
    max memoryview min next NotImplemented object oct ord pow property range repr reversed round sentinel set slice
    sorted staticmethod str sum super tuple type zip"""
)
PLAIN_BUILTINS = frozenset(
    name
    for name, value in vars(builtins).items()
    if name in _PLAIN or (isinstance(value, type) and issubclass(value, BaseException))
)
PROVIDED = PLAIN_BUILTINS.union(
    TYPED_NAMES, words("delattr dir exit getattr locals print quit setattr vars __name__ __doc__")
)

USE_A_TOOL = "A snippet reaches files, the network and programs only through tools: find one with list_mcp_tools."
_NO_DYNAMIC_CODE = "Write the code itself, or parse data with json.loads or ast.literal_eval."
REFUSED_BUILTINS = {
    "open": USE_A_TOOL,
    "__file__": USE_A_TOOL,
    "eval": _NO_DYNAMIC_CODE,
    "exec": _NO_DYNAMIC_CODE,
    "compile": _NO_DYNAMIC_CODE,
    "input": "Take the value as a parameter of main().",
    "globals": "Keep the values in a dict of your own.",
    "breakpoint": "Use print().",
    "help": "For a tool, use get_mcp_tool_details.",
}
RESERVED_VARIABLES = _dunders("builtins import lazy_import build_class loader spec classdict")

FRAME_ATTRIBUTES = words(
    """gi_frame gi_code gi_yieldfrom cr_frame cr_code cr_await cr_origin ag_frame ag_code ag_await tb_frame
    f_back f_builtins f_code f_generator f_globals f_locals f_trace co_code"""
)
NEVER_ATTRIBUTES = FRAME_ATTRIBUTES | _dunders("globals code closure builtins self loader spec")
FORMATTERS = words("format format_map")
# Public, yet on some library object each leads inside: AttributeError.obj, Task.get_stack, Cursor.connection.
_SENSITIVE = FRAME_ATTRIBUTES | FORMATTERS | words("obj get_stack print_stack parser cell_contents connection")

_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_HARMLESS_SPECIALS = (
    _dunders(
        """name qualname doc module class bases base mro slots annotations annotate members match_args abstractmethods
        isabstractmethod args origin metadata required_keys optional_keys total type_params value func wrapped
        parameters bound constraints supertype orig_bases orig_class
        cause context suppress_context notes traceback new init post_init init_subclass class_getitem set_name prepare
        instancecheck subclasscheck subclasshook call repr str bytes format hash bool sizeof dir fspath copy deepcopy
        replace version
        eq ne lt le gt ge len length_hint iter next reversed contains getitem setitem delitem missing get set delete
        enter exit aenter aexit aiter anext await neg pos abs invert int float complex index round trunc floor ceil"""
    )
    | {f"__{side}{operator}__" for operator in _OPERATORS.split() for side in ("", "r", "i")}
    # What namedtuple and enum document as public.
    | words(
        """_asdict _replace _make _fields _field_defaults _name_ _value_ _missing_ _generate_next_value_
        _member_names_ _member_map_ _value2member_map_"""
    )
)


def is_open(attribute: str) -> bool:
    """Whether the attribute may be read from any object, so that reading it needs no guard."""
    return attribute in _HARMLESS_SPECIALS if attribute[:1] == "_" else attribute not in _SENSITIVE


def is_dunder(name: str) -> bool:
    return name[:2] == "__" == name[-2:]


def is_plain_template(template: str) -> bool:
    """Whether str.format would read only open attributes for this template."""
    if "." not in template:
        return True
    from _string import formatter_field_name_split, formatter_parser  # type: ignore[import-not-found]

    try:
        for _, field, spec, _ in formatter_parser(template):
            steps = formatter_field_name_split(field)[1] if field else ()
            if any(is_attribute and not is_open(step) for is_attribute, step in steps):
                return False
            if spec and "{" in spec and not is_plain_template(spec):
                return False
    except ValueError, RecursionError:
        return False
    return True


def never_awaited(function: str) -> str:
    return f"{function}() is never awaited. In a snippet that uses async, await or asyncio, write 'await' before it."
