"""What a model is told of a run: its output within a budget, and after a failure what it needs to go on."""

from contextlib import suppress

from codexmcp.agent.actions import Observation
from codexmcp.agent.discovery import Discovery
from codexmcp.core.errors import DeclinedError, ToolError
from codexmcp.core.text import as_text, shorten
from codexmcp.runs.context import Context
from codexmcp.runs.decisions import UndecidedError
from codexmcp.runs.report import preview, replayed_failures, side_effects, unfinished_writes, writes_made
from codexmcp.runs.result import STDOUT_SUFFIX, RunResult
from codexmcp.sandbox.requests import SnippetError, UncaughtToolError

_MOST_SHAPES = 3
_MOST_FILES = 5
_WITH_RESUME = "To go on without repeating them, execute with resume={run!r}, and the whole code if it must change."
_WITHOUT_RESUME = (
    "Look at how things stand now, and do only what is left in a new snippet, without resume. "
    "If you cannot tell what is left, ask the user."
)


async def report(context: Context, discovery: Discovery, result: RunResult) -> Observation:
    if result.run is None:
        return Observation(f"Error: {result.error}", is_error=True)
    context.tally.note(result.exception)
    lines, advice = _outputs(context, result)
    advice += [f"The user has been given it as the file {path}" for path in list(result.saved.values())[:_MOST_FILES]]
    heading = f"Run {result.run} {'stopped at a limit' if result.status == 'limit' else result.status}"
    if isinstance(result.exception, UndecidedError):
        heading = f"Run {result.run} was not resumed."
        lines.append(result.exception.why)
    elif isinstance(result.exception, DeclinedError):
        heading += f": {result.error}"
    else:
        heading += "." if lines else " with no output."
    if replayed := result.writes("replayed"):
        heading += f" Writes: {len(replayed)} from the journal, {len(result.writes('ok'))} new."
    lines += [f"Warning: {shorten(warning, 300)}" for warning in result.warnings[:3]]
    for tool, text in list(result.omissions.items())[:_MOST_SHAPES]:
        lines.append(f"{tool} also gave {text!r}, which its value lacks. raw=True gives every part.")
    failed, unfinished = result.status != "completed", unfinished_writes(result)
    if not failed:
        lines += writes_made(result)
        advice += unfinished
        answer = as_text(result.result) if result.is_answer and result.result is not None else ""
        if answer.strip() and not unfinished:
            for marker, path in result.saved.items():
                answer = answer.replace(marker, path)
            return Observation(heading, "\n".join(lines), "", False, answer, result.run, is_answer=True)
        if result.is_answer:
            why = "a write was not made" if unfinished else "it was empty"
            advice.append(f"Its answer was not given to the user, as {why}. Tell them how things stand.")
    else:
        lines += side_effects(result) + await _shapes_seen(context, discovery, result)
        lines += [line for line, _ in replayed_failures(result)]
        if isinstance(result.exception, UndecidedError) or result.replayed_failures:
            advice.append(_WITHOUT_RESUME)
        elif result.writes("ok", "replayed", "unknown") or result.unreached_writes:
            advice.append(_WITH_RESUME.format(run=result.run))
    return Observation(
        heading,
        "\n".join(lines),
        "\n".join(advice),
        failed,
        result.result,
        result.run,
        lacks_writes=bool(unfinished),
    )


def _outputs(context: Context, result: RunResult) -> tuple[list[str], list[str]]:
    """What it printed, returned and raised, and a note on each that had to be cut."""
    outputs = [
        ("printed", result.stdout.removesuffix("\n") or None, f"{result.run}{STDOUT_SUFFIX}"),
        ("stderr", result.stderr.removesuffix("\n") or None, None),
        ("result", result.result, result.run),
        ("error", None if isinstance(result.exception, DeclinedError) else result.error, None),
    ]
    marked = context.session.media.with_markers
    outputs = [(label, marked(value), source) for label, value, source in outputs if value is not None]
    shown, notes, room = {}, [], context.budget.limits.output_chars
    # The shortest goes first, so that what it leaves of its share goes to the others.
    by_size = sorted(outputs, key=lambda output: len(as_text(output[1]))) if len(outputs) > 1 else outputs
    for index, (label, value, source) in enumerate(by_size):
        rest = f"In a snippet, result_of({source!r}) gives all of it." if source else ""
        shown[label], note = preview(value, room // (len(outputs) - index), rest)
        room -= len(shown[label])
        notes += [note] if note else []
    return [f"{label}:\n{shown[label]}" if len(outputs) > 1 else shown[label] for label, _, _ in outputs], notes


async def _shapes_seen(context: Context, discovery: Discovery, result: RunResult) -> list[str]:
    """A wrong guess at a result is the commonest failure, and this saves the request that would look at one."""
    if not isinstance(result.exception, SnippetError) or isinstance(result.exception, UncaughtToolError):
        return []
    names = {call["tool"]: None for call in reversed(result.calls) if call["outcome"] == "ok"}
    lines = []
    for name in [name for name in names if context.scope.owners(name)][:_MOST_SHAPES]:
        with suppress(ToolError):
            lines.append(f"{name} gave: {await discovery.returns(context.scope, name)}")
        if text := result.excerpts.get(name):
            lines.append(f"Its last result was the text {text!r}")
    return lines
