"""What `snippets check` fails on, beyond unknown tools and their arguments."""

import ast

import pytest
from support.runtimes import Rig

from codexmcp.runs.thorough_check import check_thoroughly
from codexmcp.sandbox.language.signatures import misuse
from codexmcp.store.library import Snippet

pytestmark = pytest.mark.anyio


async def reviewed(rig, code):
    """The errors, and the warnings."""
    findings = await check_thoroughly(Snippet.one_off(code), rig.library, rig.context().scope, rig.catalog)
    return tuple("\n".join(str(each) for each in findings if each.certain is kind) for kind in (True, False))


def under_try(code):
    return f"try:\n    {code}\nexcept Exception:\n    pass"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("call_llm('x', temperature=0)", "goes in options={'temperature': ...}"),
        ("call_llm(*rest, shema={})", "Did you mean 'schema'?"),
        ("call_llm('x', 'be brief')", "positional argument"),
        ("call_llm(system='x')", "takes one prompt"),
        ("call_llm('x', max_steps='3')", "max_steps must be int, not str"),
        ("call_llm({'role': 'user'})", "prompt must be str or list, not dict"),
        ("call_mcp_tool('a', path='b')", "no parameter 'path'. It takes name, arguments, raw, parse."),
        ("call_agent('a')", "'task'"),
        ("call_agent('a', name='b', **rest)", "multiple values"),
        ("run_snippet('a', [1])", "args must be dict, not list"),
        ("answer()", "'text'"),
    ],
)
def test_a_call_that_breaks_its_signature(code, expected):
    assert expected in misuse(ast.parse(code, mode="eval").body).message


@pytest.mark.parametrize(
    "code",
    [
        "call_llm(**settings)",
        "call_agent(*pair)",
        "call_llm(messages=[m], tools=('a', f), stop_on=f, schema=True, system=f'{x}', model=None)",
        "call_llm('x', tools='a*', stop_on=lambda: 0)",
        "attach(b'x', 'a/b')",
        "get_mcp_tool_details([name for name in names])",
    ],
)
def test_a_call_that_may_work(code):
    assert misuse(ast.parse(code, mode="eval").body) is None


async def test_a_run_is_refused_for_it_before_any_call(ledger):
    bad = "call_llm('x', temperature=0)"
    async with Rig(no_confirmations=True) as rig:
        result = await rig.run(
            f"from codexmcp.snippet import *\ncall_mcp_tool('ledger__write', {{'line': 'a'}})\n{bad}"
        )
        assert "line 3: call_llm() has no parameter" in result.error and ledger.lines == []
        assert "temperature" in (await reviewed(rig, under_try(bad)))[0]
        assert (await rig.run(under_try(bad))).status == "completed"
        assert await rig.value(f"def call_llm(text, temperature):\n    return text\n{bad}") == "x"


async def test_names_of_agents_snippets_and_a_models_tools(ledger):
    ledger.configure(agents={"clerk": {}, "codex-mcp": {"servers": ["*"], "allowedAgents": ["clerk"]}})
    async with Rig() as rig:
        rig.library.store.add("double", "def main(n: int):\n    return 2 * n", "")
        for code, expected in {
            "call_agent('clrek', 'go')": "Did you mean 'clerk'?",
            "run_snippet('duoble')": "Did you mean 'double'?",
            "run_snippet('double@2', {'n': 1})": "no revision 2",
            "run_snippet('double', {'n': 'x'})": "integer",
            "run_snippet('double', {'m': len('x')})": "no argument 'm'",
            "run_snippet(name='double')": "run_snippet('double')",
            "call_llm('x', tools=['ledger__raed'])": "Did you mean 'ledger__read'",
        }.items():
            assert expected in (await reviewed(rig, code))[0], code
            errors, warnings = await reviewed(rig, under_try(code))
            assert not errors and expected in warnings
        sound = """x = {}
call_agent('clerk', 'go'), call_llm('x', tools=['ledger__*', 'echo'])
run_snippet('double', {'n': len(x)}), run_snippet('double', x), run_snippet('double', **x), run_snippet('find-todos')
"""
        assert await reviewed(rig, sound) == ("", "")


async def test_a_server_that_could_not_be_checked(configure, tmp_path):
    configure(mcpServers={"gone": {"command": str(tmp_path / "missing")}})
    async with Rig() as rig:
        for code in ("call_mcp_tool('gone__read')", "call_llm('x', tools=['gone__read'])"):
            assert "gone__read could not be checked" in (await reviewed(rig, under_try(code)))[0]
        assert await reviewed(rig, "1") == ("", "")
