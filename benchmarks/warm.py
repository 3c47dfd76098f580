"""A trivial snippet, run back to back through each door that stays open."""

import json
from functools import partial
from itertools import pairwise
from statistics import median

from benchmarks import doors
from benchmarks.harness import CODEXMCP, expect, in_turns, output_of, timed
from benchmarks.scripts import execute, take_steps
from codexmcp import CodexMCP

RUNS = 100
# A chat refuses to repeat a call, so each run differs.
SNIPPETS = {
    "No call": "return f'got {{2 * {n}}}.'",
    "One call": "doubled = await call_mcp_tool('s__double', dict(n={n}))\nreturn f'got {{doubled}}.'",
}


def runs_of(template):
    return [(template.format(n=n), f"got {2 * n}.") for n in range(RUNS)]


def back_to_back(run, runs):
    return median(timed(partial(run, code), answer) for code, answer in runs)


def in_chat(bench, runs):
    take_steps(bench.model, [*(execute(code) for code, _ in runs), "Done."])
    lines = output_of([CODEXMCP, "-a", "codex-mcp", "--json", "Go."]).splitlines()
    ended = [event for event in map(json.loads, lines) if event["type"] == "action_ended"]
    for event, (_, answer) in zip(ended, runs, strict=True):
        expect(answer, event["output"])
    return median(event["seconds"] for event in ended)


def in_terminal(bench, runs):
    requests = take_steps(bench.model, [*(execute(code) for code, _ in runs), "All done."])
    with doors.Terminal("-a", "codex-mcp") as terminal:
        terminal.say("Go.", "All done.")
    for request, (_, answer) in zip(bench.model.requests[1:], runs, strict=True):
        expect(answer, request["messages"][-1]["content"])
    return median(later - earlier for earlier, later in pairwise(requests))


def in_serve(door, bench, runs):
    with door() as client:
        return back_to_back(client.execute, runs)


def in_api(bench, runs):
    with CodexMCP() as api:
        return back_to_back(lambda code: api.run(code).result, runs)


DOORS = {
    "Chat, by its own events": in_chat,
    "`serve`": partial(in_serve, doors.serve),
    "`serve --http`": partial(in_serve, doors.serve_http),
    "Python API": in_api,
}


def run(bench):
    report, all_runs, rows = bench.report, [runs_of(template) for template in SNIPPETS.values()], []
    with bench.project(limits={"max_steps": RUNS + 1}):
        for name, door in DOORS.items():
            jobs = {"bare": bench.bare_start, **{at: partial(door, bench, runs) for at, runs in enumerate(all_runs)}}
            bare, *times = in_turns(jobs, bench.rounds).values()
            cells = (f"{report.time(each)}: {report.at_most(each / bare, 1)}" for each in times)
            rows.append([name, *cells, report.time(bare)])
        steps = [report.time(in_terminal(bench, runs)) for runs in all_runs]
        rows.append(["A whole step in a terminal, model request included", *steps, ""])
    report.table("A trivial snippet, back to back", [f"Median of {RUNS}", *SNIPPETS, "Bare Python start"], rows)
