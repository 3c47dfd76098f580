"""`codexmcp runs`: the journals of past runs."""

from typing import Any

import click

from codexmcp.cli.options import json_option
from codexmcp.cli.output import local_time, say, write, write_json, write_listing
from codexmcp.config.paths import Locations
from codexmcp.core.secrets import Secrets
from codexmcp.core.text import as_text, compact_json, shorten
from codexmcp.gate.presentation import Presented
from codexmcp.runs.journal import Journals, is_batch
from codexmcp.runs.originals import EarlierReads


@click.group()
def runs() -> None:
    """Show the journals of past runs."""


def _journals() -> Journals:
    return Journals(Locations().home, Secrets())  # Given no secrets, it leaves the sealed ones sealed.


@runs.command("list")
@click.option("--limit", default=50, show_default=True, type=click.IntRange(1), help="How many to list.")
@json_option
def list_runs(limit: int, as_json: bool) -> None:
    """List the latest runs."""
    rows = ({**row, "time": local_time(row["time"])} for row in _journals().summaries(limit))
    if not as_json:
        rows = ({**row, "batch": _batch_note(row)} for row in rows)
    write_listing(rows, ("name", "time", "status", "snippet", "batch"), as_json, "Nothing has been run yet.")


def _batch_note(row: dict[str, Any]) -> str:
    if "items" in row:
        return f"batch: {row['completed']:,} of {row['items']:,} completed"
    return "batch" if is_batch(row["name"]) else ""


@runs.command()
@click.argument("run")
def export(run: str) -> None:
    """Print a completed run's journal as one file, for `run --replay` in CI."""
    from codexmcp.runs import recordings

    for line in recordings.export(_journals(), run):
        write(line)
    say("Configured secrets are left out. Read it before you commit it, as it holds every call's result.")


@runs.command()
@click.argument("run")
@json_option
def show(run: str, as_json: bool) -> None:
    """Show a run's code, arguments, calls and result. --json gives them whole.

    For a batch, show its totals and the items that failed.
    """
    journals = _journals()
    if is_batch(run):
        _show_batch(journals, run, as_json)
        return
    history = journals.read(run)
    latest = history.attempts[-1]
    shown = {
        "name": run,
        "snippet": latest["name"],
        "status": history.end.get("status") or journals.status_without_end(run),
        "time": local_time(latest["time"]),
        "folder": history.header["folder"],
        "agent": latest["agent"],
        "attempts": len(history.attempts),
        "dry_run": history.is_dry_run,
        "args": latest["args"],
        "result": history.output.get("result"),
        "stdout": history.output.get("stdout", ""),
        "error": history.end.get("error"),
    }
    if as_json:
        write_json({**shown, "code": latest["code"], "calls": list(history.calls.values())})
        return
    lines = [
        f"{'run' if key == 'name' else key}: {shorten(as_text(value), 300)}"
        for key, value in shown.items()
        if value not in (None, "", {}, False)
    ]
    lines += ["", latest["code"].rstrip(), ""]
    reads = EarlierReads(journals, run, history)
    for call in history.calls.values():
        write_shown = Presented(reads.write(call), Secrets()) if call.get("writes") else None
        in_full = write_shown.indented(" " * 8) if write_shown and not write_shown.is_short else []
        what = call["tool"] if in_full else f"{call['tool']} {shorten(compact_json(call.get('arguments', {})), 200)}"
        what += f"  (call {call['retries']} again)" if call.get("retries") else ""
        lines.append(f"{call['call']:>4}  {call['outcome']:<9} {'write' if call.get('writes') else '':<5}  {what}")
        lines += in_full
    write("\n".join(lines).rstrip() + "\n")


def _show_batch(journals: Journals, name: str, as_json: bool) -> None:
    from codexmcp.runs.batches.journal import BatchHistory

    batch = BatchHistory.read(journals, name)
    job = batch.job
    shown = {
        "snippet": job.name,
        "status": batch.status or journals.status_without_end(name),
        "time": local_time(batch.latest["time"]),
        "folder": batch.header["folder"],
        "agent": job.agent,
        "dry_run": job.dry_run,
        "args": job.args,
    }
    if as_json:
        failures = [outcome.to_json() for outcome in batch.failures()]
        write_json({"name": name, **shown, **batch.totals.to_json(), "code": job.code, "failures": failures})
        return
    facts = {"batch": name, **shown, "items": str(batch.totals)}
    write("".join(f"{key}: {shorten(as_text(value), 300)}\n" for key, value in facts.items() if value))
    write(f"\n{job.code.rstrip()}\n" + "\n" * bool(batch.totals.failed))
    for outcome in batch.failures():
        write(f"{outcome.item:>6}  {outcome.status:<8}  {outcome.run or '-'}  {shorten(outcome.error or '', 200)}\n")
