"""A conversation with one agent, saved as it happens."""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from codexmcp.agent.attached import Attached, present, runs_snippets
from codexmcp.agent.conversation import Conversation, from_json, to_json
from codexmcp.agent.delegates import Delegates, Pair, current_delegates
from codexmcp.agent.loop import Loop, TurnSpec
from codexmcp.agent.roster import Roster
from codexmcp.agent.scopes import Scopes
from codexmcp.core.errors import CodexError, Status
from codexmcp.core.events import ActionEnded, ActionStarted, Event, RunEnded, RunStarted, Usage
from codexmcp.core.secrets import SEAL, Secrets
from codexmcp.core.storage import Record, damaged
from codexmcp.core.text import compact_json
from codexmcp.gate.budget import Budget
from codexmcp.gate.inputs import Content
from codexmcp.gate.urls import hosts_in_prose
from codexmcp.models.messages import Message
from codexmcp.runs.context import Context, Tally
from codexmcp.store.chats import ChatFile

_RESUME = "To go on, pass resume={run!r} alone. No write is repeated, and the user is asked about one that is in doubt."


@dataclass
class TurnResult:
    status: Status
    answer: str
    usage: Usage
    error: str | None = None
    exception: CodexError | None = field(default=None, repr=False)

    def mask(self, secrets: Secrets) -> None:
        if self.exception:
            secrets.mask_error(self.exception)
            self.error = str(self.exception)


@dataclass(frozen=True)
class OneOff:
    """A completed run of code that is not stored, and the prompt that led to it."""

    run: str
    prompt: str


class ChatSession:
    def __init__(
        self,
        roster: Roster,
        scopes: Scopes,
        loop: Loop,
        secrets: Secrets,
        context: Context,
        file: ChatFile | None,
        *,
        no_tools: bool,
    ) -> None:
        self.context = context
        self._last_runs = context.session.last_runs = dict[str, str]()
        self._saved_last_runs: dict[str, str] = {}
        self.model: str | None = None
        """Overrides the agent's."""
        self._tally = context.tally
        self.last_one_off: OneOff | None = None
        self.last_stored: str | None = None
        """The snippet that the model has stored or edited since that."""
        self._roster = roster
        self._scopes = scopes
        self._loop = loop
        self._secrets = secrets
        self._file = file
        self._no_tools = no_tools
        self._spec: TurnSpec | None = None
        self._saved_states: Any = {}
        self._saved_agent = file and file.agent
        self._worth_keeping = bool(file and file.records)
        self._unreported_run: str | None = None
        messages, delegated = self._restore(file) if file else ([], {})
        self.conversation = Conversation(messages, self._save_message)
        self._delegates = Delegates(delegated, self._save_delegated)

    @property
    def agent(self) -> str:
        return self.context.scope.agent

    @property
    def usage(self) -> Usage:
        """Of its turns, and of the snippets that the user ran in it."""
        return self._tally.usage

    @property
    def path(self) -> Path | None:
        return self._file.path if self._file else None

    @property
    def model_name(self) -> str:
        return self.model or self._roster.model_of(self.agent)

    async def send(self, prompt: str, attached: Sequence[Attached] = ()) -> TurnResult:
        """One turn. A failure is in the result, and after one, or a cancellation, the chat can go on."""
        tally, pass_on = Tally(self._tally), self.context.span.emit
        one_offs: set[str] = set()
        storing: dict[str, str] = {}

        def watch(event: Event) -> None:
            if isinstance(event, RunStarted):
                self._unreported_run = self._unreported_run or event.run
                self._save("run", run=event.run)
                self.context.session.inputs.begin(event.run)
                if event.name is None:
                    one_offs.add(event.id)
            elif isinstance(event, RunEnded) and event.id in one_offs and event.status == "completed":
                self.last_one_off, self.last_stored = OneOff(event.run, prompt), None
                self._save("one_off", run=event.run, **{"prompt": self._secrets.mask(prompt)} if attached else {})
            elif isinstance(event, ActionStarted) and event.name in ("new_mcp_snippet", "edit_mcp_snippet"):
                storing[event.id] = str(event.arguments.get("name"))
            elif isinstance(event, ActionEnded) and event.id in storing and not event.is_error:
                self.last_stored = storing[event.id].partition("@")[0]
                self._save("stored", name=self.last_stored)
            pass_on(event)

        context = replace(self.context.emitting_to(watch), budget=Budget(self.context.budget.limits), tally=tally)
        in_turn = current_delegates.set(self._delegates)
        try:
            context = self._scopes.hooked(context)
            self._spec = self._spec or await self._roster.spec(context, no_tools=self._no_tools)
            run = self._unreported_run
            self.conversation.answer_open_calls(_RESUME.format(run=run) if run else "")
            self._name_hosts(prompt)
            message = "\n\n".join([prompt, *self._take(attached, self._spec)])
            answer = await self._loop.turn(
                context, replace(self._spec, model=self.model_name), self.conversation, message
            )
            self.save_state()
        except CodexError as error:
            return TurnResult(error.status, "", tally.usage, str(error), error)
        finally:
            current_delegates.reset(in_turn)
        if tally.unanswered:
            return TurnResult("declined", answer, tally.usage, str(tally.unanswered), tally.unanswered)
        return TurnResult("completed", answer, tally.usage)

    def clear(self) -> None:
        """The model forgets the conversation. The chat's file keeps it."""
        self._save("clear")
        self._last_runs.clear()
        self.context.session.inputs.clear()
        self.conversation = Conversation((), self._save_message)
        self._delegates = Delegates({}, self._save_delegated)

    def save_state(self) -> None:
        """For whoever changes an agent's state between turns."""
        self._worth_keeping |= self._save_changed_state()

    def close(self) -> None:
        """A new chat that never got a reply is removed, or it would be the one that --continue finds."""
        if self._file:
            if not self._worth_keeping:
                self._file.path.unlink(missing_ok=True)
            self._file.close()
            self._file = None

    def _name_hosts(self, prompt: str) -> None:
        """They are saved apart, as a saved message does not tell what the user typed from what came with it."""
        if hosts := hosts_in_prose(self._secrets.mask(prompt)):
            self.context.session.exposure.name(hosts)
            self._save("hosts", names=sorted(hosts))

    def _take(self, attached: Sequence[Attached], spec: TurnSpec) -> list[str]:
        """Keeps what came with a message, and gives what the model is told of it."""
        session, keep = self.context.session, self.conversation.cut_results.keep
        if self.conversation.cut_results.actions and not runs_snippets(spec):
            for content in session.inputs.named.values():  # They are not there when a chat is resumed.
                if isinstance(content, str):
                    keep(content)
        paragraphs = present(
            attached, spec, self.context.budget.limits, session.media, None if self._no_tools else keep
        )
        for each in attached:
            session.exposure.note_data()
            if not each.mime_type:
                self._save_input(each.name, each.content)
                if (renamed := session.inputs.add(each.name, each.content)) and spec.actions:
                    paragraphs.append(f"The earlier {compact_json(each.name)} is now {compact_json(renamed)}.")
        return paragraphs

    def _save_input(self, name: str, content: Content) -> None:
        """Secrets are sealed, as in a journal, so that a resumed chat's snippets read the same data."""
        if not self._file:
            return
        text = content if isinstance(content, str) else content.decode(errors="surrogateescape")
        text = json.loads(self._secrets.seal(text)) if self._secrets else text
        if isinstance(content, str):
            self._save("input", name=name, text=text)
        else:
            self._save("input", name=name, base64=b64encode(text.encode(errors="surrogateescape")).decode())

    def _saved_input(self, record: Record) -> Content:
        text = record["text"] if "text" in record else b64decode(record["base64"]).decode(errors="surrogateescape")
        text = str(json.loads(self._secrets.unseal(json.dumps(text))) if SEAL in text else text)
        return text if "text" in record else text.encode(errors="surrogateescape")

    def _save_changed_state(self) -> bool:
        if states := self.context.session.states:
            from pydantic_core import to_jsonable_python

            if (data := to_jsonable_python(states, fallback=str)) != self._saved_states:
                self._save("state", states=data)
                self._saved_states = data
                return True
        return False

    def _save_message(self, message: Message) -> None:
        self._unreported_run = None
        self._worth_keeping |= message.role != "user"
        self._save_changed_state()
        if self._last_runs != self._saved_last_runs:
            self._saved_last_runs = dict(self._last_runs)
            self._save("variables", runs=self._last_runs)
        self._save("message", message=self._secrets.mask_data(to_json(message)))

    def _save_delegated(self, pair: Pair, message: Message) -> None:
        self._save("delegated", caller=pair[0], agent=pair[1], message=self._secrets.mask_data(to_json(message)))

    def _save(self, kind: str, **fields: Any) -> None:
        if self._file:
            if self._saved_agent != self.agent:
                self._file.add("agent", name=self.agent)
                self._saved_agent = self.agent
            self._file.add(kind, **fields)

    def _restore(self, file: ChatFile) -> tuple[list[Message], dict[Pair, list[Message]]]:
        messages, session = [], self.context.session
        delegated: dict[Pair, list[Message]] = {}
        try:
            for record in file.records:
                if record["type"] == "message":
                    messages.append(from_json(record["message"]))
                    self._unreported_run = None
                    if messages[-1].role == "tool" or messages[-1].attachments:
                        session.exposure.note_data()
                    for attachment in messages[-1].attachments:
                        session.media.marker(attachment.mime_type, attachment.data)
                elif record["type"] == "hosts":
                    session.exposure.name(record["names"])
                elif record["type"] == "input":
                    session.exposure.note_data()
                    session.inputs.add(record["name"], self._saved_input(record))
                elif record["type"] == "delegated":
                    delegated.setdefault((record["caller"], record["agent"]), []).append(from_json(record["message"]))
                elif record["type"] == "run":
                    session.exposure.note_data()
                    session.runs.add(record["run"])
                    session.inputs.begin(record["run"])
                    self._unreported_run = self._unreported_run or record["run"]
                elif record["type"] == "one_off":
                    self.last_one_off = OneOff(record["run"], record.get("prompt") or _last_prompt(messages))
                    self.last_stored = None
                elif record["type"] == "stored":
                    self.last_stored = str(record["name"])
                elif record["type"] == "variables":
                    self._saved_last_runs = {agent: str(run) for agent, run in record["runs"].items()}
                elif record["type"] == "state":
                    session.states, self._saved_states = dict(record["states"]), record["states"]
                elif record["type"] == "clear":
                    messages, delegated, self._saved_last_runs = [], {}, {}
                    session.inputs.clear()
        except LookupError, TypeError, ValueError, AttributeError:
            raise damaged(file.path) from None
        self._last_runs.update(self._saved_last_runs)
        return messages, delegated


def _last_prompt(messages: list[Message]) -> str:
    return next((message.text for message in reversed(messages) if message.role == "user"), "")
