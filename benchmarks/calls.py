"""Calls in parallel, and what a write's durable journal entry costs."""

import math
import os
from functools import partial
from pathlib import Path

from benchmarks import jobs
from benchmarks.harness import in_turns, timed
from codexmcp import CodexMCP
from codexmcp.config.settings import Limits

PARALLEL, NAP_MS, WRITES = 200, 50, 250
NAPS = f"""\
import asyncio
naps = await asyncio.gather(*(call_mcp_tool("s__nap", dict(n={NAP_MS})) for _ in range({PARALLEL})))
return f"slept {{sum(map(int, naps))}}."
"""


def append_durably():
    with Path("appended").open("ab", buffering=0) as file:
        for _ in range(WRITES):
            file.write(b"x" * 200)
            os.fsync(file.fileno())


def run(bench):
    report, slots = bench.report, Limits().concurrency
    # The rate limit would make writes wait a minute, as it is meant to.
    with bench.project(allow=["s__record"], limits={"rate_calls": 10**6}), CodexMCP() as api:

        def snippet(code, answer):
            return partial(timed, lambda: api.run(code, check=True).result, answer)

        reads, writes = jobs.in_sequence(WRITES), jobs.in_sequence(WRITES, "record")
        work = {
            "naps": snippet(NAPS, f"slept {PARALLEL * NAP_MS}."),
            "A read": snippet(reads.code(), reads.answer),
            "A write, journalled durably first": snippet(writes.code(), writes.answer),
            "This disk's append and `fsync`": partial(timed, append_durably),
        }
        api.call_tool("s__double", {"n": 1})
        times = in_turns(work, bench.rounds)
    naps, least = times.pop("naps"), math.ceil(PARALLEL / slots) * NAP_MS / 1000
    row = [report.time(naps), report.time(least), report.at_most(naps / least, 1.3)]
    report.table(f"{PARALLEL} parallel calls of {NAP_MS} ms", ["Time", f"Least with {slots} at once", "Ratio"], [row])
    rows = [[name, report.time(seconds / WRITES)] for name, seconds in times.items()]
    report.table("Reads and durable writes", [f"{WRITES} in sequence", "Each"], rows)
