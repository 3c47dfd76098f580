"""The examples in the manual run as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import codexmcp
from support.guides import Reader, blocks, snippet_in
from support.model import call
from support.pages import examples
from support.runtimes import last

from codexmcp.config.load import load_settings

ROOT = Path(__file__).parents[1]


def shell(script):
    path = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"]))
    options = {"env": {**os.environ, "PATH": path}, "input": "", "capture_output": True, "text": True}
    done = subprocess.run(["sh", "-ec", script], **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
    assert page.name == "README.md" or f"docs/{page.name}" in (ROOT / "README.md").read_text()


def test_readme(home, project):
    applications = "Library/Application Support" if sys.platform == "darwin" else ".config"
    (theirs := home.parent / applications / "Claude").mkdir(parents=True)
    files = f'{{"command": "codexmcp", "args": ["serve-files", "{project}"]}}'
    (theirs / "claude_desktop_config.json").write_text(f'{{"mcpServers": {{"other": {files}}}}}')
    (project / "a.md").write_text("colour")
    assert "1 call was not made" in shell(examples("../README.md", "sh")[-1]).stderr
    assert "other" in codexmcp("servers", "list").out


def test_the_first_example_of_the_readme_takes_one_request(model, project):
    (project / "ideas.md").write_text("TODO\n")
    (project / "plan.md").write_text("TODO\nTODO\n")
    [example] = [block for block in blocks("../README.md") if block.language == "console"]
    model.script(call("execute_mcp_snippet", code=snippet_in(example.text)))
    Reader("../README.md").do(example)
    assert len(model.requests) == 1


def test_snippets(model, project):
    count, total, helper, importer, typed = examples("snippets.md", "python")
    (project / "count.py").write_text(count)
    assert f'{{"count.py": {len(count.splitlines())}}}' in shell(examples("snippets.md", "sh")[0]).stdout
    model.script(call("total", numbers=[17.5, 24.5]))
    assert codexmcp("run", "-", input=total).json == 42
    (project / "snippets").mkdir()
    (project / "snippets/_helpers.py").write_text(helper)
    codexmcp("trust")
    assert codexmcp("run", "-", input=importer).out == "quarterly-report-2026\n"
    assert codexmcp("run", "-", input=typed).out == "tool\n"


def test_runs(project):
    (project / "a.md").write_text("colour")
    assert "+ color\n" in shell(examples("runs.md", "sh")[0]).stderr
    assert (project / "a.md").read_text() == "colour"
    (project / "a.csv").write_text("")
    (project / "nightly.py").write_text(examples("runs.md", "python")[0])
    assert [codexmcp("run", "nightly.py").out for _ in range(2)] == ["New: a.csv\n", ""]


def test_agents(model, home):
    assert "Reads files." in shell(examples("agents.md", "sh")[0]).stdout
    for name, language in (("agents/mine.jsonc", "jsonc"), ("prompts/explain.md", "markdown")):
        (home / name).parent.mkdir()
        (home / name).write_text(examples("agents.md", language)[0])
    assert "write_file" not in codexmcp("tools", "list", "-a", "mine").out
    model.script("Done.")
    codexmcp("p", "explain", "a.py", "a child")
    assert last(model.requests[0]) == "Explain a.py to a child."


@pytest.mark.parametrize(("page", "language"), [("configuration.md", "jsonc"), ("models.md", "json")])
def test_configs_load_without_a_warning(page, language, project, monkeypatch):
    for example in examples(page, language):
        for variable in re.findall(r"\$\{([A-Z_]+)", example):
            monkeypatch.setenv(variable, "some-value")
        (project / "example.json").write_text(example)
        assert load_settings(config=project / "example.json").warnings == ()


def test_snippet_language(project):
    for name in "ab":
        (project / f"{name}.md").write_text(name)
    code = examples("snippet-language.md")[0] + '[page["text"] for page in pages]'
    assert codexmcp("run", "-", input=code).json == ["a", "b"]


def test_the_architecture_names_real_files():
    paths = re.findall(r"`([a-z_]+(?:/[a-z_/]*|/[a-z_/]+\.py|\.py))`", (ROOT / "docs/architecture.md").read_text())
    assert (
        paths and [path for path in paths if not any((top / path).exists() for top in (ROOT / "codexmcp", ROOT))] == []
    )
