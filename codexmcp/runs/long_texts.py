"""Keeps a journal's long texts beside it, once each. Runs that hold the same text share its file by a hard link."""

import os
import re
from collections.abc import Callable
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
# Long texts lie near the top of a record. Looking through a million rows for one would cost more than it saves.
_MAX_DEPTH, _MAX_MEMBERS = 6, 32
_MOST_TRIED = 8
Steps = list[str | int]


class LongTexts:
    def __init__(self, journal: Path, secrets: Secrets) -> None:
        self._journal = journal
        self._secrets = secrets
        self._unsynced: set[Path] = set()
        self._loaded: dict[str, str] = {}
        self.size = 0
        """Of those that were stored since it was opened."""

    @staticmethod
    def has_any(record: Record) -> bool:
        found: list[Steps] = []
        _without_long_texts(record, [], lambda text, steps: found.append(steps))
        return bool(found)

    def take_out(self, record: Record) -> Record:
        """A copy in which each long text is empty, and `texts` lists the digest and place of each."""
        places: list[tuple[str, Steps]] = []
        shorter = _without_long_texts(record, [], lambda text, steps: places.append((self._store(text), steps)))
        return {**shorter, "texts": places}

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

    def _store(self, text: str) -> str:
        data = self._secrets.seal({"type": "text", "text": text}).encode()
        path = self._path(digest := sha256(data).hexdigest())
        if not (path.exists() or _link_to_copy(path, digest)):
            write_atomically(path, data, durable=False)
            self.size += len(data)
        self._unsynced.add(path)
        return digest

    def _load(self, digest: str) -> str:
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


def _without_long_texts(value: Any, steps: Steps, store: Callable[[str, Steps], None]) -> Any:
    if isinstance(value, str) and len(value) >= LONG_CHARS:
        store(value, steps)
        return ""
    if not isinstance(value, dict | list) or len(value) > _MAX_MEMBERS or len(steps) == _MAX_DEPTH:
        return value
    if isinstance(value, list):
        return [_without_long_texts(item, [*steps, index], store) for index, item in enumerate(value)]
    return {key: _without_long_texts(item, [*steps, key], store) for key, item in value.items()}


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
