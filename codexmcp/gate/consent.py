"""Nothing changes the world, or carries data away, without consent: given ahead, remembered, or asked for."""

import json
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

from codexmcp.config.allow import Allowance, Conditions, conditions, spelt
from codexmcp.config.settings import DEFAULT_SERVER, ServerConfig, Settings
from codexmcp.core.disk import locked
from codexmcp.core.errors import UnansweredError, UsageError
from codexmcp.core.storage import damaged, load_json, save_json
from codexmcp.core.text import matches
from codexmcp.gate.approver import Choice, Question
from codexmcp.gate.caller import Caller
from codexmcp.gate.rules import objection, offer
from codexmcp.gate.urls import plain_host
from codexmcp.gate.verbs import may_only_read
from codexmcp.servers.tool import Tool

VERSION = 1
_LASTING: tuple[Choice, ...] = ("run", "chat", "always")
_WHERE = " where "


class Consent:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._path = settings.home / "consent.json"
        self._remembered: dict[str, str] = {}
        self._read_at: object = None

    def only_reads(self, server: ServerConfig, tool: Tool) -> bool:
        if server.requires_confirmation and _must_confirm(server, tool):
            return False
        if tool.read_only is None:
            return self._stored(server, tool) == "read_only"
        return tool.read_only

    def is_unmarked(self, server: ServerConfig, tool: Tool) -> bool:
        """Whether nobody has said what the tool does: not its server, the config or a remembered answer."""
        return tool.read_only is None and not _must_confirm(server, tool) and not self._stored(server, tool)

    def mark_read_only(self, server: ServerConfig, tools: Iterable[Tool]) -> None:
        self._remember({_key(server.fingerprint, tool): "read_only" for tool in tools})

    def rules_for(self, owner: str, tool: Tool, more: Iterable[Allowance] = ()) -> Iterator[Conditions]:
        """The conditions on which the tool is allowed, ahead or by a remembered answer. Empty ones cover any call."""
        for each in (*self._settings.allow, *more):
            if each.tool and matches([each.tool], tool.name, tool.bare_name):
                yield each.when
        start = _key(owner, tool) + _WHERE
        for key, choice in self._answers().items():
            if choice == "rule" and key.startswith(start):
                try:
                    yield conditions(key.removeprefix(start))
                except UsageError:
                    raise damaged(self._path) from None

    async def require_for_tool(self, caller: Caller, server: ServerConfig, tool: Tool, arguments: Any) -> bool:
        """Returns once the call may go ahead, with whether somebody was asked about this very call."""
        owner = server.fingerprint
        if self._covers(caller, owner, tool, arguments) or self._stored(server, tool) == "always":
            return False
        if _must_confirm(server, tool):
            return await self.require(caller, owner, tool, arguments, "is listed in requires_confirmation")
        if tool.read_only is None:
            # A tool that is marked by mistake writes unasked from then on, even in a dry run.
            more: tuple[Choice, ...] = ("read_only",) if may_only_read(tool.bare_name, arguments) else ()
            return await self.require(caller, owner, tool, arguments, "is not marked read-only", *more)
        return await self.require(caller, owner, tool, arguments, "changes things")

    async def require(self, caller: Caller, owner: str, tool: Tool, arguments: Any, why: str, *more: Choice) -> bool:
        """As `require_for_tool`. Answers are remembered for `owner`, a server's fingerprint."""
        key = _key(owner, tool)
        choices: tuple[Choice, ...] = ("once", *_LASTING, *more, "no")

        def is_given() -> bool:
            return self._was_answered(caller, key, choices) or self._covers(caller, owner, tool, arguments)

        if is_given():
            return False
        question = Question(tool.name, arguments, f"{tool.name} {why}.", choices, caller.span.run)
        when = offer(arguments, self._settings.locations.user_home)
        if when and self._settings.masker.mask(rule := spelt(when)) == rule:
            question = replace(question, choices=("once", *_LASTING, "rule", *more, "no"), rule=rule)
        notes = "".join(
            f" The rule {spelt(each)} does not cover it, as {objection(each, arguments)}."
            for each in islice(self.rules_for(owner, tool, caller.session.allow), 3)
        )
        question = replace(question, why=question.why + notes)
        if "read_only" in more:
            notes += " If it only reads, say so once with `codexmcp servers mark`."
        problem = f"{tool.name} {why}, so it needs consent, and there is nobody to ask.{notes}"
        return await self._ask(caller, key, question, is_given, problem, Allowance.of_tool(tool.name))

    async def require_for_urls(self, caller: Caller, server: ServerConfig, tool: Tool, arguments: Any) -> None:
        """For a read-only call that a model has a part in."""
        if server.transport == "in-process" and server.name == DEFAULT_SERVER:  # It reaches nothing but the disk.
            return
        hosts = dict.fromkeys(url.host for url in caller.session.exposure.in_doubt(tool, arguments))
        if hosts and not self._covers(caller, server.fingerprint, tool, arguments):
            for host in hosts:
                await self._require_host(caller, tool, arguments, host)

    def allowing_host(self, host: str, more: Iterable[Allowance] = ()) -> Allowance | None:
        ahead = (each for each in (*self._settings.allow, *more) if each.host)
        return next((each for each in ahead if fnmatchcase(host, plain_host(each.host).replace("[", "[[]"))), None)

    async def _require_host(self, caller: Caller, tool: Tool, arguments: Any, host: str) -> None:
        allowance = Allowance(host=host) if host else Allowance.of_tool(tool.name)
        key, lasting = f"host={host}", _LASTING if host else ()

        def is_given() -> bool:
            return self._was_answered(caller, key, lasting) or bool(self.allowing_host(host, caller.session.allow))

        if not is_given():
            where = f"at {host}" if host else "whose host is unclear"
            why = f"{tool.name} is given a model's URL {where}, which could carry away data that was read"
            choices: tuple[Choice, ...] = ("once", *lasting, "no")
            question = Question(tool.name, arguments, f"{why}.", choices, caller.span.run, f"URLs {where}")
            problem = f"{why}, so it needs consent, and there is nobody to ask."
            await self._ask(caller, key, question, is_given, problem, allowance)

    async def _ask(
        self, caller: Caller, key: str, question: Question, is_given: Callable[[], bool], problem: str, cure: Allowance
    ) -> bool:
        async with caller.approver.turn(caller.budget):
            if is_given():  # By the answer to a question that was ahead in the queue.
                return False
            remedy = f"start codexmcp with --allow {shlex.quote(str(cure))}"
            if caller.approver.is_program:
                remedy = f"pass allow={json.dumps([str(cure)])}"
            unanswered = UnansweredError(f"{problem} To allow it, {remedy}")
            choice = await caller.approver.decide(caller.budget, question, unanswered)
            if choice == "run":
                caller.budget.allowed.add(key)
            elif choice == "chat":
                caller.session.allowed.add(key)
            elif choice in ("always", "read_only"):
                self._remember({key: choice})
            elif choice == "rule":
                self._remember({f"{key}{_WHERE}{question.rule}": choice})
        return True

    def _was_answered(self, caller: Caller, key: str, choices: tuple[Choice, ...]) -> bool:
        return key in caller.budget.allowed or key in caller.session.allowed or self._answers().get(key) in choices

    def _covers(self, caller: Caller, owner: str, tool: Tool, arguments: Any) -> bool:
        return self._settings.no_confirmations or any(
            not (when and objection(when, arguments)) for when in self.rules_for(owner, tool, caller.session.allow)
        )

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

    def _remember(self, answers: dict[str, Choice]) -> None:
        with locked(self._path):
            save_json(self._path, VERSION, {"tools": {**_load(self._path), **answers}})


def _must_confirm(server: ServerConfig, tool: Tool) -> bool:
    return matches(server.requires_confirmation, tool.name, tool.bare_name)


def _key(owner: str, tool: Tool) -> str:
    return f"{tool.server} {tool.bare_name} {owner}"


def _load(path: Path) -> dict[str, str]:
    return load_json(path, VERSION, lambda stored: dict(stored["tools"])) or {}
