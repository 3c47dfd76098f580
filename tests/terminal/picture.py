"""Redraws docs/chat.svg from a real chat with mcp-server-git: `PYTHONPATH=tests python tests/terminal/picture.py`.

Only the model is scripted. The screen is read back from a pseudo-terminal, cell by cell.
"""

import json
import os
import subprocess
import sys
import tempfile
from html import escape
from itertools import groupby
from pathlib import Path

from conftest import Terminal
from support.model import ScriptedModel, call

COLUMNS = 92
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
CODE = '''"""Commit every changed file of one kind."""
def main(suffix: str, message: str):
    status = call_mcp_tool("git__git_status", {"repo_path": "."})
    files = [word for word in status.split() if word.endswith(suffix)]
    call_mcp_tool("git__git_add", {"repo_path": ".", "files": files})
    call_mcp_tool("git__git_commit", {"repo_path": ".", "message": message})
    return files'''


def make_repository(folder):
    folder.mkdir()
    for command in (
        "init -q",
        "config user.name Ann",
        "config user.email ann@example.com",
        "commit -qm Start --allow-empty",
    ):
        subprocess.run(["git", *command.split()], cwd=folder, check=True)
    for name in ("monday.md", "tuesday.md", "scratch.txt"):
        (folder / name).write_text(name)


class DimTerminal(Terminal):
    def feed(self, data):
        """pyte knows no faint text, so grey stands in for it."""
        super().feed(data.replace("\x1b[2m", "\x1b[90m"))


def capture(root, model):
    make_repository(root / "notes")
    os.chdir(root / "notes")
    git = {"command": sys.executable, "args": ["-m", "mcp_server_git"], "cwd": str(root / "notes")}
    (root / "config.json").write_text(json.dumps({"mcpServers": {"git": git}, "allow": ["git_add"]}))
    os.environ.pop("NO_COLOR", None)
    os.environ.update(CODEXMCP_HOME=str(root), OPENAI_BASE_URL=model.url, CODEXMCP_MODEL="scripted", TERM="xterm")
    model.script(
        call("list_mcp_tools", query="git status, add, commit", limit=3),
        call("execute_mcp_snippet", code=CODE, args={"suffix": ".md", "message": "Add notes"}),
        "Committed `monday.md` and `tuesday.md` as **Add notes**.",
    )
    chat = DimTerminal(["-a", "codex-mcp"], COLUMNS, 60)
    chat.say("Commit my Markdown notes, and nothing else")
    chat.answer("y")
    chat.see("/save NAME")
    chat.ready()
    rows = [[chat.screen.buffer[y][x] for x in range(len(line))] for y, line in enumerate(chat.lines)]
    chat.leave()
    return rows


def draw(rows):
    width, height = round(COLUMNS * CELL + 2 * MARGIN), len(rows) * LINE + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        'font-family="Menlo, \'DejaVu Sans Mono\', Consolas, monospace" font-size="14">',
        "<title>A codexmcp chat that writes a snippet, asks for consent and commits two files</title>",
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
