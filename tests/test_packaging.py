import subprocess
import sys
import zipfile
from pathlib import Path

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
