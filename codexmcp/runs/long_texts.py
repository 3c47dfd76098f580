"""Keeps a journal's long texts and lists beside it, once each. Runs that hold the same share a file by a hard link."""

import os
import re
from contextlib import suppress
from functools import reduce
from hashlib import file_digest, sha256
from itertools import islice
from operator import getitem
from pathlib import Path
from typing import Any

from codexmcp.core.disk import sync_folder, write_atomically
from codexmcp.core.errors import StoreError
from codexmcp.core.secrets import Secrets
from codexmcp.core.storage import Record, damaged, decode

LONG_CHARS = 1_000_000
# Long values lie near the top of a record. What is deeper, or has more members, is taken whole.
_MAX_DEPTH, _MAX_MEMBERS = 6, 32
_MOST_TRIED = 8
Steps = list[str | int]


class LongTexts:
    def __init__(self, journal: Path, secrets: Secrets) -> None:
        self._journal = journal
        self._secrets = secrets
        self._unsynced: set[Path] = set()
        self._loaded: dict[str, Any] = {}
        self.size = 0
        """Of those that were stored since it was opened."""

    def take_out(self, record: Record) -> Record:
        """A copy in which each long value is empty, and `texts` lists the digest and place of each."""
        places: list[tuple[str, Steps]] = []
        shorter: Record = self._without_long_values(record, [], places)
        return {**shorter, "texts": places} if places else record

    def _without_long_values(self, value: Any, steps: Steps, places: list[tuple[str, Steps]]) -> Any:
        if isinstance(value, dict | list) and len(value) <= _MAX_MEMBERS and len(steps) < _MAX_DEPTH:
            members = value.items() if isinstance(value, dict) else enumerate(value)
            kept = {key: self._without_long_values(member, [*steps, key], places) for key, member in members}
            return kept if isinstance(value, dict) else list(kept.values())
        may_be_long = len(value) >= LONG_CHARS if isinstance(value, str) else isinstance(value, dict | list)
        if may_be_long and len(data := self._secrets.seal({"type": "text", "text": value}).encode()) >= LONG_CHARS:
            places.append((self._store(data), steps))
            return ""
        return value

    def put_back(self, record: Record) -> Record:
        try:
            for digest, (*outer, last) in record.pop("texts", ()):
                reduce(getitem, outer, record)[last] = self._load(digest)
        except LookupError, TypeError, ValueError:
            raise damaged(self._journal) from None
        return record

    def sync(self) -> None:
        """Before the records that name them are made durable."""
        try:
            for path in self._unsynced:
                with path.open("rb") as file:
                    os.fsync(file)
            if self._unsynced:
                sync_folder(self._journal.parent)
        except OSError as error:
            raise StoreError(f"Cannot write {error.filename or self._journal}: {error.strerror}.") from None
        self._unsynced.clear()

    def _path(self, digest: str) -> Path:
        return self._journal.with_suffix(f".{digest}.text")

    def _store(self, data: bytes) -> str:
        path = self._path(digest := sha256(data).hexdigest())
        if not (path.exists() or _link_to_copy(path, digest)):
            write_atomically(path, data, durable=False)
            self.size += len(data)
        self._unsynced.add(path)
        return digest

    def _load(self, digest: str) -> Any:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise ValueError(digest)
        if digest not in self._loaded:
            path = self._path(digest)
            try:
                data = path.read_bytes()
            except OSError as error:
                raise StoreError(f"Cannot read {path}, which is part of a journal: {error.strerror}.") from None
            if sha256(data).hexdigest() != digest:
                raise damaged(path)
            self._loaded[digest] = decode(self._secrets.unseal(data.decode()), path)["text"]
        return self._loaded[digest]


def _link_to_copy(path: Path, digest: str) -> bool:
    # A batch's folder may hold a copy for each of its items, so it is read only as far as the first few.
    with suppress(OSError), os.scandir(path.parent) as entries:
        for copy in islice((Path(entry) for entry in entries if entry.name.endswith(f".{digest}.text")), _MOST_TRIED):
            with suppress(OSError), copy.open("rb") as file:  # It was just pruned, or the file system has no links.
                if file_digest(file, "sha256").hexdigest() == digest:
                    path.hardlink_to(copy)
                    return True
    return False


def files_by_run(folder: Path) -> dict[str, list[tuple[Path, int]]]:
    """Each with its share of the bytes that it takes."""
    found: dict[str, list[tuple[Path, int]]] = {}
    for path in folder.glob("[rb]*.text"):
        with suppress(FileNotFoundError):
            share = share_of(path.stat())
            found.setdefault(path.name.partition(".")[0], []).append((path, share))
    return found


def share_of(stat: os.stat_result) -> int:
    return stat.st_size // max(1, stat.st_nlink)
