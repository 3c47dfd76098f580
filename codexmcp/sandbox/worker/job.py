"""A confined worker's whole life: take one job, do it, report, exit."""

import builtins
import marshal
import sys
import warnings
from typing import Any, NoReturn

from codexmcp.sandbox import names, wire
from codexmcp.sandbox.worker import channel, convert, facades, failures, guards, stand_ins
from codexmcp.sandbox.worker.calls import Calls, call_with, injected
from codexmcp.sandbox.worker.guards import NAMESPACE


def _variables(*value: Any) -> Any:
    """vars() and locals(). The variables are a copy that leaves out the guards."""
    if value:
        if not hasattr(value[0], "__dict__"):
            raise TypeError("vars() argument must have __dict__ attribute")
        return guards.read(value[0], "__dict__")
    frame = sys._getframe(1)
    if frame.f_code.co_filename != names.FILENAME:
        raise PermissionError("locals() works only when the snippet calls it directly.")
    scope = NAMESPACE if frame.f_code.co_name == names.BODY else frame.f_locals
    return {name: held for name, held in scope.items() if name.isidentifier() and name not in names.RESERVED_VARIABLES}


_BUILTINS: dict[str, Any] = {
    **{name: getattr(builtins, name) for name in names.PLAIN_BUILTINS},
    "__build_class__": builtins.__build_class__,
    "__import__": facades.import_facade,
    "getattr": guards.safe_getattr,
    "setattr": guards.safe_setattr,
    "delattr": guards.safe_delattr,
    "vars": _variables,
    "locals": _variables,
    "print": stand_ins.safe_print,
    "exit": sys.exit,
    "quit": sys.exit,
}


def set_up() -> None:
    """Builds the snippet's world once, in the parent. Each worker gets its own copy by forking."""
    sys.modules["__main__"] = guards.MAIN  # Where dataclasses, enum and typing look for a class's globals.
    sys.stdout, sys.stderr = stand_ins.Output(), stand_ins.Output()
    sys.unraisablehook = lambda report: failures.end_if_fatal(report.exc_value)
    warnings.simplefilter("ignore")
    NAMESPACE.clear()
    NAMESPACE.update(
        {
            "__name__": "__main__",
            "__annotations__": {},
            "__builtins__": _BUILTINS,
            names.READ: guards.read,
            names.WRITABLE: guards.writable,
            names.OWNED: guards.owned,
            names.TYPE: type,
            names.OWN_TYPES: guards.OWN_TYPES,
            names.MATCHABLE: guards.matchable,
            names.CHECK_LIMITS: failures.check_limits,
            names.IMPORT_ALL: facades.import_all,
        }
    )


def _calls_for(awaited: bool, max_bytes: int) -> Calls:
    if not awaited:
        return Calls()
    from codexmcp.sandbox.worker.awaited import AwaitedCalls

    return AwaitedCalls(max_bytes)


def _fail(message: str) -> NoReturn:
    channel.end(wire.FAILED, 0, channel.as_bytes(message))


def run(code: bytes, source: str, awaited: bool, args: dict[str, Any], max_bytes: int) -> NoReturn:
    calls = _calls_for(awaited, max_bytes)
    _BUILTINS.update(injected(calls))
    NAMESPACE[names.CALL_MAIN] = lambda main: calls.complete(call_with(main, args))
    failures.state.source = source
    failures.set_recursion_limit(failures.state.recursion_limit)
    try:
        exec(marshal.loads(code), NAMESPACE)
        result = convert.encode_result(calls.complete(NAMESPACE.pop(names.BODY)()))
        if undone := calls.finish():
            _fail(undone)
    except SystemExit as leaving:
        if leaving.code not in (None, 0):
            _fail(failures.describe(leaving))
        if undone := calls.unawaited():
            _fail(undone)
        result = b"null"
    except BaseException as error:
        failures.end_if_fatal(error)
        message = failures.describe(error)
        is_about_await = "UnawaitedCall" in message or "never awaited" in message
        _fail(f"{message}\n{undone}" if is_about_await and (undone := calls.unawaited()) else message)
    channel.end(wire.DONE, 0, result)
