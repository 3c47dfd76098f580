"""The files server that stands in when no server is configured, so that the first command works."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from codexmcp.config.paths import PROJECT_FOLDERS, Locations
from codexmcp.config.settings import DEFAULT_SERVER, FilesConfig, ServerConfig, Settings
from codexmcp.core.imports import import_quickly

# It is part of the fingerprint. Raising it drops the cached list of tools, but remembered consent and journals too.
_REVISION = 1


@dataclass(frozen=True)
class _Builder:
    """Unlike a closure, it equals another that guards the same paths."""

    config: FilesConfig

    def __call__(self) -> Any:
        import_quickly("mcp.server")
        from codexmcp.files_server.mcp_server import build

        return build(self.config)


def servers_or_default(settings: Settings) -> Mapping[str, ServerConfig]:
    return settings.servers or {DEFAULT_SERVER: files_server(settings)}


def files_server(settings: Settings) -> ServerConfig:
    root, problem = settings.folder, None
    if settings.locations.user_home.resolve().is_relative_to(root) or root == root.parent:
        problem = f"it is not started by default in {root}, which holds all your files. Change to a project's folder."
    build = _Builder(files_config(root, settings.locations, settings))
    return ServerConfig(
        DEFAULT_SERVER, "in-process", args=(str(root), f"--tools={_REVISION}"), build=build, problem=problem
    )


def files_config(root: Path, locations: Locations, settings: Settings | None = None) -> FilesConfig:
    protected: list[Path | None] = [locations.home, locations.named_file()]
    unwritable: list[Path | None] = []
    if settings:
        protected += [*settings.files, settings.audit_log]
        unwritable += [settings.agents_dir, *(settings.project / name for name in PROJECT_FOLDERS)]
    return FilesConfig(
        root,
        locations.folder,
        locations.user_home,
        locations.xdg_config,
        tuple(filter(None, protected)),
        tuple(filter(None, unwritable)),
    )
