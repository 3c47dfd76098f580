"""What an attempt has to show: what its snippets printed and attached, and what a model may be told of its results."""

from collections import Counter
from typing import Any

from codexmcp.gate.media import Media
from codexmcp.gate.results import beginning, excerpt, left_out
from codexmcp.runs.result import RunResult

_MOST_COMPARED = 20


class Output:
    def __init__(self, media: Media) -> None:
        self.attached: dict[str, None] = {}
        """The markers of the media that its snippets made."""
        self.is_answer = False
        self._media = media
        self._printed: dict[str, list[str]] = {"stdout": [], "stderr": []}
        self._shown: Counter[str] = Counter()
        """By stream, how much of what is yet to be printed has been shown already."""
        self._excerpts: dict[str, str] = {}
        self._omissions: dict[str, str] = {}
        self._compared: Counter[str] = Counter()

    def printed(self, stream: str) -> str:
        return "".join(self._printed[stream])

    def take_over(self, earlier: Output) -> None:
        self._shown = Counter({stream: sum(map(len, texts)) for stream, texts in earlier._printed.items()})

    def note_print(self, text: str, stream: str) -> str:
        """Gives the part of it that is new."""
        self._printed[stream].append(text)
        shown = self._shown[stream]
        self._shown[stream] = max(0, shown - len(text))
        return text[shown:]

    def note_result(self, tool: str, result: dict[str, Any], *, is_whole: bool) -> None:
        """Keeps what a model may need to be told of it. A tool's first few results show what its values lack."""
        self._excerpts[tool] = excerpt(result)
        if not (is_whole or tool in self._omissions or self._compared[tool] == _MOST_COMPARED):
            self._compared[tool] += 1
            if text := left_out(result, self._media):
                self._omissions[tool] = beginning(text)

    def fill_in(self, result: RunResult) -> None:
        result.stdout, result.stderr = self.printed("stdout"), self.printed("stderr")
        result.excerpts, result.omissions, result.is_answer = self._excerpts, self._omissions, self.is_answer
