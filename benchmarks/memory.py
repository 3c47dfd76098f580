"""A 50 MB result, and a thousand runs in one `serve`."""

import time
from pathlib import Path

from benchmarks import doors, jobs, processes
from benchmarks.harness import CODEXMCP, expect
from benchmarks.server import rows_as_json

SIZE, ROWS, RUNS = 50_000_000, 1_165_000, 1000
FLAT = 1.05


def large_results(bench):
    report, rows, rows_size = bench.report, [], len(rows_as_json(ROWS))
    cases = {
        "Text, measured by the snippet": (f"len(call_mcp_tool('s__blob', dict(n={SIZE})))", SIZE, SIZE),
        "Text, returned and printed": (f"call_mcp_tool('s__blob', dict(n={SIZE})) + '!'", "x!", SIZE),
        f"{ROWS:,} structured rows": (f"len(call_mcp_tool('s__table', dict(n={ROWS}))['rows'])", ROWS, rows_size),
    }
    with bench.project():

        def peak(code, answer):
            Path("job.py").write_text(code)
            return processes.peak([CODEXMCP, "run", "job.py"], answer)

        rows.append(["One small result", report.size(peak("call_mcp_tool('s__double', dict(n=21))", 42)), ""])
        for name, (code, answer, size) in cases.items():
            most = peak(code, answer)
            rows.append([name, report.size(most), report.at_most(most / size, 6)])
    report.table("A 50 MB result", ["`codexmcp run`", "Peak of host, parent and workers", "Against its size"], rows)


def many_runs(bench):
    report, job, samples = bench.report, jobs.in_sequence(3), []
    with bench.project(), doors.serve() as client:
        for runs in (RUNS // 10, RUNS):
            for number in range(runs):
                expect(job.answer, client.execute(f"{job.code()}  # {runs} {number}"))
            time.sleep(0.2)  # For the last worker to go, and the next to get ready.
            samples.append((processes.resident(client.pid), processes.descriptors(client.pid)))
    (memory, opened), (later_memory, later_opened) = samples
    rows = [
        ["Memory", report.size(memory), report.size(later_memory), report.at_most(later_memory / memory, FLAT)],
        ["Descriptors", opened, later_opened, report.at_most(later_opened / opened, 1)],
    ]
    report.table("Many runs in one `serve`", ["", f"After {RUNS // 10}", f"After {RUNS:,} more", "Growth"], rows)


def run(bench):
    if not processes.CAN_MEASURE:
        bench.report.skip("memory", "it is read from Linux's /proc")
        return
    large_results(bench)
    many_runs(bench)
