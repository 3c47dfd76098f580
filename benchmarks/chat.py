"""A one-shot chat beside the rival agents. The model sends the job's code, then repeats its result."""

from benchmarks import contest
from benchmarks.harness import codexmcp
from benchmarks.scripts import execute, relay


def ours(bench, job):
    bench.model.respond = relay(execute(job.code()))
    return codexmcp("-a", "codex-mcp", "Do the job.", wanted=job.answer)


def run(bench):
    contest.hold(bench, "A one-shot chat", ours, {"pydantic-ai": 2, "fast-agent": 2, "smolagents": 1})
