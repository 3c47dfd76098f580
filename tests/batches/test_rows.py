from pathlib import Path

import pytest

from codexmcp.core.errors import UsageError
from codexmcp.runs.batches.rows import read_rows
from codexmcp.sandbox.language.program import prepare

PROGRAM = prepare("def main(name: str, count: int = 1, rate: float = 0.5, on=False): ...")
CLEAN = [{"name": "Zoë, J", "count": 2}, {"name": "007"}]


def read(data, name="rows", program=PROGRAM, **common):
    """Each row's arguments, or its line and what is wrong with it."""
    Path(name).write_bytes(data if isinstance(data, bytes) else data.encode())
    found = []
    for row in list(read_rows(name, program, common)):
        try:
            found.append(row.arguments(program, common))
        except UsageError as error:
            found.append(f"{row.line}: {error}")
    return found


@pytest.mark.parametrize(
    "text",
    [
        'name,count\n"Zoë, J",2\n007,\n',
        '\ufeffname,count\r\n"Zoë, J",2\r\n007,',
        'name,count\r"Zoë, J",2\r007,\r',
        "name;count\nZoë, J;2\n007;\n",
        "Name;COUNT\nZoë, J;2\n007;\n",
        "sep=;\nname;count\nZoë, J;2\n007;\n",
        "name\tcount\nZoë, J\t2\n007\t\n",
        '"name","count"\n"Zoë, J","2"\n"007",""\n',
        'name, count\n"Zoë, J", 2\n007, \n',
        ',,\n\nname,count,,\n"Zoë, J",2,,\n\n,,,\n007,\n,,,\n',
        '\ufeff{"name": "Zoë, J", "count": 2}\r\n\r\n{"name": "007"}',
    ],
)
def test_files_as_people_save_them(text):
    assert read(text) == CLEAN


def test_cells_are_typed_as_key_value_is():
    assert read('name,rate,on\n"a\r\n""b""",2,TRUE\n,,\n,1.234,no\n') == [
        {"name": 'a\r\n"b"', "rate": 2.0, "on": True},
        {"name": "", "rate": 1.234, "on": False},
    ]
    assert read(f"name\n{'x' * 200_000}\n") == [{"name": "x" * 200_000}]


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ("a", "1 of the 2 columns"),
        ("a;2;3", "a value in column 3"),
        ("a;many", "rate must be of type number, not 'many'"),
        ("a;1,5", "not '1,5'"),
        ("a;1.234", "Write 1234 or 1.2340"),
        ('"a"b;2', "quotes do not match"),
        ("name;rate", "repeats the names"),
    ],
)
def test_a_bad_csv_row_costs_only_itself(row, says):
    first, bad, last = read(f'name;rate\n"two\nlines";1\n{row}\nlast;\n')
    assert (first["name"], last) == ("two\nlines", {"name": "last"}) and bad.startswith("4: ") and says in bad


@pytest.mark.parametrize(
    ("row", "says"),
    [
        ("name: a", "not valid JSON"),
        ("7", "not a JSON object"),
        ('{"name": "a", "name": "b"}', "'name' is there twice"),
    ],
)
def test_a_bad_json_line_costs_only_itself(row, says):
    bad, last = read(f'{row}\n{{"name": "last"}}\n', "rows.jsonl")
    assert last == {"name": "last"} and bad.startswith("1: ") and says in bad


@pytest.mark.parametrize(
    ("data", "says"),
    [
        ("name,name\na,b\n", "Two of them are named 'name'"),
        ("name,cuont\na,1\n", "no parameter 'cuont'. Did you mean 'count'"),
        ("count\n1\n", "Missing argument: name"),
        ("name,on\na,yes\n", "'on' is given both in the file and for the whole batch"),
        ("Report for May\nname\na\n", "line 1 must name the columns"),
        ('name\na\n"b\nc\nd\n', "line 3 opens a quote"),
        ("name\nZoë\n".encode("cp1252"), "not UTF-8"),
        ("name\na\n".encode("utf-16"), "not UTF-8"),
        ('[\n{"name": "a"}\n]', "line 1 is not one whole JSON object"),
    ],
)
def test_a_fault_of_the_whole_file_is_named(data, says):
    with pytest.raises(UsageError, match=says):
        read(data, on=True)


def test_a_header_that_two_delimiters_fit_is_not_guessed():
    with pytest.raises(UsageError, match="at ',' or at ';'"):
        read("a,b;c\n1,2;3\n", program=prepare("def main(**row): ..."))
