"""After a kill nothing was read again, so a resume must work out which changes were the run's own."""

import pytest

from codexmcp.gate.verbs import verb_of
from codexmcp.runs.changes import Explanation

BOB, CARL = {"name": "Bob", "type": "person"}, {"name": "Carl", "type": "person"}
OPEN, CLOSED = {"status": "open"}, {"status": "closed"}
CLOSE = ("s__update_ticket", {"id": "t1", "status": "closed"})
EDIT = ("s__edit_file", {"path": "a", "edits": [{"oldText": "two", "newText": "TWO"}]})
CREATE = ("s__create_entities", {"entities": [CARL]})
DELETE = ("s__delete_entities", {"names": ["Bob"]})


@pytest.mark.parametrize(
    ("write", "old", "own", "by_hand"),
    [
        (CLOSE, {"t1": OPEN, "t3": OPEN}, {"t1": CLOSED, "t3": OPEN}, {"t1": CLOSED, "t3": CLOSED}),
        (CLOSE, {"t1": OPEN, "t3": OPEN}, {"t1": CLOSED, "t3": OPEN}, {"t1": OPEN, "t3": CLOSED}),
        (CREATE, [BOB], [BOB, CARL], [CARL]),
        (DELETE, [BOB, CARL], [CARL], []),
        (EDIT, "one\ntwo\nthree\n", "one\nTWO\nthree\n", "three\nTWO\none\n"),
        (EDIT, "one\ntwo\nthree\n", "one\nTWO\nthree\n", "one\r\nTWO\r\nthree\r\n"),
        (EDIT, "one\ntwo\nthree\n", "one\nTWO\nthree\n", "one\nTWO\n"),
    ],
)
def test_a_write_explains_its_own_change_and_no_other(write, old, own, by_hand):
    asked = {"path": "a"} if write is EDIT else {}
    assert [Explanation(asked, [write]).holds(old, new) for new in (own, by_hand)] == [True, False]


@pytest.mark.parametrize(
    ("tool", "arguments", "verb"),
    [
        ("s__update_status", {}, "sets"),
        ("s__chargeCard", {}, "acts"),
        ("s__execute_sql", {"sql": "SELECT 1"}, "reads"),
        ("s__query", {"sql": "delete from t"}, "removes"),
        ("s__search", {"query": "delete"}, "reads"),
        ("s__balance", {}, None),
    ],
)
def test_what_a_call_does_is_guessed_from_its_words(tool, arguments, verb):
    assert verb_of(tool, arguments) == verb
