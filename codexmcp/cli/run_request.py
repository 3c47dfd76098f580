"""From typed words to a snippet and its arguments, and from a run to advice: for `codexmcp run` and `/run`."""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from codexmcp.cli.options import complete_snippet, with_options
from codexmcp.cli.output import clean, read_stdin
from codexmcp.cli.terminal.wording import counted
from codexmcp.core.errors import UsageError
from codexmcp.core.secrets import Secrets
from codexmcp.core.text import compact_json
from codexmcp.gate.inputs import read_input
from codexmcp.gate.presentation import Presented
from codexmcp.gate.proposal import Write
from codexmcp.runs.claims import OverlapError
from codexmcp.runs.context import Context
from codexmcp.runs.decisions import Resume, UndecidedError, numbers_in
from codexmcp.runs.journal import Journals
from codexmcp.runs.parameters import parse_pairs, schema_of, with_inputs
from codexmcp.runs.report import replayed_failures, side_effects, unfinished_writes, writes_made
from codexmcp.runs.result import RunResult
from codexmcp.runs.runner import Runner
from codexmcp.sandbox.host import NeedsSkippedValue
from codexmcp.sandbox.language.program import prepare
from codexmcp.store.library import Library, Snippet, from_file, is_path


def run_options[Command: Callable[..., Any]](command: Command) -> Command:
    return with_options(
        command,
        click.argument("words", metavar="NAME|FILE|- [KEY=VALUE]...", nargs=-1, shell_complete=complete_snippet),
        click.option("--args", "json_args", metavar="JSON", help="The arguments as a JSON object."),
        click.option(
            "--input",
            "inputs",
            metavar="KEY=FILE",
            multiple=True,
            help="Give a parameter a file's content; - is stdin.",
        ),
        click.option(
            "--dry-run", is_flag=True, help="Make the read-only calls, and list the others without making them."
        ),
        click.option("--apply", metavar="RUN", help="Make exactly the writes that a dry run showed."),
        click.option("--replay", metavar="RUN|FILE", help="Test the code against a journal, with no server or model."),
        click.option("--resume", metavar="RUN", help="Continue a run. What it has done is replayed from its journal."),
        click.option(
            "--retry", metavar="CALL", multiple=True, help="On a resume, make this call again: 7, 3,4 or 1-20."
        ),
        click.option("--skip", metavar="CALL", multiple=True, help="On a resume or an apply, go on without this call."),
    )


class RunRequest:
    """What `run_options` ask for."""

    def __init__(
        self,
        library: Library,
        home: Path,
        words: Sequence[str],
        json_args: str | None,
        inputs: Sequence[str],
        dry_run: bool,
        apply: str | None,
        replay: str | None,
        resume: str | None,
        retry: Sequence[str],
        skip: Sequence[str],
        *,
        has_stdin: bool = False,
    ) -> None:
        self.dry_run = dry_run
        self._resume = Resume.of(resume, numbers_in(retry), numbers_in(skip), apply)
        self._skipped: list[Write] = []
        resume = resume or apply
        if replay and (resume or dry_run):
            raise UsageError("--replay makes no call, so it cannot go with --resume, --apply or --dry-run.")
        self._replay = replay
        self.history = Journals(home, Secrets()).read(resume) if resume else None
        latest = self.history.attempts[-1] if self.history else {}
        is_named = bool(words) and not (resume and "=" in words[0])
        if not is_named and not resume:
            raise UsageError("Name a snippet, a .py file, or - for stdin. `codexmcp snippets list` shows the snippets.")
        files = input_files(inputs, has_stdin=has_stdin and "-" not in words[:1])
        self._snippet = find_snippet(library, words[0]) if is_named else None
        self.name: str | None = self._snippet.name if self._snippet else latest["name"]
        self.code: str = self._snippet.code if self._snippet else latest["code"]
        self.agent: str | None = latest.get("agent")
        self._args = snippet_arguments(self.code, words[is_named:], json_args, files)

    async def run(self, runner: Runner, context: Context, into: RunResult | None = None) -> RunResult:
        if self._replay and self._snippet:
            return await runner.replay(context, self._snippet, self._args, self._replay)
        into = into or RunResult(None)
        try:
            return await runner.run(context, self._snippet, self._args, self._resume, dry_run=self.dry_run, into=into)
        finally:
            self._skipped = runner.skipped_writes(into) if self.dry_run else []

    def preview(self, result: RunResult) -> list[str]:
        """What a dry run would have done."""
        if not self.dry_run or (result.error and not result.calls):
            return []
        count = f"{len(self._skipped)} {'call was' if len(self._skipped) == 1 else 'calls were'}"
        lines = [f"Dry run: {count} not made."]
        for write in self._skipped:
            shown = Presented(write, clean.secrets.trusted)
            if shown.is_short:
                lines.append(f"  call {write.call}: {write.tool} {compact_json(write.arguments)}")
            else:
                lines += [f"  call {write.call}: {write.tool}", *shown.indented("    ")]
        return lines

    def aftermath(self, result: RunResult) -> list[str]:
        """What the run left done or undone, and how to go on."""
        if self._replay:
            return [] if result.error else [f"The code matches the journal: {counted(len(result.calls), 'call')}."]
        notes = _aftermath(result, dry_run=self.dry_run)
        is_usable = result.status == "completed" or isinstance(result.exception, NeedsSkippedValue)
        if self._skipped and is_usable and not self._resume:
            return [*notes, f"To make exactly these: codexmcp run --apply {result.run}"]
        if self._resume and self._resume.applies and not (result.error or self.dry_run):
            made = writes_made(result) if result.writes("ok") else ["No write was left to make."]
            return made + notes
        return notes

    def report(self, result: RunResult) -> list[str]:
        """How the run ended, unless it simply worked."""
        lines = self.preview(result)
        if result.error:
            is_incomplete = self.dry_run and isinstance(result.exception, NeedsSkippedValue)
            lines.append(f"{'The preview is incomplete.' if is_incomplete else 'Error:'} {result.error}")
        return lines + self.aftermath(result)


def find_snippet(library: Library, reference: str) -> Snippet:
    if reference == "-":
        return Snippet.one_off(read_stdin())
    return from_file(Path(reference)) if is_path(reference) else library.get(reference)


def snippet_arguments(
    code: str, pairs: Sequence[str], json_args: str | None, files: dict[str, str | None]
) -> dict[str, Any]:
    """From KEY=VALUE words, --args and --input together."""
    program = prepare(code)
    args = given_arguments(pairs, json_args, schema_of(program))
    return with_inputs(program, args, {key: read_input(path) for key, path in files.items()})


def given_arguments(pairs: Sequence[str], json_args: str | None, schema: dict[str, Any]) -> dict[str, Any]:
    whole, typed = _json_arguments(json_args), parse_pairs(pairs, schema)
    for name in whole.keys() & typed.keys():
        raise UsageError(f"The argument {name!r} is given both in --args and as KEY=VALUE.")
    return whole | typed


def input_files(pairs: Sequence[str], *, has_stdin: bool) -> dict[str, str | None]:
    """By parameter, with None for stdin. Shells leave the ~ in KEY=~/FILE as it is."""
    files = parse_pairs(pairs, {})
    if list(files.values()).count("-") > has_stdin:
        raise UsageError("Standard input is already in use, so --input cannot read it. Name a file.")
    return {key: None if path == "-" else os.path.expanduser(path) for key, path in files.items()}  # noqa: PTH111


def _json_arguments(text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text) if text is not None else {}
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--args is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise UsageError('--args must be a JSON object, such as {"days": 30}.')
    return value


def _aftermath(result: RunResult, *, dry_run: bool) -> list[str]:
    notes = [
        f"{line} If you find that it is missing, add: --retry {calls}" for line, calls in replayed_failures(result)
    ]
    if not result.error:
        return unfinished_writes(result) + notes
    notes = side_effects(result) + notes
    if result.run is None or isinstance(result.exception, UndecidedError | OverlapError):
        return notes
    if isinstance(result.exception, NeedsSkippedValue) and not dry_run:
        how = "Give code that makes the same calls and does without that result"
        return [*notes, f"A skipped call has no result. {how}, and add: --resume {result.run}"]
    if result.writes("ok", "replayed", "unknown") or result.unreached_writes:
        return [*notes, f"To go on without repeating them, add: --resume {result.run}"]
    return [
        *notes,
        f"This was run {result.run}."
        if dry_run or not result.calls
        else f"To go on from here, add: --resume {result.run}",
    ]
