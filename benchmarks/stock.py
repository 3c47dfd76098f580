"""Fills a project with many of something. One is made by codexmcp and the rest are copies, which is quicker."""

import json
import os
from pathlib import Path
from random import Random

from benchmarks import jobs
from benchmarks.harness import catalog_servers, codexmcp

_VERBS = ("get", "list", "create", "update", "delete", "search", "export", "watch")
_WORDS = [
    f"{start}{end}" for start in ("ba", "ce", "di", "fo", "gu", "ha", "ki") for end in ("lor", "mex", "nut", "pil")
]


def home():
    return Path(os.environ["CODEXMCP_HOME"])


def tools(count, servers):
    """Config entries for servers that share that many invented tools. The first is `server0__find_invoice`."""
    random = Random(0)

    def tool(number):
        name = f"{random.choice(_VERBS)}_{random.choice(_WORDS)}_{number}" if number else "find_invoice"
        fields = {word: {"type": "string", "description": f"The {word} to use."} for word in random.sample(_WORDS, 4)}
        about = " ".join(random.choices(_WORDS, k=25))
        return {"name": name, "description": about, "inputSchema": {"type": "object", "properties": fields}}

    return catalog_servers({f"server{at}": list(map(tool, range(at, count, servers))) for at in range(servers)})


def snippets(count):
    """They are named job0, job1 and so on, and each gives "total 2."."""
    code = "# A line of explanation, of about the usual length for one.\n" * 15 + jobs.in_sequence(1).code()
    codexmcp("snippets", "add", "job0", "-d", "Double a number and total it.", stdin=code)
    path = home() / "snippets.json"
    tables = json.loads(path.read_bytes())
    (first,) = tables["snippets"].values()
    tables["snippets"] = {str(number + 1): {**first, "name": f"job{number}"} for number in range(count)}
    path.write_text(json.dumps(tables))


def journals(count):
    codexmcp("run", "-", stdin=jobs.in_sequence(5).code())
    first = next((home() / "runs").glob("r*.jsonl"))
    data = first.read_bytes()
    for number in range(1, count):
        first.with_stem(f"r{number:010x}").write_bytes(data)


def chat(model, messages):
    """A chat file. The model then answers everything with "Noted."."""
    model.respond = "Noted."
    path = Path("chat.jsonl")
    codexmcp("-a", "codex-mcp", "-c", path, "Here is one more thing to keep in mind for later. " * 3)
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(lines + lines[-2:] * (messages // 2 - 1)))
    return path


def files(count):
    """Files in the project folder, each with one TODO."""
    for number in range(count):
        path = Path(f"src/part{number // 50}/file{number}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("value = compute(value)\n" * 100 + "# TODO: tidy up\n")
