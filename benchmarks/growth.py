"""Whole commands at a usual size and at ten times that. A case fills a project, and gives a command and its answer."""

from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import jobs, processes, stock
from benchmarks.harness import CODEXMCP, command


def tools(bench, configure, count):
    configure(stock.tools(count, servers=4))
    return ["tools", "search", "invoice"], "find_invoice"


def servers(bench, configure, count, *flags):
    configure(stock.tools(count * 8, servers=count))
    return ["tools", "list", *flags], "find_invoice"


def snippets(bench, configure, count):
    stock.snippets(count)
    return ["run", "job1"], "total 2."


def messages(bench, configure, count):
    return ["-c", str(stock.chat(bench.model, count)), "And this."], "Noted."


def calls(bench, configure, count):
    job = jobs.in_sequence(count)
    Path("job.py").write_text(job.code())
    return ["run", "job.py"], job.answer


def journals(bench, configure, count):
    stock.journals(count)
    return ["runs", "list"], "completed"


CASES = {
    "Tools: `tools search`": (tools, 1000),
    "Servers, cached: `tools list`": (servers, 20),
    "Servers, all started: `tools list --refresh`": (lambda *given: servers(*given, "--refresh"), 10),
    "Stored snippets: `run NAME`": (snippets, 200),
    "Messages in a chat: one more turn": (messages, 200),
    "Calls in a run": (calls, 1000),
    "Journals on disk: `runs list`": (journals, 1000),
}


def measure(bench, case, count):
    with bench.project() as configure:
        arguments, answer = case(bench, configure, count)
        once = partial(command, [CODEXMCP, *arguments], answer)
        once()
        seconds = median(once() for _ in range(bench.rounds))
        return seconds, processes.peak([CODEXMCP, *arguments], answer) if processes.CAN_MEASURE else None


def run(bench):
    report, rows = bench.report, []
    for name, (case, usual) in CASES.items():
        (seconds, memory), (more_seconds, more_memory) = (measure(bench, case, size) for size in (usual, 10 * usual))
        row = [name, f"{usual:,} → {10 * usual:,}", f"{report.time(seconds)} → {report.time(more_seconds)}"]
        row.append(report.at_most(more_seconds / seconds, 10))
        if memory:
            row += [f"{report.size(memory)} → {report.size(more_memory)}", report.at_most(more_memory / memory, 10)]
        rows.append(row)
    columns = ["What grows", "Size", "Time", "Growth", "Peak memory", "Growth"]
    report.table("Ten times the size", columns[: len(rows[0])], rows)
