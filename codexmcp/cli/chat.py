"""The chat: one answer, or a conversation."""

from dataclasses import dataclass
from pathlib import Path

import click

from codexmcp.agent.chat import Chat
from codexmcp.cli.output import read_stdin, say, write_json, write_value
from codexmcp.cli.project import Project
from codexmcp.cli.running import show_notices, with_runtime
from codexmcp.config.agents import read_agent_names, split_names
from codexmcp.errors import UsageError
from codexmcp.runtime import Runtime
from codexmcp.store.chats import latest_chat_path, new_chat_path


@dataclass(frozen=True)
class ChatOptions:
    agent: str | None = None
    prompt: str | None = None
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


def start(options: ChatOptions, prompt: str | None) -> None:
    if prompt is not None and options.prompt is not None:
        raise UsageError("--prompt begins an interactive chat, so it cannot go with - or a PROMPT. Give one of them.")
    if prompt == "-":
        prompt = read_stdin()
    if prompt is not None and not prompt.strip():
        raise UsageError("The prompt is empty.")
    project = Project(options.config, options.allow, options.no_confirmations, model=options.model)

    async def job(runtime: Runtime) -> int:
        chat = _open(runtime, options)
        try:
            result = await chat.send(prompt or options.prompt or click.prompt(">", err=True))
        finally:
            chat.close()
        if not options.as_json and result.answer:
            write_value(result.answer)
        if result.exception:
            say(f"Error: {result.error}")
        return result.exception.exit_code if result.exception else 0

    emit = (lambda event: write_json(event.to_json())) if options.as_json else show_notices
    click.get_current_context().exit(with_runtime(project, job, emit))


def _open(runtime: Runtime, options: ChatOptions) -> Chat:
    settings, only_agents = runtime.settings, None
    if options.chat_file and options.continue_latest:
        raise UsageError("Give --chat or --continue, not both.")
    if options.agents is not None or options.agents_text_file:
        listed = read_agent_names(Path(options.agents_text_file)) if options.agents_text_file else []
        only_agents = [*split_names(options.agents or ""), *listed]
    choose = latest_chat_path if options.continue_latest else new_chat_path
    path = Path(options.chat_file) if options.chat_file else choose(settings.home, settings.folder)
    chat = runtime.chat(options.agent, path, only_agents=only_agents, no_tools=options.no_tools)
    chat.model = options.model
    return chat
