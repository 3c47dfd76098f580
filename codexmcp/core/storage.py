"""The forms of stored data: a versioned JSON file, JSON lines with one writer, and JSON lines that processes share.

A crash costs at most the line that was being written. A damaged file, or one from a newer version, is left in place.
"""

import fcntl
import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

from codexmcp.core.disk import private_folder, sync_folder, write_atomically
from codexmcp.core.errors import StoreError, UsageError
from codexmcp.core.text import json_encoder

Record = dict[str, Any]
encode = json_encoder()
_BUFFER_BYTES = 64 * 1024


def load_json[Parsed](
    path: Path,
    version: int,
    parse: Callable[[Any], Parsed],
    *,
    version_in: Callable[[Any], Any] = itemgetter("version"),
) -> Parsed | None:
    """None if there is no such file. `parse` may assume the right shape, as a wrong one is reported as damage."""
    try:
        stored = json.loads(path.read_bytes())
        check_version(version_in(stored), version, path)
        return parse(stored)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError, LookupError, TypeError, AttributeError, RecursionError:
        raise damaged(path) from None


def save_json(path: Path, version: int, fields: Record, *, durable: bool = True) -> None:
    """What is `durable` may be read by a person, so it is indented."""
    private_folder(path.parent)
    stored = {"version": version, **fields}
    write_atomically(path, (json.dumps(stored, indent=1) if durable else encode(stored)).encode(), durable=durable)


def load_cache[Parsed](path: Path, version: int, parse: Callable[[Any], Parsed]) -> Parsed | None:
    """Losing a cache costs only time, so one that is damaged or of another version counts as missing."""
    with suppress(StoreError):
        return load_json(path, version, lambda stored: parse(stored) if stored["version"] == version else None)
    return None


def save_cache(path: Path, version: int, fields: Record) -> None:
    with suppress(StoreError):
        save_json(path, version, fields, durable=False)


def read_lines(path: Path) -> Iterator[str]:
    """The whole lines of the file, without a last one that a crash tore."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from (line for line in file if line.strip() and (line.endswith("\n") or _is_whole(line)))
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from None


def _is_whole(line: str | bytes) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError, RecursionError:
        return False


def decode(line: str, path: Path) -> Record:
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(line), dict) and "type" in record:
            return record
    raise damaged(path)


def damaged(path: Path) -> StoreError:
    return StoreError(f"{path} is damaged, and was left as it is. Repair it or move it away.")


def check_version(found: Any, supported: int, path: Path) -> None:
    if not isinstance(found, int):
        raise damaged(path)
    if found > supported:
        raise StoreError(f"{path} was written by a newer codexmcp (format {found}). Upgrade to open it.")


class SharedLog:
    """Each line is one write to a file opened for appending, so lines from several processes never mix."""

    def __init__(self, path: Path, what: str) -> None:
        self._path = path
        self._what = what
        self._descriptor: int | None = None

    def open(self) -> int:
        if self._descriptor is None:
            private_folder(self._path.parent)
            try:
                self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
                size = os.fstat(self._descriptor).st_size
                if size and os.pread(self._descriptor, 1, size - 1) != b"\n":
                    os.write(self._descriptor, b"\n")  # A full disk tore the last line.
            except OSError as error:
                raise self._failure(error) from None
        return self._descriptor

    def add(self, line: str) -> None:
        try:
            os.write(self.open(), f"{line}\n".encode())
        except OSError as error:
            raise self._failure(error) from None

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _failure(self, error: OSError) -> StoreError:
        return StoreError(f"Cannot write {self._what} {self._path}: {error.strerror}.")


class RecordWriter:
    """Holds the file's lock until it is closed, or its process dies."""

    def __init__(self, path: Path, *, what: str) -> None:
        self.path = path
        self.failure: StoreError | None = None
        """Set once a write has failed, and its lines are lost."""
        self._pending = bytearray()
        self._entry_is_durable = False
        try:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError as error:
            raise StoreError(f"Cannot open {path}: {error.strerror}.") from None
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._descriptor)
            raise UsageError(f"{what} is in use right now. Wait until it has ended.") from None
        self.size = os.fstat(self._descriptor).st_size

    def mend(self) -> None:
        """Readies a file, already known to be ours, for more lines."""
        if self.size and os.pread(self._descriptor, 1, self.size - 1) != b"\n":
            last = self.path.read_bytes().rpartition(b"\n")[2]
            if _is_whole(last):
                self._pending += b"\n"
            else:
                self.size -= len(last)
                os.ftruncate(self._descriptor, self.size)

    def empty(self) -> None:
        os.ftruncate(self._descriptor, 0)
        self.size = 0

    def add(self, line: str) -> None:
        """Queues the line. It is safe from a crash only after `flush`."""
        if len(self._pending) + len(line) < _BUFFER_BYTES:
            self._pending += f"{line}\n".encode()
        else:  # In slices, as a line may be too large to copy.
            slices = (line[start : start + _BUFFER_BYTES].encode() for start in range(0, len(line), _BUFFER_BYTES))
            self._write(chain(slices, [b"\n"]), durable=False)

    def flush(self, *, durable: bool = False) -> None:
        """Makes what was added survive a kill, and if `durable` a power cut."""
        self._write((), durable=durable)

    def _write(self, more: Iterable[bytes], *, durable: bool) -> None:
        pending, self._pending, written = self._pending, bytearray(), 0
        try:
            for data in chain([bytes(pending)], more):
                written += len(data)
                while data:
                    data = data[os.write(self._descriptor, data) :]
            if durable:
                os.fsync(self._descriptor)
                if not self._entry_is_durable:
                    sync_folder(self.path.parent)
                    self._entry_is_durable = True
        except OSError as error:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self.size)
            self.failure = StoreError(f"Cannot write {self.path}: {error.strerror}.")
            raise self.failure from None
        self.size += written

    def close(self) -> None:
        os.close(self._descriptor)
