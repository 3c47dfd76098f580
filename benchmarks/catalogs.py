"""The public catalogs and searches. The tests run this file too, so it imports nothing of its neighbours."""

import json
from statistics import mean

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
