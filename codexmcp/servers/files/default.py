"""The files server that stands in when no server is configured, so that the first command works."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from codexmcp import __version__
from codexmcp.config.settings import ServerConfig, Settings
from codexmcp.quick_import import import_quickly


def servers_or_default(settings: Settings) -> Mapping[str, ServerConfig]:
    if settings.servers:
        return settings.servers
    root = settings.folder

    def build() -> Any:
        import_quickly("mcp")
        from codexmcp.servers.files import server

        protected = [settings.home, *settings.files, *filter(None, [settings.audit_log])]
        return server.build(root, protected, unwritable=list(filter(None, [settings.agents_dir])))

    problem = None
    if Path.home().resolve().is_relative_to(root) or root == root.parent:
        problem = f"it is not started by default in {root}, which holds all your files. Change to a project's folder."
    return {"files": ServerConfig("files", "in-process", args=(str(root), __version__), build=build, problem=problem)}
