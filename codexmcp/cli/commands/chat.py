"""The chat: one answer, or a conversation."""

import os
import select
import stat
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import click

from codexmcp.agent.attached import Attached
from codexmcp.agent.chat import ChatSession
from codexmcp.cli.output import read_stdin
from codexmcp.cli.project import Project
from codexmcp.cli.running import invoke
from codexmcp.cli.terminal.approval import TerminalAsker
from codexmcp.cli.terminal.views import ChatEnded, View
from codexmcp.config.agents import read_agent_names, split_names
from codexmcp.config.trust import AskTrust
from codexmcp.core.errors import EXIT_CODES, CodexError, UsageError
from codexmcp.core.events import new_id
from codexmcp.gate.inputs import read_input
from codexmcp.runtime import Invocation
from codexmcp.store.chats import latest_chat_path, new_chat_path


@dataclass(frozen=True)
class ChatOptions:
    agent: str | None = None
    prompt: str | None = None
    attach: tuple[str, ...] = ()
    chat_file: str | None = None
    continue_latest: bool = False
    model: str | None = None
    as_json: bool = False
    agents: str | None = None
    agents_text_file: str | None = None
    no_tools: bool = False
    no_intermediates: bool = False
    text_only: bool = False
    config: str | None = None
    allow: tuple[str, ...] = ()
    no_confirmations: bool = False
    limits: tuple[str, ...] = ()


def start(options: ChatOptions, prompt: str | None) -> None:
    """Answers the prompt, or with none holds a conversation, and exits with the outcome's code."""
    view = View(as_json=options.as_json, text_only=options.text_only, quiet=options.no_intermediates)
    ended = ChatEnded(new_id(), None)
    try:
        _run_chat(options, _checked_prompt(options, prompt), view, ended)
    except CodexError as error:
        view.error(str(error))
        ended.fail(error)
    except click.Abort, KeyboardInterrupt:
        view.warn("Cancelled.")
        ended.status, ended.exit_code = "cancelled", EXIT_CODES["cancelled"]
    view.end(ended)
    click.get_current_context().exit(ended.exit_code)


def _checked_prompt(options: ChatOptions, prompt: str | None) -> str | None:
    if prompt is not None and options.prompt is not None:
        raise UsageError("--prompt begins an interactive chat, so it cannot go with - or a PROMPT. Give one of them.")
    if options.chat_file and options.continue_latest:
        raise UsageError("Give --chat or --continue, not both.")
    if "-" in options.attach and prompt in (None, "-"):
        raise UsageError("--attach - reads stdin, so give the prompt as an argument.")
    if prompt == "-":
        prompt = read_stdin()
    if any(text is not None and not text.strip() for text in (prompt, options.prompt)):
        raise UsageError("The prompt is empty.")
    return prompt


def _attached(options: ChatOptions) -> list[Attached]:
    return [
        Attached.piped(read_input(None)) if path == "-" else Attached.file(path)
        for path in dict.fromkeys(options.attach)
    ]


def _piped(view: View) -> list[Attached]:
    """What `git diff | codexmcp "Review this"` means. A pipe that a parent merely left open must not hang us."""
    mode = os.fstat(sys.stdin.fileno()).st_mode if sys.stdin else 0
    if not (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
        return []
    if not select.select([sys.stdin], [], [], 0)[0]:
        view.warn("Nothing has come on stdin yet, so it is not sent. To wait for it, add: --attach -")
        return []
    return [Attached.piped(data)] if (data := read_input(None)).strip() else []


class _TrustQuestions:
    """They block, so they are asked only at the start, and only until one is refused."""

    def __init__(self, ask: AskTrust | None) -> None:
        self._ask = ask

    def __call__(self, paths: Sequence[Path]) -> bool:
        if not (self._ask and self._ask(paths)):
            self._ask = None
        return self._ask is not None

    def finish(self, invocation: Invocation, chat: ChatSession) -> None:
        """Reads now whatever a turn might read that needs trust."""
        if self._ask:
            invocation.agents.all(chat.context.scope.agents)
            if (invocation.settings.project / "snippets").is_dir():
                invocation.library.all(invocation.warn)
        self._ask = None


def _run_chat(options: ChatOptions, prompt: str | None, view: View, ended: ChatEnded) -> None:
    project = Project(options.config, options.allow, options.no_confirmations, options.limits, model=options.model)
    project.ask_trust = trust = _TrustQuestions(project.ask_trust)
    unsent = _attached(options)

    async def job(invocation: Invocation) -> None:
        async def send(message: str, mentioned: Sequence[Attached] = ()) -> None:
            if not options.no_tools:
                invocation.sandbox.warm()  # It starts in another process while this one imports the model's client.
            if prompt is not None:
                invocation.models.warm()  # Which gives the other end of a pipe time to begin.
                unsent.extend(_piped(view))
            attached, unsent[:] = [*unsent, *mentioned], []
            with view.working():
                result = await chat.send(message, attached)
            ended.answer = result.answer
            if result.exception:
                raise result.exception

        chat = _open(invocation, options)
        path = chat.path
        try:
            with closing(chat):
                if invocation.settings.llm.problem:
                    raise UsageError(invocation.settings.llm.problem)
                trust.finish(invocation, chat)
                if prompt is not None:
                    await send(prompt)
                    return
                from codexmcp.cli.terminal.repl import Repl
                from codexmcp.cli.terminal.slash_commands import Commands

                conversation = Repl(invocation, chat, view, Commands(invocation, chat, view, options.config), send)
                if sys.stdin and sys.stdin.isatty():
                    await conversation.with_person(options.prompt)
                else:
                    await conversation.from_pipe(options.prompt, ended)
        finally:
            ended.usage, ended.file = chat.usage, str(path.absolute()) if path and path.exists() else None

    invoke(project, job, view.emit, TerminalAsker(view.paused, plain=options.text_only))


def _open(invocation: Invocation, options: ChatOptions) -> ChatSession:
    settings, only_agents = invocation.settings, None
    if options.agents is not None or options.agents_text_file:
        listed = read_agent_names(Path(options.agents_text_file)) if options.agents_text_file else []
        only_agents = [*split_names(options.agents or ""), *listed]
    choose = latest_chat_path if options.continue_latest else new_chat_path
    path = Path(options.chat_file) if options.chat_file else choose(settings.home, settings.folder)
    chat = invocation.chat(options.agent, path, only_agents=only_agents, no_tools=options.no_tools)
    chat.model = options.model
    return chat
