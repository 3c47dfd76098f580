"""The host's hold on the clean parent, and on the workers that it forks.

The parent is a fresh interpreter that never sees a key or a snippet. The host signals no worker itself: closing a
worker's lifeline has the parent kill it, so a worker also ends when the host dies in any way.
"""

import ast
import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from codexmcp.config.settings import Limits
from codexmcp.core.errors import CodexError
from codexmcp.sandbox import protocol
from codexmcp.sandbox.language.libraries import package_folders
from codexmcp.sandbox.language.modules import PRELOADED

_START = "import sys; sys.path += sys.argv[2:]; from codexmcp.sandbox.worker.parent import main; main(sys.argv[1])"
INHERITED = ("TZ", "TZDIR", "LD_LIBRARY_PATH")  # The last lets some builds of Python start; the parent drops it.


class Worker:
    def __init__(
        self,
        parent: ParentProcess,
        channel: socket.socket,
        lifeline: socket.socket,
        modules: frozenset[str],
        *,
        lasts: bool,
    ) -> None:
        self.parent = parent
        self.channel, self.lifeline, self.modules = channel, lifeline, modules
        self.lasts = lasts
        """Whether it stays, with its variables, after a snippet that completes."""
        self.spent_seconds = 0.0
        """At least the CPU time of the snippets that it has completed."""
        self.trees: list[ast.Module | None] = []
        """Theirs and their helpers', as a later snippet may offer their functions to a model."""
        channel.setblocking(False)
        lifeline.setblocking(False)

    def is_alive(self) -> bool:
        try:
            self.lifeline.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def kill(self) -> None:
        self.lifeline.close()

    def close(self) -> None:
        self.kill()
        self.channel.close()


def _package_folder(name: str) -> Path | None:
    spec = find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


class ParentProcess:
    def __init__(
        self, limits: Limits, inherited: Mapping[str, str], layers: Collection[str] | None, *, has_libraries: bool
    ) -> None:
        self._spare: Worker | None = None
        self._modules = PRELOADED
        self._in_transit: deque[tuple[socket.socket, socket.socket]] = deque()
        """Open until the parent says that it has them: macOS may flush a socket that only a message refers to."""
        self._loop = asyncio.get_running_loop()
        # The host's own sys.path may hold the current folder, which is not to be trusted.
        packages = [Path(__file__).parents[1], _package_folder("RestrictedPython"), _package_folder("yaml")]
        folders = dict.fromkeys(str(package.parent) for package in packages if package)
        installed = package_folders() if has_libraries else []
        tzdata = _package_folder("tzdata")
        settings = {
            "cpu_seconds": limits.cpu_seconds,
            "memory_mb": limits.memory_mb,
            "max_result_mb": limits.max_result_mb,
            "layers": None if layers is None else list(layers),
            "zone_folders": [str(tzdata / "zoneinfo")] if tzdata else [],
            "package_folders": installed,
        }
        environment = {name: inherited[name] for name in INHERITED if name in inherited}
        environment["PYTHONHASHSEED"] = "0"  # Sets keep their order, so a resumed run makes the same calls.
        self._control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-S", "-X", "utf8", "-c", _START, json.dumps(settings), *installed, *folders],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env=environment,
                start_new_session=True,  # Ctrl-C is for the host, which then ends the run in good order.
            )
        self._loop.add_reader(self._control, self._on_receipts)

    def _on_receipts(self) -> None:
        receipts = b""
        with suppress(OSError):
            receipts = self._control.recv(4096)
        if receipts:
            self._let_go(len(receipts))
        else:  # It has died.
            self._loop.remove_reader(self._control)
            self._let_go(len(self._in_transit))

    def _let_go(self, count: int) -> None:
        for _ in range(count):
            for end in self._in_transit.popleft():
                end.close()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def preload(self, modules: Collection[str]) -> None:
        with suppress(ConnectionError):
            self._control.sendall(protocol.pack_order(modules))

    def take(self, modules: frozenset[str], *, lasts: bool) -> Worker:
        spare = self._spare
        if spare and not (modules <= spare.modules and spare.lasts == lasts and spare.is_alive()):
            self._drop_spare()
        worker, self._spare = self._spare or self._fork(modules, lasts=lasts), None
        return worker

    def keep_spare(self, modules: Collection[str] = (), *, lasts: bool = False) -> None:
        self._spare = self._spare or self._fork(modules, lasts=lasts)

    def _drop_spare(self) -> None:
        if self._spare:
            self._spare.close()
            self._spare = None

    def _fork(self, modules: Collection[str], *, lasts: bool) -> Worker:
        """Orders a worker with these modules loaded, and all that earlier ones had. It can be written to at once."""
        self._modules = self._modules.union(modules)
        try:
            channel, their_channel = socket.socketpair()
            lifeline, their_lifeline = socket.socketpair()
        except OSError as error:
            raise CodexError(f"Cannot start a worker: {error.strerror}. Run fewer snippets at once.") from None
        # If the parent has died, both sockets report their end, and the run says so.
        try:
            descriptors = [their_channel.fileno(), their_lifeline.fileno()]
            socket.send_fds(self._control, [protocol.pack_order(self._modules, lasts=lasts)], descriptors)
            self._in_transit.append((their_channel, their_lifeline))
        except ConnectionError:
            their_channel.close()
            their_lifeline.close()
        return Worker(self, channel, lifeline, self._modules, lasts=lasts)

    def failure(self) -> CodexError:
        """Why a worker vanished without a word from the parent."""
        said = b""
        if self._process.stderr and not self._process.stderr.closed:
            os.set_blocking(self._process.stderr.fileno(), False)
            said = self._process.stderr.read() or b""
        cause = said.decode(errors="replace").strip().rpartition("\n")[2] or "it was stopped"
        return CodexError(f"The sandbox's parent process failed: {cause}. Try again, or run 'codexmcp doctor'.")

    def dismiss(self) -> None:
        """Has the parent kill its workers and exit."""
        self._drop_spare()
        if self._control.fileno() >= 0:
            self._loop.remove_reader(self._control)
            self._control.close()
        self._let_go(len(self._in_transit))

    def close(self) -> None:
        self.dismiss()
        if self.is_alive():
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        if self._process.stderr:
            self._process.stderr.close()
