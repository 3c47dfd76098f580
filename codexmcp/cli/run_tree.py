"""A run's calls, agents and model requests as the lines of a tree, for `runs show`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from codexmcp.cli.terminal.wording import usage_line
from codexmcp.core.events import Usage
from codexmcp.core.secrets import Secrets
from codexmcp.core.storage import Record
from codexmcp.core.text import as_text, compact_json, shorten
from codexmcp.gate.presentation import Presented
from codexmcp.runs.history import ROOT, History, is_model_request
from codexmcp.runs.model_log import messages_of
from codexmcp.runs.originals import EarlierReads

_MARGIN = " " * 8


class RunTree:
    def __init__(self, history: History, reads: EarlierReads, *, with_prompts: bool) -> None:
        self._history = history
        self._reads = reads
        self._with_prompts = with_prompts
        self._children: dict[int, list[int]] = defaultdict(list)
        self._requests: dict[int, list[Record]] = defaultdict(list)
        self._places: dict[int, float] = {}
        latest = ROOT
        for number, step in history.steps.items():
            latest = max(latest, number)
            # A step that is no call stands after the calls that had begun before it.
            self._places[number] = number if number > ROOT else latest + 0.5
            if number != ROOT:
                self._children[step["under"] if step.get("under") in history.steps else ROOT].append(number)
        for request in history.requests:
            self._requests[request["call"]].append(request)

    def lines(self, under: int = ROOT, depth: int = 0) -> Iterator[str]:
        for number in sorted(self._children[under], key=self._places.__getitem__):
            step, children = self._history.steps[number], self._children[number]
            # A call_llm that made one request is that request.
            if number < ROOT and len(children) == 1 and is_model_request(self._history.steps[children[0]]):
                yield from self.lines(number, depth)
            elif number > ROOT or children or self._requests[number]:
                yield from self._step_lines(step, depth)
                yield from self.lines(number, depth + 1)

    def _step_lines(self, step: Record, depth: int) -> Iterator[str]:
        number, arguments = step["call"], step.get("arguments", {})
        write = Presented(self._reads.write(step), Secrets()) if step.get("writes") else None
        in_full = write.indented(_MARGIN) if write and not write.is_short else []
        if is_model_request(step) and "request" in arguments:
            what = f"model {shorten(as_text(arguments.get('model')), 80)} {compact_json(arguments.get('prompt'))}"
        elif in_full or number < ROOT:
            what = f"{step['tool']} {step.get('inner', '')}".rstrip()
        else:
            what = f"{step['tool']} {shorten(compact_json(arguments), 200)}"
        what += f"  (call {step['retries']} again)" if step.get("retries") else ""
        what += f"  [{usage_line(usage)}]" if (usage := self._usage(number)).requests else ""
        yield _row(number if number > ROOT else "", step["outcome"], "write" if write else "", depth, what)
        yield from in_full
        requests = self._requests[number]
        for request in requests:
            if len(requests) > 1 or not is_model_request(step):  # Tries of one request, or those of an agent's snippet.
                said = shorten(request["error"] or usage_line(Usage(**request["usage"])), 200)
                what = f"model {shorten(request['model'], 80)}  [{said}]"
                yield _row("", "error" if request["error"] else "ok", "", depth + 1, what)
            if self._with_prompts:
                *prompt, reply = messages_of(self._history, request) or [{}]
                for message in (*prompt, reply | {"role": "reply"}):
                    yield from _message_lines(message)

    def _usage(self, number: int) -> Usage:
        own = (Usage(**request["usage"]) for request in self._requests[number])
        return sum((*own, *map(self._usage, self._children[number])), Usage())


def _row(number: int | str, outcome: str, mark: str, depth: int, what: str) -> str:
    return f"{number:>4}  {outcome:<9} {mark:<5}  {'  ' * depth}{what}"


def _message_lines(message: dict[str, Any]) -> Iterator[str]:
    """Every line of text has a bar before it, so that none can pass for a row of the tree."""
    parts = [as_text(message["text"])] if "text" in message else []
    parts += [
        f"{key}: {compact_json(message[key])}" for key in ("tools", "schema", "calls", "attachments") if key in message
    ]
    if parts:
        yield f"{_MARGIN}{message.get('role')}:"
        yield from (f"{_MARGIN}| {line}" for part in parts for line in part.splitlines())
