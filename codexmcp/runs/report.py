"""Puts a run's outcome into words: what it changed, and output cut to a size that a model should read."""

from collections import Counter
from typing import Any

from codexmcp.catalog.shapes_infer import infer
from codexmcp.catalog.type_text import type_text
from codexmcp.core.secrets import CUT
from codexmcp.core.text import as_text, compact_json, shorten
from codexmcp.runs.decisions import ranges
from codexmcp.runs.result import RunResult
from codexmcp.servers.tool import Tool

_MOST_LISTED = 8


def side_effects(result: RunResult) -> list[str]:
    """Lines that say which writes were made, and which may have been."""
    lines = []
    for title, outcomes in (("Side effects that completed", ("ok", "replayed")), ("Outcome unknown", ("unknown",))):
        earlier = [call for call in result.unreached_writes if call["outcome"] in outcomes]
        if writes := sorted(result.writes(*outcomes) + earlier, key=lambda call: call["call"]):
            lines.append(f"{title}: {_counts(writes)}{'; the last ones:' if len(writes) > _MOST_LISTED else ''}")
            lines += [f"  {call_line(call, 160)}" for call in writes[-_MOST_LISTED:]]
    return lines


def writes_made(result: RunResult) -> list[str]:
    return [f"Writes that raised no error: {_counts(writes)}"] if (writes := result.writes("ok", "replayed")) else []


def _counts(calls: list[dict[str, Any]]) -> str:
    return ", ".join(f"{count} × {tool}" for tool, count in Counter(call["tool"] for call in calls).items())


def unfinished_writes(result: RunResult) -> list[str]:
    """A snippet can catch an error, or leave calls behind, and still complete. That must not pass for a clean run."""
    words = {"error": "failed", "blocked": "refused", "unknown": "of unknown outcome", "cancelled": "never sent"}
    counts = Counter(words[call["outcome"]] for call in result.writes(*words))
    listed = ", ".join(f"{count} {word}" for word, count in counts.items())
    lines = [f"Not every write was made: {listed}. See `codexmcp runs show {result.run}`."] if counts else []
    if left_out := [call for call in result.writes("skipped") if call["call"] in result.left_out]:
        lines.append(f"Left out by the user, whatever the snippet's output says: {_counts(left_out)}")
        lines += [f"  {call_line(call, 160)}" for call in left_out[:_MOST_LISTED]]
    return lines


def replayed_failures(result: RunResult) -> list[tuple[str, str]]:
    """What was not made again as the run had gone on from it, each in words and as call numbers."""
    outcomes, found = {call["call"]: call["outcome"] for call in result.calls}, []
    for is_unknown, ended in ((False, "failed earlier"), (True, "got no answer earlier, so it may have taken effect,")):
        if numbers := ranges(n for n in result.replayed_failures if (outcomes.get(n) == "unknown") == is_unknown):
            found.append((f"Call {numbers} {ended} and was not made again, as the run went on from that.", numbers))
    return found


def call_line(call: dict[str, Any], width: int | None = None) -> str:
    arguments = compact_json(call.get("arguments", {}))
    return f"call {call['call']}: {call['tool']} {shorten(arguments, width) if width else arguments}"


def ends_of(text: str, head: int, tail: int) -> str:
    """The marks let a secret that a cut went through be masked."""
    return f"{text[:head]}{CUT}\n[{len(text) - head - tail:,} characters cut]\n{CUT}{text[len(text) - tail :]}"


def preview(value: Any, limit: int, rest: str) -> tuple[str, str | None]:
    """The value as at most `limit` characters, and if it was cut a note that ends with how to get the `rest`."""
    text = as_text(value)
    if len(text) <= limit:
        return text, None
    shown = ends_of(text, limit * 5 // 8, limit // 8)
    count = f"{text.count(chr(10)) + 1:,} lines" if isinstance(value, str) else "JSON"
    count = f"{len(value):,} items" if isinstance(value, list | dict) else count
    shape = type_text(infer(value, Tool("", "", "")), min(300, limit // 8))
    return f"{shown}\nshape: {shape}", f"Cut from {len(text):,} characters ({count}). {rest}".strip()
