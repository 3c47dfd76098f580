"""Redraws docs/chat.svg from a real chat with the files server: `PYTHONPATH=tests python tests/terminal/picture.py`.

Only the model is scripted. The screen is read back from a pseudo-terminal, cell by cell.
"""

import os
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

from conftest import Terminal
from support.model import ScriptedModel, call

COLUMNS = 96
CELL, LINE, MARGIN = 8.43, 19, 20
COLOURS = {
    "default": "#d8dee9",
    "brightblack": "#7f8a9b",
    "red": "#f2777a",
    "green": "#99cc99",
    "brown": "#f0c674",
    "blue": "#81a2f0",
    "magenta": "#cc99cc",
    "cyan": "#66cccc",
}
CODE = """for match in call_mcp_tool("files__search_files", {"pattern": "fetch_user"})["matches"]:
    text = call_mcp_tool("files__read_file", {"path": match["path"]})["text"]
    new = text.replace("fetch_user", "load_user")
    call_mcp_tool("files__write_file", {"path": match["path"], "content": new})"""
FILES = ("admin", "api", "auth", "billing", "export", "legacy", "mail", "search")


def make_project(folder):
    (folder / "app").mkdir(parents=True)
    for name in FILES:
        (folder / "app" / f"{name}.py").write_text(f"def {name}(request):\n    return fetch_user(request.id)\n")


class DimTerminal(Terminal):
    def feed(self, data):
        """pyte knows no faint text, so grey stands in for it."""
        super().feed(data.replace("\x1b[2m", "\x1b[90m"))


def capture(root, model):
    make_project(root / "shop")
    os.chdir(root / "shop")
    os.environ.pop("NO_COLOR", None)
    os.environ.update(
        CODEXMCP_HOME=str(root / "home"),
        OPENAI_BASE_URL=model.url,
        CODEXMCP_MODEL="scripted",
        TERM="xterm",
        CODEXMCP_SEARCH_MODEL="false",
    )
    model.script(call("execute_mcp_snippet", code=CODE), "Renamed it in seven files. You left out `app/legacy.py`.")
    chat = DimTerminal(["-a", "codex-mcp"], COLUMNS, 120)
    chat.say("Rename fetch_user to load_user")
    for line in ("p", "x 6", "y"):
        chat.answer(line)
    chat.see("/save NAME")
    chat.ready()
    rows = [[chat.screen.buffer[y][x] for x in range(len(line))] for y, line in enumerate(chat.lines)]
    chat.leave()
    return rows[: chat.lines.index("  [y/x/n/v] › y") + 1]


def draw(rows):
    width, height = round(COLUMNS * CELL + 2 * MARGIN), len(rows) * LINE + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="Menlo, \'DejaVu Sans Mono\', Consolas, monospace" font-size="14">',
        "<title>A codexmcp chat that writes a snippet and has its writes reviewed</title>",
        '<rect width="100%" height="100%" rx="8" fill="#1b1f27"/>',
    ]
    for y, row in enumerate(rows):
        # Each cell is placed by itself, so that columns line up in any font.
        cells = [(x, cell) for x, cell in enumerate(row) if cell.data.strip()]
        for (colour, bold), group in groupby(cells, lambda each: (each[1].fg, each[1].bold)):
            places, characters = zip(*((f"{MARGIN + x * CELL:.1f}", cell.data) for x, cell in group), strict=True)
            fill = COLOURS.get(colour) or COLOURS[colour.removeprefix("bright")]
            style = f'fill="{fill}"' + ' font-weight="bold"' * bold
            text = escape("".join(characters))
            parts.append(f'<text x="{" ".join(places)}" y="{MARGIN + y * LINE + 14}" {style}>{text}</text>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    picture = Path(__file__).resolve().parents[2] / "docs" / "chat.svg"
    with tempfile.TemporaryDirectory() as folder, ScriptedModel() as model:
        picture.write_text(draw(capture(Path(folder), model)), encoding="utf-8")
