"""How much ordinary Python the sandbox runs, how fast, and what a run and a call cost.

    python benchmarks/language.py [PROGRAMS.jsonl]

Each line of the file is {"id": ..., "code": ...}: a program that checks itself and passes on CPython.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from codexmcp.config.settings import Limits
from codexmcp.errors import CodexError
from codexmcp.sandbox.host import Sandbox
from codexmcp.sandbox.program import prepare

ROUNDS = 7
ROWS = """
import collections, dataclasses, json, re, time
rows = [
    {"id": n, "team": f"team-{n % 97}", "score": n * 7919 % 1000, "note": f"User {n} wrote to a{n % 50}@example.com"}
    for n in range(100_000)
]
"""
JOBS = {
    "group and sort": """
def job():
    teams = collections.defaultdict(list)
    for row in rows:
        teams[row["team"]].append(row["score"])
    best = sorted(rows, key=lambda row: (-row["score"], row["id"]))[:10]
    return [sorted((team, sum(scores)) for team, scores in teams.items())[:3], best[0]]
""",
    "text and regex": """
def job():
    counts, template = {}, "{}:{:>4}"
    for row in rows:
        for word in row["note"].lower().split():
            counts[word] = counts.get(word, 0) + 1
        counts[re.search(r"\\w+@", row["note"]).group()] = template.format(row["team"], row["score"])
    return len(counts)
""",
    "JSON round trip": """
def job():
    return len(json.loads(json.dumps([{**row, "high": row["score"] > 500} for row in rows])))
""",
    "dataclasses": """
@dataclasses.dataclass
class Row:
    id: int
    team: str
    score: int
    note: str

    @property
    def weight(self):
        return self.score * len(self.note)

def job():
    return sum(row.weight for row in [Row(**row) for row in rows] if row.team.endswith("7") or row.id % 2)
""",
    "private attributes": """
class Tally:
    def __init__(self):
        self._count, self._totals = 0, {}

    def add(self, row):
        self._count += 1
        self._totals[row["team"]] = self._totals.get(row["team"], 0) + row["score"]

def job():
    tally = Tally()
    for row in rows * 3:
        tally.add(row)
    return tally._count
""",
}
TIMED = """
started = time.process_time()
answer = job()
print(json.dumps([time.process_time() - started, answer]))
"""


async def echo(request):
    return request.arguments["arguments"]


async def printed_by(sandbox, code):
    printed = []
    await sandbox.run(prepare(code), {}, echo, printed.append)
    return "".join(printed)


async def pass_rate(sandbox, path):
    programs = [json.loads(line) for line in path.read_text("utf-8").splitlines()]
    passed = 0
    for entry in programs:
        try:
            if undefined := prepare(entry["code"]).undefined:
                raise CodexError(f"undefined: {undefined}")
            await printed_by(sandbox, entry["code"])
            passed += 1
        except CodexError as error:
            print(f"  {entry['id']}: {str(error).splitlines()[-1][:100]}")
    print(f"{passed} of {len(programs)} programs pass ({passed / len(programs):.2%})")


async def wrangling(sandbox):
    for name, job in JOBS.items():
        code, plain, confined = ROWS + job + TIMED, [], []
        for _ in range(ROUNDS):
            plain.append(json.loads(subprocess.check_output([sys.executable, "-I", "-c", code])))
            confined.append(json.loads(await printed_by(sandbox, code)))
            if plain[-1][1] != confined[-1][1]:
                sys.exit(f"{name}: the answers differ")
        ours, theirs = min(seconds for seconds, _ in confined), min(seconds for seconds, _ in plain)
        print(f"{name:20} {ours / theirs:.2f}x CPython ({ours * 1000:.0f} ms of CPU against {theirs * 1000:.0f})")


async def median_seconds(sandbox, code, rounds):
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        await printed_by(sandbox, code)
        times.append(time.perf_counter() - started)
    return statistics.median(times)


async def overheads(sandbox):
    starts = []
    for _ in range(20):
        started = time.perf_counter()
        subprocess.run([sys.executable, "-I", "-S", "-c", ""], check=True)
        starts.append(time.perf_counter() - started)
    print(f"{'bare Python start':20} {statistics.median(starts) * 1000:.1f} ms")
    for style, word in (("blocking", ""), ("awaited", "await ")):
        run = await median_seconds(sandbox, f"{word}call_mcp_tool('echo')", 200)
        calls = await median_seconds(sandbox, f"for n in range(3000): {word}call_mcp_tool('echo', dict(n=n))", ROUNDS)
        print(f"{style:20} {run * 1000:.1f} ms a run, {(calls - run) / 3000 * 1e6:.0f} µs a call")


async def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("programs", type=Path, nargs="?")
    programs = parser.parse_args().programs
    sandbox = Sandbox(Limits())
    try:
        await overheads(sandbox)
        await wrangling(sandbox)
        if programs:
            await pass_rate(sandbox, programs)
    finally:
        await sandbox.aclose()


if __name__ == "__main__":
    asyncio.run(main())
