"""Locks that order our own edits across processes. They live in the home folder, to leave projects tidy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from codexmcp.disk import private_folder
from codexmcp.errors import StoreError

LOCK_FILE = "config.lock"
_WAIT_SECONDS = 60


@contextmanager
def locked(home: Path) -> Iterator[None]:
    """One lock covers config files and trust records, which change together. A thread may take it again."""
    from filelock import FileLock

    path = private_folder(home) / LOCK_FILE
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path, timeout=_WAIT_SECONDS, mode=0o600, is_singleton=True))
        except TimeoutError:
            raise StoreError(f"Another codexmcp holds {path}; let it finish, then try again.") from None
        except OSError as error:
            raise StoreError(f"Cannot lock {path}: {error.strerror}.") from None
        yield
