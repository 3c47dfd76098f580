import json
import random
from pathlib import Path

import pytest

from codexmcp.config.load import load_settings
from codexmcp.config.paths import Locations
from codexmcp.config.servers import parse_servers
from codexmcp.core.errors import UsageError

URL = "http://127.0.0.1:9/mcp"


@pytest.fixture
def server(write):
    """The one server of a file."""

    def server(entry, name="other.json", **rest):
        (only,) = load_settings(config=write(name, {"mcpServers": {"s": entry}, **rest})).servers.values()
        return only

    return server


def test_the_public_configs(public_data, write):
    folder = public_data / "configs"
    for name, enabled in json.loads((folder / "expected.json").read_text()).items():
        settings = load_settings(config=write(name, (folder / name).read_text().replace("__URL__", URL)))
        assert [each.name for each in settings.servers.values() if each.enabled and not each.problem] == enabled
        assert len(settings.warnings) == (not enabled)


@pytest.mark.parametrize(
    "content",
    [
        {"mcpServers": {"s": {"command": "run"}}},
        {"mcpServers": {"_comment": "mine", " s ": {" command": " run ", "args": None}}},
        {"mcpServers": [{"name": "s", "command": "run"}]},
        {"servers": {"s": {"command": "run"}}, "inputs": []},
        {"mcp": {"servers": {"s": {"command": "run"}}}},
        {"s": {"command": "run"}, "limits": {}},
        {"mcp": {"s": {"type": "local", "command": ["run"]}}, "theme": {"a": 1}},
        {"context_servers": {"s": {"command": "run"}}, "vim_mode": True},
    ],
)
def test_where_servers_are_found(write, content):
    settings = load_settings(config=write("other.json", content))
    assert ([(name, each.command) for name, each in settings.servers.items()], settings.warnings) == (
        [("s", "run")],
        (),
    )


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"url": URL}, {"transport": "http-or-sse", "url": URL}),
        ({"serverUrl": URL, "disabled": True}, {"url": URL, "enabled": False}),
        ({"httpUrl": URL, "timeout": 500}, {"transport": "http", "tool_seconds": 0.5}),
        ({"url": URL, "timeout": 1800}, {"tool_seconds": 1800}),
        ({"url": URL, "timeout": 60000}, {"tool_seconds": 60}),
        ({"url": URL, "type": "Streamable-HTTP"}, {"transport": "http"}),
        ({"url": URL, "type": "remote", "command": "x"}, {"transport": "http", "command": ""}),
        ({"url": URL, "oauth": {"clientId": "me"}}, {"oauth": {"client_id": "me"}}),
        ({"url": URL, "auth": {"CLIENT_SECRET": "it"}}, {"oauth": {"client_secret": "it"}}),
        (
            {"command": "x", "sse": {"url": URL, "headers": {"A": "b"}}},
            {"transport": "sse", "url": URL, "headers": {"A": "b"}, "command": ""},
        ),
        ({"command": "x", "env": {"A": 1, "B": None, "C": True}}, {"env": {"A": "1", "C": "true"}}),
        ({"command": "x", "args": ["--port", 80, " a "]}, {"args": ("--port", "80", " a ")}),
        ({"command": ["x", "y"], "args": ["z"]}, {"command": "x", "args": ("y", "z")}),
        ({"command": "npx -y 'a b'"}, {"command": "npx", "args": ("-y", "a b")}),
        ({"command": "/My Apps/run"}, {"command": "/My Apps/run", "args": ()}),
        ({"command": "x", "type": "local", "tools": ["*"]}, {"include_tools": None}),
        ({"command": "x", "tools": ["a"], "disabledTools": ["b"]}, {"include_tools": ("a",), "exclude_tools": ("b",)}),
        ({"command": "x", "include_tools": []}, {"include_tools": ()}),
        ({"command": "x", "requires_confirmation": True}, {"requires_confirmation": ("*",)}),
        ({"command": "x", "read_only": [" get_* ", ""], "prefix": ""}, {"read_only": ("get_*",), "prefix": ""}),
        ({"command": "x", "enabled": "false", "mode": "legacy"}, {"enabled": False, "mode": "legacy"}),
    ],
)
def test_entries(server, entry, expected):
    found = server(entry)
    assert ({key: getattr(found, key) for key in expected}, found.problem) == (expected, None)


def test_other_hosts_approvals_give_no_consent(write):
    entry = {"command": "x", "autoApprove": ["a"], "alwaysAllow": ["a"], "trust": True}
    settings = load_settings(config=write("other.json", {"mcpServers": {"s": entry}}))
    assert (settings.allow, settings.no_confirmations, settings.servers["s"].read_only) == ((), False, ())


@pytest.mark.parametrize(
    ("written", "expanded"),
    [
        ("${SET}/${env:SET}", "on/on"),
        ("${UNSET:-a b}${SET:-c}${EMPTY:-d}${UNSET:-}", "a bond"),
        ("${UNSET:-${SET}}", "on"),
        ("$SET $${SET} ${1} ${SET%x}", "$SET ${SET} ${1} ${SET%x}"),
        ("${AGAIN}", "${SET}"),
        ("a${/}b${pathSeparator}", "a/b/"),
    ],
)
def test_variables(server, monkeypatch, written, expanded):
    for name, value in {"SET": "on", "EMPTY": "", "AGAIN": "${SET}"}.items():
        monkeypatch.setenv(name, value)
    found = server({"command": "x", "args": [written]})
    assert (found.args, found.problem) == ((expanded,), None)


def test_bare_variables_are_geminis_alone(server, monkeypatch):
    monkeypatch.setenv("SET", "on")
    entry = {"command": "x", "args": ["$SET", "${SET}"]}
    assert server(entry, ".gemini/settings.json", model={"name": "g"}, agents={"a": 1}).args == ("on", "on")
    assert server(entry, "claude_desktop_config.json").args == ("$SET", "${SET}")


def test_a_variable_that_the_program_expands_itself_is_left_to_it(server):
    found = server({"command": "mcp-remote", "args": ["Authorization:${AUTH}"], "env": {"AUTH": "Bearer x"}})
    assert (found.args, found.problem) == (("Authorization:${AUTH}",), None)


def test_vscode_paths_and_inputs(write, project, monkeypatch):
    write("app/.env", "FROM_FILE=1\nBOTH=file")
    env = {"BOTH": "entry", "A": "${input:a-b}", "C": "${input:c}", "AT": "${workspaceFolderBasename}"}
    content = {
        "inputs": [{"id": "a-b", "default": "usual"}, {"id": "c", "default": "unused"}],
        "servers": {"s": {"command": "x", "env": env, "envFile": "${workspaceFolder}/.env"}},
    }
    monkeypatch.setenv("INPUT_C", "given")
    found = load_settings(config=write("app/.vscode/mcp.json", content)).servers["s"]
    assert found.env == {"FROM_FILE": "1", "BOTH": "entry", "A": "usual", "C": "given", "AT": "app"}
    assert found.cwd == project / "app"


def test_codex(write, monkeypatch):
    monkeypatch.setenv("TOKEN", "abcdefgh")
    text = f"""
model = "theirs"
[agents]
max_depth = 2
[mcp_servers.local]
command = "sh"
args = ["-c", "echo ${{TOKEN}}"]
env_vars = [{{ name = "TOKEN", source = "local" }}, "UNSET"]
enabled_tools = ["a"]
startup_timeout_sec = 5
[mcp_servers.local.tools.a]
approval_mode = "approve"
[mcp_servers.far]
url = "{URL}"
bearer_token_env_var = "TOKEN"
http_headers = {{ A = "b" }}
env_http_headers = {{ C = "TOKEN", D = "UNSET" }}
"""
    settings = load_settings(config=write("config.TOML", text))
    local, far = settings.servers.values()
    assert (local.args[1], local.env) == ("echo ${TOKEN}", {"TOKEN": "abcdefgh"})
    assert (local.include_tools, local.startup_seconds) == (("a",), 5)
    assert far.headers == {"A": "b", "C": "abcdefgh", "Authorization": "Bearer abcdefgh"}
    assert (settings.inline_agents, settings.llm.model) == ({}, "gpt-6.2-sol")


def test_claude_code_has_servers_for_each_project(write, project):
    projects = {str(project): {"mcpServers": {"here": {"url": URL}}}, "/other": {"mcpServers": {"no": {"url": URL}}}}
    content = {"numStartups": 3, "mcpServers": {"all": {"url": URL}}, "projects": projects}
    settings = load_settings(config=write(".claude.json", content))
    assert (list(settings.servers), settings.warnings) == (["all", "here"], ())


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"url": "${NO_HOST}/mcp"}, "needs NO_HOST, which is not set"),
        ({"command": "x", "env": {"A": "${input:api-key}"}}, "INPUT_API_KEY (for ${input:api-key})"),
        ({"command": "x", "envFile": "absent"}, "needs its envFile"),
        ({"url": "unix:///run/s.sock"}, "not reached by HTTP"),
        ({"url": URL, "headers": {"A": "b\nC: d"}}, "HTTP cannot carry"),
    ],
)
def test_a_problem_fails_only_its_own_server(write, entry, words):
    servers = load_settings(config=write("a.json", {"mcpServers": {"bad": entry, "good": {"url": URL}}})).servers
    assert words in servers["bad"].problem
    assert servers["good"].problem is None


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"comand": "x"}, "line 4: mcpServers.s.comand is not a setting. Did you mean 'command'?"),
        ({"command": "x", "evn": {}}, "Did you mean 'env'?"),
        ({"command": "x", "args": "--token sk-secret"}, "line 5: mcpServers.s.args must be a list"),
        ({"command": "x", "env": {"A": ["sk-secret"]}}, "mcpServers.s.env.A must be text"),
        ({"command": "x\0"}, "holds a NUL"),
        ({"command": "x", "url": URL}, "has both a command and a url"),
        ({"command": "x", "type": "http"}, "needs a url"),
        ({"command": "x", "concurrency": 1.5}, "concurrency must be a whole number above 0"),
        ({"command": "x", "calls_per_minute": 0}, "calls_per_minute must be a number above 0"),
        ({"command": "x", "roots": ["file:///a"]}, "roots.0 must be the path of a folder"),
        ({"url": URL, "oauth": {"scopse": ["a"]}}, "Did you mean 'scopes'?"),
        ({"url": URL, "oauth": {"scopes": [1]}}, "scopes.0 must be text"),
        ({"command": "x", "env_vars": [{"name": "A", "source": "remote"}]}, "on another machine"),
        ({}, "line 3: mcpServers.s needs a command or a url"),
    ],
)
def test_mistakes_are_placed(server, entry, words):
    problem = server(entry).problem
    assert words in problem and "other.json" in problem and "sk-secret" not in problem


def test_an_unknown_key_is_a_warning(write):
    settings = load_settings(config=write("a.json", {"mcpServers": {"s": {"command": "x", "colour": "red"}}}))
    assert "mcpServers.s.colour is not a setting" in settings.warnings[0]


def test_an_agents_servers_run_in_the_given_folder(project):
    entries = {"s": {"command": "${A}", "envFile": "keys"}}
    required = []
    options = {"source": Path("agent.jsonc"), "folder": project, "variables": {"A": "x"}, "warn": print}
    found = parse_servers(entries, **options, locations=Locations(), require=required.extend)["s"]
    assert (found.command, found.cwd, required) == ("x", project, [project / "keys"])


@pytest.mark.parametrize(
    ("entry", "secrets"),
    [
        ({"command": "x", "env": {"API_KEY": "sk-123456", "REGION": "eu-west-1"}}, {"sk-123456"}),
        ({"command": "x", "env": {"GITHUB_PAT": "ghp_1234", "KEY": "abc", "DB_PASSWORD": "postgres"}}, {"ghp_1234"}),
        ({"command": "x", "env": {"AUTHOR": "Lovelace", "MAX_TOKENS": "100000", "KEY_FILE": "id.pem"}}, set()),
        ({"command": "x", "env": {"DB": "postgres://me:p%40ssword@db/x"}}, {"p%40ssword", "p@ssword"}),
        ({"command": "x", "env": {"HEADERS": '{"Authorization": "Bearer ntn_1234"}'}}, {"ntn_1234"}),
        ({"command": "x", "args": ["--token", "first-1", "--api-key=second-2", "plainly"]}, {"first-1", "second-2"}),
        ({"command": "x", "args": ["-e", "TOKEN=first-1", "--header", "X-Key: second-2"]}, {"first-1", "second-2"}),
        ({"command": "x", "args": ["--no-auth", "--verbose", "-e", "API_KEY", "an/image"]}, set()),
        ({"url": f"{URL}?api_key=first-1&region=europe", "headers": {"Accept": "text/plain"}}, {"first-1"}),
        ({"url": URL, "headers": {"Authorization": "Bearer first-1"}}, {"first-1"}),
        ({"url": URL, "oauth": {"client_id": "public-1", "client_secret": "first-1"}}, {"first-1"}),
        ({"url": f"{URL}/${{MY_TOKEN}}"}, {"from-the-shell"}),
    ],
)
def test_secrets(server, monkeypatch, entry, secrets):
    monkeypatch.setenv("MY_TOKEN", "from-the-shell")
    assert server(entry).secrets == secrets


def test_fuzzed_configs_load_or_are_refused(write):
    chance = random.Random(3)
    entry = {"command": "x", "args": ["a"], "env": {"A": "b"}, "cwd": ".", "timeout": 1, "read_only": ["a"]}
    far = {"url": URL, "type": "http", "headers": {"A": "b"}, "oauth": {"clientId": "a"}, "envFile": "a"}
    good = {
        "mcpServers": {"s": entry, "t": far, "u": {"sse": {"url": URL}}, "v": {"command": "x y"}},
        "inputs": [{"id": "a", "default": "b"}],
        "llm": {"provider": "ollama", "base_url": URL, "api_key": "k", "api": "chat", "temperature": 1},
        **{"model": "m", "limits": {"max_steps": 1}, "agents": {"a": {}}, "agentsDir": "a", "auditLog": "a"},
        **{"systemPrompt": "a", "allow": ["a"], "toolAllowlist": ["a"]},
    }
    junk = [None, True, 0, -1, 1e400, float("nan"), 10**400, "", " ", "\0", "\ud800", "${", "${NO}", "~nobody/x"]
    junk += ["http://[", "http://a:b", "a/" * 3000, "' ", [], [[]], [None], [{}], {}, {"": ""}, {"name": 1}, entry]
    keys = [*good, *entry, *far, "sse", "tools", "mcp", "servers", "projects", "api_key", "env_vars", "", "\ud800"]
    keys += [
        "context_servers",
        "agent",
        "permission",
        "permissions",
        "policies",
        "transport",
        "roots",
        "scopes",
        "path",
    ]

    def containers(value):
        children = list(value.values()) if isinstance(value, dict) else value
        return [value, *(each for child in children if isinstance(child, dict | list) for each in containers(child))]

    outcomes = set()
    for _ in range(1500):
        config = json.loads(json.dumps(good))
        for _ in range(chance.randint(1, 2)):
            target, value = chance.choice(containers(config)), json.loads(json.dumps(chance.choice(junk)))
            if isinstance(target, list):
                target.append(value)
            else:
                target[chance.choice([*target, chance.choice(keys)])] = value
        text = json.dumps(config)
        if chance.random() < 0.05:
            cut = chance.randrange(len(text))
            text = text[:cut] + chance.choice('"\\/{]:,') + text[cut + 1 :]
        try:
            load_settings(
                config=write(chance.choice(["a.json", "settings.json", ".claude.json", "opencode.json"]), text)
            )
            outcomes.add("loaded")
        except UsageError as error:
            assert str(error).isprintable()
            outcomes.add("refused")
    assert outcomes == {"loaded", "refused"}
