"""codexmcp.snippet, inside the sandbox and out."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from codexmcp import snippet
from codexmcp.sandbox.language.names import TYPED_NAMES
from codexmcp.sandbox.language.program import prepare

pytestmark = pytest.mark.anyio
IMPORT = "from codexmcp.snippet import"


def test_it_offers_every_function_and_none_works_outside():
    assert {name for name in vars(snippet) if name[0] != "_"} == TYPED_NAMES
    with pytest.raises(RuntimeError, match="codexmcp run"):
        snippet.call_mcp_tool("a")


@pytest.mark.parametrize(
    "code",
    [
        f"{IMPORT} call_agent\ncall_agent('a', 'b')['task']",
        f"{IMPORT} *\ncall_agent('a', 'b')['task']",
        f"{IMPORT} bytes_of, ToolError\n(await bytes_of('b'))['marker']",
        f"def main():\n    {IMPORT} ToolError\n    return str(ToolError('b'))",
        f"import typing\nif typing.TYPE_CHECKING:\n    {IMPORT} call_agent\n(await call_agent('a', 'b'))['task']",
    ],
)
async def test_the_import_works_in_the_sandbox(run, code):
    assert await run(code) == "b"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (f"{IMPORT} call_tool", "has no 'call_tool'. It offers: "),
        (f"{IMPORT} call_llm as ask", "without 'as'"),
        ("import codexmcp.snippet", IMPORT),
        (f"{IMPORT} call_llm\nimport asyncio\ncall_llm('x')", "never awaited"),
    ],
)
def test_what_is_refused(code, expected):
    assert expected in prepare(code).problems[0].message


def test_mypy_understands_a_snippet(project):
    pytest.importorskip("mypy")
    (project / "_helpers.py").write_text("def slug(text: str) -> str:\n    return text\n")
    (project / "job.py").write_text(f"""from _helpers import slug
{IMPORT} ToolError, answer, attach, call_llm, call_mcp_tool
async def main() -> str:
    try:
        rows = await call_mcp_tool("a", {{"b": 1}}, parse=True)
    except ToolError as error:
        answer(error.kind)
    call_llm([{{"role": "user", "content": rows}}], tools=["a", slug], stop_on=slug, schema={{"type": "string"}})
    call_llm("x", temperature=0)
    return slug(len(attach(b"x", "a/b")))
""")
    # Following the package's own imports would take a minute, most of it in openai and mcp.
    modules = ("job", "_helpers", "codexmcp.snippet", "codexmcp.core.errors", "codexmcp.sandbox.language.functions")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=skip", *(f"-m{each}" for each in modules)]
    environment = os.environ | {"MYPYPATH": str(Path(snippet.__file__).parents[1])}
    out = subprocess.run(command, capture_output=True, text=True, env=environment).stdout
    assert [line.partition(": error")[0] for line in out.splitlines() if ": error" in line] == ["job.py:9", "job.py:10"]
