"""What snippets do with real data, through each door, at a usual size and at ten times that."""

import gzip
import json
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from benchmarks import doors, stock
from benchmarks.harness import CODEXMCP, codexmcp, output_of, server, timed
from codexmcp import CodexMCP

SIZES = 1, 10
_ALLOW = "s__record", "files__write_file:path=src/**"
_WARM_UP = "import pandas\ncall_mcp_tool('s__double', dict(n=1)), call_mcp_tool('files__list_files'), call_llm('Hi')"


def snippets(scale):
    """By what each does at the usual size: its code, and a word of its result."""
    rows, calls = 20_000 * scale, 200 * scale
    return {
        "`parse=True` and `answer`, 20,000 rows": (
            f"answer(f\"{{len(call_mcp_tool('s__rows', dict(n={rows}), parse=True))}} rows.\")",
            f"{rows} rows.",
        ),
        "pandas, 20,000 rows": (
            f"import pandas\nframe = pandas.DataFrame(call_mcp_tool('s__table', dict(n={rows}))['rows'])\n"
            "f\"{frame.groupby('team').size().sum()} rows.\"",
            f"{rows} rows.",
        ),
        "SQLite, 20,000 rows": (
            "import sqlite3\ndb = sqlite3.connect(':memory:')\ndb.execute('create table t(id, score)')\n"
            f"rows = call_mcp_tool('s__rows', dict(n={rows}), parse=True)\n"
            "db.executemany('insert into t values (:id, :score)', rows)\n"
            "f\"{db.execute('select count(*) from t').fetchone()[0]} rows.\"",
            f"{rows} rows.",
        ),
        "A gzipped log of 20,000 lines": (
            "import base64, gzip\nread = call_mcp_tool('files__read_file', dict(path='log.gz', encoding='base64'))\n"
            "f\"{gzip.decompress(base64.b64decode(read['text'])).count(b'ERROR')} errors.\"",
            f"{rows} errors.",
        ),
        "`attach` and `bytes_of`, 2 MB": (
            f"f\"{{len(bytes_of(attach(b'ab' * {1_000_000 * scale}, 'application/zip')))}} bytes.\"",
            f"{2_000_000 * scale} bytes.",
        ),
        "200 writes that a rule allows": (
            f"for n in range({calls}):\n"
            "    call_mcp_tool('files__write_file', dict(path=f'src/out{n}.txt', content='x'))\nf'{n + 1} files.'",
            f"{calls} files.",
        ),
        "20 metered `call_llm`": (
            f"f\"{{len([call_llm(f'Judge {{n}}.') for n in range({calls // 10})])}} replies.\"",
            f"{calls // 10} replies.",
        ),
    }


@contextmanager
def each_door():
    """Functions that run code and give its output. The two that stay open have run a snippet before."""
    flags = [word for allowed in _ALLOW for word in ("--allow", allowed)]
    with doors.serve(*flags) as client, CodexMCP(allow=_ALLOW) as api:
        runners = {
            "CLI": lambda code: output_of([CODEXMCP, "run", "-", *flags], code),
            "`serve`": client.execute,
            "API": lambda code: api.run(code, check=True).result,
        }
        for run in runners.values():
            run(_WARM_UP)
        yield runners, client, api


def variables(scale, client):
    """`serve` keeps a worker only for a run that came after another."""
    rows = 20_000 * scale
    reports = [client.execute(f"rows = call_mcp_tool('s__rows', dict(n={rows}), parse=True)")]

    def follow_up():
        reports.append(client.call("execute_mcp_snippet", code="f'{len(rows)} rows.'", after=reports[-1].split()[1]))
        return reports[-1]

    yield "A variable of 20,000 rows, rebuilt", "`serve`", timed(follow_up, f"{rows} rows.")
    yield "The same, kept", "`serve`", timed(follow_up, f"{rows} rows.")


def plans(scale, api):
    """Each pass changes every file, and the next changes it back."""
    last, name = f"file{50 * scale - 1}.py", "A dry run of 50 edits"
    there, back = {"path": "src", "old": "TODO", "new": "DONE"}, {"path": "src", "old": "DONE", "new": "TODO"}

    def latest_run():
        return json.loads(output_of([CODEXMCP, "runs", "list", "--json"]))[0]["name"]

    def in_api(**options):
        return timed(lambda: api.run_snippet("replace-text", check=True, **options).result, last)

    yield name, "CLI", codexmcp("run", "replace-text", "--args", json.dumps(there), "--dry-run", wanted=last)
    yield "Applying it", "CLI", codexmcp("run", "--apply", run := latest_run(), wanted=last)
    yield "Replaying it", "CLI", codexmcp("run", "replace-text", "--replay", run, wanted=last)
    yield name, "API", in_api(args=back, dry_run=True)
    run = latest_run()
    yield "Applying it", "API", timed(lambda: api.run(apply=run, check=True).result, last)
    yield "Replaying it", "API", in_api(replay=run)
    with CodexMCP(consent=lambda question: "review") as api:
        yield "A review of 50 edits, from a cold start", "API", in_api(args=there, review=lambda writes: True)


def jobs(scale, api):
    keys, items = 20_000 * scale, 50 * scale
    Path("seen.py").write_text(
        f"job_state().update({{str(n): n for n in range({keys})}})\nf'{{len(job_state())}} keys.'"
    )
    yield "`job_state`, 20,000 keys", "CLI", codexmcp("run", "seen.py", wanted=f"{keys} keys.")
    yield "`job_state`, 20,000 keys", "API", timed(lambda: api.run_snippet(Path("seen.py")).result, f"{keys} keys.")
    Path("size.py").write_text("def main(text: str):\n    return f'{len(text)} characters.'")
    Path("input.txt").write_text("a line of text here\n" * 100_000 * scale)
    wanted = f"{2_000_000 * scale} characters."
    yield "An input of 2 MB", "CLI", codexmcp("run", "size.py", "--input", "text=input.txt", wanted=wanted)
    yield (
        "An input of 2 MB",
        "API",
        timed(lambda: api.run_snippet(Path("size.py"), input={"text": "input.txt"}).result, wanted),
    )
    Path("item.py").write_text("def main(n: int):\n    return call_mcp_tool('s__double', dict(n=n)) + '.'")
    Path("rows.csv").write_text("n\n" + "".join(f"{n + 1}\n" for n in range(items)))
    yield "A batch of 50 items", "CLI", codexmcp("run", "item.py", "--each", "rows.csv", wanted=f"{2 * items}.")
    yield (
        "A batch of 50 items",
        "API",
        timed(lambda: api.each(Path("item.py"), Path("rows.csv")).items, f"{2 * items}."),
    )


def measure(bench, scale):
    limits = {"rate_calls": 1_000_000, "max_llm_calls": 1000}
    with bench.project(limits=limits) as configure:
        configure({"s": server(), "files": {"command": CODEXMCP, "args": ["serve-files", str(Path.cwd())]}})
        stock.files(50 * scale)
        Path("log.gz").write_bytes(gzip.compress("".join(f"{n} ERROR\n" for n in range(20_000 * scale)).encode()))
        bench.model.respond = "Fine."
        with each_door() as (runners, client, api):
            for name, (code, word) in snippets(scale).items():
                for door, run in runners.items():
                    yield name, door, timed(partial(run, code), word)
            yield from variables(scale, client)
            yield from plans(scale, api)
            yield from jobs(scale, api)


def run(bench):
    report, times = bench.report, defaultdict(lambda: defaultdict(list))
    for scale in SIZES:
        for name, door, seconds in measure(bench, scale):
            times[name][door].append(report.time(seconds))
    columns = ["CLI", "`serve`", "API"]
    rows = [[name, *(" → ".join(by_door[door]) for door in columns)] for name, by_door in times.items()]
    report.table("Features, at a usual size → ten times that", ["Timed once", *columns], rows)
