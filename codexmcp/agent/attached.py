"""Puts piped input and attached files before a model: whole if small, or else a preview and a way to the rest."""

import os
from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from codexmcp.agent.loop import TurnSpec
from codexmcp.agent.untrusted import fence
from codexmcp.config.settings import Limits
from codexmcp.core.errors import UsageError
from codexmcp.core.secrets import CUT
from codexmcp.core.text import compact_json, encodable
from codexmcp.gate.inputs import PIPED, Content, read_input, text_or_bytes
from codexmcp.gate.media import Media
from codexmcp.runs.report import ends_of

_MEDIA_TYPES = {
    **{f".{kind}": f"image/{kind}" for kind in ("png", "jpeg", "gif", "webp")},
    ".jpg": "image/jpeg",
    ".pdf": "application/pdf",
    ".wav": "audio/wav",
    ".mp3": "audio/mpeg",
}
_SHARE_OF_CONTEXT = 10  # Enough for a diff to review, which a model would otherwise page through.
_FIRST_BYTES = 400


@dataclass(frozen=True)
class Attached:
    name: str
    """What result_of takes."""
    content: Content
    mime_type: str | None = None
    """Set for what a model sees or hears. Its content is base64, and a marker stands for it."""

    @classmethod
    def piped(cls, data: Content) -> Attached:
        return cls(PIPED, data.removeprefix("\ufeff") if isinstance(data, str) else text_or_bytes(data))

    @classmethod
    def file(cls, path: str | os.PathLike[str]) -> Attached:
        name, data = f"@{encodable(os.fspath(path))}", read_input(path)
        if data and (mime_type := _MEDIA_TYPES.get(PurePath(path).suffix.lower())):
            return cls(name, b64encode(data).decode(), mime_type)
        return cls(name, text_or_bytes(data))

    @property
    def title(self) -> str:
        return "Piped input" if self.name == PIPED else f"Attached file {compact_json(self.name[1:])}"


def runs_snippets(spec: TurnSpec) -> bool:
    return "execute_mcp_snippet" in spec.actions


def present(
    attached: Sequence[Attached], spec: TurnSpec, limits: Limits, media: Media, keep: Callable[[str], str] | None
) -> list[str]:
    """A paragraph for each. `keep` takes a text that was cut, and says how a model with no snippets reads on."""
    # Without `keep` the model may use no tools, so a text is sent whole or not at all.
    room = limits.context_chars // (_SHARE_OF_CONTEXT if keep else 1)
    paragraphs, markers = [], set()
    for each in attached:
        content, way = each.content, _way_to(each, spec)
        if isinstance(content, bytes):
            if not way:
                raise UsageError(
                    f"{each.title} is not UTF-8 text, and only an agent that runs snippets can read other bytes. "
                    "Convert it, or use the agent codex-mcp with its tools."
                )
            start = repr(content[:_FIRST_BYTES])
            start = start[:-1] + CUT if len(content) > _FIRST_BYTES else start
            paragraphs.append(f"{each.title} (data, {len(content):,} bytes, not UTF-8 text):\n{fence(start)}\n{way}")
        elif each.mime_type:
            markers.add(marker := media.marker(each.mime_type, content))
            use = "\nIn a snippet, bytes_of and call_llm take that marker." if runs_snippets(spec) else ""
            paragraphs.append(f"{each.title}: {marker}{use}")
        else:
            lines = content.count("\n") + (content[-1:] not in ("", "\n"))
            heading = f"{each.title} (data, {len(content):,} characters, {lines:,} line{'s' * (lines != 1)})"
            if len(content) <= room:
                room -= len(content)
                paragraphs.append(f"{heading}:\n{fence(content)}\n{way}".strip())
            elif not keep:
                raise UsageError(
                    f"{heading} is more than a model with no tools can be sent. Let it use tools, or raise "
                    f"limits.context_chars ({limits.context_chars:,})."
                )
            else:
                rest = f"This is only a preview. {way or 'Go by it if that is enough.'}"
                rest += "" if runs_snippets(spec) else f" {keep(content)}"
                paragraphs.append(f"{heading}:\n{fence(_ends(content, limits.output_chars // 2))}\n{rest}")
    if len(media.named_in("".join(markers))) < len(markers):
        raise UsageError("A message can have up to 20 images, sounds and PDFs, of 48 MB together. Attach fewer.")
    return paragraphs


def _way_to(attached: Attached, spec: TurnSpec) -> str:
    way = f"result_of({compact_json(attached.name)}) gives all of it, as {type(attached.content).__name__}"
    if runs_snippets(spec):
        return f"In a snippet, {way}."
    return f"Do not copy it into a task: tell an agent that runs snippets that {way}." * ("call_agent" in spec.actions)


def _ends(text: str, chars: int) -> str:
    return text if len(text) <= chars else ends_of(text, chars * 3 // 4, chars // 4)
