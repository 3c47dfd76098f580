"""Memory and descriptors of codexmcp's own processes: the host, the sandbox's parent and its workers. Linux only."""

import re
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.harness import expect

CAN_MEASURE = Path("/proc/self/status").exists()


def ours(host):
    """The MCP servers, and the shells that watch them, are left out."""
    sandbox = [pid for pid in _children(host) if b"codexmcp.sandbox" in _read(f"/proc/{pid}/cmdline")]
    return [host, *sandbox, *(worker for parent in sandbox for worker in _children(parent))]


def resident(host):
    return sum(_bytes(pid, b"VmRSS") for pid in ours(host))


def descriptors(host):
    return sum(len(list(Path(f"/proc/{pid}/fd").iterdir())) for pid in ours(host))


def peak(argv, wanted):
    """The most that they hold at one time. Pages that they share are counted for each of them."""
    records, most = {}, 0
    with tempfile.TemporaryFile() as output:
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as host:
            while host.poll() is None:
                most = max(most, sum(_held_lately(pid, records) for pid in ours(host.pid)))
                time.sleep(0.002)
        output.seek(0)
        expect(wanted, output.read().decode())
    return most


def _held_lately(pid, records):
    """A peak between two looks shows as a new high-water mark."""
    before, records[pid] = records.get(pid, 0), _bytes(pid, b"VmHWM")
    return records[pid] if records[pid] > before else _bytes(pid, b"VmRSS")


def _children(pid):
    with suppress(OSError):
        return [int(child) for path in Path(f"/proc/{pid}/task").glob("*/children") for child in _read(path).split()]
    return []


def _bytes(pid, field):
    found = re.search(rb"%s:\s*(\d+) kB" % field, _read(f"/proc/{pid}/status"))
    return int(found[1]) * 1024 if found else 0


def _read(path):
    with suppress(OSError):  # A process may end at any moment.
        return Path(path).read_bytes()
    return b""
