"""Times codexmcp against its targets and its rivals, checks every answer, and prints Markdown tables."""

import argparse
import os
import platform
import sys
import time
from importlib import import_module
from pathlib import Path

from benchmarks import rivals
from benchmarks.harness import Bench

SECTIONS = (
    "headless",
    "chat",
    "startup",
    "warm",
    "calls",
    "search",
    "memory",
    "growth",
    "batches",
    "tokens",
    "language",
    "libraries",
    "features",
    "wide",
)


def parse_arguments():
    def folder(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; by default all")
    parser.add_argument("--rivals", type=folder, metavar="DIR", help="holds an environment for each rival")
    parser.add_argument("--install", action="store_true", help="first install the rivals there (needs uv)")
    parser.add_argument("--data", type=folder, metavar="DIR", help="holds the public catalogs, searches and programs")
    parser.add_argument("--rounds", type=int, default=3, help="how often a slow job is timed (default: 3)")
    parser.add_argument("--items", type=int, default=5000, help="the size of a batch (default: 5000)")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if options.install and not options.rivals:
        parser.error("--install needs --rivals DIR")
    if min(options.rounds, options.items) < 1:
        parser.error("--rounds and --items must be at least 1")
    return options


def main():
    options, started = parse_arguments(), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    if options.install:
        rivals.install(options.rivals)
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, CPython {platform.python_version()}")
    with Bench(options.rivals, options.data, options.rounds, options.items) as bench:
        for name in options.sections or SECTIONS:
            import_module(f"benchmarks.{name}").run(bench)
    print(f"\n{bench.report.summary()} The run took {time.monotonic() - started:.0f} s.")


main()
