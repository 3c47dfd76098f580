"""`servers add`, `import` and `mark` go through a server's unmarked tools."""

import json

from support import ledger_server
from support.command import codexmcp

from codexmcp import CodexMCP

UNMARKED = [
    {"name": name, "description": f"Does \x1b[2J{name}. " + "More. " * 30, "inputSchema": {"type": "object"}}
    for name in ("select", "insert", "count")
]


def read_only():
    with CodexMCP() as mcp:
        return sorted(tool["name"] for tool in mcp.search() if tool["read_only"])


def test_add_asks_once_and_mark_asks_about_the_rest(terminal, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps([*UNMARKED, ledger_server.TOOLS[0]]))
    entry = ledger_server.entry(tmp_path / "ledger.txt")
    screen = terminal("servers", "add", "db", "--", entry["command"], *entry["args"], columns=80)
    screen.see("[Y/n]")
    screen.press("\r")
    screen.see("Enter for none")
    screen.press("4\r")
    screen.see("within 1-3")
    screen.press("1\r")
    assert screen.ended() == 0
    assert "\x1b[2J" not in screen.raw and "write  " not in screen.text
    assert read_only() == ["db__select"]

    screen = terminal("servers", "mark")
    screen.see("Enter for none")
    screen.press("2\r")
    assert screen.ended() == 0 and "select" not in screen.text
    assert read_only() == ["db__count", "db__select"]


def test_import_goes_on_past_a_server_that_cannot_start(terminal, tmp_path):
    servers = {"gone": {"command": str(tmp_path / "missing")}, "db": ledger_server.entry(tmp_path / "ledger.txt")}
    (tmp_path / "theirs.json").write_text(json.dumps({"mcpServers": servers}))
    screen = terminal("servers", "import", tmp_path / "theirs.json")
    screen.see("[Y/n]")
    screen.press("y\r")
    screen.see("Enter for none")
    screen.press("all\r")
    assert screen.ended() == 0
    assert "Marked as read-only: unmarked." in screen.text and "codexmcp servers mark" in screen.text


def test_with_no_terminal_nothing_is_started(tmp_path):
    entry = ledger_server.entry(tmp_path / "ledger.txt")
    codexmcp("servers", "add", "db", "--", entry["command"], *entry["args"])
    assert "needs a terminal" in codexmcp("servers", "mark", code=2).err
    assert not (tmp_path / "ledger.log").exists()
