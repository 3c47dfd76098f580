"""Tools as one-line signatures."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from codexmcp.catalog.schema_reader import Schema
from codexmcp.catalog.type_text import quoted, type_text
from codexmcp.core.text import printable, shorten
from codexmcp.servers.tool import Tool

CONSENT_MARK = " [consent]"

_PLAIN_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"
_SHORTEST_NAMED = 30  # A shorter record is easier to read again than to look up.


def signature(tool: Tool, returns: Schema | None = None, budget: int = 300, *, needs_consent: bool = False) -> str:
    """One line that shows how to call the tool. It exceeds `budget` only if the name, which is never cut, does.

    `returns` stands in for the tool's output schema.
    """
    name, mark = quoted(tool.name, _PLAIN_NAME), CONSENT_MARK if needs_consent else ""
    room = budget - len(f"{name}(){mark}")
    returns = returns or tool.output_schema

    def arguments(width: int) -> str:
        text = type_text(tool.input_schema, max(width, 1), for_input=True)
        return "{}" if text in ("dict", "any") else text

    def result(width: int) -> str:
        width = max(width - len(" -> "), 1)
        return f" -> {type_text(returns, width)}" if returns else ""

    # The result is sure of a third of the room, and takes whatever the arguments leave.
    inside = arguments(room - len(result(room // 3)))
    return f"{name}({inside}){result(room - len(inside))}{mark}"


def name_repeats(signatures: Sequence[str]) -> list[str]:
    """Spells out a record that several results hold only once, as `T1={...}`, and calls it `T1` from then on."""
    lines = [line.rpartition(") -> ") if ") -> " in line else (line, "", "") for line in signatures]
    results = [result for _, _, result in lines]
    for number in count(1):
        seen = Counter(record for result in results for record in _records(result))
        repeated = [record for record, times in seen.items() if times > 1 and len(record) >= _SHORTEST_NAMED]
        if not repeated:
            break
        record, name = max(repeated, key=len), f"T{number}"
        before, _, after = "\n".join(results).partition(record)
        results = f"{before}{name}={record}{after.replace(record, name)}".split("\n")
    return [f"{call}{arrow}{result}" for (call, arrow, _), result in zip(lines, results, strict=True)]


def summary(tool: Tool, width: int = 110) -> str:
    """The first sentence of the description, on one line."""
    text = tool.description[:2000].strip().lstrip("# ")
    # A wrapped line goes on in lower case; a heading, a list or an "Args:" section does not.
    end = re.search(r"(?<!\be\.g)(?<!\bi\.e)(?<!\bvs)[.!?](?=\s+[^\sa-z])|[。！？]|(?=\n[ \t]*[^ \ta-z(])", text)
    return shorten(printable(" ".join(text[: end.end() if end else None].split())), max(width, 1))


def _records(text: str) -> Iterator[str]:
    """Each {...} in a type, at any depth."""
    starts = []
    for found in re.finditer(r'"(?:\\.|[^"\\])*"|[{}]', text):
        if found[0] == "{":
            starts.append(found.start())
        elif found[0] == "}" and starts:
            yield text[starts.pop() : found.end()]
