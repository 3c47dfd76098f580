"""A completed run as one file that can be committed, and that `run --replay` tests a snippet against."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from codexmcp.core.disk import read_text
from codexmcp.core.errors import UsageError
from codexmcp.core.secrets import SEALED
from codexmcp.core.storage import decode, encode
from codexmcp.core.text import shorten
from codexmcp.gate.diffs import Diff
from codexmcp.runs.attempt import Attempt
from codexmcp.runs.exact_replay import DifferenceError
from codexmcp.runs.history import History, key_of
from codexmcp.runs.journal import RUN_ID, Journals, history_of

_MOST_LINES = 20


def export(journals: Journals, run: str) -> Iterator[str]:
    """Its lines, without this machine's paths. `journals` must know no secrets, so that they stay sealed."""
    _require_replayable(journals.read(run), run)
    numbers: dict[str, int] = {}

    def numbered(seal: re.Match[str]) -> str:
        """A seal is a digest, from which a weak secret could be guessed."""
        return f"[secret {numbers.setdefault(seal[0], len(numbers) + 1)}]"

    for record in journals.records(run):
        if record["type"] in ("request", "message"):  # A replay has no use for whole prompts.
            continue
        if record["type"] == "run":
            record |= {"folder": ".", "project": "."}
        record.pop("reference", None)
        yield re.sub(SEALED, numbered, encode(record)) + "\n"


def recording(journals: Journals, reference: str) -> History:
    """By a run's id, or the path of an export."""
    if re.fullmatch(RUN_ID, reference):
        history = journals.read(reference)
    else:
        lines = read_text(path := Path(reference)).split("\n")
        if not any(map(str.strip, lines)):
            raise UsageError(f"{path} is empty. Make it with `codexmcp runs export RUN`.")
        history = history_of((decode(line, path) for line in lines if line.strip()), path)
    _require_replayable(history, reference)
    return history


def _require_replayable(history: History, name: str) -> None:
    if history.end.get("status") != "completed":
        raise UsageError(f"{name} is not of a run that completed, so it cannot be replayed.")
    if history.attempts[-1].get("after"):
        raise UsageError(f"{name} began with a chat's variables, so it cannot be replayed. Run its code by itself.")


def require_same_output(history: History, result: Any, attempt: Attempt) -> None:
    then = history.output
    pairs = {
        "what it prints": (then.get("stdout", ""), attempt.output.printed("stdout")),
        "its result": (then.get("result"), result),
        "its job state": ([*then.get("states", {}).values()], [*attempt.states_left.values()]),
    }
    for what, (old, new) in pairs.items():
        if key_of(old) != key_of(new):
            are_texts = isinstance(old, str) and isinstance(new, str)
            texts = (each if are_texts else json.dumps(each, indent=1, sort_keys=True) for each in (old, new))
            lines = (f"  {sign} {shorten(text, 200)}" for sign, text in Diff(*texts).lines(1))
            raise DifferenceError("\n".join([f"{what} has changed.", *islice(lines, _MOST_LINES)]))
