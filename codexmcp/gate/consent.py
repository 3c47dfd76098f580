"""Nothing changes the world without consent: given ahead, remembered, or asked for."""

import json
import shlex
from glob import escape
from pathlib import Path
from typing import Any

from codexmcp.config.settings import ServerConfig, Settings
from codexmcp.core.disk import locked
from codexmcp.core.errors import UnansweredError
from codexmcp.core.storage import load_json, save_json
from codexmcp.core.text import matches
from codexmcp.gate.approver import Choice, Question
from codexmcp.gate.caller import Caller
from codexmcp.servers.tool import Tool

VERSION = 1


def allow_flag(tool_name: str) -> str:
    return f"--allow {shlex.quote(escape(tool_name))}"


class Consent:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = settings.home / "consent.json"
        self._remembered: dict[str, str] = {}
        self._read_at: object = None

    def only_reads(self, server: ServerConfig, tool: Tool) -> bool:
        if server.requires_confirmation and matches(server.requires_confirmation, tool.name, tool.bare_name):
            return False
        if tool.read_only is None:
            return self._stored(server, tool) == "read_only"
        return tool.read_only

    async def require_for_tool(self, caller: Caller, server: ServerConfig, tool: Tool, arguments: Any) -> None:
        if self._given_ahead(tool) or self._stored(server, tool) == "always":
            return
        if matches(server.requires_confirmation, tool.name, tool.bare_name):
            await self.require(caller, server.fingerprint, tool, arguments, "is listed in requires_confirmation")
        elif tool.read_only is None:
            await self.require(caller, server.fingerprint, tool, arguments, "is not marked read-only", "read_only")
        else:
            await self.require(caller, server.fingerprint, tool, arguments, "changes things")

    async def require(self, caller: Caller, owner: str, tool: Tool, arguments: Any, why: str, *more: Choice) -> None:
        """Returns once the call may go ahead. Answers are remembered for `owner`, a server's fingerprint."""
        key = _key(owner, tool)
        choices: tuple[Choice, ...] = ("once", "run", "chat", "always", *more, "no")
        if self._given(caller, key, tool, choices):
            return
        async with caller.approver.turn(caller.budget):
            if self._given(caller, key, tool, choices):  # By the answer to a question that was ahead in the queue.
                return
            remedy = f"start codexmcp with {allow_flag(tool.name)}"
            if caller.approver.is_program:
                remedy = f"pass allow={json.dumps([escape(tool.name)])}"
            choice = await caller.approver.decide(
                caller.budget,
                Question(tool.name, arguments, f"{tool.name} {why}.", choices, caller.span.run),
                UnansweredError(
                    f"{tool.name} {why}, so it needs consent, and there is nobody to ask. To allow it, {remedy}"
                ),
            )
            if choice == "run":
                caller.budget.allowed.add(key)
            elif choice == "chat":
                caller.session.allowed.add(key)
            elif choice in ("always", "read_only"):
                self._remember(key, choice)

    def _given(self, caller: Caller, key: str, tool: Tool, choices: tuple[Choice, ...]) -> bool:
        return (
            self._given_ahead(tool)
            or key in caller.budget.allowed
            or key in caller.session.allowed
            or self._answers().get(key) in choices
        )

    def _given_ahead(self, tool: Tool) -> bool:
        return self._settings.no_confirmations or matches(self._settings.allow, tool.name, tool.bare_name)

    def _stored(self, server: ServerConfig, tool: Tool) -> str | None:
        """The remembered answer, which version 1 may have filed under its own fingerprint."""
        if not (answers := self._answers()):
            return None
        return answers.get(_key(server.fingerprint, tool)) or answers.get(_key(server.version_1_fingerprint, tool))

    def _answers(self) -> dict[str, str]:
        """As the file is now, so that deleting an entry takes effect in a process that is running."""
        try:
            status = self._path.stat()
        except OSError:
            return _load(self._path)
        if (stamp := (status.st_ino, status.st_size, status.st_ctime_ns)) != self._read_at:
            self._remembered, self._read_at = _load(self._path), stamp
        return self._remembered

    def _remember(self, key: str, choice: Choice) -> None:
        with locked(self._path):
            tools = {**_load(self._path), key: choice}
            save_json(self._path, VERSION, {"tools": tools})


def _key(owner: str, tool: Tool) -> str:
    return f"{tool.server} {tool.bare_name} {owner}"


def _load(path: Path) -> dict[str, str]:
    return load_json(path, VERSION, lambda stored: dict(stored["tools"])) or {}
