"""Reading what people wrote, and writing so that a crash or a full disk leaves the old file whole."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from codexmcp.errors import StoreError, UsageError

_PACKAGE = Path(__file__).parent
# A wheel carries agents/ and snippets/ inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def read_text(path: Path) -> str:
    """A user's file, without its byte-order mark and with plain newlines."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None


def private_folder(path: Path) -> Path:
    """Makes the folder and its missing parents, each readable only by its owner."""
    if not path.is_dir():
        private_folder(path.parent)
        try:
            path.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise StoreError(f"Cannot create {path}: {error.strerror}.") from None
    return path


def sync_folder(path: Path) -> None:
    """Makes a new or renamed entry of the folder survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, data: bytes, *, mode: int = 0o600, durable: bool = True) -> None:
    """Replaces the file whole or not at all. An existing file keeps its mode; caches need not be `durable`."""
    path = path.resolve()
    draft = path.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            with suppress(FileNotFoundError):
                os.fchmod(file.fileno(), path.stat().st_mode & 0o777)
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        draft.replace(path)
        if durable:
            sync_folder(path.parent)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keeps other processes out of a read-change-write of a file in the home folder. A thread may take it again."""
    from filelock import FileLock

    lock = FileLock(private_folder(path.parent) / f"{path.stem}.lock", timeout=60, mode=0o600, is_singleton=True)
    try:
        lock.acquire(poll_interval=0.005)
    except OSError as error:
        raise StoreError(f"Cannot lock {lock.lock_file}: {error.strerror or 'another codexmcp holds it'}.") from None
    try:
        yield
    finally:
        lock.release()
