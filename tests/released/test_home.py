"""What a user stored with 0.1.0 opens, whole. That version wrote sample/ and said.json: never edit them to pass."""

import json
import os
import re
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pexpect
import pytest
from released.places import HERE, NOWHERE, SAMPLE, SECRET, Place, moved, unpack
from released.shop import PIXEL
from support.command import codexmcp
from support.model import call
from support.rough_http import rough_site
from support.serving import started


class User:
    def __init__(self, folder, site):
        self.folder, self.site = folder, site
        place = Place(str(folder), site.origin)
        unpack(place)
        self.said = json.loads(moved((HERE / "said.json").read_text(), NOWHERE, place))
        self.runs = self.said["runs"]
        self._orders = (folder / "orders.txt").read_text()

    @property
    def new_orders(self):
        return (self.folder / "orders.txt").read_text().removeprefix(self._orders).splitlines()

    def resume(self, name, *flags, **options):
        """With no --allow, so each write also goes by the consent that was remembered."""
        return codexmcp("run", "--resume", self.runs[name], *flags, **options)


@pytest.fixture(autouse=True)
def user(home, model, monkeypatch):
    folder = home.parent.resolve()
    with rough_site(oauth=True) as site:
        site.tokens["Bearer token-1"] = ["read"]
        made = User(folder, site)
        (folder / "restocked").touch()
        monkeypatch.chdir(folder / "project")
        monkeypatch.setenv("SHOP_TOKEN", SECRET)
        monkeypatch.setenv("TZ", "UTC")
        yield made
    assert "authorization_code" not in site.grants


def orders(*items):
    return [f"order {item}" for item in items]


def holds(now, then):
    """Whether JSON has all that it had. It may have gained keys."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(key in now and holds(now[key], then[key]) for key in then)
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then, strict=True))
    return now == then


def test_the_sample_names_no_real_place():
    for path in [*filter(Path.is_file, SAMPLE.rglob("*")), HERE / "said.json"]:
        assert not re.search(rb'"/(?!USER|save)\w+/', path.read_bytes()), path


def test_snippets_run_at_every_revision(user):
    assert [codexmcp("run", name).out for name in ("greet@1", "greet")] == ["héllo you\n", "goodbye you\n"]
    assert codexmcp("run", "tea@1").out == "order thé\n" and user.new_orders == orders("thé")
    codexmcp("snippets", "restore", "gone")
    assert codexmcp("run", "gone").json == 42


def test_snippets_are_listed_as_they_were_after_the_store_is_rewritten(user):
    codexmcp("snippets", "add", "new", input="1")
    for command, then in user.said["shown"].items():
        if command.startswith("snippets"):
            assert holds(codexmcp(*command.split(), "--json").json, then), command


def test_runs_are_listed_as_they_were(user):
    now, then = codexmcp("runs", "list", "--json").json, user.said["shown"]["runs list"]
    assert holds({run["name"]: run for run in now}, {run["name"]: run for run in then})


def test_runs_are_shown_as_they_were(user):
    for name in user.runs.keys() - {"large"}:
        command = f"runs show {user.runs[name]}"
        shown = codexmcp(*command.split(), "--json").json, user.said["shown"][command]
        now, then = ({**run, "calls": {each["call"]: each for each in run["calls"]}} for run in shown)
        assert holds(now, then), name


@pytest.mark.parametrize(
    ("name", "before", "left"),
    [
        ("half way", ["eggs", "eggs"], ["rare figs", "salt"]),
        ("twice", ["oats"], ["rare dates", "rye"]),
        ("parallel", ["a", "b", "c"], ["rare plums"]),
        ("secret", [f"card {SECRET}"], ["rare cards"]),
        ("depot", ["crate"], ["rare cask"]),
    ],
)
def test_a_failed_run_makes_only_the_writes_that_were_left(user, name, before, left):
    assert user.resume(name).json == orders(*before, *left)
    assert user.new_orders == orders(*left)


def test_a_journal_that_both_versions_added_to_resumes(user):
    (user.folder / "restocked").unlink()
    user.resume("half way", code=1)
    (user.folder / "restocked").touch()
    assert user.resume("half way").json == orders("eggs", "eggs", "rare figs", "salt")
    assert user.new_orders == orders("rare figs", "salt")


def test_a_run_resumes_inside_a_snippet_that_it_ran(user):
    assert user.resume("nested").json == [orders("jam", "rare quince"), "order bread"]
    assert user.new_orders == orders("rare quince", "bread")


def test_a_completed_run_repeats_nothing(user):
    assert user.resume("completed").out.startswith('ordering\n["order milk"') and user.new_orders == []


@pytest.mark.parametrize(("name", "first", "last"), [("in doubt", "nuts", "oil"), ("killed", "soap", "wax")])
def test_a_write_in_doubt_is_asked_about(user, name, first, last):
    assert "--skip 2" in user.resume(name, code=4).err and user.new_orders == []
    assert user.resume(name, "--skip", "2").json[::2] == orders(first, last)
    assert user.new_orders == orders(last)


def test_a_write_that_carries_a_time_is_asked_about(user):
    assert "--skip 1" in user.resume("clock", code=4).err and user.new_orders == []
    user.resume("clock", "--skip", "1")
    assert user.new_orders == orders("rare slot")


def test_models_and_agents_are_replayed(user, model):
    replies = ["pear", {"n": 3}, "A lime is ordered.", "A lemon is bought."]
    assert user.resume("models").json == [*replies, *orders("pear", "rare melon")]
    assert (user.new_orders, model.requests) == (orders("rare melon"), [])


def test_an_agent_that_was_cut_off_does_not_repeat_its_write(user, model):
    def buy(body):
        if body["messages"][-1]["role"] == "tool":
            return "Bought."
        return call("execute_mcp_snippet", code="call_mcp_tool('shop__order', {'item': 'kiwi'})")

    model.respond = buy
    assert (user.resume("agent").out, user.new_orders) == ("Bought.\n", [])
    assert "order kiwi" in model.requests[-1]["messages"][-1]["content"]


def test_an_agent_that_is_asked_anew_cannot_write_twice(user, model):
    model.script(call("execute_mcp_snippet", code="call_mcp_tool('shop__order', {'item': 'a kiwi'})"))
    assert "--skip" in user.resume("agent", code=4).err and user.new_orders == []


def test_a_picture_in_a_journal_reaches_the_model(user, model):
    model.script("A pixel.")
    assert (user.resume("media").out, user.new_orders) == ("A pixel.\n", orders("rare frame"))
    assert f"data:image/png;base64,{PIXEL}" in json.dumps(model.requests[0])


def test_a_large_result_is_whole(user):
    is_whole = user.resume("large").out == "first\n" + "thé vert\n" * 130_000 + "last\n"
    assert is_whole and user.new_orders == orders("rare ink")


def test_a_run_with_the_bundled_files_server_resumes_and_its_consent_holds(user, monkeypatch):
    monkeypatch.chdir(user.folder / "plain")
    written = Path("log.txt").stat()
    assert user.resume("files", "--args", '{"parts": 4}', "--config", "none.json").json == 3
    assert Path("log.txt").stat().st_mtime_ns == written.st_mtime_ns
    codexmcp("tools", "call", "files__write_file", "path=b.txt", "content=b", "--config", "none.json")
    assert Path("b.txt").read_text() == "b"


def test_a_dry_run_is_not_resumed_but_can_be_applied(user):
    user.resume("dry", code=2)
    assert user.new_orders == []
    codexmcp("run", "--apply", user.runs["dry"])
    assert user.new_orders == orders("caviar")


def test_consent_covers_what_it_did_and_no_more(user):
    code = "[call_mcp_tool(f'shop__{name}', {'item': 'x'}) for name in ('label', 'order')]"
    dry = codexmcp("run", "-", "--dry-run", "--json", input=code).json
    assert [each["outcome"] for each in dry["calls"]] == ["ok", "skipped"]
    codexmcp("tools", "call", "shop__cancel", "item=x", code=4)
    assert user.new_orders == []


def test_trust_holds_until_a_file_changes(model):
    assert json.loads(codexmcp("run", "stock", "-a", "clerk").out) == {"name": "rice", "price": 4}
    model.script("Hi.")
    codexmcp("run", "-", input="call_llm('Hello')")
    assert model.requests[0]["model"] == "small"  # From .env.
    Path("codexmcp.json").write_text('{"allow": ["*"]}')
    assert "changed after being trusted" in codexmcp("run", "stock", code=2).err


def test_a_token_is_used_with_no_new_login(user):
    assert codexmcp("tools", "call", "tracker__echo", "--args", '{"n": 2}').json == {"n": 2}
    assert ({headers["authorization"] for headers in user.site.headers}, user.site.grants) == ({"Bearer token-1"}, [])


def test_a_token_that_has_expired_is_refreshed(user):
    user.site.tokens.clear()
    assert codexmcp("tools", "call", "wiki__echo", "--args", '{"n": 2}', "--allow", "*").json == {"n": 2}
    assert user.site.grants == ["refresh_token"]


def test_a_run_that_called_a_remote_server_resumes(user):
    assert "--skip 1" in user.resume("remote", code=4).err  # Its tool is unmarked: see CHANGELOG.md.
    assert user.resume("remote", "--skip", "1").json == ['{"n": 1}', "order rare tape"]
    assert (user.new_orders, user.site.calls) == (orders("rare tape"), [])


@pytest.mark.parametrize(("folder", "answer", "tools"), [("project", "Hidden", 8), ("plain", "Yes", 1)])
def test_a_chat_goes_on_with_its_whole_history_and_its_agent(user, model, monkeypatch, folder, answer, tools):
    monkeypatch.chdir(user.folder / folder)
    model.script("Still here.")
    assert codexmcp("--continue", "And now?").out == "Still here.\n"
    _, *history, latest = model.requests[0]["messages"]
    assert history == [*user.said["sent"][folder][1:], {"role": "assistant", "content": answer}]
    assert "And now?" in latest["content"] and len(model.requests[0]["tools"]) == tools


def test_a_chat_reaches_its_old_runs_and_saves_its_last_snippet(user, model):
    first = next(each for each in user.said["sent"]["project"] if each["role"] == "tool")["content"].split()[1]
    model.script(call("execute_mcp_snippet", code=f"result_of({first!r}).upper()"), "Done.")
    codexmcp("--continue", input="/save logo --alone\nShout it.\n")
    assert "ORDER THÉ" in model.requests[1]["messages"][-1]["content"] and user.new_orders == []
    assert "shop__logo" in codexmcp("snippets", "show", "logo").out


def test_a_chat_in_a_file_has_its_agents_state():
    assert "kite and drum" in codexmcp("-c", "wishes.jsonl", input="/wishes\n").out


def test_a_prompt_template_is_sent(model):
    model.script("Little.")
    codexmcp("p", "cost", "rice")
    assert "What does rice cost?" in model.requests[0]["messages"][-1]["content"]


@pytest.mark.filterwarnings("ignore:.*forkpty:DeprecationWarning")
def test_an_old_prompt_is_recalled(model):
    model.script("Recalled")
    environment = {**os.environ, "TERM": "xterm-256color", "PROMPT_TOOLKIT_NO_CPR": "1"}
    with pexpect.spawn("codexmcp", ["--no-tools"], env=environment, encoding="utf-8", timeout=90) as terminal:
        terminal.expect_exact("\x1b[?2004h")  # The prompt is reading keys.
        terminal.expect_exact("›")
        terminal.send("\x12Label")  # Ctrl-R.
        terminal.expect_exact("please.")
        terminal.send("\r\r")
        terminal.expect_exact("Recalled")
    assert "Label it,\nplease." in model.requests[0]["messages"][-1]["content"]


def test_the_audit_log_keeps_its_lines_and_its_fields(home):
    before = (home / "audit.jsonl").read_text()
    codexmcp("tools", "call", "shop__order", "item=x")
    after = (home / "audit.jsonl").read_text()
    assert after.startswith(before)
    new, old = json.loads(after.removeprefix(before)), json.loads(before.splitlines()[0])
    assert new.keys() >= old.keys() and (new["version"], new["tool"]) == (old["version"], "shop__order")


def test_old_caches_do_no_harm():
    listed = codexmcp("tools", "list", "--json")
    assert {"shop__price", "depot__price", "tracker__echo"} <= {tool["name"] for tool in listed.json}
    assert listed.err == ""


def test_serve_takes_its_old_token():
    token = (SAMPLE / "codexmcp/serve-token").read_text().strip()
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}).encode()
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    headers["accept"] = "application/json, text/event-stream"
    with started("--http", "0") as server:
        url = next(found[0] for line in server.stderr if (found := re.search(r"http://\S+/mcp", line)))
        with build_opener(ProxyHandler({})).open(Request(url, body, headers)) as reply:
            assert b"serverInfo" in reply.read()
