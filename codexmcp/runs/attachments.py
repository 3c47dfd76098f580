"""Gives a person, as files, the figures and other media that a run made and showed."""

from base64 import b64decode
from collections.abc import Collection, Iterator
from hashlib import sha256
from pathlib import Path

from codexmcp.core.disk import private_folder, write_atomically
from codexmcp.core.text import as_text
from codexmcp.gate.media import Media
from codexmcp.runs.result import RunResult


def save_shown(markers: Collection[str], result: RunResult, media: Media, home: Path) -> Iterator[tuple[str, Path]]:
    if not markers:
        return
    from mimetypes import guess_extension

    output = result.stdout + as_text(result.result)
    for attachment in media.named_in("".join(marker for marker in markers if marker in output)):
        data = b64decode(attachment.data)
        name = sha256(data).hexdigest()[:16] + (guess_extension(attachment.mime_type) or ".bin")
        write_atomically(path := private_folder(home / "media") / name, data)
        yield media.marker(attachment.mime_type, attachment.data), path
