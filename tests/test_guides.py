"""The guides, followed from start to end. Only the model is scripted."""

import json
import re
import shlex
import shutil
import site
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support.guides import Reader, blocks, shell
from support.model import call
from support.runtimes import last, offered

ROOT = Path(__file__).parents[1]
CONTAINER = "What the sandbox needs in a container"

RESEARCH = """
found = call_mcp_tool("files__search_files", {"pattern": %r, "path": "tickets", "ignore_case": True})
answer(%r + " comes up in " + " and ".join(match["path"] for match in found["matches"]) + ".")
"""


def team(request):
    """Plays every part by what it is sent, so that the order of concurrent requests does not matter."""
    system, text = request["messages"][0]["content"], last(request)
    if "Label this support ticket" in system:
        is_bug = "export" in text.lower()
        return json.dumps({"kind": "bug" if is_bug else "idea", "urgent": is_bug})
    if "Split this goal" in system:
        return json.dumps({"value": ["Which tickets mention export?", "Which tickets mention theme?"]})
    if "The tickets are in tickets/" in system:
        word = re.search(r"mention (\w+)", text)[1]
        return call("execute_mcp_snippet", code=RESEARCH % (word, word.title()))
    if "Write a short report" in system:
        assert offered(request) == [] and "execute_mcp_snippet" not in system
        assert "Export comes up in tickets/1.txt and tickets/3.txt.\nTheme comes up in tickets/2.txt." in text
        size = "1 GB" if "says 1 GB" in text else "1 MB"
        return f"Fix export first: it crashes (tickets/1.txt) and fails over {size} (tickets/3.txt)."
    assert "Check this report" in system and offered(request) == ["files__read_file"]
    if request["messages"][-1]["role"] == "user":
        return call("files__read_file", path="tickets/3.txt")
    assert "over 1 GB" in text
    is_wrong = "1 MB" in request["messages"][1]["content"]
    return json.dumps({"value": ["tickets/3.txt says 1 GB, not 1 MB."] if is_wrong else []})


def test_meta_agents(model):
    model.respond = team
    reader = Reader("guide-meta-agents.md")
    reader.follow()
    reader.follow("Ask a model for data")
    assert len(model.requests) == 3
    reader.follow("Hand a task to an agent")
    first_page = json.dumps(model.requests[-1])
    assert "files__read_file" in first_page and "files__write_file" not in first_page
    reader.follow("Combine a planner, workers and a critic")
    reader.follow("Do the same from Python")


def test_batches(model, project):
    model.respond = lambda request: json.dumps({"value": "bug" if "export" in last(request).lower() else "idea"})
    reader = Reader("guide-batches.md")
    reader.follow("Write the snippet for one row")
    reader.follow("Try it on the first row")
    assert not (project / "sorted").exists()
    reader.follow("Run every row")
    model.requests.clear()
    reader.follow("Mend the bad row and resume")
    assert [last(request) for request in model.requests] == ["Export fails for files over 1 GB."]
    written = sorted(str(path.relative_to(project / "sorted")) for path in project.glob("sorted/*/*"))
    assert written == ["bug/101.txt", "bug/103.txt", "idea/102.txt"]


@pytest.fixture
def digest(model):
    """A reader of the guide to CI, who has saved its job."""
    model.respond = "The venue still has to be booked."
    reader = Reader("guide-ci.md")
    reader.follow("Keep the job in the repository")
    return reader


def test_ci(digest, model, project, tmp_path, monkeypatch):
    digest.follow("Record a good run")
    checkout = shutil.copytree(project, tmp_path / "checkout", ignore=shutil.ignore_patterns("reports"))
    monkeypatch.chdir(checkout)
    monkeypatch.setenv("CODEXMCP_HOME", str(tmp_path / "fresh"))
    monkeypatch.delenv("CODEXMCP_MODEL")
    digest.follow("Test it in CI")
    assert len(model.requests) == 1
    digest.follow("Run it with nobody there")
    assert not (checkout / "reports").exists()


def build(dockerfile, root):
    """Carries out a Dockerfile under `root`. For its base image, it has a Python that sees our dependencies."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": root}))
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    image = {"ENV": {"PATH": f"{root}/bin:/usr/bin:/bin", "PYTHONPATH": ""}}
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}  # For this variable, pip reads 0 as "no isolation".
    for line in dockerfile.splitlines():
        instruction, rest = re.sub(r"(?<=[ =])/", f"{root}/", line).split(maxsplit=1)
        match instruction, rest.split():
            case "COPY", [*sources, target] if target.endswith("/"):
                Path(target).mkdir(exist_ok=True)
                for source in sources:
                    shutil.copy(ROOT / source, target)
            case "COPY", [source, target]:
                shutil.copytree(ROOT / source, target)
            case "RUN", _:
                done = shell(rest, **image["ENV"], **offline)
                assert done.returncode == 0, done.stdout
            case "ENV", pairs:
                image["ENV"] |= dict(pair.split("=") for pair in pairs)
            case _:
                assert instruction in ("FROM", "WORKDIR", "ENTRYPOINT")
                image[instruction] = rest
    return image


def test_the_commands_of_the_container(digest, project, tmp_path):
    dockerfile, script = blocks(digest.page, "Put it in a container")
    image = build(dockerfile.text, tmp_path)
    assert (tmp_path / "bin/codexmcp").exists()
    mounts = dict(re.findall(r'-v "(.*?):/(.*?)"', script.text))
    (tmp_path / mounts["$PWD"]).symlink_to(project)
    (state := tmp_path / mounts["$HOME/digest-state"]).mkdir()
    (project / "plan.md").write_text("TODO: book the venue\n")
    job = f'job() {{ cd {shlex.quote(image["WORKDIR"])}; {shlex.join(json.loads(image["ENTRYPOINT"]))} "$@"; }}'
    done = shell("\n".join([job, *re.findall(r"(?m)^job .*", script.text)]), **image["ENV"])
    assert done.returncode == 0, done.stdout
    assert (project / "reports/digest.txt").read_text() == "The venue still has to be booked."
    assert list(state.glob("codexmcp/runs/*.jsonl"))


# Runs a shell command under a seccomp profile that lacks Landlock's three calls, as an older container runtime's does.
WITHOUT_LANDLOCK = """
import errno, os, struct, sys
from codexmcp.sandbox.worker.linux import apply_seccomp
load, if_at_least, if_above, give = 0x20, 0x35, 0x25, 0x06
steps = [(load, 0, 0, 0), (if_at_least, 0, 2, 444), (if_above, 1, 0, 446)]
steps += [(give, 0, 0, 0x50000 | errno.EPERM), (give, 0, 0, 0x7FFF0000)]
apply_seccomp(b"".join(struct.pack("=HBBI", *step) for step in steps))
os.execvp("sh", ["sh", "-c", sys.argv[1]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="these are Linux's layers")
def test_the_check_of_the_sandbox_fails_only_where_a_layer_is_missing(model):
    def without_landlock(command):
        return shell(shlex.join([sys.executable, "-c", WITHOUT_LANDLOCK, command]))

    [check] = blocks("guide-ci.md", CONTAINER)
    Reader("guide-ci.md").do(check)
    done = without_landlock(check.text.splitlines()[0].removeprefix("$ "))
    assert (done.returncode, done.stdout) == (1, "")
    done = without_landlock("echo '6 * 7' | codexmcp run -")
    assert done.returncode == 0 and "42\n" in done.stdout and "layers here: landlock." in done.stdout
