"""Consent by argument."""

import json
from pathlib import Path

import pytest
from support.model import call
from support.runtimes import Rig

from codexmcp import CodexMCP, UsageError
from codexmcp.cli.terminal.saving.command import save
from codexmcp.config.allow import Allowance, parse, spelt
from codexmcp.config.combine import combined
from codexmcp.config.load import load_settings
from codexmcp.gate.rules import objection, offer

HOME = Path("/home/me")


def covers(rule, **arguments):
    return objection(parse(f"tool:{rule}").when, arguments) is None


def writing(*paths):
    return f"for path in {paths!r}:\n    call_mcp_tool('files__write_file', {{'path': path, 'content': 'x'}})"


@pytest.mark.parametrize("path", ["out/a", "./out/a", "out/a/b.txt", "out/a b..c", "out/é", ["out/a", "out/b"]])
def test_a_path_within_the_pattern_matches(path):
    assert covers("path=out/**", path=path, content="../anything")


@pytest.mark.parametrize(
    "path",
    [
        *("out/../x", "out/a/../../x", "out/..", "out/.. /x", "out/%2e%2e/x", "out/..\\x", "out//a", "out/a\n"),
        *("/out/a", "outer/a", "OUT/a", "x/out/a", "out", "", " out/a", "out/a\0"),
        *(5, True, None, {"path": "out/a"}, [], ["out/a", "x"], ["out/a", None], [["out/a"]]),
    ],
)
def test_any_other_does_not(path):
    assert not covers("path=out/**", path=path)


@pytest.mark.parametrize("path", ["/etc/x", "//etc/x", "~/x", "~root/x", "$HOME/x", "C:/x", "file:/x", "../x", "a/./x"])
@pytest.mark.parametrize("pattern", ["**", "*/x", "*/**", "a/*/x"])
def test_no_wildcard_leaves_the_folder(pattern, path):
    assert not covers(f"path={pattern}", path=path)


@pytest.mark.parametrize(
    ("rule", "arguments", "expected"),
    [
        ("path=out/*", {"path": "out/a/b"}, False),
        ("path=/srv/out/*.md", {"path": "/srv/out/a.md"}, True),
        ("path=~/out/**", {"path": "~/out/a"}, True),
        ("path=out/**", {"other": "out/a"}, False),
        ("id=7", {"id": 7}, True),
        ("id=*", {"id": 7}, False),
        ("id=1", {"id": True}, False),
        ("force=false", {"force": False}, True),
        ("force=false", {"force": 0}, False),
        ("source=a/**", {"source": "a/x", "destination": "b/x"}, False),
        ("source=a/**", {"source": "a/x", "options": {"newPath": "b/x"}}, False),
        ("source=a/**,destination=b/**", {"source": "a/x", "destination": "b/x"}, True),
        ("source=a/**,destination=b/**", {"source": "a/x", "destination": "c/x"}, False),
        ("to=*@example.com", {"to": "me@example.com", "body": "Hi"}, True),
        ("to=*@example.com", {"to": "you@other.test, me@example.com"}, False),
        ("to=*@example.com", {"to": "me@example.com", "bcc": ["you@other.test"]}, False),
        ("command=git *", {"command": "git log -3"}, True),
        ("command=git *", {"command": "git log; touch x"}, False),
        ("url=https://*.example.com/**", {"url": "https://API.example.com"}, True),
        ("url=https://*.example.com/**", {"url": "https://api.example.com/a/?next=//b"}, True),
        ("url=https://*.example.com/**", {"url": "https://other.test?.example.com/a"}, False),
        ("url=https://*.example.com/**", {"url": "https://a.example.com@other.test/a"}, False),
        ("url=https://example.com/v1/**", {"url": "https://example.com/v1/../admin"}, False),
    ],
)
def test_other_rules(rule, arguments, expected):
    assert covers(rule, **arguments) is expected


@pytest.mark.parametrize(
    ("arguments", "rule"),
    [
        ({"path": "out/a.md", "content": "x"}, "path=out/**"),
        ({"path": "a.md"}, "path=a.md"),
        ({"path": "[a]*,b=c/d"}, "path=[[]a][*][,]b=c/**"),
        ({"source": "in/a", "destination": "out/a"}, "source=in/**,destination=out/**"),
        ({"repo_path": "/srv/git/a", "files": ["doc/a", "doc/b"]}, "repo_path=/srv/git/a,files=doc/**"),
        ({"path": "/home/me/a"}, "path=/home/me/a"),
        ({"path": "/etc/a"}, "path=/etc/a"),
        ({"path": "out/../a"}, ""),
        ({"path": "out/a\nb"}, ""),
        ({"paths": ["a/x", "b/x"]}, ""),
        ({"path": "out/a", "moves": [{"target": "b"}]}, ""),
        ({"cwd": "out", "command": "make"}, ""),
        ({"line": "a/b"}, ""),
    ],
)
def test_only_a_rule_that_bounds_the_call_is_offered(arguments, rule):
    assert spelt(offer(arguments, HOME)) == rule
    assert not rule or covers(rule, **arguments)


def test_a_tools_name_may_hold_a_colon_or_an_equals_sign():
    assert parse("ns:write") == Allowance("ns:write")
    assert parse("ns:write:url=https://a/?b=c") == Allowance("ns:write", (("url", "https://a/?b=c"),))
    assert parse(str(odd := Allowance.of_tool("a:b=*", (("path", "x"),)))) == odd


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("path=out/**", "GLOB:KEY=PATTERN"),
        ("write:=out", "GLOB:KEY=PATTERN"),
        ("write:path=", "path is empty"),
        ("write:path=a,path=b", "twice"),
        ("host=https://example.com/", "only a host"),
        ({"tool": "write"}, "at least one argument"),
        ({"tool": "write", "when": {"path": None}}, "at least one argument"),
        ({"tool": "write", "when": {"path": "a", "mode": None}}, "must be one pattern"),
        ({"tool": "write", "when": {"path": ["a"]}}, "must be one pattern"),
        ({"tool": "write", "wen": {"path": "a"}}, "Did you mean 'when'"),
        (7, "must be text"),
        ("write:out/**", "GLOB:KEY=PATTERN"),
    ],
)
def test_a_bad_rule_is_refused(configure, entry, complaint):
    with pytest.raises(UsageError, match=complaint):
        load_settings(allow=[entry])
    configure(allow=[entry])
    with pytest.raises(UsageError, match=f"config.json.*{complaint}"):
        load_settings()


def test_a_config_gives_rules_in_both_forms(configure):
    configure(allow=["a, b", "c:x=1,y=2", {"tool": "d", "when": {"path": "out/**", "force": False}}, "host=a.test"])
    assert list(map(str, load_settings().allow)) == ["a", "b", "c:x=1,y=2", "d:path=out/**,force=false", "host=a.test"]


def test_joined_settings_keep_a_rules_conditions():
    part = load_settings(servers={"s": {"command": "x"}}, allow=["write:path=out/**", "host=a.test"])
    assert list(map(str, combined([part], ()).allow)) == ["host=a.test", "s__write:path=out/**"]


@pytest.mark.anyio
async def test_the_prompt_remembers_a_rule_until_it_is_deleted(project, home):
    async with Rig(["rule"]) as rig:
        await rig.value(writing("out/a", "out/b/c"))
    assert [question.rule for question in rig.questions] == ["path=out/**"]
    async with Rig() as rig:
        result = await rig.run(writing("out/d", "out/../e"))
        assert "The rule path=out/** does not cover it, as path does not match." in result.error
        (home / "consent.json").write_text(json.dumps({"version": 1, "tools": {}}))
        assert (await rig.run(writing("out/f"))).status == "declined"
    assert sorted(path.name for path in project.rglob("*") if path.is_file()) == ["a", "c", "d"]


def test_a_run_or_a_turn_has_consent_of_its_own(model, project):
    asked = []
    with CodexMCP(allow="files__write_file:path=own/*", consent=lambda question: False) as mcp:
        rule = {"tool": "write_file", "when": {"path": "out/*"}}
        assert mcp.run(writing("own/a", "out/b"), allow=[rule]).status == "completed"
        assert mcp.run(writing("out/c")).status == "declined"
        run = mcp.run(writing("d"), consent=lambda question: asked.append(question.run) or True)
        assert (run.status, asked) == ("completed", [run.run])
        chat = mcp.chat("codex-mcp")
        for name, options in {"e": {"allow": "write_file"}, "f": {"consent": lambda question: True}, "g": {}}.items():
            model.script(call("execute_mcp_snippet", code=writing(name)), "Done.")
            chat.send("Go", check=True, **options)
    assert sorted(path.name for path in project.rglob("*") if path.is_file()) == ["a", "b", "d", "e", "f"]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("allow", "answers", "flags"),
    [
        (["*:path=out/**", "*:path=unused/**"], [], "'files__write_file:path=out/**'"),
        ([], ["rule"], "'files__write_file:path=out/**'"),
        (["*:path=out/a"], ["once"], "files__write_file"),
    ],
)
async def test_save_prints_the_rule_that_allowed_the_writes(model, allow, answers, flags):
    model.script(call("execute_mcp_snippet", code=writing("out/a", "out/b")), "Done.")
    async with Rig(list(answers), allow=allow) as rig:
        await (chat := rig.chat("codex-mcp")).send("Go")
        job = await save(rig, chat.last_one_off, "job", None, set())
    assert job.line.endswith(f"run job@1 --allow {flags}")
