"""Decides which paths may be read and written. A path is judged as it was spelt, and by all its other names."""

import os
import re
import stat
import sysconfig
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from codexmcp.config.paths import PROJECT_FILES, PROJECT_FOLDERS, expand_user
from codexmcp.config.settings import FilesConfig
from codexmcp.core.disk import BUNDLED
from codexmcp.files_server.content import RefusedError
from codexmcp.files_server.hard_links import HardLinks

Obeyed = Callable[[frozenset[Path]], tuple[str, ...]]
"""Gives the folded prefixes of what may not be written, for the projects that a path may belong to."""

# These are matched against the end of a folded absolute path, from just after a slash.
_CREDENTIALS = (
    *map(re.escape, PROJECT_FILES),
    # Other hosts' MCP configs, which hold keys and name programs to run.
    r"\.?mcp([_-](config|settings|servers))?\.jsonc?|(claude_desktop_config|cline_mcp_settings|\.claude)\.json",
    r"opencode\.jsonc?|\.codex/(config\.toml|auth\.json)|(\.gemini|\.zed|\.config/zed)/settings\.json",
    r"\.claude/settings(\.local)?\.json|\.gemini/oauth_creds\.json",
    # Environment files, other than templates.
    r"(?![^/]*[._-](example|sample|template|dist)\b)(\.env(rc)?([._-][^/]*)?|[^/]*\.env|\.dev\.vars)",
    # Keys.
    r"id_(rsa|dsa|ecdsa|ed25519)[^/.]*|[^/]*\.(key|p12|pfx|p8|ppk|jks|keystore|kdbx)",
    r"\.ssh/(?!.*\.pub\Z).*|\.gnupg/.*|\.password-store/.*",
    # Git's objects hold every file that was ever committed, credentials too, where no name tells.
    r"\.git/(.*/)?objects/.*",
    # Logins.
    r"[._]netrc|\.(npmrc|pypirc|pgpass|my\.cnf|htpasswd|git-credentials|vault-token|dockercfg|s3cfg|boto)",
    r"\.yarnrc\.yml|\.git/(.*/)?config(\.worktree)?|\.m2/settings\.xml|gh/hosts\.yml|\.(bash|zsh)_history",
    r"\.?(credentials|secrets)(\.(json|toml|ya?ml|ini))?|client_secret[^/]*\.json",
    # Clouds.
    r"\.aws/.*|\.azure/.*|\.config/gcloud/.*|application_default_credentials\.json|\.kube/config|kubeconfig",
    r"\.docker/config\.json|[^/]*\.tfstate|\.terraformrc|credentials\.tfrc\.json|rclone\.conf",
)
_COPY_SUFFIX = r"(~|\.(bak|backup|old|orig|save|swp))*"
_OBEYED = r"/(\.git|git~1)(/|\Z)|/(\.env[^/]*|\.gitconfig|\.config/git/config|\.vscode/(settings|tasks)\.json)\Z"
# Package managers fill these with hard links into their caches.
_PACKAGES = r"/(node_modules|site-packages)/"


def fold(path: str) -> str:
    """One spelling for all that some file system takes as the same name, or that a reader would."""
    if not path.isascii():
        visible = "".join(char for char in path if unicodedata.category(char) != "Cf")
        path = unicodedata.normalize("NFKC", visible)
    path = path.casefold()
    if " " in path or ":" in path or "./" in path or path.endswith("."):
        path = "/".join(name.partition(":")[0].rstrip(". ").lstrip(" ") or name for name in path.split("/"))
    return path


def _prefixes(paths: Iterable[Path]) -> tuple[str, ...]:
    spellings = (spelling for path in paths for spelling in (str(path), os.path.realpath(path)))
    return tuple({fold(spelling).rstrip("/") + "/" for spelling in spellings})


def _links_in(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return [Path(entry) for entry in entries if entry.is_symlink()]
    except OSError:
        return []


class Guard:
    def __init__(self, config: FilesConfig) -> None:
        self.config = config
        self.root = Path(os.path.realpath(config.root))
        self.prefix = str(self.root).rstrip("/") + "/"
        self._is_credential = re.compile(f"/({'|'.join(_CREDENTIALS)}){_COPY_SUFFIX}\\Z", re.DOTALL).search
        # If .env is a link, the file that it leads to is the credential.
        linked = [link for link in _links_in(self.root) if link.is_file() and self._is_credential(fold(str(link)))]
        self._protected = _prefixes([*config.protected, *linked])
        self._projects = {self.root, config.folder}
        self._installed = [
            *(Path(sysconfig.get_path(name)) for name in ("purelib", "scripts")),
            Path(__file__).parents[1],
        ]
        self._hard_links = HardLinks(str(self.root))

    def locate(self, path: str) -> tuple[str, str]:
        """The absolute path as it was spelt, and its real path, which is inside the root."""
        if "\0" in path:
            raise RefusedError("other", "has a NUL character, which no path can")
        if path.startswith("~/") and not os.path.lexists(self.prefix + "~"):
            path = expand_user(path, self.config.user_home)
        spelt = path if path.startswith("/") else self.prefix + path
        if "\\x" in path and not os.path.lexists(spelt):  # How a listing shows bytes that are not UTF-8.
            spelt = re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: chr(0xDC00 + int(byte[1], 16)), spelt)
            spelt = os.fsdecode(os.fsencode(spelt))
        real = os.path.realpath(spelt)
        # At a loop of links realpath gives up and leaves the rest unresolved, so its answer must be stable.
        if not f"{real}/".startswith(self.prefix) or (real != spelt and os.path.realpath(real) != real):
            raise RefusedError("outside", f"is outside {self.root}", "use a path inside that folder")
        return os.path.normpath(spelt), real

    def _is_protected(self, path: str) -> bool:
        return f"{fold(path)}/".startswith(self._protected)

    def check_listing(self, folder: str) -> None:
        if self._is_protected(folder):
            raise RefusedError("protected", "is private to codexmcp, so it is never listed", "open it yourself")

    def check_read(self, spelt: str, real: str) -> None:
        self._refuse_credentials(spelt, real)
        may_leave_root = bool(re.search(_PACKAGES, real))
        self._refuse_credentials(*self._hard_linked(real, may_leave_root=may_leave_root))

    def check_write(self, spelt: str, real: str, obeyed: Obeyed) -> None:
        self._refuse_credentials(spelt, real)
        linked = self._hard_linked(real, may_leave_root=False)
        self._refuse_credentials(*linked)
        for path in {spelt, real, *linked}:
            folded = fold(path)
            if re.search(_OBEYED, folded) or f"{folded}/".startswith(obeyed(self._projects_of(Path(path)))):
                raise RefusedError(
                    "protected", "can change what programs run, so it is never written", "edit it yourself"
                )

    def obeyed_now(self) -> Obeyed:
        """What codexmcp loads or runs. Good for one call only, as links and projects come and go."""
        return cache(lambda projects: _prefixes(self._obeyed_in(projects)))

    def _hard_linked(self, real: str, *, may_leave_root: bool) -> list[str]:
        """Every name of a file that has several. One outside the root cannot be found, so it could be anything."""
        try:
            status = os.lstat(real)
        except OSError:
            return []
        if status.st_nlink <= 1 or not stat.S_ISREG(status.st_mode):
            return []
        names = self._hard_links.names(status)
        if len(names) < status.st_nlink and not may_leave_root:
            raise RefusedError(
                "protected", "has a hard link outside the root, which may hold credentials", "replace it with a copy"
            )
        return names

    def _refuse_credentials(self, *spellings: str) -> None:
        for path in set(spellings):
            if self._is_protected(path) or self._is_credential(fold(path)):
                raise RefusedError(
                    "protected", "may hold credentials, so it is never read or written", "open it yourself"
                )

    def _projects_of(self, path: Path) -> frozenset[Path]:
        nested = (
            folder.parent
            for folder in (path, *path.parents)
            if fold(folder.name) in PROJECT_FOLDERS
            and any(os.path.lexists(folder.parent / name) for name in PROJECT_FILES)
        )
        return frozenset(self._projects.union(nested))

    def _obeyed_in(self, projects: frozenset[Path]) -> list[Path]:
        folders = [project / name for project in (*projects, BUNDLED) for name in PROJECT_FOLDERS]
        folders += self.config.unwritable
        links = [link for folder in folders for link in _links_in(folder)]
        for project in projects:
            for link in _links_in(project):
                name = fold(f"/{link.name}")
                if re.search(_OBEYED, name) or self._is_credential(name):
                    links.append(link)
        return [*folders, *links, *self._installed]
