"""A run's journal on disk: its code, arguments, calls and results, one JSON record a line.

A batch has a journal too, and beside it a folder for those of its items, which are listed and pruned with it as one.
docs/storage.md gives the format.
"""

import fcntl
import os
import re
import shutil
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
from codexmcp.runs.long_texts import LONG_CHARS, LongTexts, files_by_run, share_of
from codexmcp.runs.migration import from_version_1

VERSION = 2
RUN_ID = r"\br[0-9a-f]{10}(?:-[0-9a-f]{1,12}){0,2}\b"
"""An item of a batch has the batch's digits and its own number. A run that an agent began in it has a third part."""
BATCH_ID = r"b[0-9a-f]{10}"
KEEP_DAYS = 30
KEEP_BYTES = 1_000_000_000
_PRUNE_EVERY_SECONDS = 3600
_PRUNE_AFTER_BYTES = 10_000_000
_TAIL_BYTES = 16_000


def is_batch(name: str | None) -> bool:
    return re.fullmatch(BATCH_ID, name or "") is not None


def run_of_item(batch: str, number: int) -> str:
    """No other run can have this id."""
    return f"r{batch[1:]}-{number}"


class JournalFile:
    """An open, locked journal. Secrets are sealed in it, and come back exactly while they are still configured."""

    def __init__(self, path: Path, secrets: Secrets) -> None:
        self.id = path.stem
        self.file = RecordWriter(path, what=f"{'Batch' if is_batch(self.id) else 'Run'} {self.id}")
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
        self.folder = home / "runs"
        self.secrets = secrets

    def create(self, folder: Path, project: Path, within: str | None, run: str | None = None) -> JournalFile:
        run = run or (f"{within}-{os.urandom(5).hex()}" if within and "-" in within else f"r{os.urandom(5).hex()}")
        private_folder((path := self._place(run)).parent)
        journal = JournalFile(path, self.secrets)
        if journal.file.size:
            if self.has_begun(run):
                journal.file.close()
                raise UsageError(f"There is already a run {run}. See `codexmcp runs show {run}`.")
            journal.file.empty()
        where = {"folder": str(folder), "project": str(project)}
        journal.add({"type": "run", "version": VERSION, **where, "within": within})
        return journal

    def has_begun(self, run: str) -> bool:
        """A journal that a kill cut off before its first attempt stands for nothing that happened."""
        path = self._place(run)
        return path.exists() and len(list(islice(read_lines(path), 2))) == 2

    def reopen(self, run: str) -> tuple[JournalFile, History]:
        journal = JournalFile(self._path(run), self.secrets)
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
        stamp = self.folder / ".pruned"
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
        texts = LongTexts(path, self.secrets)
        return (texts.put_back(decode(self.secrets.unseal(line), path)) for line in read_lines(path))

    def output(self, run: str) -> Record:
        """What the latest attempt printed and returned, without decoding its calls."""
        path, last = self._path(run), '{"type":"output"}'
        for line in read_lines(path):
            last = line if line.startswith('{"type":"output"') else last
        return LongTexts(path, self.secrets).put_back(decode(self.secrets.unseal(last), path))

    def summaries(self, limit: int) -> Iterator[dict[str, Any]]:
        """The newest runs, read from the two ends of each journal."""
        for path, _ in islice(self._newest_first(), limit):
            try:
                yield _summary(path)
            except StoreError, OSError, LookupError, TypeError:
                yield {"name": path.stem, "snippet": None, "status": "damaged", "time": None, "calls": None}

    def status_without_end(self, run: str) -> str:
        return _status_without_end(self._place(run) if is_batch(run) else self._path(run))

    def prune(self) -> None:
        """Removes old journals, and past the size limit the oldest that no resume needs. Never the newest."""
        kept, texts = 0, files_by_run(self.folder)
        for index, (path, stat) in enumerate(self._newest_first()):
            size = stat.st_size + sum(share for _, share in texts.get(path.stem, ()))
            with suppress(OSError, StoreError):
                size += _folder_size(path.with_suffix("")) if is_batch(path.stem) else 0
                is_old = stat.st_mtime < time.time() - KEEP_DAYS * 86400
                is_surplus = kept + size > KEEP_BYTES
                if index and (is_old or (is_surplus and not _awaits_resume(path))):
                    with path.open("rb") as file:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        path.unlink()
                    for text, _ in texts.get(path.stem, ()):
                        text.unlink()
            kept += size
        # The batch's own journal goes first, so that no resume finds it with some of its items' journals missing.
        for folder in self.folder.glob("b*/"):
            if is_batch(folder.name) and not folder.with_suffix(".jsonl").exists():
                shutil.rmtree(folder, ignore_errors=True)

    def _newest_first(self) -> list[tuple[Path, os.stat_result]]:
        found = []
        for path in self.folder.glob("[rb]*.jsonl"):
            with suppress(FileNotFoundError):
                found.append((path, path.stat()))
        return sorted(found, key=lambda entry: -entry[1].st_mtime_ns)

    def _place(self, run: str) -> Path:
        digits, is_item, _ = run[1:].partition("-")
        return (self.folder / f"b{digits}" if is_item else self.folder) / f"{run}.jsonl"

    def _path(self, run: str) -> Path:
        if not re.fullmatch(RUN_ID, run) or not (path := self._place(run)).is_file():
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


def _folder_size(folder: Path) -> int:
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        return sum(share_of(entry.stat()) for entry in entries)
    return 0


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
        **end.get("totals", {}),
    }


def _status_without_end(path: Path) -> str:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return "running"
    return "interrupted"
