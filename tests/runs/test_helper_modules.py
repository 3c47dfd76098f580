"""Helper modules in runs: trust, the check, the journal and a chat's variables."""

import pytest
from support.runtimes import Rig

from codexmcp.cli.project import Project
from codexmcp.core.errors import UsageError
from codexmcp.store.library import Snippet

pytestmark = pytest.mark.anyio
HELPER = """
def note(text):
    call_mcp_tool("ledger__write", {"line": "old " + text})
def elsewhere():
    call_mcp_tool("other__tool"), undefined, call_llm()
"""


@pytest.fixture
def helper(project):
    (project / "snippets").mkdir()
    (file := project / "snippets/_helpers.py").write_text(HELPER)
    Project().trust.grant()
    return file


async def test_it_needs_trust_and_is_not_a_snippet(helper):
    Project().trust.revoke()
    async with Rig() as rig:
        assert "codexmcp trust" in (await rig.run("import _helpers")).error
        assert await rig.value("import json\n_helpers = 1\n_helpers") == 1
        assert "_helpers" not in rig.library.names()
        with pytest.raises(UsageError, match="is a helper module"):
            rig.library.get("_helpers")


async def test_files_as_windows_saves_them(helper):
    helper.write_bytes("\ufefffrom _more import text\r\n".encode())
    (more := helper.with_name("_more.py")).write_bytes('\ufefftext = """é\r\nb"""\r\n'.encode())
    async with Rig() as rig:
        assert await rig.value("from _helpers import text\ntext") == "é\nb"
        more.write_text("text = 1", "utf-16")
        assert "_more.py is not UTF-8" in (await rig.run("import _helpers")).error


async def test_the_check_sees_the_calls_that_the_snippet_can_reach(ledger, helper):
    helper.with_name("_outer.py").write_text("from _helpers import elsewhere as far\ndef go():\n    far()")
    async with Rig(no_confirmations=True) as rig:
        await rig.value("import _outer, _helpers\n_helpers.note('a')")
        refused = await rig.run("import _outer, _helpers\n_helpers.note('b')\n_outer.go()")
        for expected in ("There is no tool 'other__tool'", "'undefined' is not defined", "call_llm() takes one"):
            assert f"line 5 of snippets/_helpers.py: {expected}" in refused.error
        assert '    call_mcp_tool("other__tool")' in refused.error and ledger.lines == ["old a"]

        helper.write_text("def maybe():\n    call_mcp_tool('other__tool')")
        await rig.value("from _helpers import maybe\ntry:\n    maybe()\nexcept ToolError:\n    pass")
        assert rig.notices[0].startswith("Warning, line 2 of snippets/_helpers.py: There is no tool")


@pytest.mark.parametrize("is_corrected", [False, True])
async def test_a_resume_uses_the_text_that_ran_unless_it_is_given_code(ledger, helper, is_corrected):
    code = "from _helpers import note\ncall_mcp_tool('ledger__echo', {'line': '!'})\nnote('a')"
    async with Rig(no_confirmations=True) as rig:
        failed = await rig.run(code)
        helper.write_text(HELPER.replace("old", "new"))
        ledger.mend()
        await rig.value(code if is_corrected else None, resume=failed.run)
    assert ledger.lines == ["new a" if is_corrected else "old a"]


async def test_variables_are_rebuilt_from_the_text_that_each_run_had(helper):
    async def step(rig, code, after=None):
        before = after and rig.runner.variables.get(after.run)
        result = await rig.runner.run(rig.context(), Snippet.one_off(code), {}, before=before, keeps_variables=True)
        assert result.status == "completed", result.error
        return result

    helper.write_text("def value():\n    return 'old'")
    async with Rig() as rig:
        rig.library.store.add("inner", "import _helpers\n_helpers.value()", "")
        code = "from _helpers import value as first\nnested = run_snippet('inner')\ndef attach():\n    return 1"
        one = await step(rig, code)
        helper.write_text("def value():\n    return 'new'")
        two = await step(rig, "from _helpers import value\n[first(), value(), attach()]", one)
        assert two.result == ["old", "new", 1]
    helper.unlink()
    async with Rig() as rig:
        assert (await step(rig, "[first(), value(), nested]", two)).result == ["old", "new", "old"]
