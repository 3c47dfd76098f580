"""`codexmcp runs`: the journals of past runs."""

from dataclasses import asdict
from typing import Any

import click

from codexmcp.cli.options import json_option
from codexmcp.cli.output import local_time, say, write, write_json, write_listing
from codexmcp.cli.terminal.wording import usage_line
from codexmcp.config.paths import Locations
from codexmcp.core.secrets import Secrets
from codexmcp.core.storage import Record
from codexmcp.core.text import as_text, shorten
from codexmcp.runs.history import ROOT, History
from codexmcp.runs.journal import Journals, is_batch
from codexmcp.runs.model_log import messages_of

_STEP_KEYS = ("call", "under", "tool", "outcome")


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
@click.option("--prompts", is_flag=True, help="Also show each model request's whole prompt and reply.")
@json_option
def show(run: str, prompts: bool, as_json: bool) -> None:
    """Show a run's code, arguments, result, and its calls and model requests as a tree. --json gives them whole.

    For a batch, show its totals and the items that failed.
    """
    from codexmcp.cli.run_tree import RunTree
    from codexmcp.runs.originals import EarlierReads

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
        requests = [_request_json(history, request, with_prompts=prompts) for request in history.requests]
        steps = [{key: step.get(key) for key in _STEP_KEYS} for number, step in history.steps.items() if number < ROOT]
        tree = {"calls": list(history.calls.values()), "steps": steps, "requests": requests}
        write_json({**shown, "code": latest["code"], **tree, "usage": asdict(history.usage)})
        return
    lines = [
        f"{'run' if key == 'name' else key}: {shorten(as_text(value), 300)}"
        for key, value in shown.items()
        if value not in (None, "", {}, False)
    ]
    lines += ["", latest["code"].rstrip(), ""]
    lines += RunTree(history, EarlierReads(journals, run, history), with_prompts=prompts).lines()
    lines += ["", f"total: {usage_line(usage)}"] if (usage := history.usage).requests else []
    write("\n".join(lines).rstrip() + "\n")


def _request_json(history: History, request: Record, *, with_prompts: bool) -> Record:
    facts = {key: value for key, value in request.items() if key not in ("type", "reply")}
    messages = messages_of(history, request) if with_prompts else []
    return facts | {"prompt": messages[:-1], "reply": messages[-1]} if messages else facts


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
    facts = {
        "batch": name,
        **shown,
        "items": str(batch.totals),
        "total": batch.totals.usage.requests and usage_line(batch.totals.usage),
    }
    write("".join(f"{key}: {shorten(as_text(value), 300)}\n" for key, value in facts.items() if value))
    write(f"\n{job.code.rstrip()}\n" + "\n" * bool(batch.totals.failed))
    for outcome in batch.failures():
        write(f"{outcome.item:>6}  {outcome.status:<8}  {outcome.run or '-'}  {shorten(outcome.error or '', 200)}\n")
