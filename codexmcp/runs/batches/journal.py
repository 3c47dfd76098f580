"""A batch on disk: its code, a copy of its rows, and the outcome of each item. docs/storage.md gives the format.

Only a few bytes an item stay in memory. An outcome is read back from the disk when its turn comes to be shown.
"""

import os
import shutil
import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, fields
from hashlib import file_digest
from itertools import repeat, zip_longest
from typing import Any

from codexmcp.config.settings import Settings
from codexmcp.core.disk import private_folder, sync_folder
from codexmcp.core.errors import Status, StoreError, UsageError
from codexmcp.core.secrets import holds_seal
from codexmcp.core.storage import Record, RecordWriter, check_version, damaged, decode, read_lines
from codexmcp.runs.batches.outcome import Outcome, Totals
from codexmcp.runs.batches.rows import Row
from codexmcp.runs.history import is_sound
from codexmcp.runs.journal import JournalFile, Journals, is_batch, run_of_item
from codexmcp.runs.long_texts import LongTexts
from codexmcp.store.library import Snippet

VERSION = 1
_BEGUN, _COMPLETED = 1, 2


@dataclass(frozen=True)
class Job:
    """What is the same for every item."""

    name: str | None
    code: str
    args: dict[str, Any]
    agent: str
    dry_run: bool
    helpers: dict[str, str] = field(default_factory=dict)
    reference: str | None = None

    @classmethod
    def of(cls, snippet: Snippet, args: dict[str, Any], agent: str, *, dry_run: bool) -> Job:
        return cls(
            snippet.name or None, snippet.code, args, agent, dry_run, dict(snippet.helpers or {}), snippet.reference
        )

    @property
    def snippet(self) -> Snippet:
        return Snippet.from_record(vars(self))

    @property
    def lacks_secret(self) -> bool:
        """Whether the journal sealed a secret in it that is not configured here, and so could not be put back."""
        return holds_seal([self.code, self.helpers, self.args])


class BatchHistory:
    """A batch's journal, read back. It needs no lock."""

    def __init__(self, journals: Journals, batch: str) -> None:
        self.id = batch
        self.totals = Totals()
        self.header: Record = {}
        self.latest: Record = {}
        """The latest attempt."""
        self.status: str | None = None
        """None if that never ended."""
        self._journals = journals
        self._path = journals.folder / f"{batch}.jsonl"
        self._rows = journals.folder / batch / "rows.jsonl"
        self._attempt_at = 0
        # By item: where its latest outcome is in the file, and how far it has ever got.
        self._offsets, self._stages = array("q"), bytearray()

    @classmethod
    def read(cls, journals: Journals, batch: str) -> BatchHistory:
        history = cls(journals, batch)
        history._require_file()
        history._load()
        return history

    @property
    def job(self) -> Job:
        return Job(**{each.name: self.latest[each.name] for each in fields(Job) if each.name in self.latest})

    def rows(self) -> Iterator[Row]:
        for line in read_lines(self._rows):
            try:
                yield Row(**decode(self._journals.secrets.unseal(line), self._rows)["row"])
            except LookupError, TypeError:
                raise damaged(self._rows) from None

    def rows_digest(self) -> str:
        with self._rows.open("rb") as file:
            return file_digest(file, "sha256").hexdigest()

    def is_completed(self, item: int) -> bool:
        return self._stage(item) == _COMPLETED

    def has_run(self, item: int) -> bool:
        """By this journal. After a kill, the item's own may know of more."""
        return self._stage(item) >= _BEGUN

    def outcome(self, item: int) -> Outcome | None:
        """None if the latest attempt has yet to give it one."""
        if item > len(self._offsets) or not (self.is_completed(item) or self._offsets[item - 1] > self._attempt_at):
            return None
        try:
            with self._path.open("rb") as file:
                file.seek(self._offsets[item - 1])
                return Outcome(**self._whole(self._decode(file.readline()))["outcome"])
        except OSError as error:
            raise StoreError(f"Cannot read {self._path}: {error.strerror}.") from None

    def failures(self) -> Iterator[Outcome]:
        items = (item for item in range(1, self.totals.items + 1) if not self.is_completed(item))
        return filter(None, map(self.outcome, items))

    def _stage(self, item: int) -> int:
        return self._stages[item - 1] if item <= len(self._stages) else 0

    def _require_file(self) -> None:
        if not (is_batch(self.id) and self._path.is_file()):
            raise UsageError(
                f"There is no batch {self.id!r}: the id is wrong, or it was pruned. See `codexmcp runs list`."
            )

    def _load(self) -> None:
        offset = 0
        try:
            with self._path.open("rb") as file:
                for line in (line for line in file if line.endswith(b"\n")):  # A crash may have torn the last.
                    self._take_in(self._decode(line), offset)
                    offset += len(line)
        except OSError as error:
            raise StoreError(f"Cannot read {self._path}: {error.strerror}.") from None
        except LookupError, TypeError, ValueError:
            raise damaged(self._path) from None
        if not (self.latest and {"folder", "project"} <= self.header.keys()):
            raise damaged(self._path)

    def _decode(self, line: bytes) -> Record:
        return decode(self._journals.secrets.unseal(line.decode(errors="replace")), self._path)

    def _whole(self, record: Record) -> Record:
        return LongTexts(self._path, self._journals.secrets).put_back(record)

    def _take_in(self, record: Record, offset: int) -> None:
        match record["type"]:
            case "batch":
                check_version(record.get("version"), VERSION, self._path)
                self.header = record
            case "attempt" if is_sound(record):
                self.latest, self.status, self._attempt_at = self._whole(record), None, offset
                self.totals.begin_attempt()
            case "rows":
                self.totals.items = int(record["count"])
                more = max(0, self.totals.items - len(self._stages))
                self._offsets.frombytes(bytes(more * self._offsets.itemsize))
                self._stages += bytes(more)
            case "item":
                outcome = Outcome(**record["outcome"])
                stage = _COMPLETED if outcome.status == "completed" else _BEGUN if outcome.run else 0
                self._offsets[outcome.item - 1] = offset
                self._stages[outcome.item - 1] = max(stage, self._stage(outcome.item))
                self.totals.add(outcome)
            case "end":
                self.status = record["status"]
            case _:
                raise damaged(self._path)


class Batch(BatchHistory):
    """Open for one attempt, and locked against any other until it is closed or its process dies."""

    def __init__(self, journals: Journals, batch: str) -> None:
        super().__init__(journals, batch)
        self._journal = JournalFile(self._path, journals.secrets)

    @classmethod
    def create(cls, journals: Journals, settings: Settings, job: Job, rows: Iterable[Row]) -> Batch:
        """Every row is copied before any runs, so a resume needs neither the file nor the pipe."""
        taken = {path.stem for path in private_folder(journals.folder).glob("b*")}
        name = next(free for _ in repeat(None) if (free := f"b{os.urandom(5).hex()}") not in taken)
        batch = cls(journals, name)
        try:
            where = {"folder": str(settings.folder), "project": str(settings.project)}
            batch._add({"type": "batch", "version": VERSION, **where})
            batch._begin(job)
            batch._copy(rows)
        except BaseException:
            batch._path.unlink()
            batch._journal.file.close()
            shutil.rmtree(batch._rows.parent, ignore_errors=True)
            for text in journals.folder.glob(f"{name}.*.text"):
                text.unlink()
            raise
        return batch

    @classmethod
    def reopen(cls, journals: Journals, name: str) -> Batch:
        """Call `resume` next."""
        BatchHistory(journals, name)._require_file()
        batch = cls(journals, name)
        try:
            batch._journal.file.mend()
            batch._journal.flush()
            batch._load()
        except BaseException:
            batch._journal.file.close()
            raise
        return batch

    def resume(self, job: Job, rows: Iterable[Row] | None) -> None:
        """`rows` replace the copy, if they leave each item that has begun as it was."""
        if rows is not None:
            self._copy(self._unchanged_where_begun(rows) if self._rows.exists() else rows)
        elif not self._rows.exists():
            raise UsageError(f"Batch {self.id} has no whole copy of its input. Give that again, with --each.")
        else:
            self._add({"type": "rows", "count": sum(1 for _ in self.rows())})
        self._begin(job)

    def record(self, outcome: Outcome) -> None:
        """This need not survive a power cut, as the item's own journal keeps it from being repeated."""
        self._add({"type": "item", "outcome": vars(outcome)})

    def end(self, status: Status) -> None:
        keep = status != "completed" and not self.job.dry_run
        self._add({"type": "end", "status": status, "keep": keep, "totals": self.totals.to_json()})

    def close(self) -> None:
        self._journals.close(self._journal)

    def _begin(self, job: Job) -> None:
        self._add({"type": "attempt", "time": time.time(), **vars(job)})

    def _add(self, record: Record) -> None:
        offset = self._journal.file.size
        self._journal.add(record)
        self._journal.flush(durable=record["type"] in ("attempt", "rows"))
        self._take_in(record, offset)

    def _copy(self, rows: Iterable[Row]) -> None:
        path, count = private_folder(self._rows.parent) / "rows.draft", 0
        draft = RecordWriter(path, what=f"Batch {self.id}")
        try:
            draft.empty()
            for row in rows:
                draft.add(self._journals.secrets.seal({"type": "row", "row": vars(row)}))
                count += 1
            draft.flush(durable=True)
            path.replace(self._rows)
            sync_folder(path.parent)
            sync_folder(self._journals.folder)
        except OSError as error:
            raise StoreError(f"Cannot write {self._rows}: {error.strerror}.") from None
        finally:
            draft.close()
            with suppress(OSError):
                path.unlink()
        self._add({"type": "rows", "count": count})

    def _unchanged_where_begun(self, rows: Iterable[Row]) -> Iterator[Row]:
        for item, (old, new) in enumerate(zip_longest(self.rows(), rows), 1):
            if old and old != new and (self.has_run(item) or self._journals.has_begun(run_of_item(self.id, item))):
                now = f"line {new.line} now holds something else" if new else "the input now ends before it"
                raise UsageError(
                    f"Item {item} of batch {self.id} has begun, and {now}. Put that row back in its place, or leave "
                    "out --each to go on with the rows as they were."
                )
            if new:
                yield new
