"""A real runtime in the test's own process, with its events and questions kept."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from support import ledger_server

from codexmcp.api.embedding import dispatch
from codexmcp.config.load import load_settings
from codexmcp.gate.approver import Answer, Approver
from codexmcp.gate.caller import Session
from codexmcp.runs.decisions import Resume
from codexmcp.runtime import Invocation
from codexmcp.store.library import Snippet


@dataclass
class Ledger:
    path: Path

    def entry(self, **settings):
        return ledger_server.entry(self.path, **settings)

    @property
    def lines(self):
        return self.path.read_text().splitlines() if self.path.exists() else []

    @property
    def log(self):
        log = self.path.with_suffix(".log")
        return log.read_text().split() if log.exists() else []

    def count(self, tool):
        return sum(word.startswith(f"{tool}:") for word in self.log)

    def mend(self):
        self.path.with_name("mended").touch()

    def offer(self, tools):
        self.path.with_name("tools.json").write_text(json.dumps(tools))


class Rig(Invocation):
    """`answers` are given to questions in turn. With None, there is nobody to ask."""

    def __init__(self, answers=None, reviews=False, **options):
        self.events, self.questions, self.answers, self.session = [], [], answers, Session()
        self.reviews = []
        approver = Approver(None if answers is None else self._answer, review=self._review if reviews else None)
        super().__init__(load_settings(**options), self.events.append, approver=approver)

    async def _review(self, review):
        """Its answer is a function of the review, or the places of the writes to leave out."""
        self.reviews.append(review)
        answer = self.answers.pop(0)
        answer = answer(review) if callable(answer) else answer
        if isinstance(answer, list):
            return {write.call for place, write in enumerate(review.writes) if place not in answer}
        return answer

    async def _answer(self, question):
        self.questions.append(question)
        answer = self.answers.pop(0)
        answer = await answer() if callable(answer) else answer
        return Answer(answer) if isinstance(answer, str) else answer

    async def run(self, code, args=None, *, agent=None, resume=None, decisions=None, dry_run=False):
        context = self.context(agent, self.session)
        snippet = None if code is None else Snippet.one_off(code)
        return await self.runner.run(
            context, snippet, args, resume and Resume(resume, decisions or {}), dry_run=dry_run
        )

    async def apply(self, run, decisions=None):
        return await self.runner.run(self.context(None, self.session), None, None, Resume(run, decisions or {}, True))

    async def value(self, code, **options):
        result = await self.run(code, **options)
        assert result.status == "completed", result.error
        return result.result

    async def meta(self, tool, /, **arguments):
        return await dispatch(self, self.context(None, self.session), self.meta_tools.actions, tool, arguments)

    async def say(self, prompt, agent="codex-mcp", **options):
        return await self.chat(agent, **options).send(prompt)

    @property
    def notices(self):
        return [event.text for event in self.events if event.type == "notice"]

    @property
    def audit(self):
        return [json.loads(line) for line in self.settings.audit_log.read_text().splitlines()]


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


def typed(message):
    """Its text, without what goes ahead of a chat's first message."""
    text = message["content"]
    has_preface = isinstance(text, str) and text.startswith("System date: ")
    return re.sub(r"(?s)^.*?</untrusted-\w+>\n\n", "", text, count=1) if has_preface else text


def last(request):
    return typed(request["messages"][-1])
