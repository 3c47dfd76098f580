"""The same three jobs for codexmcp and its rivals, as whole processes."""

from functools import partial

from benchmarks import jobs, rivals
from benchmarks.harness import in_turns


def hold(bench, title, ours, targets, unranked=None):
    """`targets` says how many times faster than each rival we mean to be."""
    report, present = bench.report, rivals.installed(bench, *targets)
    runners = {"codexmcp": ours, **(unranked or {}), **{name: rivals.RUNNERS[name] for name in present}}
    work = jobs.side_by_side()
    with bench.project():
        for runner in runners.values():  # Everybody's bytecode and files get cached.
            runner(bench, work["one call"])
        times = [
            in_turns({name: partial(runner, bench, job) for name, runner in runners.items()}, bench.rounds)
            for job in work.values()
        ]

    def first_run(job):
        with bench.project():
            return ours(bench, job)

    cold = in_turns({name: partial(first_run, job) for name, job in work.items()}, bench.rounds)
    rows = [[name, *(report.time(each[name]) for each in times)] for name in runners]
    rows.insert(1, ["codexmcp, first run in an empty home", *map(report.time, cold.values())])
    for name in present:
        ratios = (each[name] / each["codexmcp"] for each in times)
        rows.append([f"faster than {name}", *(report.at_least(ratio, targets[name]) for ratio in ratios)])
    report.table(title, ["Whole process", *work], rows)
