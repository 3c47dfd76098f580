"""Every snippet by name: the project's files, the store, and the bundled ones that either of those hides."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from codexmcp.config.trust import Trust
from codexmcp.core.disk import BUNDLED, read_text, write_atomically
from codexmcp.core.errors import UsageError
from codexmcp.core.helper_names import helper_file, is_helper
from codexmcp.core.main_function import uncalled_main
from codexmcp.core.text import did_you_mean, shorten

if TYPE_CHECKING:
    from codexmcp.store.snippets import SnippetStore, StoredSnippet

Source = Literal["store", "project", "bundled", "file"]
_SNIPPET_FILES = "[!._]*.py"


@dataclass(frozen=True)
class Snippet:
    name: str
    code: str
    description: str
    source: Source
    revision: int | None = None
    in_use: bool = False
    helpers: Mapping[str, str] | None = None
    """The source of each helper module that it imports, at any remove. None until `Library.with_helpers` reads them."""
    reference: str | None = field(default=None, compare=False)
    """The path or name by which to find what has become of it. A pinned revision has none."""

    @classmethod
    def one_off(cls, code: str) -> Snippet:
        return cls("", code, "", "file")

    @classmethod
    def from_record(cls, record: Mapping[str, Any], name: str | None = None) -> Snippet:
        """As it was when a journal kept it, whatever has become of its files."""
        name, helpers = name or record.get("name") or "", record.get("helpers", {})
        return cls(name, record["code"], "", "file", helpers=helpers, reference=record.get("reference"))

    @property
    def record(self) -> dict[str, Any]:
        """All the code that runs, as a journal keeps it."""
        return {"code": self.code, "helpers": dict(self.helpers)} if self.helpers else {"code": self.code}

    @property
    def file_text(self) -> str:
        """As `export` writes it, with a description that has no other place in a file as its docstring."""
        code = self.code.removesuffix("\n") + "\n"
        return f"{self.description!r}\n{code}" if self.description and not docstring_of(code) else code


def _statements(code: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(code)
    except SyntaxError, ValueError, RecursionError, MemoryError:
        return ast.Module([], [])


@lru_cache(256)  # Every search reads the snippet files again.
def docstring_of(code: str) -> str:
    return (ast.get_docstring(_statements(code)) or "").partition("\n\n")[0]


def parameters_of(code: str) -> str:
    """The parameters of its `main`, as written, unless it calls that itself. Far cheaper than compiling it."""
    main = uncalled_main(_statements(code)) if "main" in code else None
    return ast.unparse(main.args) if main else ""


@lru_cache(32)
def _helpers_imported(code: str) -> tuple[str, ...]:
    if "import" not in code or not re.search(r"[\s,]_(?!_)\w", code):  # Most snippets need no parsing.
        return ()
    modules = []
    for node in ast.walk(_statements(code)):
        match node:
            case ast.Import(aliases):
                modules += [alias.name for alias in aliases]
            case ast.ImportFrom(module=str(module), level=0):
                modules.append(module)
    return tuple(filter(is_helper, modules))


def _digest(text: str) -> str:
    from hashlib import sha256

    return sha256(text.encode()).hexdigest()


def _meant(stored: StoredSnippet, file: Path) -> Source | None:
    """Which of the two their name means: the one that has changed since an export, or the store if neither has."""
    text, export = read_text(file), stored.exports.get(str(file.parent.resolve() / file.name))
    if text == from_store(stored).file_text or is_bundled(stored.name, text):
        return "store"
    if export and export.digest == _digest(text):
        return "store"
    return "project" if export and export.latest == len(stored.revisions) else None


def replace_once(code: str, old: str, new: str) -> str:
    first = code.find(old)
    if not old or first < 0:
        raise UsageError(
            "The old text is not in the snippet. Read the snippet and copy it exactly, without line numbers."
        )
    if code.find(old, first + 1) >= 0:
        raise UsageError("The old text occurs more than once. Include more of what surrounds it.")
    return code.replace(old, new)


def is_path(reference: str) -> bool:
    """Whether what a person typed means a file, and not a snippet's name."""
    return "/" in reference or reference.endswith(".py")


def from_file(path: Path, source: Source = "file") -> Snippet:
    code = read_text(path)
    return Snippet(path.stem, code, docstring_of(code), source, reference=str(path.absolute()))


def from_store(stored: StoredSnippet, revision: int | None = None) -> Snippet:
    count = len(stored.revisions)
    number = count if revision is None else revision
    if not 1 <= number <= count:
        raise UsageError(f"Snippet {stored.name!r} has no revision {number}; the latest is {count}.")
    chosen = stored.revisions[number - 1]
    return Snippet(stored.name, chosen.code, chosen.description, "store", number, stored.in_use)


def _files(root: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted((root / "snippets").glob(_SNIPPET_FILES)) if path.is_file()}


def is_bundled(name: str, code: str) -> bool:
    original = BUNDLED / "snippets" / f"{name}.py"
    return original.is_file() and read_text(original) == code


class Library:
    def __init__(self, home: Path, folder: Path, trust: Trust) -> None:
        self._home = home
        self._folder = folder
        self._trust = trust

    @property
    def store(self) -> SnippetStore:
        from codexmcp.store.snippets import SnippetStore

        return SnippetStore(self._home)

    def get(self, reference: str) -> Snippet:
        """The snippet that NAME, NAME@REV, project:NAME or store:NAME means."""
        place, _, rest = reference.rpartition(":")
        name, pinned, revision = rest.partition("@")
        if place not in ("", "project", "store") or (pinned and not (revision.isdecimal() and len(revision) < 10)):
            raise UsageError(f"{shorten(reference, 80)!r} is not NAME, NAME@REV, project:NAME or store:NAME.")
        stored = self.store.find(name) if place != "project" else None
        file = _files(self._folder).get(name) if place != "store" and not pinned else None
        if stored and not stored.deleted:
            if not (meant := _meant(stored, file) if file else "store"):
                raise UsageError(
                    f"Both {file} and the store hold {name!r}, and they differ. Say project:{name} or store:{name}."
                )
            if meant == "store":
                return from_store(stored, int(revision)) if pinned else replace(from_store(stored), reference=reference)
        if file:
            return self._from_project(file)
        if not place and not pinned and (bundled := _files(BUNDLED).get(name)):
            return from_file(bundled, "bundled")
        if stored:
            raise UsageError(f"Snippet {name!r} was deleted. `codexmcp snippets restore {name}` brings it back.")
        if is_helper(name) and (path := self._folder / helper_file(name)).is_file():
            raise UsageError(f"{path} is a helper module, as its name begins with '_'. To run it, give its path.")
        advice = did_you_mean(name, self.names()) or " `codexmcp snippets list` shows them all."
        raise UsageError(f"There is no snippet {shorten(reference, 80)!r}.{advice}")

    def get_stored(self, reference: str) -> Snippet:
        """As `get`, for a snippet that is about to be changed."""
        snippet = self.get(reference)
        if snippet.source != "store":
            raise UsageError(
                f"{snippet.name!r} is a {snippet.source} file, not a stored snippet. Store a copy instead."
            )
        if "@" in reference:
            raise UsageError(f"A revision never changes. Say {snippet.name!r}, which is the latest.")
        return snippet

    def all(self, warn: Callable[[str], None]) -> list[Snippet]:
        stored = {each.name: each for each in self.store.all() if not each.deleted}
        in_project = []
        for name, file in _files(self._folder).items():
            try:
                snippet, meant = from_file(file, "project"), _meant(stored[name], file) if name in stored else None
                if meant == "project":
                    del stored[name]
                if meant != "store" and not is_bundled(name, snippet.code):
                    in_project.append(snippet)
            except UsageError as error:
                warn(str(error))
        own = [from_store(each) for each in stored.values()]
        try:
            if in_project:
                self._trust.require_folder(self._folder / "snippets")
            own += in_project
        except UsageError as error:
            warn(str(error))
        hidden = {snippet.name for snippet in own}
        bundled = [from_file(file, "bundled") for name, file in _files(BUNDLED).items() if name not in hidden]
        return sorted(own, key=lambda snippet: snippet.name) + bundled

    def with_helpers(self, snippet: Snippet) -> Snippet:
        """With today's text of the helper modules that it imports, unless it has its own. The check reports any gap."""
        if snippet.helpers is not None:
            return snippet
        helpers: dict[str, str] = {}
        wanted = list(_helpers_imported(snippet.code))
        for name in wanted:
            if name not in helpers and (file := self._folder / helper_file(name)).is_file():
                self._trust.require_folder(file.parent)
                helpers[name] = read_text(file)
                wanted += _helpers_imported(helpers[name])
        return replace(snippet, helpers=helpers)

    def is_edited(self, snippet: Snippet) -> bool:
        """Whether its code, or a helper's, is no longer what a journal kept."""
        with suppress(UsageError):
            if reference := snippet.reference:
                today = from_file(Path(reference)) if "/" in reference else self.get(reference)
                return self.with_helpers(today).record != snippet.record
        return False

    def export(self, snippet: Snippet, path: Path) -> bool:
        """Writes the file. Says whether that is now the project's file for a stored snippet."""
        from codexmcp.store.snippets import Export

        place = path.parent.resolve() / path.name
        is_listed = place.parent == (self._folder / "snippets").resolve() and place.match(_SNIPPET_FILES)
        stored = self.store.find(path.stem) if is_listed else None
        is_stored = bool(stored and not stored.deleted)
        if is_stored and snippet.name != path.stem:
            raise UsageError(f"{path} would clash with the stored snippet {path.stem!r}. Name another file.")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot create {path.parent}: {error.strerror}.") from None
        write_atomically(path, snippet.file_text.encode(errors="backslashreplace"), mode=0o666)
        if not (is_stored and snippet.source == "store"):
            return False
        with self.store.changing(snippet.name) as changed:
            changed.exports[str(place)] = Export(_digest(read_text(path)), len(changed.revisions))
        return True

    def names(self) -> set[str]:
        return self.file_names() | {stored.name for stored in self.store.all() if not stored.deleted}

    def file_names(self) -> set[str]:
        return {*_files(self._folder), *_files(BUNDLED)}

    def revise(self, snippet: Snippet, code: str, description: str) -> int:
        """Gives the new revision's number."""
        with self._unchanged(snippet) as stored:
            stored.revise(code, description)
        return len(stored.revisions)

    def delete(self, snippet: Snippet) -> None:
        with self._unchanged(snippet) as stored:
            stored.deleted = True

    @contextmanager
    def _unchanged(self, snippet: Snippet) -> Iterator[StoredSnippet]:
        """A change was decided on what was read. It must not undo another, or skip consent that is now needed."""
        with self.store.changing(snippet.name) as stored:
            if stored.deleted or from_store(stored) != snippet:
                raise UsageError(f"Snippet {snippet.name!r} was changed or used meanwhile. Read it and try again.")
            yield stored

    def mark_in_use(self, snippet: Snippet) -> None:
        if snippet.source == "store" and not snippet.in_use:
            with self.store.changing(snippet.name) as stored:
                stored.in_use = True

    def _from_project(self, file: Path) -> Snippet:
        snippet = from_file(file, "project")
        if is_bundled(snippet.name, snippet.code):
            return replace(snippet, source="bundled")
        self._trust.require_folder(file.parent)
        return snippet
