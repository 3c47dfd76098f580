"""What models are told, kept as text files."""

from functools import cache
from pathlib import Path
from string import Template


@cache
def read(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8").strip()


def fill(name: str, **values: str) -> str:
    return Template(read(name)).substitute(values)
