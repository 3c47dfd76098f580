"""/save stores every step that the last one needs, or refuses and says why."""

import pytest
from support.command import codexmcp
from support.ledger_server import LINE, READS, TOOLS, WRITES
from support.model import call

READ = 'call_mcp_tool("ledger__read", parse=True)'
WRITE = 'call_mcp_tool("ledger__write", {"line": "3"})'
LOG_IN = 'call_mcp_tool("ledger__login", {"line": "me"})'
SUM = f"sum(map(int, {READ}))"


@pytest.fixture
def save(terminal, model, ledger):
    """Runs each step, which is code or code and arguments, in a turn of its own. Gives the screen after /save."""
    ledger.path.write_text("1\n2\n")
    more = {"login": WRITES, "set_price": WRITES, "select_book": READS}
    ledger.offer([*TOOLS, *({"name": name, "inputSchema": LINE, **hints} for name, hints in more.items())])

    def chat_and_save(*steps, flag=""):
        chat = terminal("-a", "codex-mcp", "--allow", "*", columns=300)
        for number, step in enumerate(steps, 1):
            code, args = step if isinstance(step, tuple) else (step, {})
            model.script(call("execute_mcp_snippet", code=code, args=args), *["Done."] * ("answer(" not in code))
            chat.say(f"step{number}")
            chat.see(" request", times=number)
        chat.say(f"/save job {flag}")
        chat.until(lambda: "Stored job@1" in chat.text or "\nError: " in chat.text)
        chat.leave()
        return chat.text.rpartition("› /save job")[2]

    return chat_and_save


def run_job(*args):
    return codexmcp("run", "job", "--allow", "*", *args).out


def test_a_login_on_one_turn_is_stored_with_the_sum_on_the_next(save, ledger):
    shown = save(LOG_IN, "unrelated = 1", SUM)
    assert "needs 1 earlier snippet" in shown and "ledger__login" in shown and "unrelated" not in shown
    assert "run job@1 --allow ledger__login\n" in shown
    assert run_job() == "3\n" and ledger.log[-3:] == ["start", "login:1", "read:1"]


@pytest.mark.parametrize(
    ("steps", "output"),
    [
        ([f"rows = {READ}\nanswer(rows.pop())", "len(rows)"], "1"),
        ([f"rows = {READ}\nif rows:\n    return rows\nelse:\n    return", "answer(len(rows))"], "2"),
        ([f"rows = {READ}\nprint(rows)\ndef show():\n    print(len(rows))", "show()"], "2"),
        (["rows = [1]", "same = rows", "same.append(2)", "sum(rows)"], "3"),
        (["rate = 1\ndef tax(n):\n    return n * rate", "rate = 2", "tax(5)"], "10"),
        (["n = 1", "if n > 1:\n    n = 5", "n"], "1"),
        (["rows = [1]", "rows.append(2)\n1 / 0", "sum(rows)"], "1"),
        (["import random\nrandom.seed(42)", "import random\nrandom.randrange(1000)"], "654"),
        ([("rows = []\ndef main(n):\n    rows.append(n)\n    answer('ok')", {"n": 4}), "rows"], "[4]"),
        ([f"rows = []\nasync def main():\n    rows.extend(await {READ})", "len(rows)"], "2"),
        ([f"rows = []\nasync def fill():\n    rows.extend(await {READ})\nreturn await fill()", "len(rows)"], "2"),
    ],
)
def test_a_job_of_joined_steps_gives_what_the_last_one_gave(save, steps, output):
    assert "so they are joined" in save(*steps)
    assert "".join(run_job().split()) == output


def test_only_the_last_steps_arguments_are_the_jobs(save):
    first = "def main(n):\n    global base\n    base = n"
    shown = save((first, {"n": 10}), ('"""Add."""\ndef main(n: int):\n    return base + n', {"n": 1}))
    assert "run job@1 n=1\n" in shown and run_job("n=5") == "15\n"
    assert codexmcp("snippets", "show", "job", "--json").json["description"] == "Add."


def test_steps_that_share_a_helper_module_are_joined(save, project):
    (project / "snippets").mkdir()
    (project / "snippets/_cart.py").write_text("items = []")
    codexmcp("trust")
    save("from _cart import items as mine\nmine.append(7)", "import _cart\nsum(_cart.items)")
    assert run_job() == "7\n"


def test_a_step_whose_variable_was_replaced_is_left_out(save):
    shown = save(f"rows = {WRITE}", f"rows = {READ}", "len(rows)", flag="--alone")
    assert "needs 1 earlier snippet" in shown and "ledger__write" not in shown


def test_only_the_latest_of_two_calls_that_set_up_a_server_is_joined(save):
    first, second = (f'call_mcp_tool("ledger__select_book", {{"line": "{book}"}})' for book in ("old", "new"))
    shown = save(first, second, SUM)
    assert "'new'" in shown and "'old'" not in shown


@pytest.mark.parametrize(
    ("steps", "why"),
    [
        ([f"n = {WRITE}", "n"], "called ledger__write, and a job would repeat that write"),
        ([f"{LOG_IN}\n{WRITE}", SUM], "called ledger__write, and a job would repeat that write"),
        (['call_mcp_tool("ledger__set_price", {"line": "9"})', SUM], "earlier call to ledger__set_price"),
        ([f"{LOG_IN}\n1 / 0", SUM], "earlier call to ledger__login"),
        ([LOG_IN, f"{LOG_IN.replace('me', 'you')}\n1 / 0", SUM], "earlier call to ledger__login"),
        (["n = 1", "if n:\n    return\nn = 5", "n"], "`return` in an earlier one could end the job early"),
        (["import sys\nn = 1\nif n > 1:\n    sys.exit(0)\nn", "n"], "`sys.exit(0)` in an earlier one"),
        ([f"rows = {READ}", f"rows + await {READ}"], "some of them await their calls"),
        ([("n = 1\ndef main(data: bytes):\n    pass", {"data": "YQ=="}), "n"], "takes bytes"),
    ],
)
def test_steps_that_might_not_give_the_same_are_refused(save, steps, why):
    assert why in save(*steps).replace("\n", " ")
    assert "no snippet" in codexmcp("run", "job", code=2).err.lower()
