"""Gives a command a runtime, and ends it cleanly on Ctrl-C or a request to terminate."""

import asyncio
import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from codexmcp.cli import asking
from codexmcp.cli.output import say
from codexmcp.cli.project import Project
from codexmcp.events import Emit, Event, Notice
from codexmcp.runtime import Runtime

Result = TypeVar("Result")


def show_notices(event: Event) -> None:
    if isinstance(event, Notice):
        say(event.text)


def with_runtime(project: Project, job: Callable[[Runtime], Awaitable[Result]], emit: Emit = show_notices) -> Result:
    """Raises click.Abort if the job is cancelled."""
    runtime = Runtime(
        project.settings,
        emit,
        ask=asking.ask if project.interactive else None,
        elicit=asking.elicit if project.interactive else None,
        ask_trust=project.ask_trust,
    )

    async def main() -> Result:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        async with runtime:
            return await job(runtime)

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise click.Abort from None
