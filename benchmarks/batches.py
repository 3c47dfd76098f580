"""`run --each` beside the other ways to make many runs, and its memory at ten times the size."""

import json
import sys
from pathlib import Path

from benchmarks import processes
from benchmarks.harness import CODEXMCP, codexmcp, command, expect, in_turns, output_of, timed
from benchmarks.memory import FLAT

SNIPPET = "async def main(n: int):\n    return await call_mcp_tool('s__double', dict(n=n), parse=True)"
API_LOOP = """
import sys
from codexmcp import CodexMCP

with CodexMCP() as api:
    print([api.run(sys.argv[1], {"n": n}).result for n in range(int(sys.argv[2]))])
"""


def batch_of(count):
    Path("job.py").write_text(SNIPPET)
    Path(rows := f"{count}.csv").write_text("n\n" + "".join(f"{n}\n" for n in range(count)))
    return [CODEXMCP, "run", "job.py", "--each", rows]


def speed(bench):
    report, count = bench.report, bench.items
    with bench.project():
        argv, doubles = batch_of(count), [2 * n for n in range(count)]
        expect(42, output_of([CODEXMCP, "run", "job.py", "n=21"]))  # Fills the catalog's cache.

        def results():
            return [json.loads(line)["result"] for line in output_of(argv).splitlines()]

        jobs = {
            "batch": lambda: timed(results, doubles) / count,
            "loop": lambda: command([sys.executable, "-c", API_LOOP, SNIPPET, str(count)], doubles) / count,
            "process": lambda: codexmcp("run", "job.py", "n=21", wanted=42),
        }
        batch, loop, process = in_turns(jobs, bench.rounds).values()
    rows = [
        ["`run --each`", report.time(batch), ""],
        ["The Python API, in a loop", report.time(loop), f"takes {report.at_most(batch / loop, 1.2)}"],
        ["A process for each", report.time(process), f"is faster by {report.at_least(process / batch, 30)}"],
    ]
    report.table(f"{count:,} items of one call", ["", "An item", "The batch"], rows)


def memory(bench):
    report, counts = bench.report, (bench.items, 10 * bench.items)
    with bench.project():
        small, large = (processes.peak(batch_of(count), f"{count:,} of {count:,} completed") for count in counts)
    row = [
        "Peak of host, parent and workers",
        report.size(small),
        report.size(large),
        report.at_most(large / small, FLAT),
    ]
    report.table("A batch's memory", ["", *(f"{count:,} items" for count in counts), "Growth"], [row])


def run(bench):
    speed(bench)
    if processes.CAN_MEASURE:
        memory(bench)
    else:
        bench.report.skip("a batch's memory", "it is read from Linux's /proc")
