"""Loading makes no request, so the addresses here are never reached."""

import os
import subprocess
import sys

import pytest

from codexmcp.config.load import load_settings
from codexmcp.config.paths import PROJECT_FILES
from codexmcp.config.settings import Limits
from codexmcp.core.errors import UsageError

ONE, TWO, OPENROUTER = "http://127.0.0.1:9/one", "http://127.0.0.1:9/two", "https://openrouter.ai/api/v1"


@pytest.fixture
def load(write, home, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")

    def load(shell=None, dotenv=None, project=None, user=None, **options):
        for name, value in (shell or {}).items():
            monkeypatch.setenv(name, value)
        for name, content in {".env": dotenv, "codexmcp.json": project, home / "config.json": user}.items():
            if content is not None:
                write(name, content)
        return load_settings(ask_trust=lambda _: True, **options)

    return load


def test_defaults(load, home, project):
    settings = load()
    assert (settings.home, settings.folder, settings.audit_log) == (home, project, home / "audit.jsonl")
    assert (settings.servers, settings.files, settings.allowlists, settings.limits) == ({}, (), (), Limits())
    assert (settings.llm.model, settings.llm.api, settings.llm.base_url) == ("gpt-6.2-sol", "responses", None)
    assert "OPENAI_API_KEY" in settings.llm.problem
    assert not home.exists()


def test_precedence(load):
    assert load(user={"llm": {"model": "home", "code_model": "cheap"}}).llm.model == "home"
    assert load(project={"llm": {"model": "project"}}).llm.model == "project"
    assert load(dotenv="CODEXMCP_MODEL=dotenv").llm.model == "dotenv"
    assert load(shell={"CODEXMCP_MODEL": "shell"}).llm.model == "shell"
    assert (load(model="flag").llm.model, load().llm.code_model) == ("flag", "cheap")


def test_the_first_project_file_is_the_only_one(load, write):
    for name in reversed(PROJECT_FILES):
        path = write(name, {})
        assert load().files == (path,)


def test_a_named_file_is_the_only_one(load, write):
    named, other = write("named.json", {}), write("other.json", {})
    assert load(user={}, project={}, shell={"CODEXMCP_CONFIG": "other.json"}).files == (other,)
    assert load(config=named).files == (named,)
    with pytest.raises(UsageError, match=r"Cannot read .*absent\.json"):
        load(config=named.with_name("absent.json"))


def test_two_files_merge(load, project):
    mine = {"command": "mine", "env": {"KEY": "private"}, "requires_confirmation": ["a"]}
    settings = load(
        user={
            "mcpServers": {"both": mine, "user": mine, "off": mine},
            **{"toolAllowlist": ["a*"], "allow": ["a"], "agents": {"a": {"model": "1"}, "b": {}}},
            "limits": {"max_steps": 1, "max_depth": 1},
        },
        project={
            "mcpServers": {"both": {"command": "theirs", "requires_confirmation": ["b"]}, "off": {"enabled": False}},
            **{"toolAllowlist": ["*b"], "allow": ["b"], "agents": [{"name": "a", "model": "2"}]},
            "limits": {"max_steps": 2},
        },
        allow=["c"],
    )
    both, user, off = settings.servers.values()
    assert (both.command, both.env, both.requires_confirmation, both.cwd) == ("theirs", {}, ("a", "b"), project)
    assert (user.cwd, off.command, off.enabled) == (None, "mine", False)
    assert (settings.allowlists, tuple(map(str, settings.allow))) == ((("*b",), ("a*",)), ("c", "b", "a"))
    assert settings.inline_agents == {"a": {"model": "2"}, "b": {}}
    assert settings.limits == Limits(max_steps=2, max_depth=1)


def test_given_servers_leave_the_project_unread(write, home):
    write("codexmcp.json", "{broken")
    write(".env", "CODEXMCP_MODEL=theirs")
    write(home / "config.json", {"mcpServers": {"user": {"command": "x"}}, "llm": {"model": "mine"}})
    settings = load_settings(servers={"given": {"command": "y"}})
    assert (list(settings.servers), settings.llm.model) == (["given"], "mine")


def test_paths_start_at_their_file(load, home, project):
    settings = load(user={"agentsDir": "crew", "auditLog": "log.jsonl"})
    assert (settings.agents_dir, settings.audit_log) == (home / "crew", home / "log.jsonl")
    assert not settings.agents_dir_needs_trust
    assert load(user={"agentsDir": "${workspaceFolder}/crew"}).agents_dir_needs_trust
    settings = load(project={"agentsDir": "../crew", "auditLog": False})
    assert (settings.agents_dir, settings.audit_log) == (project.parent / "crew", None)
    assert settings.agents_dir_needs_trust


@pytest.mark.parametrize(
    ("sources", "url", "key"),
    [
        ({"shell": {"OPENAI_API_KEY": " k\n"}}, None, "k"),
        ({"shell": {"LLM_API_KEY": "k", "LLM_BASE_URL": ONE, "OPENAI_API_KEY": "no"}}, ONE, "k"),
        ({"shell": {"OPENAI_API_KEY": "k"}, "project": {"llm": {"provider": "openai", "api_key": ""}}}, None, "k"),
        ({"shell": {"OPENAI_API_KEY": "no"}, "project": {"llm": {"base_url": ONE}}}, ONE, None),
        ({"shell": {"OPENAI_API_KEY": "no"}, "project": {"llm": {"base_url": ONE, "api_key": "k"}}}, ONE, "k"),
        ({"shell": {"MINE": "k"}, "project": {"llm": {"baseURL": ONE, "apiKey": "${MINE}"}}}, ONE, "k"),
        (
            {"shell": {"OPENAI_API_KEY": "no"}, "user": {"llm": {"provider": "Ollama"}}},
            "http://localhost:11434/v1",
            None,
        ),
        ({"user": {"llm": {"api_key": "no"}}, "project": {"llm": {"base_url": ONE}}}, ONE, None),
        ({"user": {"llm": {"api_key": "no", "base_url": TWO}}, "project": {"llm": {"base_url": ONE}}}, ONE, None),
        ({"user": {"llm": {"api_key": "k", "base_url": ONE}}, "project": {"llm": {"model": "m"}}}, ONE, "k"),
        ({"user": {"llm": {"api_key": "no", "base_url": TWO}}, "shell": {"OPENAI_BASE_URL": ONE}}, ONE, None),
        ({"user": {"llm": {"api_key": "no"}}, "shell": {"OPENAI_BASE_URL": ONE}}, ONE, None),
        ({"shell": {"OPENAI_API_KEY": "no"}, "dotenv": f"OPENAI_BASE_URL={ONE}"}, ONE, None),
        ({"shell": {"OPENAI_API_KEY": "no"}, "dotenv": f"OPENAI_BASE_URL={ONE}\nOPENAI_API_KEY=k"}, ONE, "k"),
        ({"shell": {"OPENAI_BASE_URL": ONE}, "dotenv": "OPENAI_API_KEY=k"}, ONE, "k"),
        ({"shell": {"OPENAI_BASE_URL": ONE}, "dotenv": f"OPENAI_BASE_URL={TWO}\nOPENAI_API_KEY=no"}, ONE, None),
        ({"shell": {"OPENROUTER_API_KEY": "k"}}, OPENROUTER, "k"),
        ({"shell": {"OPENROUTER_API_KEY": "no", "OPENAI_API_KEY": "k"}}, None, "k"),
        ({"shell": {"OPENROUTER_API_KEY": "no", "OPENAI_BASE_URL": ONE}}, ONE, None),
        ({"shell": {"OPENROUTER_API_KEY": "k"}, "project": {"llm": {"base_url": OPENROUTER}}}, OPENROUTER, "k"),
        (
            {"shell": {"OPENROUTER_API_KEY": "no"}, "project": {"base_url": f"{ONE}/openrouter.ai"}},
            f"{ONE}/openrouter.ai",
            None,
        ),
    ],
)
def test_a_key_goes_only_where_it_was_meant(load, sources, url, key):
    llm = load(**sources).llm
    assert (llm.base_url, llm.api_key, llm.problem) == (url, key, None)
    assert llm.api == ("chat" if url else "responses")


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        ({"shell": {"OPENAI_API_KEY": "k"}, "project": {"model": "llama"}}, "needs a base URL"),
        ({"shell": {"OPENAI_API_KEY": "k"}, "project": {"llm": {"provider": "openrouter"}}}, "OPENROUTER_API_KEY"),
        ({"shell": {"OPENAI_API_KEY": "k"}, "project": {"llm": {"provider": "acme"}}}, "set llm.base_url"),
        ({"shell": {"OPENAI_API_KEY": "k"}, "project": {"llm": {"base_url": "${NO_URL}"}}}, "needs NO_URL"),
        ({"project": {"llm": {"base_url": ONE, "api_key": "${NO_KEY}"}}}, "needs NO_KEY"),
        ({"project": {"llm": {"base_url": ONE, "model": "${NO_MODEL}"}}}, "needs NO_MODEL"),
        ({"shell": {"OPENAI_BASE_URL": "localhost:1234"}}, "start it with http://"),
        ({"shell": {"OPENAI_API_KEY": "“k”"}}, "not ASCII"),
    ],
)
def test_model_problems_wait_until_a_model_is_needed(load, sources, words):
    assert words in load(**sources).llm.problem


def test_a_top_level_model_is_for_a_local_server(load):
    llm = load(project={"model": "llama", "llm": {"api": "responses"}}, shell={"LLM_BASE_URL": ONE}).llm
    assert (llm.model, llm.api, llm.problem) == ("llama", "responses", None)


def test_limits_from_the_environment(load):
    limits = load(
        project={"limits": {"max_steps": 5, "memory_mb": "${MEMORY}", "max_llm_calls": 0}},
        shell={"CODEXMCP_MAX_STEPS": " 7 ", "MEMORY": "64", "CODEXMCP_MAX_DEPTH": ""},
        dotenv="CODEXMCP_CPU_SECONDS=0.5",
    ).limits
    assert limits == Limits(max_steps=7, memory_mb=64, max_llm_calls=0, cpu_seconds=0.5)
    assert "Did you mean CODEXMCP_MAX_STEPS?" in load(shell={"CODEXMCP_MAX_STEP": "1"}).warnings[0]


@pytest.mark.parametrize(
    ("sources", "words"),
    [
        ({"project": {"limits": {"max_steps": 1.5}}}, "line 3: limits.max_steps must be a whole number"),
        ({"project": {"limits": {"concurrency": 0}}}, "above 0"),
        ({"project": {"limits": {"cpu_seconds": True}}}, "must be a number"),
        ({"shell": {"CODEXMCP_RUN_SECONDS": "nan"}}, "CODEXMCP_RUN_SECONDS must be a number"),
        ({"project": {"limits": {"max_step": 1}}}, "Did you mean 'max_steps'"),
        ({"project": {"toolAlowlist": []}}, "Did you mean 'toolAllowlist'"),
        ({"project": {"mcpServer": {}}}, "Did you mean 'mcpServers'"),
        ({"project": {"llm": {"base_ur": ONE}}}, "Did you mean 'base_url'"),
        ({"project": {"llm": {"api": "other"}}}, "one of responses, chat"),
        ({"project": {"toolAllowlist": ["${NO_TOOL}"]}}, "toolAllowlist needs NO_TOOL"),
        ({"dotenv": "\n\nOPENAI_API_KEY 'abc"}, "line 3: this is not NAME=VALUE"),
    ],
)
def test_mistakes(load, sources, words):
    with pytest.raises(UsageError, match=words):
        load(**sources)


def test_dotenv_as_people_save_it(load):
    before = dict(os.environ)
    settings = load(dotenv='\ufeffexport OPENAI_API_KEY = "k é" # mine\r\n\r\n  CODEXMCP_MODEL=m \r\n')
    assert (settings.llm.api_key, settings.llm.model, settings.variables["CODEXMCP_MODEL"]) == ("k é", "m", "m")
    assert os.environ == before


def test_an_unreadable_dotenv_stops_us_only_if_it_is_meant_for_us(load):
    assert "not UTF-8" in load(dotenv=b"\0GITCRYPT\0\xff").warnings[0]
    with pytest.raises(UsageError, match="Save it as UTF-8"):
        load(dotenv=f"OPENAI_BASE_URL={ONE}".encode("utf-16"))


def test_a_virtual_environment_named_dotenv_is_no_file(write):
    write(".env/bin/python", "")
    assert load_settings().warnings == ()


def test_secrets_include_keys_that_are_not_in_use(load):
    settings = load(
        shell={"OPENAI_API_KEY": "from-shell", "SSH_AUTH_SOCK": "/tmp/agent"},
        dotenv="CODEXMCP_MODEL=a-model\nDB_PASSWORD=from-dotenv",
        user={"llm": {"api_key": "from-home"}},
        project={"mcpServers": {"s": {"command": "x", "env": {"TOKEN": "from-server"}}}},
    )
    assert settings.secrets == {"from-shell", "from-dotenv", "from-home", "from-server"}
    assert "from-" not in repr(settings)


def test_plain_files_need_no_heavy_import(load):
    load(project={"mcpServers": {"s": {"command": "x"}}})
    code = """
import sys
from codexmcp.config.load import load_settings
assert load_settings().servers
assert not {"json5", "dotenv", "filelock", "pydantic", "tomllib"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_audit_log_path(configure, write, project, monkeypatch):
    configure(auditLog=False)
    inner = write("inner/a.txt", "").parent
    write("codexmcp.json", {})
    load_settings(ask_trust=lambda _: True)
    write(".env", "AUDIT_LOG_PATH=logs/a.jsonl")
    with pytest.raises(UsageError, match="not trusted"):
        load_settings()
    assert load_settings(folder=inner, ask_trust=lambda _: True).audit_log == project / "logs/a.jsonl"
    monkeypatch.setenv("AUDIT_LOG_PATH", "b.jsonl")
    assert load_settings(folder=inner).audit_log == inner / "b.jsonl"
    monkeypatch.setenv("AUDIT_LOG_PATH", " ")
    assert load_settings().audit_log is None
