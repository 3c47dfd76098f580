import ast
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def test_the_wheel_runs_outside_the_checkout(tmp_path, project):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    (project / "notes.txt").write_text("TODO")
    code = f"import sys; sys.path.insert(0, {str(tmp_path / 'site')!r})\n"
    code += "import codexmcp.cli.main as cli; print(cli.__file__, flush=True); cli.main()"

    def run(*words):
        return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True, check=True).stdout

    where, report, *_ = run("run", "workspace-report").splitlines()
    assert where.startswith(str(tmp_path)) and report == "1 files, 4 B, 1 TODO or FIXME notes"
    assert "example" in run("agents", "list") and "review" in run("prompts")


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = project["dependencies"] + extras["llm"] + extras["ray"] + extras["search"]
    declared = {canonicalize_name(Requirement(line).name) for line in requirements}
    nodes = [node for path in (ROOT / "codexmcp").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    libraries = {module.partition(".")[0] for module in modules} - {"codexmcp", *sys.stdlib_module_names}
    owners = packages_distributions()
    assert "mcp" in libraries
    assert {
        name for name in libraries if declared.isdisjoint(map(canonicalize_name, owners.get(name, [name])))
    } == set()
