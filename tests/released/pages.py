"""Reads manual/, which has the examples and tables of 0.1.0's manual, word for word."""

import re

from released.places import HERE

MANUAL = HERE / "manual"


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", (MANUAL / f"{page}.md").read_text(), re.DOTALL | re.MULTILINE)
    return [code for kind, code in found if kind == language]


def table(page, heading, number=0):
    """The rows of cells of a table under that heading."""
    section = re.split(r"\n#+ ", (MANUAL / f"{page}.md").read_text().partition(f"# {heading}\n")[2])[0]
    rows = re.findall(r"(?:^\|.*\n)+", section, re.MULTILINE)[number].splitlines()[2:]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in rows]


def names(cell):
    """The first word of each piece of code."""
    return [re.match(r"[\w./-]*", code)[0] for code in re.findall(r"`([^`]+)`", cell)]


def column(page, heading, number=0):
    return [name for row in table(page, heading, number) for name in names(row[0])]
