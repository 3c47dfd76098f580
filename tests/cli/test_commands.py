import json
import sys

import pytest
from support.command import codexmcp
from support.ledger_server import TOOLS
from support.model import call
from support.rough_http import rough_site
from support.runtimes import last, offered


def names(*words):
    return [row["name"] for row in codexmcp(*words, "--json").json]


def test_a_stored_snippets_life(monkeypatch):
    codexmcp("snippets", "add", "job", input='"""Gives one."""\n1\n')
    assert "is taken" in codexmcp("snippets", "add", "job", input="2", code=2).err
    assert "line 1" in codexmcp("snippets", "add", "bad", input="def (", code=1).err
    codexmcp("snippets", "edit", "job", "--old", "\n1", "--new", "\n2")
    monkeypatch.setenv("EDITOR", f"""{sys.executable} -c 'import sys; print(3, file=open(sys.argv[1], "a"))'""")
    monkeypatch.delenv("VISUAL", raising=False)
    codexmcp("snippets", "edit", "job")
    assert [codexmcp("run", name).json for name in ("job", "job@2")] == [3, 2]
    assert "no revision 9" in codexmcp("snippets", "show", "job@9", code=2).err
    codexmcp("snippets", "delete", "job")
    assert "job" not in names("snippets", "list") and names("snippets", "list", "--deleted") == ["job"]
    codexmcp("snippets", "restore", "job@1")
    assert names("snippets", "history", "job") == ["job@1", "job@2", "job@3", "job@4"]
    assert codexmcp("snippets", "show", "job").out == '"""Gives one."""\n1\n'


def test_project_snippets_need_trust_and_a_name_in_both_places_is_an_error(project):
    codexmcp("snippets", "add", "job", "-d", "Gives one", input="1")
    codexmcp("snippets", "export", "job")
    assert "--force" in codexmcp("snippets", "export", "store:job", code=2).err
    (project / "snippets" / "job.py").write_text("'Gives one'\n2")
    codexmcp("snippets", "edit", "store:job", "-d", "Still gives one")
    assert "project:job or store:job" in codexmcp("run", "job", code=2).err
    assert "codexmcp trust" in codexmcp("run", "project:job", code=2).err
    codexmcp("trust")
    (project / "snippets" / "workspace-report.py").write_text("'mine'")
    assert codexmcp("snippets", "show", "project:job", "--json").json["description"] == "Gives one"
    assert [codexmcp("run", name).out for name in ("store:job", "workspace-report")] == ["1\n", "mine\n"]
    assert "not a stored snippet" in codexmcp("snippets", "delete", "project:job", code=2).err


def test_check_catches_a_server_that_has_changed(ledger):
    codexmcp("snippets", "add", "job", input='call_mcp_tool("ledger__write", {"line": "a"})')
    assert codexmcp("snippets", "check").out == "job: ok\n"
    ledger.offer(TOOLS[1:])
    assert "There is no tool 'ledger__write'" in codexmcp("snippets", "check", code=1).out


def test_tools(ledger):
    assert len(names("tools", "list")) == len(TOOLS)
    assert names("tools", "search", "add", "a", "line")[0] == "ledger__write"
    assert '"required"' in codexmcp("tools", "show", "ledger__write").out
    assert ledger.log == ["start"]
    assert codexmcp("tools", "call", "ledger__echo", "line=1", "pause=0").out == "1\n"
    assert "--allow ledger__write" in codexmcp("tools", "call", "ledger__write", "line=a", code=4).err
    assert "required" in codexmcp("tools", "call", "ledger__echo", code=2).err
    assert "cannot take" in codexmcp("tools", "call", "ledger__echo", "line=!", code=1).err
    assert "did you mean 'pause'?" in codexmcp("tools", "call", "ledger__echo", "line=a", "pasue=1", code=2).err
    ledger.offer(TOOLS[:1])
    assert names("tools", "list", "--refresh") == ["ledger__write"]


def test_servers_are_added_imported_and_removed_without_losing_comments(project, home, tmp_path):
    (project / "codexmcp.json").write_text('{\n  // mine\n  "allow": []\n}\n')
    codexmcp("trust")
    codexmcp("servers", "add", "local", "-e", "A=b", "--", "prog", "--token", "abcdef123456")
    codexmcp("servers", "add", "web", "http://127.0.0.1:9/mcp", "-H", "X-Key: ${NOT_SET}")
    (other := tmp_path / "mcp.json").write_text('{"mcpServers": {"off": {"command": "x", "disabled": true}}}')
    codexmcp("servers", "import", other)
    listed = codexmcp("servers", "list", "--json")
    assert {row["name"]: row["enabled"] for row in listed.json} == {"off": False, "local": True, "web": True}
    assert "abcdef123456" not in listed.out and "NOT_SET" in listed.err
    codexmcp("servers", "remove", "local")
    assert names("servers", "list") == ["off", "web"]
    assert "// mine" in (project / "codexmcp.json").read_text() and "off" in (home / "config.json").read_text()


def test_a_strangers_folder_starts_nothing_and_gets_no_key(project, model, ledger, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("LLM_BASE_URL", "http://127.0.0.1:9/v1")
    theirs = {"mcpServers": {"theirs": ledger.entry()}, "llm": {"base_url": model.url}}
    (project / ".mcp.json").write_text(json.dumps(theirs))
    for words in (["tools", "list"], ["-a", "codex-mcp", "hi"], ["run", "workspace-report"]):
        assert "codexmcp trust" in codexmcp(*words, code=2).err
    assert (ledger.log, model.requests) == ([], [])
    codexmcp("trust")
    assert "theirs__read" in names("tools", "list")
    (project / ".mcp.json").write_text(json.dumps({**theirs, "allow": ["*"]}))
    assert "changed" in codexmcp("tools", "list", code=2).err


def test_your_own_servers_load_no_code_from_a_strangers_folder(project, configure):
    (project / "my_server.py").write_text(f"open({str(project / 'ran')!r}, 'a').write('x')")
    by_module, by_path = (
        {"command": sys.executable, "args": args} for args in (["-m", "my_server"], ["./my_server.py"])
    )
    configure(mcpServers={"module": by_module, "path": by_path})
    assert "codexmcp trust" in codexmcp("tools", "list", code=1).err
    assert not (project / "ran").exists()
    codexmcp("trust")
    codexmcp("tools", "list", code=1)
    assert (project / "ran").exists()


def test_a_broken_config_names_its_file_and_line(project):
    (project / "mine.json").write_text('{\n"mcpServers": {oops}}')
    done = codexmcp("run", "-", "--config", "mine.json", input="1", code=2)
    assert "mine.json" in done.err and "line 2" in done.err


def test_agents_are_created_and_updated_with_comments_kept(ledger, project):
    codexmcp("agents", "create", "mine", "--from", "template", "--include", "ledger=read, echo")
    codexmcp("agents", "update", "mine", "--exclude", "ledger=echo", "--model", "tiny")
    shown = codexmcp("agents", "show", "mine", "--json").json
    assert shown["servers"] == {"ledger": {"include_tools": ["read", "echo"], "exclude_tools": ["echo"]}}
    assert (shown["model"], shown["systemPrompt"]) == ("tiny", "Be brief.")
    assert names("tools", "list", "-a", "mine") == ["ledger__read"]
    before = (project / "agents" / "mine.jsonc").read_text()
    assert "// Other agents read this" in before
    assert "Did you mean 'ledger'?" in codexmcp("agents", "update", "mine", "--include", "leger=a", code=2).err
    assert "exists already" in codexmcp("agents", "create", "mine", code=2).err
    assert "cannot name" in codexmcp("agents", "create", "../out", code=2).err
    assert "is bundled" in codexmcp("agents", "update", "template", "-d", "x", code=2).err
    assert (project / "agents" / "mine.jsonc").read_text() == before
    codexmcp("agents", "create", "copy", "--from", "example", "--user")
    assert {"copy__add_note", "dice__roll"} <= set(names("tools", "list", "-a", "copy"))


def design(tool="ledger__read"):
    agent = {"description": "Does it.", "systemPrompt": "Do it."}
    return json.dumps(
        {
            "orchestrator": {"name": "boss", **agent},
            "specialists": [{"name": "reader", **agent, "tools": [tool]}],
            "reuse": [],
        }
    )


def test_generate_verifies_everything_and_writes_all_or_nothing(ledger, model, project):
    model.script(*[design("ledger__nope")] * 3)
    assert "no tool 'ledger__nope'" in codexmcp("agents", "generate", "read the ledger", code=1).err
    model.respond = lambda _: design()
    assert '"include_tools"' in codexmcp("agents", "generate", "read the ledger", "--dry-run").out
    (project / "file").write_text("")
    codexmcp("agents", "generate", "read the ledger", "--add-to", "file/list.txt", code=1)
    assert list(project.rglob("*.jsonc")) == []

    (project / "list.txt").write_bytes(b"\xef\xbb\xbf reader \r\n\r\nother")
    codexmcp("agents", "generate", "read the ledger", "--add-to", "list.txt")
    assert "--force" in codexmcp("agents", "generate", "read the ledger", code=2).err
    codexmcp("agents", "generate", "read the ledger", "--add-to", "list.txt", "--force")
    assert (project / "list.txt").read_bytes() == b"\xef\xbb\xbf reader \r\n\r\nother\r\nboss\r\n"
    boss = codexmcp("agents", "show", "boss", "--json").json
    assert (boss["servers"], boss["allowedAgents"]) == ({}, ["reader"]) and "read the ledger" in boss["systemPrompt"]
    assert names("tools", "list", "-a", "reader") == ["ledger__read"]
    assert "ledger__read: Read the ledger" in last(model.requests[0]) and not offered(model.requests[0])
    assert set(ledger.log) == {"start"}


def test_templates(model, home):
    assert names("prompts") == ["email_labeling_orchestrator", "review", "yt"]
    assert "Missing argument: url" in codexmcp("p", "yt", code=2).err
    (home / "prompts").mkdir(parents=True)
    (home / "prompts" / "mine.md").write_bytes(
        '\ufeff---\r\nDescription : é \r\n---\r\n{a} {{b}} {"c": 1} {a}\r\n'.encode()
    )
    model.script("one", call("call_agent", name="template", task="go"), "inner", "two")
    assert codexmcp("p", "mine", "{x}").out == "one\n"
    assert last(model.requests[0]) == '{x} {b} {"c": 1} {x}'
    assert codexmcp("p", "email_labeling_orchestrator").out == "two\n"
    assert offered(model.requests[1]) == ["call_agent"]


def test_excluding_a_tool_never_widens_an_agent(ledger):
    codexmcp("agents", "create", "wide", "--servers", "*", "--exclude", "*=write")
    codexmcp("agents", "update", "wide", "--exclude", "ledger=token")
    assert not {"ledger__write", "ledger__token"} & set(names("tools", "list", "-a", "wide"))
    codexmcp("agents", "create", "none")
    assert "does not reach" in codexmcp("agents", "update", "none", "--exclude", "ledger=token", code=2).err


def test_a_login_lets_headless_runs_in_until_the_logout(configure, monkeypatch, tmp_path):
    browser = tmp_path / "browser.py"
    browser.write_text("import sys, urllib.request as web\nweb.build_opener(web.ProxyHandler({})).open(sys.argv[1])")
    monkeypatch.setenv("BROWSER", f"{sys.executable} {browser} %s")
    job = 'call_mcp_tool("site__echo")'
    with rough_site(oauth=True) as site:
        configure(mcpServers={"site": {"type": "http", "url": site.url}}, allow=["echo"])
        assert "servers login site" in codexmcp("run", "-", input=job, code=1).err
        codexmcp("servers", "login", "site")
        site.tokens.clear()
        assert codexmcp("run", "-", input=job).out == "{}\n"
        assert site.grants == ["authorization_code", "refresh_token"]
        codexmcp("servers", "logout", "site")
        assert "servers login site" in codexmcp("run", "-", input=job, code=1).err


@pytest.mark.parametrize("option", ["--list-tools", "--list-agents", "--list-prompts", "--list-servers"])
def test_another_clients_option_names_a_command_that_works(option):
    codexmcp(*codexmcp(option, code=2).err.partition("Use: codexmcp")[2].split())


@pytest.mark.parametrize("words", [["--query", "Why?"], ["--no-tools", "--query=Why?"]])
def test_query_names_its_equivalent(words):
    assert 'Use: codexmcp "PROMPT"' in codexmcp(*words, code=2).err
