"""`codexmcp run` beside the rivals that run a snippet with no model."""

from benchmarks import contest, rivals
from benchmarks.harness import codexmcp


def ours(bench, job):
    return codexmcp("run", "-", stdin=job.code(), wanted=job.answer)


def run(bench):
    floor = {"bare SDK, no sandbox": rivals.bare_sdk}
    contest.hold(bench, "A snippet with no model", ours, {"fastmcp": 2, "toolplane": 2}, floor)
