"""A long text is stored once, however often it is read, and comes back whole."""

import os
from pathlib import Path

import pytest
from support.runtimes import Rig

pytestmark = pytest.mark.anyio
SECRET = "sk-live-0123456789abcdef"
LOG = f"é {SECRET}\n" + "a line of the log\n" * 100_000
READ = "log = call_mcp_tool('files__read_file', {'path': 'big.log'})['text']\n"
COPY = READ + "call_mcp_tool('files__write_file', {'path': 'copy.log', 'content': log})"


@pytest.fixture(autouse=True)
def log(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    Path("big.log").write_text(LOG)


async def test_runs_share_one_sealed_copy_until_the_last_is_pruned(home):
    async with Rig(no_confirmations=True) as rig:
        runs = [(await rig.run(code)).run for code in (READ + "log", COPY, READ + "log")]
        files = {path.stat().st_ino: path.read_bytes() for path in (home / "runs").iterdir()}
        assert len(LOG) < sum(map(len, files.values())) < 1.1 * len(LOG)
        assert not any(SECRET.encode() in data for data in files.values())
        for run in runs[:2]:
            os.utime(home / "runs" / f"{run}.jsonl", (0, 0))
        rig.journals.prune()
        assert {path.name[:11] for path in (home / "runs").glob("r*")} == {runs[2]}
        assert await rig.value(f"result_of({runs[2]!r})") == LOG


async def test_a_resume_gets_it_back_or_says_that_it_is_damaged(home):
    async with Rig(no_confirmations=True) as rig:
        first, second = [await rig.run(f"{COPY}\n1 / 0") for _ in range(2)]
        resumed = await rig.run(f"{COPY}\nlog", resume=first.run)
        assert ([call["outcome"] for call in resumed.calls], resumed.result) == (["replayed", "replayed"], LOG)
        [text] = (home / "runs").glob(f"{second.run}.*.text")
        text.write_bytes(text.read_bytes().replace(b"log", b"bog"))
        assert f"{text} is damaged" in (await rig.run(None, resume=second.run)).error
        assert await rig.value(f"result_of({(await rig.run(READ + 'log')).run!r})") == LOG


async def test_rows_are_stored_once_too(home):
    rows = [{"id": number, "key": SECRET} for number in range(40_000)]
    code = "def main(rows):\n    return {'rows': rows}"
    async with Rig() as rig:
        runs = [(await rig.run(code, args={"rows": rows})).run for _ in range(3)]
        files = {path.stat().st_ino: path.read_bytes() for path in (home / "runs").iterdir()}
        assert sum(len(data) > 100_000 for data in files.values()) == 1
        assert not any(SECRET.encode() in data for data in files.values())
        assert await rig.value(f"result_of({runs[2]!r})") == {"rows": rows}
