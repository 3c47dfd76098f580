"""The examples of 0.1.0's manual do what it said, or CHANGELOG.md has the step that makes them.

Only the host example.com is replaced, by a server on loopback. Lines that install packages or start Ollama or llama.cpp
are not run.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from released.pages import MANUAL, blocks, table
from released.places import install
from support.command import codexmcp
from support.model import call
from support.pages import python
from support.rough_http import rough_site

from codexmcp.config.load import load_settings

LISTING = call("execute_mcp_snippet", code="call_mcp_tool('files__list_files')")


def shell(script, input="", **options):
    done = subprocess.run(["/bin/sh", "-ec", script], input=input, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


def latest(model):
    return model.requests[-1]["messages"][-1]["content"]


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


def test_readme(model, home, project):
    first, _tests, use = blocks("README", "sh")
    (project / "a.md").write_text("TODO: colour")
    assert "1 TODO" in shell(first.rpartition("&& .venv/bin/")[2]).stdout
    applications = "Library/Application Support" if sys.platform == "darwin" else ".config"
    (theirs := home.parent / applications / "Claude").mkdir(parents=True)
    (theirs / "claude_desktop_config.json").write_text('{"mcpServers": {"shop": {"command": "shop"}}}')
    model.script("Hello.", "a.md has.")
    done = shell(use, input="Hi\n")
    assert "Hello.\na.md has.\n" in done.stdout and "files__write_file" in done.stderr
    assert "shop" in json.loads((home / "config.json").read_text())["mcpServers"]
    assert (project / "a.md").read_text() == "TODO: colour"


def test_agents_and_templates(model, home, project):
    [definition], [commands], [template] = (blocks("agents", kind) for kind in ("jsonc", "sh", "markdown"))
    assert "Reads files." in shell(commands).stdout
    reached = codexmcp("tools", "list", "-a", "reader", "--json").json
    assert sorted(tool["name"] for tool in reached) == ["files__list_files", "files__read_file"]
    for name, text in (("agents/mine.jsonc", definition), ("prompts/explain.md", template)):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    codexmcp("trust")
    model.script(call("list_mcp_tools", server="files"), "Done.", "Done.")
    codexmcp("-a", "mine", "Look")
    assert "Name the file behind each claim." in model.requests[0]["messages"][0]["content"]
    assert "read_file" in latest(model) and "write_file" not in latest(model)
    codexmcp("p", "explain", "a.py", "a child")
    assert "Explain a.py to a child." in latest(model)


def test_a_copy_of_the_example_agent_works_after_its_upgrade_step(model, home):
    shutil.copytree(MANUAL / "example", folder := home / "agents/mine")
    code = (folder / "agent.py").read_text()
    (folder / "agent.py").write_text(code.replace("from codexmcp.events import", "from codexmcp import"))
    both = "call_mcp_tool('mine__add_note', {'text': 'milk'})\ncall_mcp_tool('mine__find_notes')"
    model.script(call("execute_mcp_snippet", code=both), "Kept.")
    out = codexmcp("-a", "mine", "--allow", "mine__add_note", input="Note it\n/notes --last 3 --count-calls\n").out
    assert "- milk\n2 tool calls so far." in out
    assert "dice__" in codexmcp("tools", "list", "-a", "mine").out


def test_a_line_for_cron(home, project, commands, configure):
    [line] = [line for line in blocks("chat", "")[0].splitlines() if line.startswith("cd ")]
    git = "git -c user.name=A -c user.email=a@example.com"
    shell(f"git init -q && {git} commit -q --allow-empty -m First && echo text > a.md")
    configure(mcpServers={"git": {"command": sys.executable, "args": ["-m", "mcp_server_git"], "cwd": str(project)}})
    code = """def main(suffix: str):
    call_mcp_tool("git__git_add", {"repo_path": ".", "files": ["a" + suffix]})
    call_mcp_tool("git__git_commit", {"repo_path": ".", "message": "Tidy"})"""
    codexmcp("snippets", "add", "tidy", input=code)
    kept = {name: os.environ[name] for name in ("HOME", "CODEXMCP_HOME", "PYTHONPATH") if name in os.environ}
    line = line.replace("/srv/notes", str(project)).replace("/opt/codexmcp/bin", str(commands))
    shell(line, env={**kept, "PATH": os.environ["PATH"]})
    assert shell("git show --format=%s --name-only").stdout.split() == ["Tidy", "a.md"]


@pytest.mark.skipif(not shutil.which("jq"), reason="the example needs jq")
def test_the_answer_from_json_events(model):
    model.script("Nothing did.")
    assert shell(*blocks("chat", "sh")).stdout == "Nothing did.\n"


def test_shell_completion():
    [bash, _] = table("chat", "Shell completion")[0][::-1]
    script = f"{bash.strip('`')}; complete -p codexmcp; COMP_WORDS=(codexmcp snip); COMP_CWORD=1\n"
    script += '_codexmcp_completion codexmcp; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash", "-c", script], capture_output=True, text=True).stdout.endswith("\nsnippets\n")


def test_a_project_config(project, commands, monkeypatch):
    [config] = blocks("configuration", "jsonc")
    (commands / "uvx").write_text(f'#!/bin/sh\nexec {sys.executable} -m "$(echo "$1" | tr - _)"\n')
    (commands / "uvx").chmod(0o700)
    monkeypatch.setenv("TRACKER_TOKEN", "t0ken-of-the-tracker")
    shell("git init -q && git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m First")
    with rough_site() as site:
        (project / "codexmcp.json").write_text(config.replace("https://tracker.example.com/mcp", site.url))
        codexmcp("run", "-", input="1", code=2)
        codexmcp("trust")
        code = "call_mcp_tool('tracker__echo')\ncall_mcp_tool('git__git_log', {'repo_path': '.'})"
        assert "First" in str(codexmcp("run", "-", "--allow", "tracker__*", "--json", input=code).json["result"])
    assert {headers["authorization"] for headers in site.headers} == {"Bearer t0ken-of-the-tracker"}
    settings = load_settings()
    assert (settings.llm.model, settings.limits.max_steps, settings.warnings) == ("gpt-6.2-sol", 50, ())


def test_the_files_server_beside_others(project):
    (project / "a.md").write_text("text")
    shell(*blocks("files-server", "sh"))
    assert codexmcp("tools", "call", "files__read_file", "path=a.md").json["text"] == "text"


def test_model_settings(project, monkeypatch):
    """These are only loaded, as they name real hosts."""
    monkeypatch.delenv("OPENAI_BASE_URL")
    keys = {"OPENAI_API_KEY": "sk-...", "OPENROUTER_API_KEY": "sk-or-...", "EXAMPLE_API_KEY": "example-key"}
    for name, key in keys.items():
        monkeypatch.setenv(name, key)
    urls = {name.strip("`"): url.strip("`") for name, url in table("models", "Other servers and ports")}
    found = []
    for config in blocks("models", "json"):
        (project / "model.json").write_text(config)
        settings = load_settings(config=project / "model.json")
        assert settings.warnings == () and not settings.llm.problem
        found.append((settings.llm.base_url or urls["openai"], settings.llm.model, settings.llm.api_key))
    assert found == [
        (urls["openai"], "gpt-6.2-sol", "sk-..."),
        (urls["openrouter"], "openai/gpt-6-luna", "sk-or-..."),
        (urls["ollama"], "qwen3", None),
        (urls["lmstudio"], "qwen/qwen3-8b", None),
        (urls["llamacpp"], "local", None),
        ("https://llm.example.com/v1", "large", "example-key"),
    ]
    monkeypatch.delenv("OPENAI_API_KEY")
    alone = load_settings().llm
    assert (alone.base_url, alone.model) == (urls["openrouter"], "openai/gpt-6.2-sol")


@pytest.fixture
def llm(tmp_path, monkeypatch, model):
    entry = {"model_id": "s", "model_name": "s", "api_base": model.url, "supports_tools": True}
    (tmp_path / "extra-openai-models.yaml").write_text(json.dumps([entry]))
    (tmp_path / "default_model.txt").write_text("s")
    monkeypatch.setenv("LLM_USER_PATH", str(tmp_path))
    return model


def test_the_llm_plugin_from_a_shell(llm, project):
    (project / "a.md").write_text("TODO")
    [script] = blocks("llm-plugin", "sh")
    with rough_site() as site:
        configured, one, chat, *template = script.replace("https://example.com/mcp", site.url).splitlines()
        llm.script(LISTING, "One")
        assert shell(configured).stdout.strip() == "One" and "a.md" in latest(llm)
        llm.script(call("list_mcp_tools", server="remote"), "Two")
        assert shell(one).stdout.strip() == "Two" and "remote__echo" in latest(llm)
        code = "call_mcp_tool('files__write_file', {'path': 'b.md', 'content': 'new'})"
        llm.script(call("execute_mcp_snippet", code=code), "Three")
        assert "Three" in shell(chat, input="Write\nexit\n").stdout and (project / "b.md").read_text() == "new"
        llm.script("Four", "Five")
        assert shell("\n".join(template)).stdout.split() == ["Four", "Five"]
    assert all("remote__echo" in offered(request) for request in llm.requests[-2:])


def test_the_llm_plugin_from_python(llm, project):
    (project / "a.md").touch()
    llm.script(LISTING, "Only a.md.")
    assert python(*blocks("llm-plugin", "python")).strip() == "Only a.md." and "a.md" in latest(llm)


@pytest.mark.parametrize(
    ("number", "printed"),
    list(enumerate(["", r"here__read_file\(\{path: str.*\n", "", "", r"None\.\nNeither\.", "", ""])),
)
def test_the_python_api(model, number, printed):
    """Those that print nothing assert their own results."""
    model.script("None.", "Neither.")
    programs = blocks("python-api", "python")
    assert len(programs) == 7 and re.fullmatch(printed, python(programs[number]))


def test_a_dry_run(project):
    for name in ("a.md", "b.txt"):
        (project / name).write_text("colour")
    done = shell(*blocks("runs", "sh"))
    assert "files__write_file" in done.stderr and "a.md" in done.stderr and "b.txt" not in done.stderr
    assert (project / "a.md").read_text() == "colour"


@pytest.mark.anyio
async def test_serve_as_a_clients_entry():
    entry = json.loads(*blocks("serve", "json"))["mcpServers"]["codexmcp"]
    async with Client(StdioServerParameters(**entry, env=dict(os.environ))) as client:
        tools = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
    documented = dict(re.match(r"`(\w+)\((.*)\)`", row[0]).groups() for row in table("discovery", "The meta-tools"))
    assert tools.keys() == documented.keys()
    for name, parameters in documented.items():
        assert set(re.findall(r"\b(?!or\b)[a-z_]+", parameters)) <= tools[name]["properties"].keys()
        assert set(tools[name].get("required", ())) <= set(re.findall(r"([a-z_]+)(?:,|$)", parameters))


def test_serve_from_python(commands):
    # The client hands its server only a few variables, and the tests' own must get through.
    ours = [f"{name}={value}" for name, value in os.environ.items() if re.match("CODEXMCP_|OPENAI_|PYTHONPATH", name)]
    install(commands, "codexmcp", "env", *ours, sys.executable, "-m", "codexmcp")
    program = blocks("serve", "python")[0]
    assert shell(f"{sys.executable} -", input=f"{program}print('ended')").stdout == "ended\n"


def test_logging_in_and_out(commands, configure, monkeypatch):
    login, logout = blocks("servers", "")[0].splitlines()
    visit = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
    install(commands, "browser", sys.executable, "-c", visit)
    monkeypatch.setenv("BROWSER", "browser")
    with rough_site(oauth=True) as site:
        configure(mcpServers={"NAME": {"url": site.url}})
        shell(login)
        assert codexmcp("tools", "call", "NAME__echo", "--allow", "*").json == {}
        shell(logout)
        assert "servers login NAME" in codexmcp("tools", "call", "NAME__echo", "--allow", "*", code=1).err


def test_snippets(model):
    count, total = blocks("snippets", "python")
    Path("count.py").write_text(count)
    Path("a.md").write_text("one\ntwo\n")
    first, *_, last = shell(*blocks("snippets", "sh")).stdout.splitlines()
    assert json.loads(first) == {"count.py": len(count.splitlines())} and json.loads(last)["result"] == {"a.md": 2}
    model.script(call("total", numbers=[17.5, 24.5]))
    assert codexmcp("run", "-", input=total).json == 42


def test_awaited_calls():
    for name in "ab":
        Path(f"{name}.md").write_text(name)
    [code] = blocks("snippet-language", "python")
    assert codexmcp("run", "-", input=f'{code}[page["text"] for page in pages]').json == ["a", "b"]
