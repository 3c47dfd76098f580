"""What the runs of a named snippet in one folder share: its saved state, and locks that keep them apart."""

import fcntl
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from codexmcp.core.disk import BUNDLED, private_folder
from codexmcp.core.errors import StoreError
from codexmcp.core.storage import load_json, save_json

VERSION = 1


@dataclass(frozen=True)
class SavedState:
    state: dict[str, Any]
    run: str | None = None
    time: float | None = None


class JobLock:
    """Held until it is closed, or its process dies. Its file names the holder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None
        self.abandoned_by = ""
        """The run that had it last, if that died or left its work unfinished."""

    def try_for(self, run: str) -> str | None:
        """None if the run now holds it, and otherwise the id of the one that does."""
        private_folder(self._path.parent)
        try:
            while self._descriptor is None:
                with os.fdopen(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        return file.read().decode(errors="replace") or "(just starting)"
                    if os.fstat(file.fileno()).st_nlink:  # Or its last holder has removed it meanwhile.
                        self.abandoned_by = file.read().decode(errors="replace")
                        file.truncate(os.pwrite(file.fileno(), run.encode(), 0))
                        self._descriptor = os.dup(file.fileno())
        except OSError as error:
            raise StoreError(f"Cannot lock {self._path}: {error.strerror}.") from None
        return None

    def close(self, *, is_unfinished: bool = False) -> None:
        if self._descriptor is not None:
            if not is_unfinished:
                with suppress(OSError):
                    self._path.unlink()
            os.close(self._descriptor)
            self._descriptor = None


class Jobs:
    def __init__(self, home: Path, folder: Path, project: Path) -> None:
        self._home = home
        self._libraries = (project / "snippets", BUNDLED / "snippets")
        self.folder = folder

    def name_of(self, name: str, reference: str | None) -> str:
        """A job goes by its snippet's name. A file that is in no library goes by its path, as two may share a name."""
        if reference and "/" in reference and Path(os.path.normpath(reference)).parent not in self._libraries:
            return os.path.relpath(reference, self.folder)
        return name.rpartition(":")[2].partition("@")[0]

    def load(self, name: str) -> SavedState:
        saved = load_json(self._path(".json", name), VERSION, lambda s: SavedState({**s["state"]}, s["run"], s["time"]))
        return saved or SavedState({})

    def save(self, name: str, state: dict[str, Any], run: str) -> None:
        saved = vars(SavedState(state, run, time.time()))
        save_json(self._path(".json", name), VERSION, {"folder": str(self.folder), "name": name, **saved})

    def reset(self, name: str) -> None:
        try:
            (path := self._path(".json", name)).unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"Cannot remove {path}: {error.strerror}.") from None

    def lock(self, name: str, *arguments: str) -> JobLock:
        """The lock on a snippet's state, or with `arguments` on running it with those."""
        return JobLock(self._path(".lock", name, *arguments))

    def _path(self, suffix: str, *identity: str) -> Path:
        return self._home / "jobs" / (sha256(ascii([str(self.folder), *identity]).encode()).hexdigest()[:32] + suffix)
