from support.batches import WRITE, each


def test_one_question_and_a_progress_bar_that_leaves_no_trace(terminal, ledger):
    code = WRITE.replace(
        "    return", "    while line == 'c' and 'go' not in await call_mcp_tool('ledger__read'): pass\n    return"
    )
    screen = terminal(*each("a", "!b", "c", code=code), columns=200)
    screen.see('"This run" is the whole batch, of 3')
    screen.answer("r")
    screen.until(lambda: "━" in screen.lines[-1] and "1 of 3 completed, 1 failed, 1 left" in screen.lines[-1])
    ledger.path.write_text("go\n")
    assert screen.ended() == 1 and screen.text.count("changes things") == 1
    assert "━" not in screen.text and sum(line.startswith('{"item": ') for line in screen.lines) == 3


def test_the_progress_bar_shows_the_cost_of_items_under_way(terminal, ledger, model):
    ledger.configure(llm={"prices": {"*": {"input": 100, "cached": 50, "output": 200}}})
    model.script("Hi")
    code = "def main(line):\n    call_llm(line)\n    while 'go' not in call_mcp_tool('ledger__read'): pass"
    screen = terminal(*each("a", code=code), columns=200)
    screen.until(lambda: "0 of 1 completed, 1 left · $0.010" in screen.lines[-1])
    ledger.path.write_text("go\n")
    assert screen.ended() == 0
