"""Gives a command an invocation, and ends it cleanly on Ctrl-C or a request to terminate."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import click

from codexmcp.cli.collector import collect_regularly
from codexmcp.cli.output import Cleaner, say
from codexmcp.cli.project import Project
from codexmcp.cli.terminal.approval import TerminalAsker
from codexmcp.cli.terminal.filters import Holder
from codexmcp.config.trust import AskTrust
from codexmcp.core.events import Emit, Event, Notice, RunEnded
from codexmcp.files_server.default import files_server
from codexmcp.gate.approver import Approver
from codexmcp.runtime import Invocation
from codexmcp.store.library import is_bundled


def show_notices(event: Event) -> None:
    if isinstance(event, Notice):
        say(event.text)


def cancel_on_signals(task: asyncio.Task[Any]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)


def hide_request_logs() -> None:
    """These libraries log whole URLs, keys and all, and an agent's own code may point the root logger at stderr."""
    for name in ("httpx2", "httpcore2", "mcp", "client"):
        logger = logging.getLogger(name)
        logger.propagate, logger.handlers = False, [logging.NullHandler()]


def _interruptibly(ask: AskTrust, paths: Sequence[Path]) -> bool:
    """A question of trust blocks the event loop, which would otherwise be the one to act on Ctrl-C."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return ask(paths)
    finally:
        signal.signal(signal.SIGINT, handler)


def _noting_runs(outcomes: list[str], emit: Emit, event: Event) -> None:
    """If stdout is lost, the error must not read as though the run had done nothing."""
    if isinstance(event, RunEnded):
        show = f"`codexmcp runs show {event.run}`"
        outcomes[:] = [
            f"Run {event.run} went on to its end ({event.status}), and any writes that it made stand: {show}."
        ]
    emit(event)


def lend_files_server(project: Project, name: str | None, code: str, used: Iterable[str]) -> None:
    """A bundled snippet that the user runs by name works beside any other servers. So does a run that began with it.

    `used` has the fingerprints of the servers that earlier attempts called.
    """
    settings = project.settings
    files = files_server(settings)
    if "files" not in settings.servers and (any(map(files.has_fingerprint, used)) or (name and is_bundled(name, code))):
        project.settings = replace(settings, servers={**settings.servers, "files": files})


def invoke[Result](
    project: Project,
    job: Callable[[Invocation], Awaitable[Result]],
    emit: Emit = show_notices,
    asker: TerminalAsker | None = None,
) -> Result:
    """Raises click.Abort if the job is cancelled. Whoever gives an `asker` must hold back events while it asks."""
    if asker is None:
        holder = Holder(emit)
        asker, emit = TerminalAsker(holder.paused), holder.emit
    return carry_out(invocation_of(project, emit, asker), job)


def invocation_of(project: Project, emit: Emit, asker: TerminalAsker) -> Invocation:
    Cleaner.hide(project.settings.masker)
    return Invocation(
        project.settings,
        partial(_noting_runs, click.get_current_context().ensure_object(list), emit),
        approver=Approver(asker.ask, asker.elicit, review=asker.review) if project.interactive else None,
        shows_forms=project.interactive,
        ask_trust=project.ask_trust and partial(_interruptibly, project.ask_trust),
    )


def carry_out[Result](invocation: Invocation, job: Callable[[Invocation], Awaitable[Result]]) -> Result:
    async def main() -> Result:
        task = asyncio.current_task()
        assert task
        cancel_on_signals(task)
        collect_regularly()
        async with invocation:
            return await job(invocation)

    hide_request_logs()
    try:
        return anyio.run(main)
    except asyncio.CancelledError:
        raise click.Abort from None
