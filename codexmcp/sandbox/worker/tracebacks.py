"""Describes exceptions in the snippet's own terms, and ends the run on those that it must not catch."""

import errno
import re
import sys
from itertools import groupby
from types import FrameType
from typing import ClassVar

from codexmcp.sandbox import protocol
from codexmcp.sandbox.language.names import BODY, FILENAME, USE_A_TOOL
from codexmcp.sandbox.worker import channel

_OWN_FRAMES = 20  # Ours, below the snippet's and inside its calls.
_MAX_FRAMES = 8
_MAX_TEXT = 4000
_MAX_RELATED = 3

Place = tuple[int, str]
"""A line, and the file name in its code."""


class Answered(BaseException):
    """How answer() ends a snippet. No handler catches it, and `finally` blocks run."""


class _State:
    sources: ClassVar[dict[str, str]] = {}
    """Of each snippet and helper that this worker was given, by the file name in its code."""
    filename = FILENAME
    """Of the one that is running."""
    recursion_limit = 1000
    has_skipped = False
    answer: bytes | None = None
    """The first that the running snippet gave."""


state = _State()


def set_recursion_limit(limit: int) -> None:
    sys.setrecursionlimit(limit + _OWN_FRAMES)
    state.recursion_limit = limit


def current_line() -> int:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename != state.filename:
        frame = frame.f_back
    return frame.f_lineno if frame else 0


def current_place() -> Place:
    """The innermost line of the running snippet or of a helper."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_current(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_lineno, frame.f_code.co_filename) if frame else (0, state.filename)


def is_current(filename: str) -> bool:
    return filename == state.filename or (filename in state.sources and not filename.startswith(FILENAME))


def calling_file() -> str:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename not in state.sources:
        frame = frame.f_back
    return frame.f_code.co_filename if frame else state.filename


def _frames(error: BaseException) -> list[tuple[int, str, str]]:
    frames = []
    step = error.__traceback__
    while step:
        code = step.tb_frame.f_code
        if code.co_filename in state.sources and step.tb_lineno:
            frames.append((step.tb_lineno, code.co_name, code.co_filename))
        step = step.tb_next
    called_on = getattr(error, "_line", None)
    if type(called_on) is int and called_on and _line_in(frames) != called_on:
        frames.append((called_on, BODY, state.filename))
    return frames


def _line_in(frames: list[tuple[int, str, str]]) -> int:
    return next((line for line, _, filename in reversed(frames) if filename == state.filename), 0)


def _last_place(error: BaseException) -> Place | None:
    return next(((line, filename) for line, _, filename in reversed(_frames(error)) if is_current(filename)), None)


def _of_file(filename: str) -> str:
    if filename == state.filename:
        return ""
    return " of an earlier snippet" if filename.startswith(FILENAME) else f" of {filename.partition(' ')[0]}"


def _quote(line: int, function: str, filename: str) -> str:
    text = "".join(re.split(r"\r\n?|\n", state.sources[filename])[line - 1 : line]).strip()
    inside = "" if function == BODY else f", in {function}"
    return f"  line {line}{_of_file(filename)}{inside}: {_cut(text, 200)}"


def about(place: Place, rest: str) -> str:
    """A sentence that begins with the place, and then that line's text."""
    line, filename = place
    return f"Line {line}{_of_file(filename)}{rest}\n{_quote(line, BODY, filename)}"


def _was_raised_by_snippet(error: BaseException) -> bool:
    step = error.__traceback__
    while step and step.tb_next:
        step = step.tb_next
    return not step or step.tb_frame.f_code.co_filename in state.sources


def _cut(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[:size]}… ({len(text) - size:,} more characters)"


def summary(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = "<its __str__ failed>"
    head = f"{type(error).__name__}: {text}" if text else type(error).__name__
    is_from_system = isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EPERM)
    if is_from_system or (isinstance(error, FileNotFoundError) and not _was_raised_by_snippet(error)):
        head += f". {USE_A_TOOL} Read and write io.BytesIO objects."
    return _cut("\n".join([head, *map(str, getattr(error, "__notes__", ()))]), _MAX_TEXT)


def describe(error: BaseException, depth: int = 0) -> str:
    """A short traceback that shows only the snippet's lines."""
    frames = [frame for frame, _ in groupby(_frames(error))]
    lines = [_quote(*frame) for frame in frames[-_MAX_FRAMES:]]
    if len(frames) > _MAX_FRAMES:
        lines[:2] = [_quote(*frames[0]), f"  … {len(frames) - _MAX_FRAMES + 1} more calls"]
    text = "\n".join([*(["Traceback (most recent call last):"] if lines else []), *lines, summary(error)])
    if depth >= 2:
        return text
    if isinstance(error, BaseExceptionGroup):
        return "\n".join([text, *(describe(inner, depth + 1) for inner in error.exceptions[:_MAX_RELATED])])
    earlier = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if earlier and _frames(earlier) and type(earlier).__name__ != "CancelledError":
        return f"{describe(earlier, depth + 1)}\nThat led to:\n{text}"
    return text


def need_skipped_value(place: Place | None = None) -> None:
    message = about(place or current_place(), " needs the result of a call that was skipped.")
    channel.end(protocol.NEEDS_SKIPPED, 0, channel.as_bytes(message))


def end_if_fatal(error: BaseException | None, recursion: bool = True) -> None:
    if isinstance(error, MemoryError):
        channel.end(protocol.OUT_OF_MEMORY)
    elif isinstance(error, RecursionError) and recursion:
        place = _last_place(error)
        where = f" on line {place[0]}{_of_file(place[1])}" if place else ""
        channel.end(protocol.TOO_DEEP, state.recursion_limit, where.encode())
    elif isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            end_if_fatal(inner, recursion)
    elif state.has_skipped and isinstance(error, TypeError | ValueError | KeyError):
        # Built-in functions reject a placeholder by its type, or choke on its text, without asking it anything.
        text = f"{error} {getattr(error, 'doc', '')}"
        if "SkippedResult" in text or protocol.SKIPPED_MARK in text:
            need_skipped_value(_last_place(error))


def is_answer(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_answer, error.exceptions))
    return type(error) is Answered


def check_limits(recursion: bool) -> tuple[()]:
    """Compiled in ahead of everything that could swallow an exception."""
    end_if_fatal(error := sys.exception(), recursion)
    if error and is_answer(error):
        raise error
    return ()
