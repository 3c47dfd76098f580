"""The chat's slash commands, and those that its agent adds."""

import inspect
import os
import re
import shlex
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, get_origin

import click

from codexmcp.agent.chat import ChatSession
from codexmcp.agent.extension import Extension, Function, parameters_of
from codexmcp.catalog.signature import summary
from codexmcp.cli.run_request import RunRequest, run_options
from codexmcp.cli.terminal.views import View
from codexmcp.cli.terminal.wording import counted, usage_line
from codexmcp.config.agents import DEFAULT_AGENT, ORCHESTRATOR
from codexmcp.core.errors import CodexError, UsageError
from codexmcp.core.text import as_text, nearest, shorten
from codexmcp.runs.context import Context
from codexmcp.runs.parameters import schema_of
from codexmcp.runtime import Invocation
from codexmcp.sandbox.language.program import prepare

_MOST_TOOLS = 40
_RUN_PARAMETERS = click.command()(run_options(lambda: None)).params
_FAREWELLS = ("exit", "quit", "/exit")
_KEYS = "Enter sends · Alt-Enter or \\ Enter adds a line · Tab completes · Ctrl-C cancels · Ctrl-D leaves"


@dataclass(frozen=True)
class _Command:
    usage: str
    about: str
    run: Callable[[str], Awaitable[None]]
    """Takes the rest of the line."""
    options: tuple[str, ...] = ()


class Commands:
    def __init__(self, invocation: Invocation, chat: ChatSession, view: View, config: str | None) -> None:
        self._invocation = invocation
        self._chat = chat
        self._view = view
        self._config = config
        self.has_quit = False
        self._all = {
            "/help": _Command("", "List the commands and keys.", self._help),
            "/tools": _Command("[QUERY]", "List or search the tools.", self._tools),
            "/servers": _Command("", "List the servers.", self._servers),
            "/snippets": _Command("[QUERY]", "List or search the snippets.", self._snippets),
            "/run": _Command("NAME [KEY=VALUE]...", "Run a snippet, with no model.", self._run),
            "/save": _Command("NAME", "Keep the last snippet, and print its line for cron.", self._save, ("--alone",)),
            "/agents": _Command("", "List the agents that this chat reaches.", self._agents),
            "/model": _Command("[NAME]", "Show or change the model.", self._model),
            "/usage": _Command("", "Show the tokens used so far, and their cost.", self._usage),
            "/clear": _Command("", "Make the model forget the conversation.", self._clear),
            "/quit": _Command("", "Leave. So do exit and Ctrl-D.", self._quit),
        }
        if extension := invocation.scopes.extension(chat.agent):
            for name, function in extension.commands.items():
                if f"/{name}" in self._all:
                    invocation.warn(
                        f"Agent {chat.agent!r} has a command /{name}, which the chat's own hides. Rename it."
                    )
                else:
                    self._all[f"/{name}"] = self._of_agent(extension, name, function)

    def is_command(self, line: str) -> bool:
        """A message may begin with a path."""
        word = line.split()[0]
        return (
            line.strip() in _FAREWELLS
            or word in self._all
            or bool(re.fullmatch(r"/[\w?-]+", word) and not os.path.lexists(word))
        )

    async def run(self, line: str) -> None:
        name, *rest = ["/quit"] if line.strip() in _FAREWELLS else line.split(maxsplit=1)
        text = "".join(rest).strip()
        if not (command := self._all.get(name)):
            advice = (
                f" Did you mean {close[0]}?" if (close := nearest(name, self._all, 1, 0.7)) else " /help lists them."
            )
            raise UsageError(f"There is no command {shorten(name, 80)}.{advice}")
        if text == "--help":
            self._view.table([(f"{name} {command.usage}", command.about)])
        elif text and not command.usage:
            raise UsageError(f"{name} takes no arguments.")
        else:
            await command.run(text)

    def suggest(self, before: list[str]) -> Iterable[tuple[str, str]]:
        if not before:
            return [(name, self._view.clean.line(command.about)) for name, command in self._all.items()]
        with suppress(CodexError):
            if before == ["/run"]:
                return [(name, "") for name in sorted(self._invocation.library.names())]
            if before[0] == "/run":
                schema = schema_of(prepare(self._invocation.library.get(before[1]).code))
                return [(f"{name}=", "") for name in schema["properties"]]
        return [(option, "") for option in self._all[before[0]].options] if before[0] in self._all else []

    def _context(self) -> Context:
        """The orchestrator has no servers of its own, so there a command works as `codexmcp run` would."""
        agent = DEFAULT_AGENT if self._chat.agent == ORCHESTRATOR else self._chat.agent
        context = self._invocation.context(agent, self._chat.context.session)
        return replace(context, tally=self._chat.context.tally)

    async def _help(self, _: str) -> None:
        self._view.table([(f"{name} {command.usage}", command.about) for name, command in self._all.items()])
        self._view.screen.gap()
        self._view.note(_KEYS if self._view.is_rich else "A line that ends in \\ goes on. Ctrl-C cancels a turn.")

    async def _tools(self, query: str) -> None:
        scope = self._context().scope
        server, words = (query, None) if query in scope.servers else (None, query)
        with self._view.working():
            found = await self._invocation.discovery.find(scope, words, server)
        rows = []
        for tool in found.tools[:_MOST_TOOLS]:
            reads = self._invocation.consent.only_reads(scope.servers[tool.server], tool)
            rows.append((tool.name, "reads" if reads else "needs consent", summary(tool)))
        close = f" Nearest names: {', '.join(found.suggestions)}." if found.suggestions else ""
        self._view.table(rows, f"No tool matches.{close}")
        if len(found.tools) > _MOST_TOOLS:
            self._view.note(f"{len(found.tools) - _MOST_TOOLS:,} more: /tools QUERY or /tools SERVER narrows them.")
        for problem in found.listing.problems.values():
            self._view.warn(problem)

    async def _servers(self, _: str) -> None:
        scope = self._context().scope
        with self._view.working():
            listing = await self._invocation.catalog.listing(scope)
        states = {name: counted(len(tools), "tool") for name, tools in listing.tools.items()}
        states |= dict.fromkeys(listing.problems, "failed")
        self._view.table(
            [
                (
                    name,
                    server.transport,
                    states.get(name, "out of this agent's scope" if server.enabled else "disabled"),
                )
                for name, server in {**self._invocation.servers, **scope.servers}.items()
            ]
        )
        for problem in listing.problems.values():
            self._view.warn(problem)

    async def _snippets(self, query: str) -> None:
        found = self._invocation.discovery.snippets(self._context(), query)
        self._view.table([(each.name, each.source, each.description) for each in found], "No snippet matches.")

    async def _run(self, text: str) -> None:
        given, invocation = self._parse("/run", _RUN_PARAMETERS, text), self._invocation
        if given["words"][:1] == ("-",) or not (given["words"] or given["resume"] or given["apply"]):
            raise UsageError(f"/run takes a snippet's name or a .py file. Usage: /run {self._all['/run'].usage}")
        request = RunRequest(invocation.library, invocation.settings.home, **given)
        try:
            with self._view.working():
                result = await request.run(invocation.runner, invocation.scopes.hooked(self._context()))
        finally:
            self._chat.save_state()
        for value in (result.stderr or None, result.stdout or None, result.result):
            if value is not None:
                self._view.output(as_text(value))
        for line in request.preview(result):
            self._view.note(line)
        if error := result.exception:
            error.args = ("\n".join([str(result.error), *request.aftermath(result)]),)
            raise error
        for line in request.aftermath(result):
            self._view.warn(line)

    async def _save(self, text: str) -> None:
        from codexmcp.cli.terminal.saving.command import already_stored, save

        name = " ".join(word for word in text.split() if word != "--alone")
        chat, runs = self._chat, self._chat.context.session.runs
        if not name:
            raise UsageError("Give the snippet a name: /save NAME.")
        with self._view.working():
            if name == chat.last_stored:
                job = await already_stored(self._invocation, name, self._context().scope.agent, self._config, runs)
            elif stored := chat.last_stored:
                raise UsageError(f"The model has stored the last snippet already. `/save {stored}` prints its line.")
            elif chat.last_one_off:
                others = set() if "--alone" in text.split() else runs
                job = await save(self._invocation, chat.last_one_off, name, self._config, others)
            else:
                raise UsageError("No one-off snippet has completed in this chat yet, so there is nothing to save.")
        if job.earlier_steps:
            self._view.note(f"It needs {counted(job.earlier_steps, 'earlier snippet')}, so they are joined:")
            self._view.screen.code(0, self._view.clean.text(job.code).strip("\n"))
        if job.has_guards:
            self._view.note("Where the snippet would return data for the model to look at, the job fails and shows it.")
        self._view.note(f"Stored {job.reference}. This line runs it, from a shell or after a schedule in a crontab:")
        self._view.output(job.line)
        if job.variables:
            self._view.warn(f"It needs these variables exported: {', '.join(job.variables)}")

    async def _agents(self, _: str) -> None:
        own = self._chat.agent
        agents = self._invocation.agents.all(dict.fromkeys([own, *self._chat.context.scope.agents]))
        self._view.table([(each.name + " (this chat)" * (each.name == own), each.description) for each in agents])

    async def _model(self, name: str) -> None:
        if len(name.split()) > 1:
            raise UsageError("A model's name is one word: /model NAME.")
        if name:
            self._chat.model = self._invocation.roster.default_model = name
        self._view.output(f"The model is {self._chat.model_name}.")

    async def _usage(self, _: str) -> None:
        size, limit = self._chat.conversation.size, self._invocation.settings.limits.context_chars
        rows = [("Used", usage_line(self._chat.usage)), ("Context", f"{size:,} of {limit:,} characters")]
        self._view.table([*rows, ("File", str(self._chat.path))])

    async def _clear(self, _: str) -> None:
        self._chat.clear()
        self._view.note("The model has forgotten the conversation.")

    async def _quit(self, _: str) -> None:
        self.has_quit = True

    def _of_agent(self, extension: Extension, name: str, function: Function) -> _Command:
        parameters = [_as_click(parameter) for parameter in parameters_of(function)]
        options = tuple(each.opts[0] for each in parameters if isinstance(each, click.Option))
        about = (inspect.getdoc(function) or "").partition("\n")[0]
        run = partial(self._call, extension, function, f"/{name}", parameters)
        return _Command(" ".join(map(_usage_of, parameters)), about, run, options)

    async def _call(
        self, extension: Extension, function: Function, name: str, parameters: list[click.Parameter], text: str
    ) -> None:
        given = {key: value for key, value in self._parse(name, parameters, text).items() if value not in (None, ())}
        try:
            value = await extension.call(function, self._chat.context.session, given)
        finally:
            self._chat.save_state()
        if value is not None:
            from pydantic_core import to_jsonable_python

            self._view.output(as_text(to_jsonable_python(value, fallback=str)))

    def _parse(self, name: str, parameters: list[click.Parameter], text: str) -> dict[str, Any]:
        try:
            command = click.Command(name, params=parameters, add_help_option=False)
            return command.make_context(name, shlex.split(text)).params
        except (click.UsageError, ValueError) as error:
            flaw = error.format_message() if isinstance(error, click.UsageError) else str(error)
            raise UsageError(f"{flaw.rstrip('.')}. Usage: {name} {self._all[name].usage}") from None


def _as_click(parameter: inspect.Parameter) -> click.Parameter:
    """Values stay text, for the extension to convert; one that is not given is None or (), so its default applies."""
    name, many = parameter.name, (get_origin(parameter.annotation) or parameter.annotation) in (list, set, tuple)
    flag = name.replace("_", "-")
    made: click.Parameter
    if parameter.default is parameter.empty:
        made = click.Argument([name], nargs=-1 if many else 1, required=True)
    elif isinstance(parameter.default, bool):
        made = click.Option([f"--{flag}/--no-{flag}"], default=parameter.default)
    else:
        made = click.Option([f"--{flag}"], multiple=many)
    made.name = name  # Click would put it in lower case.
    return made


def _usage_of(parameter: click.Parameter) -> str:
    value = str(parameter.name).upper()
    if not isinstance(parameter, click.Option):
        return value + "..." * (parameter.nargs < 0)
    if parameter.is_flag:
        return f"[{(parameter.secondary_opts if parameter.default else parameter.opts)[0]}]"
    return f"[{parameter.opts[0]} {value}]"
