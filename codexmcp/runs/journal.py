"""A run's journal on disk: its code, arguments, calls and results, one JSON record a line.

docs/storage.md gives the format.
"""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from codexmcp.core.disk import private_folder
from codexmcp.core.errors import StoreError, UsageError
from codexmcp.core.secrets import Secrets
from codexmcp.core.storage import Record, RecordWriter, check_version, damaged, decode, read_lines
from codexmcp.core.text import shorten
from codexmcp.runs.history import History, is_sound
from codexmcp.runs.long_texts import LONG_CHARS, LongTexts, files_by_run
from codexmcp.runs.migration import from_version_1

VERSION = 2
RUN_ID = r"\br[0-9a-f]{10}\b"
KEEP_DAYS = 30
KEEP_BYTES = 1_000_000_000
_PRUNE_EVERY_SECONDS = 3600
_PRUNE_AFTER_BYTES = 10_000_000
_TAIL_BYTES = 16_000


class JournalFile:
    """An open, locked journal. Secrets are sealed in it, and come back exactly while they are still configured."""

    def __init__(self, path: Path, secrets: Secrets) -> None:
        self.id = path.stem
        self.file = RecordWriter(path, what=f"Run {self.id}")
        self.is_read_only = False
        self.texts = LongTexts(path, secrets)
        self._secrets = secrets
        self._is_durable = False

    def add(self, record: Record) -> None:
        if self.file.failure:  # A record after a lost one would tell another history.
            raise self.file.failure
        if self.is_read_only:
            return
        if len(line := self._secrets.seal(record)) >= LONG_CHARS:
            try:
                if self.texts.has_any(record):
                    del line  # Before more copies are made.
                    line = self._secrets.seal(self.texts.take_out(record))
                if self._is_durable:  # A power cut must not leave it with a record whose text is missing.
                    self.texts.sync()
            except StoreError as error:
                self.file.failure = error
                raise
        self.file.add(line)

    def flush(self, *, durable: bool = False) -> None:
        if durable:
            self.texts.sync()
            self._is_durable = True
        self.file.flush(durable=durable)


class NoJournalFile(JournalFile):
    """For going through a run again without a trace."""

    def __init__(self, run: str) -> None:
        self.id = run

    def add(self, record: Record) -> None: ...

    def flush(self, *, durable: bool = False) -> None: ...


class Journals:
    def __init__(self, home: Path, secrets: Secrets) -> None:
        self._folder = home / "runs"
        self._secrets = secrets

    def create(self, folder: Path, project: Path, within: str | None, run: str | None = None) -> JournalFile:
        run = run or f"r{os.urandom(5).hex()}"
        journal = JournalFile(private_folder(self._folder) / f"{run}.jsonl", self._secrets)
        where = {"folder": str(folder), "project": str(project)}
        journal.add({"type": "run", "version": VERSION, **where, "within": within})
        return journal

    def reopen(self, run: str) -> tuple[JournalFile, History]:
        journal = JournalFile(self._path(run), self._secrets)
        try:
            history = self.read(run)
            journal.flush(durable=True)
            journal.file.mend()
        except BaseException:
            journal.file.close()
            raise
        return journal, history

    def close(self, journal: JournalFile) -> None:
        journal.file.close()
        stamp = self._folder / ".pruned"
        with suppress(OSError):
            if not journal.file.size:  # A full disk kept the run from beginning.
                journal.file.path.unlink()
            due = not stamp.exists() or time.time() - stamp.stat().st_mtime > _PRUNE_EVERY_SECONDS
            if due or journal.file.size + journal.texts.size > _PRUNE_AFTER_BYTES:
                stamp.touch(0o600)
                self.prune()

    def read(self, run: str) -> History:
        return history_of(self.records(run), self._path(run))

    def records(self, run: str) -> Iterator[Record]:
        path = self._path(run)
        texts = LongTexts(path, self._secrets)
        return (texts.put_back(decode(self._secrets.unseal(line), path)) for line in read_lines(path))

    def output(self, run: str) -> Record:
        """What the latest attempt printed and returned, without decoding its calls."""
        path, last = self._path(run), '{"type":"output"}'
        for line in read_lines(path):
            last = line if line.startswith('{"type":"output"') else last
        return LongTexts(path, self._secrets).put_back(decode(self._secrets.unseal(last), path))

    def summaries(self, limit: int) -> Iterator[dict[str, Any]]:
        """The newest runs, read from the two ends of each journal."""
        for path, _ in islice(self._newest_first(), limit):
            try:
                yield _summary(path)
            except StoreError, OSError, LookupError:
                yield {"name": path.stem, "snippet": None, "status": "damaged", "time": None, "calls": None}

    def status_without_end(self, run: str) -> str:
        return _status_without_end(self._path(run))

    def prune(self) -> None:
        """Removes old journals, and past the size limit the oldest that no resume needs. Never the newest."""
        kept, texts = 0, files_by_run(self._folder)
        for index, (path, stat) in enumerate(self._newest_first()):
            size = stat.st_size + sum(share for _, share in texts.get(path.stem, ()))
            with suppress(OSError, StoreError):
                is_old = stat.st_mtime < time.time() - KEEP_DAYS * 86400
                is_surplus = kept + size > KEEP_BYTES
                if index and (is_old or (is_surplus and not _awaits_resume(path))):
                    with path.open("rb") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()
                    for text, _ in texts.get(path.stem, ()):
                        text.unlink()
            kept += size

    def _newest_first(self) -> list[tuple[Path, os.stat_result]]:
        found = []
        for path in self._folder.glob("r*.jsonl"):
            with suppress(FileNotFoundError):
                found.append((path, path.stat()))
        return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)

    def _path(self, run: str) -> Path:
        if not re.fullmatch(RUN_ID, run) or not (path := self._folder / f"{run}.jsonl").is_file():
            raise UsageError(
                f"There is no journal of run {shorten(run, 40)!r}: the id is wrong, or the journal was pruned. "
                "See `codexmcp runs list`."
            )
        return path


def history_of(records: Iterator[Record], path: Path) -> History:
    header = next(records, {})
    check_version(header.get("version"), VERSION, path)
    checked = (_checked(record, path) for record in records)
    try:
        history = History.of(header, from_version_1(checked) if header["version"] == 1 else checked)
    except LookupError:
        raise damaged(path) from None
    if not history.is_whole:
        raise damaged(path)
    return history


def _checked(record: Record, path: Path) -> Record:
    if not is_sound(record):
        raise damaged(path)
    return record


def _end(path: Path) -> Record | None:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        last = b"".join(file.read().splitlines(keepends=True)[-1:])
    ended = last.startswith(b'{"type":"end"') and last.endswith(b"\n")
    return _checked(decode(last.decode(errors="replace"), path), path) if ended else None


def _awaits_resume(path: Path) -> bool:
    end = _end(path)
    return end is None or bool(end.get("keep", end["status"] != "completed"))


def _summary(path: Path) -> dict[str, Any]:
    attempt = _checked([decode(line, path) for line in islice(read_lines(path), 2)][1], path)
    end = _end(path) or {"status": _status_without_end(path)}
    return {
        "name": path.stem,
        "snippet": attempt["name"],
        "status": end["status"],
        "time": attempt["time"],
        "calls": end.get("calls"),
    }


def _status_without_end(path: Path) -> str:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return "running"
    return "interrupted"
