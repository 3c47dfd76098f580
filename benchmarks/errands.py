"""Five realistic jobs for the tools of the 527-tool catalog. The prompts, queries and canned results are invented."""

import json
from dataclasses import dataclass

from benchmarks.server import text


@dataclass(frozen=True)
class Errand:
    prompt: str
    queries: list[str]
    """Searches, made in one reply, that must surface every tool of `steps`."""
    code: str
    steps: list[list[tuple[str, dict]]]
    """The same calls made directly: as few replies as their dependencies allow."""
    answer: str


_STORIES = [
    {"id": n, "title": f"Story {n} about {'Python' if n % 6 == 0 else 'hardware'}", "score": 900 - 17 * n, "by": "ann"}
    for n in range(30)
]
_PRICES = {f"2026-{month:02}-{day:02}": 180 + month * 3 + day % 7 for month in range(1, 13) for day in range(1, 22)}
_PARKING = [{"name": f"Garage {n}", "distance": 90 + 40 * n, "fee": "yes" if n % 4 else "no"} for n in range(1, 25)]
_PAPERS = [{"id": f"2612.{n:05}", "title": f"Agents, part {n}", "abstract": "We study tools. " * 40} for n in range(10)]


def _structured(value):
    return {**text(json.dumps(value)), "structuredContent": {"result": value}}


RESULTS = {
    "time": {"convert_time": text('{"target": {"timezone": "Asia/Tokyo", "datetime": "2027-01-04T17:00:00+09:00"}}')},
    "hackernews": {"getStories": text(json.dumps(_STORIES))},
    "yahoo-finance": {"get_historical_stock_prices": text(json.dumps(_PRICES))},
    "exchange-rate-mcp": {"exchange_rate": text('{"baseCurrency": "USD", "targetCurrency": "EUR", "rate": 0.9}')},
    "osm-mcp-server": {
        "geocode_address": _structured([{"lat": "48.8606", "lon": "2.3376", "display_name": "Louvre, Paris"}]),
        "find_parking_facilities": _structured({"parking_facilities": _PARKING}),
    },
    "arxiv-mcp-server": {"search_papers": text(json.dumps({"papers": _PAPERS}))},
    "filesystem": {"write_file": text("Successfully wrote to papers.md")},
}
_ZONES = {"source_timezone": "Europe/Berlin", "time": "09:00", "target_timezone": "Asia/Tokyo"}
_TOP, _YEAR = {"type": "top", "limit": 30}, {"symbol": "AAPL", "period": "1y", "interval": "1d"}
_EUROS, _LOUVRE = {"baseCurrency": "USD", "targetCurrency": "EUR"}, {"address": "Louvre, Paris"}
_AGENTS = {"query": "tool-using agents", "max_results": 10}
_LIST = "\n".join(f"- {paper['title']} ({paper['id']})" for paper in _PAPERS)

ERRANDS = {
    "Convert a time": Errand(
        "What time is it in Tokyo at 09:00 in Berlin?",
        ["convert time between timezones"],
        f"return await call_mcp_tool('time__convert_time', {_ZONES})",
        [[("time__convert_time", _ZONES)]],
        "17:00",
    ),
    "Filter news": Errand(
        "Which of the top 30 Hacker News stories are about Python?",
        ["hacker news top stories"],
        f"""\
import json
stories = json.loads(await call_mcp_tool('hackernews__getStories', {_TOP}))
return '; '.join(story['title'] for story in stories if 'Python' in story['title'])""",
        [[("hackernews__getStories", _TOP)]],
        "Story 18 about Python; Story 24 about Python",
    ),
    "Average a price": Errand(
        "What was Apple's average closing price over the last year, in euros?",
        ["historical stock prices", "currency exchange rate"],
        f"""\
import json
prices = json.loads(await call_mcp_tool('yahoo-finance__get_historical_stock_prices', {_YEAR}))
rate = json.loads(await call_mcp_tool('exchange-rate-mcp__exchange_rate', {_EUROS}))['rate']
return f'{{sum(prices.values()) / len(prices) * rate:.2f}} EUR'""",
        [[("yahoo-finance__get_historical_stock_prices", _YEAR), ("exchange-rate-mcp__exchange_rate", _EUROS)]],
        "182.25 EUR",
    ),
    "Find parking": Errand(
        "Find the nearest free parking to the Louvre.",
        ["geocode address and find parking nearby"],
        f"""\
place = (await call_mcp_tool('osm-mcp-server__geocode_address', {_LOUVRE}))['result'][0]
where = {{'latitude': float(place['lat']), 'longitude': float(place['lon'])}}
found = (await call_mcp_tool('osm-mcp-server__find_parking_facilities', where))['result']['parking_facilities']
return min((each for each in found if each['fee'] == 'no'), key=lambda each: each['distance'])['name']""",
        [
            [("osm-mcp-server__geocode_address", _LOUVRE)],
            [("osm-mcp-server__find_parking_facilities", {"latitude": 48.8606, "longitude": 2.3376})],
        ],
        "Garage 4",
    ),
    "Save a reading list": Errand(
        "Save ten arXiv papers on tool-using agents to papers.md, as a list.",
        ["search arxiv papers", "write file"],
        f"""\
import json
papers = json.loads(await call_mcp_tool('arxiv-mcp-server__search_papers', {_AGENTS}))['papers']
content = '\\n'.join(f"- {{paper['title']}} ({{paper['id']}})" for paper in papers)
return await call_mcp_tool('filesystem__write_file', {{'path': 'papers.md', 'content': content}})""",
        [
            [("arxiv-mcp-server__search_papers", _AGENTS)],
            [("filesystem__write_file", {"path": "papers.md", "content": _LIST})],
        ],
        "Successfully wrote",
    ),
}
