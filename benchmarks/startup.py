"""Commands that need no server, and the chat's first moments with a server that is slow to start."""

import sys
import time
from functools import partial

from benchmarks.doors import Terminal
from benchmarks.harness import codexmcp, command, in_turns, server
from benchmarks.scripts import take_steps

SLOW_SECONDS = 5
# Each command, a word of its output, and the most that it may cost in imports of click.
COMMANDS = {
    "--help": ("Usage", 1.5),
    "snippets list": ("find-todos", 5),
    "agents list": ("codex-mcp", 5),
    "servers list": ("server.py", 5),
    "runs list": ("completed", 5),
    "prompts": ("review", 5),
    "tools list": ("s__double", 5),
    "tools search double": ("s__double", 5),
}


def listings(bench):
    report, floor = bench.report, "import click"
    jobs = {floor: partial(command, [sys.executable, "-c", floor])}
    jobs |= {line: partial(codexmcp, *line.split(), wanted=word) for line, (word, _) in COMMANDS.items()}
    with bench.project():
        codexmcp("run", "-", stdin="call_mcp_tool('s__double', {'n': 1})")  # Leaves a journal and a cached catalog.
        times = in_turns(jobs, 3 * bench.rounds)
    rows = [[f'`python -c "{floor}"`', report.time(times[floor]), ""]]
    for line, (_, most) in COMMANDS.items():
        rows.append([f"`{line}`", report.time(times[line]), report.at_most(times[line] / times[floor], most)])
    report.table("Commands that start no server", ["Command", "Time", "Against importing click"], rows)


def first_moment(bench, entry, *, of_request):
    with bench.project({"s": entry}):
        requests = take_steps(bench.model, ["Hello."] if of_request else [])
        started = time.perf_counter()
        with Terminal("-a", "codex-mcp") as terminal:
            if not of_request:
                return time.perf_counter() - started
            terminal.say("Hi", "Hello.")
        return requests[0] - started


def chat(bench):
    report, rows = bench.report, []
    for moment, of_request in (("The prompt appears", False), ("The first model request arrives", True)):
        entries = {"quick": server(), "slow": server("late", SLOW_SECONDS)}
        jobs = {name: partial(first_moment, bench, entry, of_request=of_request) for name, entry in entries.items()}
        times = in_turns(jobs, bench.rounds)
        rows.append([moment, *map(report.time, times.values()), report.verdict(times["slow"] < SLOW_SECONDS)])
    columns = ["From launch, in an empty home", "Quick server", f"Server that takes {SLOW_SECONDS} s", "No waiting"]
    report.table("The chat's start", columns, rows)


def run(bench):
    listings(bench)
    chat(bench)
