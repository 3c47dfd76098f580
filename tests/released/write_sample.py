"""Uses codexmcp 0.1.0 as a person would, and keeps what it stored in sample/ and what it said in said.json.

    mkdir old && git archive 8d6bcde | tar -x -C old && python -m venv old/.venv && old/.venv/bin/pip install ./old
    PYTHONPATH=tests python -m released.write_sample old

It also copies the examples and tables of that version's manual to manual/. The tests need only what it has written.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pexpect
from released.places import HERE, LOGINS, NOWHERE, SAMPLE, SECRET, Place, install, install_shop, moved, pack
from support.model import ScriptedModel, call, refusal
from support.rough_http import Handler, rough_site

CONFIG = {
    "mcpServers": {
        "shop": {"command": "shop", "env": {"SHOP_TOKEN": "${SHOP_TOKEN}", "KEYCLOAK_REALM": "staging"}},
    },
}
BUYER = """\
from dataclasses import dataclass, field

from codexmcp import command, tool


@dataclass
class State:
    wishes: list[str] = field(default_factory=list)


@tool
def wish(state: State, item: str) -> str:
    \"""Note a wish.\"""
    state.wishes.append(item)
    return "Noted."


@command
def wishes(state: State) -> str:
    \"""Show the wishes.\"""
    return " and ".join(state.wishes)
"""
FILES = {
    "codexmcp/agents/buyer/agent.jsonc": '{"description": "Buys things.", "servers": ["shop"]}\n',
    "codexmcp/agents/buyer/agent.py": BUYER,
    "codexmcp/prompts/cost.md": "What does {item} cost?\n",
    "project/codexmcp.json": '{"mcpServers": {"depot": {"command": "shop", "cwd": "."}}} // Ours.\n',
    "project/.env": "CODEXMCP_CODE_MODEL=small\n",
    "project/agents/clerk.jsonc": '{"description": "Minds the depot.", "servers": ["depot"]}\n',
    "project/snippets/stock.py": 'call_mcp_tool("depot__price", {"item": "rice"})\n',
    "plain/none.json": "{}\n",
}
ORDER = 'def order(item):\n    return call_mcp_tool("shop__order", {"item": item})\n'
RUNS = {
    "completed": 'print("ordering")\n[order("milk"), call_mcp_tool("shop__price", {"item": "milk"})]',
    "half way": '[order(item) for item in ("eggs", "eggs", "rare figs", "salt")]',
    "twice": '[order(item) for item in ("oats", "rare dates", "rye")]',
    "parallel": (
        "import asyncio\n"
        'first = await asyncio.gather(*(order(item) for item in ("a", "b", "c")))\n'
        '[*first, await order("rare plums")]'
    ),
    "nested": '[run_snippet("basket", {"items": ["jam", "rare quince"]}), order("bread")]',
    "in doubt": '[order(item) for item in ("nuts", "crash", "oil")]',
    "killed": '[order(item) for item in ("soap", "power cut", "wax")]',
    "secret": f'[order("card {SECRET}"), order("rare cards")]',
    "models": (
        'word = call_llm("Name a fruit.")\n'
        'data = call_llm("How many?", schema={"type": "object", "properties": {"n": {"type": "integer"}}})\n'
        'used = call_llm("Order a lime.", tools=["shop__order"])\n'
        'told = call_agent("buyer", "Buy a lemon.")\n'
        '[word, data, used, told, order(word), order("rare melon")]'
    ),
    "agent": 'call_agent("buyer", "Buy a kiwi.")',
    "clock": 'import time\n[order(f"slot {time.time()}"), order("rare slot")]',
    "media": 'logo = call_mcp_tool("shop__logo")\norder("rare frame")\ncall_llm(f"What is {logo}?")',
    "large": 'text = call_mcp_tool("shop__catalogue")\norder("paper")\norder("rare ink")\ntext',
    "depot": '[call_mcp_tool("depot__order", {"item": item}) for item in ("crate", "rare cask")]',
    "remote": '[call_mcp_tool("tracker__echo", {"n": 1}), order("rare tape")]',
    "dry": 'order("caviar")',
}
WRITE_FILES = """\
def main(parts: int):
    call_mcp_tool("files__write_file", {"path": "log.txt", "content": "begun"})
    return 12 // parts
"""


class Provider(Handler):
    """Its first token never expires and its second at once, so that neither test depends on the date."""

    def send(self, status, body=b"", **headers):
        if isinstance(body, dict) and "access_token" in body:
            body = {**body, "expires_in": 1}
            if body["access_token"] == "token-1":
                del body["expires_in"]
        super().send(status, body, **headers)


def snippet(tool, **arguments):
    return call("execute_mcp_snippet", code=f"call_mcp_tool({tool!r}, {arguments!r})")


class User:
    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.said = {"runs": {}, "sent": {}, "shown": {}}

    def run(self, *args, input="", code=0, folder="project"):
        options = {"cwd": self.folder / folder, "capture_output": True, "text": True}
        done = subprocess.run(["codexmcp", *args], input=input, **options)
        assert done.returncode == code, done
        return done.stdout

    def spawn(self, *args, folder="project"):
        options = {"cwd": self.folder / folder, "encoding": "utf-8", "dimensions": (50, 200), "timeout": 60}
        return pexpect.spawn("codexmcp", list(args), **options)

    def answer(self, terminal, key):
        terminal.expect(r"\[y/[a-z/]+\].*›")
        terminal.send(f"{key}\r")

    def set_up(self, site):
        for name, text in {"codexmcp/config.json": json.dumps(CONFIG, indent=2) + "\n", **FILES}.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.run("trust")
        for name in LOGINS:
            self.run("servers", "add", "--user", "--transport", "http", name, site.url)
        self.run("servers", "login", "tracker")
        self.run("servers", "login", "wiki")
        self.run("tools", "list")
        for folder, *args in (
            ("project", "depot__order", "item=box"),
            ("project", "tracker__echo"),
            ("plain", "files__write_file", "path=a.txt", "content=a", "--config", "none.json"),
        ):
            terminal = self.spawn("tools", "call", *args, folder=folder)
            self.answer(terminal, "a")
            terminal.expect(pexpect.EOF)
        with subprocess.Popen(["codexmcp", "serve", "--http", "0"], cwd=self.folder / "project", stderr=-1) as server:
            next(line for line in server.stderr if b"http://" in line)
            server.terminate()

    def store_snippets(self):
        self.run("snippets", "add", "greet", input='"""Greets."""\ndef main(name="you"):\n    return f"héllo {name}"\n')
        self.run("snippets", "edit", "greet", "--old", "héllo", "--new", "goodbye")
        self.run("run", "greet")
        self.run("snippets", "add", "basket", input=f"{ORDER}def main(items):\n    return list(map(order, items))\n")
        self.run("snippets", "add", "gone", input="6 * 7\n")
        self.run("snippets", "delete", "gone")

    def chat(self):
        terminal = self.spawn("-a", "codex-mcp")

        def turn(typed, *replies, key=None, then=None):
            self.model.script(*replies)
            terminal.expect(r"\x1b\[\?2004h")  # The prompt is reading keys.
            terminal.send(f"{typed}\r")
            if key:
                self.answer(terminal, key)
            terminal.expect(then or replies[-1])

        turn("Order some thé.", snippet("shop__order", item="thé"), "Ordered", key="a")
        turn("/save tea", then="Stored")
        turn("Label it,\x1b\rplease.", snippet("shop__label", item="thé"), "Labelled", key="m")
        turn("Show the logo.", [snippet("shop__logo"), call("list_mcp_tools", server="shop")], "Shown")
        turn("Cancel it.", snippet("shop__cancel", item="thé"), "Kept", key="n I want it")
        turn(f"My token is {SECRET}", "Hidden")
        terminal.expect(r"\x1b\[\?2004h")
        terminal.send("\x04")
        terminal.expect(pexpect.EOF)
        self.said["sent"]["project"] = self.model.requests[-1]["messages"]

        self.model.script("Forgotten", call("call_agent", name="codex-mcp", task="Add."), "Four", "It is four", "Yes")
        self.run(input="Forget this.\n/clear\nAdd two and two.\nSure?\n", folder="plain")
        self.said["sent"]["plain"] = self.model.requests[-1]["messages"]

        self.model.script([snippet("buyer__wish", item="kite"), snippet("buyer__wish", item="drum")], "Noted")
        self.run("-a", "buyer", "-c", "wishes.jsonl", "--allow", "buyer__wish", "Note my wishes.")

    def make_runs(self):
        def attempt(name, *args, **options):
            out = self.run("run", *args, "--json", **options)  # A run that is killed prints nothing.
            run = json.loads(out)["run"] if out else json.loads(self.run("runs", "list", "--json"))[0]["name"]
            self.said["runs"][name] = run

        self.model.script("pear", '{"n": 3}', call("shop__order", item="lime"), "A lime is ordered.")
        self.model.script(snippet("shop__order", item="lemon"), "A lemon is bought.")
        self.model.script(snippet("shop__order", item="kiwi"), refusal("Out of credit"))
        for name, code in RUNS.items():
            status = {"completed": 0, "dry": 0, "killed": -9}.get(name, 1)
            attempt(name, "-", *["--dry-run"] * (name == "dry"), input=ORDER + code, code=status)
        self.run("run", "--resume", self.said["runs"]["twice"], code=1)
        attempt("files", "-", "parts=0", "--config", "none.json", input=WRITE_FILES, code=1, folder="plain")

    def look(self):
        commands = ["runs list", "snippets list --deleted", "snippets history greet"]
        commands += [f"snippets show {name}" for name in ("greet", "basket", "tea")]
        commands += [f"runs show {run}" for name, run in self.said["runs"].items() if name != "large"]
        self.said["shown"] = {command: json.loads(self.run(*command.split(), "--json")) for command in commands}


def copy_manual(release):
    shutil.rmtree(HERE / "manual", ignore_errors=True)
    shutil.copytree(release / "agents/example", HERE / "manual/example")  # The manual sends its reader there.
    for page in [release / "README.md", *release.glob("docs/*.md")]:
        if page.stem not in ("architecture", "performance", "sandbox", "storage"):  # These say nothing to a program.
            parts = re.findall(r"^```.*?^```\n|^#+ [^\n]*\n|(?:^\|[^\n]*\n)+", page.read_text(), re.DOTALL | re.M)
            (HERE / "manual" / page.name).write_text("\n".join(parts))


def main(release):
    copy_manual(release)
    with tempfile.TemporaryDirectory() as scratch, ScriptedModel() as model, rough_site(oauth=True) as site:
        site.RequestHandlerClass = Provider
        folder = Path(scratch).resolve()
        commands = folder / "bin"
        commands.mkdir()
        install_shop(commands)
        install(commands, "codexmcp", release / ".venv/bin/codexmcp")
        install(commands, "browser", sys.executable, "-c", "import sys, urllib.request as r; r.urlopen(sys.argv[1])")
        os.environ.clear()
        os.environ.update(HOME=str(folder), CODEXMCP_HOME=str(folder / "codexmcp"), PATH=f"{commands}:{os.defpath}")
        os.environ.update(OPENAI_BASE_URL=model.url, CODEXMCP_MODEL="scripted", SHOP_TOKEN=SECRET, BROWSER="browser")
        os.environ.update(TERM="xterm-256color", LANG="C.UTF-8", TZ="UTC", PROMPT_TOOLKIT_NO_CPR="1")
        user = User(folder, model)
        user.set_up(site)
        user.store_snippets()
        user.chat()
        user.make_runs()
        user.look()
        place = Place(str(folder), site.origin)
        shutil.rmtree(commands)
        shutil.rmtree(SAMPLE, ignore_errors=True)
        pack(place)
        (HERE / "said.json").write_text(moved(json.dumps(user.said, indent=1), place, NOWHERE) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
