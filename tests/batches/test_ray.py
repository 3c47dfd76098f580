"""Batches on a real cluster. Ray probes an outside address, so it only runs where there is nothing but loopback."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ray_cluster
from support.batches import WRITE, column, each, items, only_batch, started, until
from support.command import COMMAND, codexmcp

pytestmark = [pytest.mark.ray, pytest.mark.timeout(600)]
ALLOW = "--allow", "ledger__write"
SECRET = "hunter2-hunter2"
AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]
ISOLATED = ["unshare", "--net", *AS_ROOT, "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


@pytest.fixture(scope="module")
def ray_folder():
    """Ray's own, with a path that is short enough for its sockets."""
    if not find_spec("ray"):
        pytest.skip("the ray extra is not installed")
    only_loopback = "import socket; assert [name for _, name in socket.if_nameindex()] == ['lo']"
    with suppress(OSError), tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        if not subprocess.run([*ISOLATED, sys.executable, "-c", only_loopback]).returncode:
            yield Path(folder)
            return
    pytest.skip("no network namespace with only loopback can be made here")


@pytest.fixture(autouse=True)
def quiet_ray(ray_folder, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(ray_folder))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")


@dataclass
class Cluster:
    command: list[str]
    """codexmcp, in the cluster's namespace."""
    address: str

    def start(self, *words):
        return started(*words, "--ray", self.address, command=self.command)

    def run(self, *words, code=0):
        with self.start(*words) as process:
            out, err = process.communicate()
        assert process.returncode == code, err
        return out, err


@pytest.fixture(scope="module")
def cluster(ray_folder):
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH") if name in os.environ}
    environment |= {"HOME": str(ray_folder), "RAY_TMPDIR": str(ray_folder), "RAY_USAGE_STATS_ENABLED": "0"}
    environment |= {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "CODEXMCP_SEARCH_MODEL": "false"}
    argv, pipes = (
        [*ISOLATED, sys.executable, ray_cluster.__file__],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    with subprocess.Popen(argv, env=environment, cwd=ray_folder, text=True, **pipes) as nodes:
        address = nodes.stdout.readline().strip()
        assert address
        enter = [
            "nsenter",
            f"--target={nodes.pid}",
            "--net",
            *(["--user", "--preserve-credentials"] if AS_ROOT else []),
        ]
        yield Cluster([*enter, "env", "RAY_AUTH_MODE=disabled", *COMMAND], address)


def holder_of(journal):
    """The id of the process that has it open."""
    for descriptors in Path("/proc").glob("[0-9]*/fd"):
        with suppress(OSError):
            if any(link.readlink() == journal for link in descriptors.iterdir()):
                return int(descriptors.parent.name)
    return None


def files_with_secret(*folders):
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert any("worker" in path.name for path in files)
    return [path for path in files if SECRET.encode() in path.read_bytes()]


def test_no_write_is_repeated_when_a_worker_and_then_the_driver_is_killed(cluster, ledger, home, ray_folder):
    ledger.configure({"env": {"API_TOKEN": SECRET}})
    code = """
async def main(line, waits=False):
    await call_mcp_tool("ledger__write", {"line": line})
    if waits:
        await call_mcp_tool("ledger__write", {"line": "in doubt " + line, "pause": 100})
    return await call_mcp_tool("ledger__token")
"""
    rows = {"line": "a", "waits": True}, {"line": "b", "waits": True}, {"line": "c", "waits": True}, SECRET
    with cluster.start(*each(*rows, code=code), *ALLOW) as driver:
        until(lambda: {"in doubt a", "in doubt b"} <= set(ledger.lines))
        first, second = map(holder_of, sorted(home.glob("runs/b*/r*-*.jsonl")))
        assert first != second
        os.kill(first, signal.SIGKILL)
        assert "--skip 2" in json.loads(driver.stdout.readline())["error"]  # Another worker has resumed it.
        until(lambda: "in doubt c" in ledger.lines)
        driver.kill()
    until(lambda: not any(map(holder_of, home.glob("runs/b*/r*-*.jsonl"))))
    out, _ = cluster.run("run", "--resume", only_batch(home), *ALLOW, code=4)
    assert column(out, "status") == ["declined"] * 3 + ["completed"] and items(out)[-1]["result"] == SECRET
    assert sorted(ledger.lines) == ["a", "b", "c", SECRET, "in doubt a", "in doubt b", "in doubt c"]
    assert not files_with_secret(ray_folder, home / "runs")


def test_the_rate_of_writes_is_the_whole_batchs_and_ctrl_c_ends_it(cluster, ledger, home):
    ledger.configure(limits={"rate_calls": 1, "rate_seconds": 3600})
    # Both workers have an item before either writes.
    wait = "    while 'go' not in await call_mcp_tool('ledger__read'): pass\n    return"
    with cluster.start(*each("a", "b", code=WRITE.replace("    return", wait)), *ALLOW) as driver:
        until(lambda: len(set(map(holder_of, home.glob("runs/b*/r*-*.jsonl"))) - {None}) == 2)
        ledger.path.write_text("go\n")
        until(lambda: len(ledger.lines) > 1)
        driver.send_signal(signal.SIGINT)
        _, err = driver.communicate()
    assert driver.returncode == 130 and "1 of 2 completed, 1 left" in err and len(ledger.lines) == 2


def test_a_cap_is_the_whole_batchs(configure):
    configure(mcpServers={}, llm={"prices": {"*": {"input": 100, "cached": 50, "output": 200}}})
    # The model has to be inside the namespace too.
    beside_model = f"""
import os, subprocess, sys
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from support.model import ScriptedModel
with ScriptedModel() as model:
    model.respond = "Hi"
    code = subprocess.call(sys.argv[1:], env=os.environ | {{"OPENAI_BASE_URL": model.url}})
print(f"The model had {{len(model.requests)}}.", file=sys.stderr)
sys.exit(code)
"""
    words = *each(*"abcdefghijkl", code="def main(line):\n    return call_llm(line)"), "--limit", "max_cost=0.05"
    command = [*ISOLATED, sys.executable, "-c", beside_model, *COMMAND]
    with started(*words, "--jobs", "2", "--ray", "local", command=command) as process:
        out, err = process.communicate()
    made = column(out, "status").count("completed")
    assert process.returncode == 3 and made in (5, 6), err
    assert f"{made} requests · $0.0{made}0" in err and f"The model had {made}." in err


def test_a_node_with_another_definition_runs_nothing(cluster, ledger, monkeypatch):
    ledger.configure({"env": {"REALM": "${REALM:-staging}"}})
    monkeypatch.setenv("REALM", "production")
    out, err = cluster.run(*each("a"), *ALLOW, code=2)
    assert "definition of server 'ledger' is not the one" in err and not out and not ledger.lines


def test_a_node_that_lacks_a_helpers_secret_runs_nothing(cluster, ledger, project, monkeypatch):
    monkeypatch.setenv("DRIVER_TOKEN", secret := "only-where-the-batch-began-123")
    (project / "snippets").mkdir()
    (project / "snippets/_keys.py").write_text(f"KEY = {secret!r}")
    codexmcp("trust")
    code = "from _keys import KEY\n" + WRITE.replace('"line": line', '"line": KEY')
    out, err = cluster.run(*each("a", code=code), *ALLOW, code=2)
    assert "a secret that is not configured here" in err and not out and not ledger.lines


def test_a_node_that_does_not_see_the_batchs_lock_refuses_to_work(home):
    (home / "runs").mkdir(parents=True)
    (home / "runs" / "b0123456789.jsonl").touch()  # As a copy of the home folder would have it.
    code = f"""
import asyncio, pathlib
from codexmcp.cluster.worker import Setup, Worker
print(asyncio.run(Worker(Setup("b0123456789", pathlib.Path({str(home)!r}), None, {{}}, False, {{}}, 1), None).start()))
"""
    assert "is not shared" in subprocess.check_output([*ISOLATED, sys.executable, "-c", code], text=True)


def test_a_local_cluster_has_a_token_and_needs_consent_ahead(ledger, home, ray_folder, monkeypatch):
    monkeypatch.setenv("API_TOKEN", SECRET)
    ledger.configure({"env": {"API_TOKEN": "${API_TOKEN}"}})
    code = WRITE.replace("    return", "    if line == 'a':\n        return line\n    return")
    with started(*each("a", "b", code=code), "--jobs", "1", "--ray", "local", command=[*ISOLATED, *COMMAND]) as process:
        out, err = process.communicate()
    assert process.returncode == 4 and column(out, "status") == ["completed", "declined"], err
    assert "--allow ledger__write" in err and not ledger.lines
    assert (home.parent / ".ray" / "auth_token").exists() and not files_with_secret(ray_folder)
