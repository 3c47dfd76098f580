"""The whole path: a chat finds a tool, stores a snippet and runs it, and the snippet then runs with no model."""

import json
import subprocess
import sys

import pytest
from support.command import codexmcp
from support.model import call

SNIPPET = """import re
from collections import Counter

async def main(repo: str, count: int = 1):
    log = await call_mcp_tool("git__git_log", {"repo_path": repo, "max_count": count})
    return Counter(re.findall(r"Author: \\W*(?:git.Actor \\W*)?([\\w-]+)", log))
"""


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_a_chats_snippet_becomes_a_headless_job(configure, model, project, api):
    subprocess.run(["git", "init", "-q"], check=True)
    for author in ("first-author", "second-author", "first-author"):
        identity = ["-c", f"user.name={author}", "-c", "user.email=a@example.invalid"]
        subprocess.run(["git", *identity, "commit", "-q", "--allow-empty", "-m", "change"], check=True)
    git = {"command": sys.executable, "args": ["-m", "mcp_server_git", "--repository", str(project)]}
    configure(mcpServers={"git": git}, llm={"api": api})
    model.script(
        call("list_mcp_tools", query="commit log"),
        call("new_mcp_snippet", name="authors", description="Commits by author", code=SNIPPET),
        call("edit_mcp_snippet", name="authors", old="int = 1", new="int = 100"),
        call("execute_mcp_snippet", name="authors", args={"repo": str(project)}),
        "Two and one.",
    )
    assert codexmcp("-a", "codex-mcp", "-", input="Who commits most?").out == "Two and one.\n"
    read = [json.dumps((request.get("messages") or request["input"])[-1]) for request in model.requests]
    assert "git__git_log({repo_path: str" in read[1]
    assert r"{\"first-author\":2,\"second-author\":1}" in read[4]

    assert codexmcp("run", "authors", f"repo={project}", "count=2").json == {"first-author": 1, "second-author": 1}
    assert len(model.requests) == 5
