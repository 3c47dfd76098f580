"""Helper modules in the language and the worker."""

import pytest

from codexmcp.sandbox.host import SnippetError
from codexmcp.sandbox.language.program import prepare

pytestmark = pytest.mark.anyio


def program(code, **helpers):
    return prepare(code, helpers)


async def failure(run, code, **helpers):
    with pytest.raises(SnippetError) as caught:
        await run(program(code, **helpers))
    return str(caught.value)


async def test_a_helper_is_a_module_with_its_own_globals_that_runs_once(run):
    helper = '''"""Counts."""
from math import *
print("loading")
count, _hidden = 0, "mine"
def bump():
    global count
    count += floor(1.5)
def main():
    raise ValueError
if __name__ == "__main__":
    main()
'''
    code = """
import _h, _h as again
from _h import bump, _hidden
count = 100
bump()
_h.count += 10
again.bump()
[count, _h.count, _h._hidden, _hidden, _h.__doc__, "floor" in dir(), "bump" in dir(_h), again is _h]
"""
    assert await run(program(code, _h=helper)) == [100, 12, "mine", "mine", "Counts.", False, True, True]
    assert run.printed == "loading\n"


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
async def test_its_classes_are_the_snippets_own(run, future):
    helper = f"""{future}
import enum, typing
from dataclasses import dataclass
class Color(enum.Enum):
    RED = "red"
@dataclass(frozen=True)
class Row:
    total: typing.ClassVar[int] = 0
    color: "Color"
    _note: str = "n"
class Box:
    def __init__(self):
        self._size, self.name = 2, "box"
def paint(color: "Color"): ...
"""
    code = """
import copy, dataclasses, typing
from _h import Box, Row, paint, Color as Shade
paint._mark = 1
hints = [typing.get_type_hints(each)["color"] is Shade for each in (Row, paint)]
[Row(Shade.RED)._note, len(dataclasses.fields(Row)), copy.deepcopy(Box())._size, Box(), hints]
"""
    assert await run(program(code, _h=helper)) == ["n", 2, 2, {"name": "box"}, [True, True]]


async def test_a_traceback_names_the_file_and_line(run):
    text = await failure(run, "from _a import f\nf()", _a="import _b\n\ndef f():\n    _b.g()", _b="def g():\n    1 / 0")
    assert text.splitlines()[1:] == [
        "  line 2: f()",
        "  line 4 of snippets/_a.py, in f: _b.g()",
        "  line 2 of snippets/_b.py, in g: 1 / 0",
        "ZeroDivisionError: division by zero",
    ]


async def test_cycles_work_as_in_python(run):
    even = "import _odd\ndef even(n):\n    return n == 0 or _odd.odd(n - 1)"
    odd = "import _even\ndef odd(n):\n    return n != 0 and _even.even(n - 1)"
    assert await run(program("from _even import even\neven(4)", _even=even, _odd=odd)) is True
    text = await failure(run, "import _a", _a="from _b import y\nx = 1", _b="from _a import x\ny = 1")
    assert "snippets/_a.py has no 'x' yet, as helpers import each other" in text


async def test_each_file_has_its_own_style_of_calls(run):
    helpers = {
        "_plain": "first = call_agent('a', 'top')\ndef ask(task):\n    return call_agent('a', task)['task']",
        "_async": "import asyncio\nasync def ask(task):\n    return (await call_agent('a', task))['task']\n"
        "def both():\n    async def go():\n        return await asyncio.gather(ask('x'), ask('y'))\n"
        "    return asyncio.run(go())",
    }
    code = "import _plain, _async\n[_plain.first['task'], _plain.ask('b'), await _async.ask('c')]"
    assert await run(program(code, **helpers)) == ["top", "b", "c"]
    code = "from _async import both\n[both(), call_agent('a', 'z')['task']]"
    assert await run(program(code, **helpers)) == [["x", "y"], "z"]
    text = await failure(run, "import _h\nawait _h.f()", _h="async def f():\n    kept = call_agent('a', 'b')")
    assert text.startswith("Line 2 of snippets/_h.py: call_agent() is never awaited")


async def test_a_model_can_be_given_its_functions(run):
    async def model(request):
        (tool,) = request.arguments["tools"]
        return [tool["parameters"]["properties"], await request.call_back(tool["ref"], {"n": 4})]

    code = program(
        "from _b import twice\ncall_llm('x', tools=[twice])", _b="def twice(n: int):\n    return 2 * n", _a=""
    )
    assert await run(code, model) == [{"n": {"type": "integer"}}, 8]


async def test_it_can_use_the_data_libraries(run):
    pytest.importorskip("numpy")
    helper = "import numpy as np\ndef total(n):\n    return np.arange(n).sum()"
    assert await run(program("from _h import total\ntotal(4)", _h=helper)) == 6


@pytest.mark.parametrize(
    ("code", "helper", "expected"),
    [
        ("import _h", "\nimport subprocess", "Line 2 of snippets/_h.py: The module subprocess is not available"),
        ("import _h", "def f(:", "Line 1 of snippets/_h.py: SyntaxError"),
        ("import _h", "await call_agent('a', 'b')", "Line 1 of snippets/_h.py: SyntaxError: 'await' outside async"),
        ("from _h import slg", "slug = 1", "snippets/_h.py has no 'slg'. Did you mean 'slug'?"),
        ("import _h as h\nh.slg", "slug = 1", "Line 2: snippets/_h.py has no 'slg'"),
        ("from _h import *", "", "Name what to import from _h"),
        ("import _thread", "", "The project has no snippets/_thread.py."),
        ("import _h", "import fractions\nfractions.Fraction(1)._numerator", "PermissionError"),
        ("import _h\ngetattr(_h, '__builtins__')", "", "has no '__builtins__'"),
        ("import _h\nsetattr(_h, '<read>', getattr)", "", "cannot be set"),
        ("try:\n    from _h import __builtins__ as b\nexcept NameError:\n    pass", "", "has no '__builtins__'"),
    ],
)
async def test_what_is_refused(run_unconfined, code, helper, expected):
    assert expected in await failure(run_unconfined, code, _h=helper)


async def test_a_helper_that_is_named_like_a_library_does_not_own_its_classes(run_unconfined):
    code = "import _csv, csv\ntype(csv.reader([])).__dict__"
    assert "PermissionError" in await failure(run_unconfined, code, _csv="")


async def test_a_missing_helper_can_be_optional(run):
    assert await run(program("try:\n    import _h\nexcept ImportError:\n    _h = 5\n_h")) == 5
