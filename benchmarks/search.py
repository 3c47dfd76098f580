"""Measures tool search: python benchmarks/search.py DATA

DATA is a folder that holds catalog-527.json, catalog-3371.json and searches.jsonl.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, median
from timeit import repeat

from codexmcp.servers.search import Index
from codexmcp.servers.signature import signature
from codexmcp.servers.tool import Tool


def load_catalog(path):
    return [
        Tool(
            f"{server}__{tool['name']}",
            server,
            tool["name"],
            tool.get("description") or "",
            tool["inputSchema"],
            tool.get("outputSchema"),
        )
        for server, tools in json.loads(path.read_bytes()).items()
        for tool in tools
    ]


def load_searches(folder):
    return [json.loads(line) for line in (folder / "searches.jsonl").read_bytes().splitlines()]


def recall_at_5(index, searches):
    """The share of each search's groups that have a member among the first five results, averaged."""
    shares = []
    for search in searches:
        first = {tool.name for tool in index.search(search["query"])[:5]}
        shares.append(mean(not first.isdisjoint(group) for group in search["groups"]))
    return mean(shares)


def milliseconds(job):
    return 1000 * median(repeat(job, number=1, repeat=5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    folder = parser.parse_args().data
    searches = load_searches(folder)
    small, large = load_catalog(folder / "catalog-527.json"), load_catalog(folder / "catalog-3371.json")
    tenfold = [replace(tool, name=f"{tool.name}{copy}") for copy in range(10) for tool in large]

    print(f"recall@5 of {len(searches)} searches over {len(small)} tools: {recall_at_5(Index(small), searches):.3f}")
    print(f"bare Python start: {milliseconds(partial(subprocess.run, [sys.executable, '-I', '-S', '-c', ''])):.1f} ms")
    for tools in (small, large, tenfold):
        index = Index(tools)
        times = [milliseconds(partial(index.search, search["query"])) for search in searches]
        print(
            f"{len(tools):>6,} tools: build {milliseconds(partial(Index, tools)):.0f} ms, "
            f"search {median(times):.2f} ms (slowest {max(times):.2f})"
        )
    print(f"one signature: {milliseconds(lambda: [signature(tool) for tool in large]) / len(large):.3f} ms")


if __name__ == "__main__":
    main()
