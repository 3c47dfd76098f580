"""Which of a project's files may start programs, load Python or redirect a key: those whose content the user accepted.

The record of each folder lives in the home folder, and holds a digest for every file.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from codexmcp.config.document import read_document
from codexmcp.config.fields import ignore
from codexmcp.config.paths import HOME_FILE, Locations, project_file
from codexmcp.config.servers import read_servers
from codexmcp.config.settings import ServerConfig
from codexmcp.config.variables import Expander, Variables
from codexmcp.core.disk import BUNDLED, locked
from codexmcp.core.errors import StoreError, UsageError
from codexmcp.core.storage import Record, load_json, save_json
from codexmcp.core.text import printable

AskTrust = Callable[[Sequence[Path]], bool]
Digests = dict[str, str]

_VERSION = 1
_MAX_ENTRIES = 10_000
_MAX_BYTES = 256 << 20


@dataclass
class _TrustRecord:
    folder_is_trusted: bool = False
    files: Digests = field(default_factory=dict)

    @classmethod
    def parse(cls, stored: Record) -> _TrustRecord:
        match stored:
            case {"trusted": bool(trusted), "files": dict(files)}:
                return cls(trusted, files)
        raise ValueError

    def under(self, path: Path) -> Digests:
        inside = f"{path}{os.sep}"
        return {name: digest for name, digest in self.files.items() if name == str(path) or name.startswith(inside)}


class Trust:
    def __init__(self, locations: Locations, folder: Path, ask: AskTrust | None = None) -> None:
        self._locations = locations
        self._home = home = locations.home
        self._lock = home / HOME_FILE  # Config files and trust records change together, so they share its lock.
        self._given_folder = locations.absolute(folder)
        self._folder = folder.resolve()
        self._ask = ask

    def require(self, paths: Iterable[Path]) -> None:
        """Returns once each file, or all in each folder, is as it was when trusted. What is absent needs no trust."""
        wanted = [self._normal(path) for path in paths]
        while untrusted := self._untrusted(wanted):  # Again after a yes, in case a file changed during the question.
            self._obtain(list(untrusted), was_trusted=all(self._read().under(path) for path in untrusted))
            self._remember(untrusted, trust_folder=True)

    def require_folder(self, because: Path) -> None:
        """Returns once the folder has been trusted, whatever has changed in it since."""
        because = self._normal(because)
        if not self._read().folder_is_trusted and self._digests(because):
            self._obtain([because], was_trusted=False)
            self._remember({}, trust_folder=True)

    def is_trusted(self, file: Path) -> bool:
        file = self._normal(file)
        return bool(recorded := self._read().under(file)) and recorded == self._digests(file)

    @property
    def folder_is_trusted(self) -> bool:
        return self._read().folder_is_trusted

    @property
    def servers_may_start(self) -> bool:
        """Whether the user's own servers may have the folder as their working one."""
        return self._folder == self._locations.user_home.resolve() or self.folder_is_trusted

    def grant(self) -> list[Path]:
        """Trusts the folder, and every file of it that codexmcp would obey as that file is now."""
        with locked(self._lock):
            found = {path: self._digests(path) for path in self._obeyed() if os.path.lexists(path)}
            self._remember(found, trust_folder=True)
        return list(found)

    def revoke(self) -> None:
        with locked(self._lock):
            try:
                self._file.unlink(missing_ok=True)
            except OSError as error:
                raise StoreError(f"Cannot remove {self._file}: {error.strerror}.") from None

    @contextmanager
    def editing(self, *paths: Path) -> Iterator[None]:
        """Wraps an edit by our own commands: what was trusted or absent before it is trusted after it."""
        with locked(self._lock):
            wanted = [self._normal(path) for path in paths]
            untrusted = self._untrusted(wanted)
            yield
            self._remember({path: self._digests(path) for path in wanted if path not in untrusted})

    def _obtain(self, paths: list[Path], *, was_trusted: bool) -> None:
        if not (self._ask and self._ask(paths)):
            names = " and ".join(map(str, paths))
            verb = "are" if len(paths) > 1 else "is"
            state = "changed after being trusted" if was_trusted else f"{verb} not trusted yet"
            raise UsageError(
                printable(f"{names} {state}; review the content, then run `codexmcp trust` in {self._folder}.")
            )

    def _untrusted(self, paths: Sequence[Path]) -> dict[Path, Digests]:
        def differing() -> dict[Path, Digests]:
            found = {path: digests for path in paths if (digests := self._digests(path))}
            record = self._read() if found else _TrustRecord()
            return {path: digests for path, digests in found.items() if digests != record.under(path)}

        if not (untrusted := differing()) or not self._lock.with_suffix(".lock").exists():
            return untrusted
        with locked(self._lock):  # Another process may be between its edit and its record.
            return differing()

    def _normal(self, path: Path) -> Path:
        path = self._locations.absolute(path, self._folder)
        return self._folder / path.relative_to(self._given_folder) if path.is_relative_to(self._given_folder) else path

    def _obeyed(self) -> list[Path]:
        config = project_file(self._folder)
        found = [config] if config else []
        if (env_file := self._folder / ".env").is_file():
            found.append(env_file)
        found.append(self._folder / "agents")
        variables = Variables(self._locations.environment, env_file, ignore, ignore)
        servers: dict[str, ServerConfig] = {}
        named: list[Path] = []
        for path in (self._home / HOME_FILE, config):
            if path and path.exists():
                document = read_document(path, self._folder, self._locations, ignore)
                origin = document.origin(self._folder, variables, ignore, named.extend)
                servers = read_servers(document.servers, origin, servers)
                if "agentsDir" in document.settings:
                    expand = Expander(variables, self._folder, self._locations)
                    named.append(self._locations.absolute(expand(document.settings["agentsDir"].word()), document.base))
                found += [each for each in named if path == config or each.is_relative_to(self._folder)]
                named.clear()
        return list(dict.fromkeys(found))

    def _digests(self, root: Path) -> Digests:
        """Of every file at or under the root, through symlinks, but for exact copies of the bundled ones."""
        digests = {}
        try:
            for path in _walk(root):
                digest = _digest(path)
                if not self._is_bundled(path, digest):
                    digests[str(path)] = digest
        except OSError as error:
            raise UsageError(printable(f"Cannot read {error.filename or root}: {error.strerror}.")) from None
        return digests

    def _is_bundled(self, path: Path, digest: str) -> bool:
        if not any(path.is_relative_to(self._folder / shipped) for shipped in ("agents", "snippets")):
            return False
        twin = BUNDLED / path.relative_to(self._folder)
        return twin.is_file() and _digest(twin) == digest

    @cached_property
    def _file(self) -> Path:
        from hashlib import sha256

        return self._home / "trust" / f"{sha256(os.fsencode(self._folder)).hexdigest()[:32]}.json"

    def _read(self) -> _TrustRecord:
        return load_json(self._file, _VERSION, _TrustRecord.parse) or _TrustRecord()

    def _remember(self, found: dict[Path, Digests], *, trust_folder: bool = False) -> None:
        with locked(self._lock):
            record = self._read()
            for path, digests in found.items():
                stale = record.under(path)
                record.files = {name: digest for name, digest in record.files.items() if name not in stale} | digests
            trusted = record.folder_is_trusted or trust_folder
            save_json(self._file, _VERSION, {"folder": str(self._folder), "trusted": trusted, "files": record.files})


def _walk(root: Path) -> Iterator[Path]:
    pending: list[tuple[Path, tuple[Path, ...]]] = [(root, ())] if os.path.lexists(root) else []
    entries = size = 0
    while pending:
        path, above = pending.pop()
        entries += 1
        size += path.stat().st_size if path.is_file() else 0
        if entries > _MAX_ENTRIES or size > _MAX_BYTES:
            raise UsageError(
                f"{root} holds over {_MAX_ENTRIES:,} files or {_MAX_BYTES >> 20} MB, too much to trust; "
                "move out what codexmcp does not need."
            )
        if not path.is_dir():
            yield path
        elif (real := path.resolve()) not in above:
            pending += [(child, (*above, real)) for child in path.iterdir() if not _is_incidental(child)]


def _is_incidental(path: Path) -> bool:
    """Files that appear by themselves and that codexmcp never loads."""
    return path.is_file() and (path.name == ".DS_Store" or (path.parent.name, path.suffix) == ("__pycache__", ".pyc"))


def _digest(path: Path) -> str:
    from hashlib import file_digest

    if not path.is_file():  # Reading a pipe or a device might never end.
        return "not a file"
    with path.open("rb") as file:
        return file_digest(file, "sha256").hexdigest()
