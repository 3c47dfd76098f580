"""Nothing changes the world without consent: given ahead, remembered, or asked for."""

import json
import shlex
from glob import escape
from pathlib import Path
from typing import Any

from codexmcp.config.settings import ServerConfig, Settings
from codexmcp.disk import locked, write_atomically
from codexmcp.errors import StoreError
from codexmcp.gate.context import Choice, Context, Question
from codexmcp.servers.tool import Tool
from codexmcp.store.records import check_version, damaged
from codexmcp.text import matches

VERSION = 1


def allow_flag(tool_name: str) -> str:
    return f"--allow {shlex.quote(escape(tool_name))}"


class Consent:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = settings.home / "consent.json"
        self._remembered: dict[str, str] | None = None

    def only_reads(self, server: ServerConfig, tool: Tool) -> bool:
        if server.requires_confirmation and matches(server.requires_confirmation, tool.name, tool.bare_name):
            return False
        if tool.read_only is None:
            return self._answers().get(_key(server.fingerprint, tool)) == "read_only"
        return tool.read_only

    async def require_for_tool(self, context: Context, server: ServerConfig, tool: Tool, arguments: Any) -> None:
        if matches(server.requires_confirmation, tool.name, tool.bare_name):
            await self.require(context, server.fingerprint, tool, arguments, "is listed in requires_confirmation")
        elif tool.read_only is None:
            await self.require(context, server.fingerprint, tool, arguments, "is not marked read-only", "read_only")
        else:
            await self.require(context, server.fingerprint, tool, arguments, "changes things")

    async def require(self, context: Context, owner: str, tool: Tool, arguments: Any, why: str, *more: Choice) -> None:
        """Returns once the call may go ahead. Answers are remembered for `owner`, a server's fingerprint."""
        key = _key(owner, tool)
        choices: tuple[Choice, ...] = ("once", "run", "chat", "always", *more, "no")
        if self._given(context, key, tool, choices):
            return
        async with context.turn_to_ask():
            if self._given(context, key, tool, choices):  # By the answer to a question that was ahead in the queue.
                return
            remedy = f"start codexmcp with {allow_flag(tool.name)}"
            if context.from_python:
                remedy = f"pass allow={json.dumps([escape(tool.name)])}"
            choice = await context.decide(
                Question(tool.name, arguments, f"{tool.name} {why}.", choices),
                unanswered=f"{tool.name} {why}, so it needs consent, and there is nobody to ask. To allow it, {remedy}",
            )
            if choice == "run":
                context.budget.allowed.add(key)
            elif choice == "chat":
                context.session.allowed.add(key)
            elif choice in ("always", "read_only"):
                self._remember(key, choice)

    def _given(self, context: Context, key: str, tool: Tool, choices: tuple[Choice, ...]) -> bool:
        return (
            self._settings.no_confirmations
            or key in context.budget.allowed
            or key in context.session.allowed
            or matches(self._settings.allow, tool.name, tool.bare_name)
            or self._answers().get(key) in choices
        )

    def _answers(self) -> dict[str, str]:
        if self._remembered is None:
            self._remembered = _load(self._path)
        return self._remembered

    def _remember(self, key: str, choice: Choice) -> None:
        with locked(self._path):
            self._remembered = {**_load(self._path), key: choice}
            write_atomically(self._path, json.dumps({"version": VERSION, "tools": self._remembered}, indent=1).encode())


def _key(owner: str, tool: Tool) -> str:
    return f"{tool.server} {tool.bare_name} {owner}"


def _load(path: Path) -> dict[str, str]:
    try:
        saved = json.loads(path.read_bytes())
        check_version(saved["version"], VERSION, path)
        return dict(saved["tools"])
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise StoreError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError):
        raise damaged(path) from None
