"""Starts the real `codexmcp serve`, and watches processes."""

import os
import subprocess
from contextlib import contextmanager

from mcp import Client, StdioServerParameters, types
from support.command import COMMAND

ERAS = ["auto", "legacy"]


def connect(*flags, **options):
    command = StdioServerParameters(command=COMMAND[0], args=[*COMMAND[1:], "serve", *flags], env=dict(os.environ))
    return Client(command, **options)


@contextmanager
def started(*flags):
    pipe = subprocess.PIPE
    with subprocess.Popen([*COMMAND, "serve", *flags], stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


async def execute(client, code, **more):
    return await client.call_tool("execute_mcp_snippet", {"code": code, **more})


def said(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def appending(*lines):
    """A snippet that writes each line to `out`."""
    call = f"call_mcp_tool('demo__append', {{'path': {os.path.abspath('out')!r}, 'line': line}})"  # noqa: PTH100
    return f"for line in {lines!r}:\n    {call}\n"


class User:
    """Answers every form with the same fields, or declines it if there are none."""

    def __init__(self, **fields):
        self.fields = fields
        self.forms = []

    async def __call__(self, context, form):
        self.forms.append(form)
        return types.ElicitResult(action="accept" if self.fields else "decline", content=self.fields or None)


def descendants(pid):
    listed = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,comm="], capture_output=True, text=True).stdout
    rows = [row.split()[:3] for row in listed.splitlines()]
    found = [pid]
    for parent in found:
        found += [int(child) for child, of, name in rows if int(of) == parent and name != "ps"]
    return found[1:]
