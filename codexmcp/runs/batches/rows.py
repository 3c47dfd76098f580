"""Reads a batch's items from JSON lines or CSV, one at a time.

A fault in one row becomes that item's `problem`. A fault that leaves the other rows in doubt is raised.
"""

import csv
import json
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

from codexmcp.core.errors import UsageError
from codexmcp.core.text import shorten
from codexmcp.gate.inputs import MAX_INPUT_BYTES
from codexmcp.runs.parameters import check_names, parse_cells, schema_of
from codexmcp.sandbox.language.program import Program

_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Row:
    line: int = field(compare=False)
    """Where it begins in its file."""
    fields: dict[str, Any] = field(default_factory=dict)
    delimiter: str | None = field(default=None, compare=False)
    """In CSV, whose fields stay text until the item runs, so that corrected code can give them other types."""
    problem: str | None = None

    def arguments(self, program: Program, common: dict[str, Any]) -> dict[str, Any]:
        if self.problem:
            raise UsageError(self.problem)
        _refuse_shared(self.fields, common)
        if not self.delimiter:
            return common | self.fields
        typed = parse_cells(self.fields, schema_of(program))
        for name, value in typed.items() if self.delimiter == ";" else ():
            # Spreadsheets save with semicolons where the comma is the decimal mark, and the point groups thousands.
            if isinstance(value, float) and re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text := self.fields[name].strip()):
                either = f"{text.replace('.', '')} or {text}0"
                raise UsageError(f"In a file with semicolons, {name}={text} has two readings. Write {either}.")
        return common | typed


def read_rows(path: str | None, program: Program, common: Collection[str]) -> Iterator[Row]:
    """Those of a file, or with None of stdin. `common` names the arguments that every item is given."""
    if path is None and sys.stdin is None:
        raise UsageError("Standard input is closed.")
    source = "standard input" if path is None else path
    try:
        name = sys.stdin.fileno() if path is None else path
        with open(name, encoding="utf-8-sig", newline="", closefd=path is not None) as file:
            start, first = next(((n, line) for n, line in enumerate(file, 1) if line.strip(' \t\r\n,;"')), (0, ""))
            if not first:
                return
            if first.lstrip().startswith(("{", "[")) or source.lower().endswith((".jsonl", ".ndjson")):
                yield from _json_rows(first, file, start)
            else:
                yield from _csv_rows(first, file, start, program, common)
    except UnicodeDecodeError:
        raise UsageError(f'The text of {source} is not UTF-8. Save it as UTF-8, or as "CSV UTF-8".') from None
    except OSError as error:
        raise UsageError(f"Cannot read {source}: {error.strerror}.") from None
    except UsageError as error:
        raise UsageError(f"In {source}, {error}") from None


def _json_rows(first: str, rest: Iterable[str], start: int) -> Iterator[Row]:
    if first.strip() == "{" or first.lstrip().startswith("["):
        how = "`jq -c .`" if first.strip() == "{" else "`jq -c '.[]'`"
        raise UsageError(f"line {start} is not one whole JSON object. Put an object on each line, as {how} does.")
    for number, line in enumerate(chain([first], rest), start):
        if not line.strip():
            continue
        try:
            value = json.loads(line, object_pairs_hook=_without_repeats)
        except json.JSONDecodeError as error:
            yield Row(
                number, problem=f"It is not valid JSON: {error.msg.removesuffix(' at')} at column {error.pos + 1}."
            )
        except (ValueError, RecursionError) as error:
            yield Row(number, problem=f"It cannot be read as JSON: {error}.")
        else:
            yield Row(number, value) if isinstance(value, dict) else Row(number, problem="It is not a JSON object.")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {_repeated(key for key, _ in pairs)} is there twice")
    return value


def _repeated(names: Iterable[str]) -> str | None:
    return next((repr(shorten(name, 80)) for name, count in Counter(names).items() if count > 1), None)


def _csv_rows(first: str, rest: Iterator[str], start: int, program: Program, common: Collection[str]) -> Iterator[Row]:
    csv.field_size_limit(MAX_INPUT_BYTES)
    parameters = schema_of(program)["properties"]
    if hint := re.fullmatch(rf"sep=([{_DELIMITERS}])\s*", first):  # Excel's own way to name it.
        delimiter, first, start = hint[1], next(rest, ""), start + 1
    else:
        delimiter = _delimiter(first, start, parameters)
    records = _records(chain([first], rest), start, delimiter, is_spaced=f"{delimiter} " in first)
    try:
        _, header = next(records)
        if isinstance(header, csv.Error):
            raise UsageError(f"Its quotes do not match: {header}.")
        names = [_name_of(heading, parameters) for heading in header]
        _check_header([name for name in names if name], program, common)
    except UsageError as error:
        raise UsageError(f"line {start} must name the columns, as main() names its parameters. {error}") from None
    for number, cells in records:
        if isinstance(cells, csv.Error):
            yield Row(number, problem=f"Its quotes do not match: {cells}.")
        elif any(cell.strip() for cell in cells):
            problem = _misfit([heading.strip() for heading in header], cells, delimiter)
            fields = {name: cell for name, cell in zip(names, cells, strict=False) if name and not problem}
            yield Row(number, fields, delimiter, problem)


def _name_of(heading: str, parameters: Collection[str]) -> str:
    """A column headed "First Name" is for the parameter first_name."""
    heading = heading.strip()
    alike = [name for name in parameters if name.lower() == re.sub(r"[\s-]+", "_", heading.lower())]
    return alike[0] if len(alike) == 1 else heading


def _delimiter(header: str, line: int, parameters: Collection[str]) -> str:
    """The one that finds the most parameters in the header, and then the most columns. The data has no say."""

    def merit(delimiter: str) -> tuple[int, int]:
        headings = next(csv.reader([header], delimiter=delimiter))
        return sum(_name_of(heading, parameters) in parameters for heading in headings), len(headings)

    best, second, *_ = sorted(_DELIMITERS, key=merit, reverse=True)
    if merit(best) == merit(second) and merit(best)[1] > 1:
        raise UsageError(f"line {line} may be split at {best!r} or at {second!r}. Put a line sep={best} above it.")
    return best


def _records(
    lines: Iterable[str], start: int, delimiter: str, *, is_spaced: bool
) -> Iterator[tuple[int, list[str] | csv.Error]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    while True:
        number = start + reader.line_num
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if start + reader.line_num > number + 1:
                raise UsageError(
                    f"line {number} opens a quote that does not end with its cell, so the rows after it cannot be "
                    f"told apart: {error}."
                ) from None
            yield number, error


def _check_header(names: list[str], program: Program, common: Collection[str]) -> None:
    if not names:
        raise UsageError("It is empty.")
    if name := _repeated(names):
        raise UsageError(f"Two of them are named {name}.")
    _refuse_shared(names, common)
    check_names(program, [*names, *common])


def _refuse_shared(names: Iterable[str], common: Collection[str]) -> None:
    for name in (name for name in names if name in common):
        raise UsageError(f"The argument {name!r} is given both in the file and for the whole batch.")


def _misfit(names: list[str], cells: list[str], delimiter: str) -> str | None:
    """A row of another length may have lost a cell in its middle, so none of its values can be trusted."""
    if any(names[len(cells) :]):
        return f"It has {len(cells)} of the {len(names)} columns. For an empty cell, leave its {delimiter!r} in."
    for column, (name, cell) in enumerate(zip_longest(names, cells, fillvalue=""), 1):
        if cell.strip() and not name:
            return f"It has a value in column {column}, which has no name. Quote any cell that holds {delimiter!r}."
    if [cell.strip(" \ufeff") for cell in cells] == names:
        return "It repeats the names of the columns."
    return None
