"""A batch for a program: its rows from a file or an iterable, and all its outcomes at the end."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

from anyio import to_thread

from codexmcp.core.errors import Status, UsageError
from codexmcp.core.events import Event, Usage
from codexmcp.runs.batches.engine import Engine, ItemEnded
from codexmcp.runs.batches.item import ItemRunner
from codexmcp.runs.batches.opening import ReadRows, open_batch
from codexmcp.runs.batches.outcome import Outcome
from codexmcp.runs.batches.rows import Row, read_rows
from codexmcp.runs.context import Context
from codexmcp.runtime import Invocation
from codexmcp.store.library import Snippet

Rows = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


@dataclass
class BatchResult:
    batch: str
    status: Status
    items: list[Outcome]
    """In the order of the rows. Those that never began have none."""
    usage: Usage
    error: str | None
    """Why it began no more items."""


async def run_batch(
    invocation: Invocation,
    context: Context,
    snippet: Snippet | None,
    rows: Rows | None,
    args: dict[str, Any],
    *,
    jobs: int,
    resume: str | None,
    dry_run: bool,
) -> BatchResult:
    if type(jobs) is not int or jobs < 1:
        raise UsageError(f"jobs must be a whole number, at least 1, and not {jobs!r}.")
    items: list[Outcome] = []

    def emit(event: Event) -> None:
        if isinstance(event, ItemEnded):
            items.append(event.outcome)
        context.span.emit(event)

    journals, snippet = invocation.journals, snippet and invocation.library.with_helpers(snippet)
    opening = partial(open_batch, journals, invocation.settings, context.scope, snippet, args, _reader(rows))
    with closing(await to_thread.run_sync(partial(opening, resume=resume, dry_run=dry_run))) as batch:
        engine = Engine(batch, invocation.runner, context.emitting_to(emit))
        if snippet and not dry_run:
            invocation.library.mark_in_use(snippet)
        await engine.run(ItemRunner(invocation.runner, journals, batch.id, batch.job, batch.totals.spending).run, jobs)
    error = invocation.secrets.mask(str(engine.stopped_by)) if engine.stopped_by else None
    return BatchResult(batch.id, engine.status, items, batch.totals.usage, error)


def _reader(rows: Rows | None) -> ReadRows | None:
    if isinstance(rows, str | os.PathLike):
        return partial(read_rows, os.fspath(rows))
    return None if rows is None else lambda *_: _numbered(rows)


def _numbered(rows: Iterable[Mapping[str, Any]]) -> Iterator[Row]:
    for number, row in enumerate(rows, 1):
        try:
            yield Row(number, json.loads(json.dumps({**row})))
        except (TypeError, ValueError, RecursionError) as error:
            yield Row(number, problem=f"It must be a dict of JSON data: {error}.")
