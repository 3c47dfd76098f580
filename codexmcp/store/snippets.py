"""Stored snippets with every revision, in TinyDB.

Each change takes a file lock, opens the database afresh and replaces the file whole, so that other processes, a crash
or a full disk lose nothing that was acknowledged. Readers need no lock: they see one whole file or the next.
"""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from tinydb import Storage, TinyDB, where
from tinydb.table import Table

from codexmcp.core.disk import locked, write_atomically
from codexmcp.core.errors import UsageError
from codexmcp.core.storage import load_json
from codexmcp.core.text import require_name

VERSION = 1
Tables = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Revision:
    code: str
    description: str
    time: float


@dataclass(frozen=True)
class Export:
    digest: str
    """Of the text that was written."""
    latest: int
    """The store's latest revision at the time."""


@dataclass
class StoredSnippet:
    name: str
    revisions: list[Revision]
    deleted: bool = False
    in_use: bool = False
    """A headless run has used it, so a job may depend on it."""
    exports: dict[str, Export] = field(default_factory=dict)
    """By the path of the project file that was made from it."""

    def revise(self, code: str, description: str) -> None:
        self.revisions.append(Revision(code, description, time.time()))


class _AtomicStorage(Storage):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._tables: Tables | None = None

    def read(self) -> Tables:
        if self._tables is None:
            self._tables = self._load()
        return self._tables

    def _load(self) -> Tables:
        tables = load_json(self._path, VERSION, _checked, version_in=lambda stored: stored["format"]["1"]["version"])
        return tables or {"format": {"1": {"version": VERSION}}, "snippets": {}}

    def write(self, data: Tables) -> None:
        write_atomically(self._path, json.dumps(data).encode())


def _checked(tables: Tables) -> Tables:
    if not all(key.isdecimal() and _parse(entry).revisions for key, entry in tables["snippets"].items()):
        raise ValueError
    return tables


def _parse(document: dict[str, Any]) -> StoredSnippet:
    revisions = [Revision(**revision) for revision in document["revisions"]]
    exports = {path: Export(**export) for path, export in dict(document.get("exports", {})).items()}
    return StoredSnippet(**{**document, "revisions": revisions, "exports": exports})


def _document(snippet: StoredSnippet) -> dict[str, Any]:
    return {key: value for key, value in asdict(snippet).items() if key != "exports" or value}


class SnippetStore:
    def __init__(self, home: Path) -> None:
        self._path = home / "snippets.json"

    def all(self) -> list[StoredSnippet]:
        """Deleted ones too."""
        return [_parse(document) for document in self._table().all()]

    def find(self, name: str) -> StoredSnippet | None:
        found = self._table().search(where("name") == name)
        return _parse(found[0]) if found else None

    def add(self, name: str, code: str, description: str) -> None:
        require_name(name, "a snippet")
        with self._locked() as table:
            if taken := table.search(where("name") == name):
                holder = "a deleted snippet, which can be restored" if taken[0]["deleted"] else "a stored snippet"
                raise UsageError(f"The name {name!r} is taken by {holder}. Edit that one, or choose another name.")
            table.insert(_document(StoredSnippet(name, [Revision(code, description, time.time())])))

    @contextmanager
    def changing(self, name: str) -> Iterator[StoredSnippet]:
        """Gives the snippet to change, and saves it unless the block raises."""
        with self._locked() as table:
            found = table.search(where("name") == name)
            if not found:
                raise UsageError(f"No stored snippet is named {name!r}. See `codexmcp snippets list --deleted`.")
            snippet = _parse(found[0])
            yield snippet
            table.update(_document(snippet), where("name") == name)

    def _table(self) -> Table:
        return TinyDB(self._path, storage=_AtomicStorage).table("snippets")

    @contextmanager
    def _locked(self) -> Iterator[Table]:
        with locked(self._path):
            yield self._table()
