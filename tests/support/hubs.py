"""Hubs and server definitions for tests."""

import os
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import pytest

from codexmcp.config.settings import Limits, ServerConfig
from codexmcp.servers.hub import Hub

SUPPORT = Path(__file__).parent
INTEROP = SUPPORT.parents[1] / ".interop"


class TestHub(Hub):
    __test__ = False

    def __init__(self, interactive, **limits):
        self.warnings = []
        home = Path(os.environ["CODEXMCP_HOME"])
        super().__init__(home, Limits(**limits), self.warnings.append, interactive=interactive)

    async def named(self, server, **options):
        return {tool.bare_name: tool for tool in await self.tools(server, **options)}

    async def use(self, server, name, arguments=None, **options):
        return await self.call(server, (await self.named(server, live=True))[name], arguments or {}, **options)

    async def text(self, server, name, arguments=None, **options):
        return (await self.use(server, name, arguments, **options)).content[0]["text"]


@asynccontextmanager
async def open_hub(*, interactive=False, **limits):
    hub = TestHub(interactive, **limits)
    try:
        yield hub
    finally:
        await hub.aclose()


def rough(*flags, name="rough", **settings):
    """The hand-written server over stdio. It logs each message to `log` in the current folder."""
    args = ("-S", str(SUPPORT / "rough_server.py"), *flags)
    return ServerConfig(name, "stdio", sys.executable, args, cwd=Path.cwd(), **settings)


def logged():
    return Path("log").read_text().split() if Path("log").exists() else []


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


async def until(condition):
    with anyio.fail_after(20):
        while not condition():
            await anyio.sleep(0.01)


def node(program, *args):
    """The command line of a program that .ci/install-interop installed. It can listen only on loopback."""
    if not (INTEROP / "installed").exists():
        pytest.fail("Run .ci/install-interop first.")
    preload = ["--require", str(SUPPORT / "loopback.cjs")]
    return [str(INTEROP / "node/bin/node"), *preload, str(INTEROP / "node_modules/.bin" / program), *args]
