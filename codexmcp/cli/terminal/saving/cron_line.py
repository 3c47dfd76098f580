"""Works out the line that runs a stored snippet with an empty environment, as cron does."""

import ast
import json
import os
import pwd
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from codexmcp.catalog.scope import Scope
from codexmcp.config.agents import DEFAULT_AGENT
from codexmcp.config.allow import Allowance
from codexmcp.config.llm import KEY_VARIABLES
from codexmcp.config.settings import ServerConfig
from codexmcp.config.variables import Expander
from codexmcp.core.disk import read_text
from codexmcp.core.errors import UsageError
from codexmcp.core.storage import Record
from codexmcp.core.text import matches
from codexmcp.gate.rules import objection
from codexmcp.gate.urls import destinations
from codexmcp.runs.parameters import parse_pairs, schema_of
from codexmcp.runtime import Invocation
from codexmcp.sandbox.language.program import Program
from codexmcp.servers.tool import Tool

_MODEL_VARIABLES = (*KEY_VARIABLES, "OPENAI_BASE_URL", "LLM_BASE_URL", "AZURE_OPENAI_ENDPOINT", "CODEXMCP_CODE_MODEL")
_NEVER_SECRET = ("HOME", "USER", "LOGNAME", "PATH", "TMPDIR")


async def cron_line(
    invocation: Invocation,
    reference: str,
    program: Program,
    nodes: list[ast.AST],
    attempt: Record,
    calls: list[Record],
    config: str | None,
) -> tuple[str, list[str]]:
    """The line, and the variables that it needs and does not set.

    `nodes` are those of all the code that it may run. `attempt` has its agent and args, and `calls` what it did then.
    """
    scope = invocation.scopes.of(attempt["agent"])
    functions = {node.id for node in nodes if isinstance(node, ast.Name)}
    writes = {call["tool"] for call in calls if call.get("writes")}
    named = await _tools_named(invocation, scope, nodes, writes)
    called, only_reads = _names_called(nodes), invocation.consent.only_reads
    writes |= {tool.name for tool in named if tool.name in called and not only_reads(scope.servers[tool.server], tool)}
    used = {tool.server for tool in named} | {call["server"][0] for call in calls if call.get("server")}
    uses_model = bool(functions & {"call_llm", "call_agent"}) or any(call["tool"] == "call_llm" for call in calls)
    variables = _variables(invocation, scope, used, uses_model)

    environment = _environment(invocation, [server for server in scope.servers.values() if server.name in used])
    environment |= {each: os.environ[each] for each in variables if each in _NEVER_SECRET}
    environment |= {"CODEXMCP_MODEL": invocation.settings.llm.model} if uses_model else {}
    words = [*_command(), "run", reference, *_arguments(attempt["args"], program)]
    if file := invocation.settings.locations.named_file(Path(config) if config else None):
        words += ["--config", str(file)]
    if scope.agent != DEFAULT_AGENT:
        words += ["-a", scope.agent]
    sent = [call for call in calls if call.get("server")]
    allowances = [each for tool in sorted(writes) for each in _allowances(invocation, tool, named, scope, sent)]
    allowances += _allowed_hosts(invocation, sent) if uses_model else []
    words += [word for each in dict.fromkeys(allowances) for word in ("--allow", str(each))]
    parts = [f"cd {_quote(str(invocation.settings.folder))} &&"]
    parts += [f"{key}={_quote(value)}" for key, value in environment.items()]
    return " ".join([*parts, *map(_quote, words)]), [each for each in variables if each not in environment]


def _allowances(
    invocation: Invocation, name: str, named: list[Tool], scope: Scope, sent: list[dict[str, Any]]
) -> list[Allowance]:
    """The rules that cover the tool's calls if rules cover them all, and otherwise the whole tool."""
    tool = next((each for each in named if each.name == name), None)
    rules = (
        list(filter(None, invocation.consent.rules_for(scope.servers[tool.server].fingerprint, tool))) if tool else []
    )
    made = [call.get("arguments", {}) for call in sent if call["tool"] == name]
    used = [next((when for when in rules if not objection(when, arguments)), ()) for arguments in made] or rules
    return [Allowance.of_tool(name, when) for when in (used if used and all(used) else [()])]


def _allowed_hosts(invocation: Invocation, sent: list[dict[str, Any]]) -> list[Allowance]:
    """Those that were allowed ahead and used. A host that a page merely linked to has nobody's consent."""
    urls = (url for call in sent for url in destinations(Tool("", "", call["tool"]), call.get("arguments", {})))
    return [allowance for url in urls if (allowance := invocation.consent.allowing_host(url.host))]


async def _tools_named(invocation: Invocation, scope: Scope, nodes: list[ast.AST], also: set[str]) -> list[Tool]:
    """Those in any string of the code, as a branch that was not taken today may be taken tomorrow."""
    names = also | {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    offered = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "tools"]
    globs = [str(node.value) for each in offered for node in ast.walk(each) if isinstance(node, ast.Constant)]
    servers = None if globs else {server.name for name in names for server in scope.owners(name)}
    tools = (await invocation.catalog.listing(scope, servers)).flat()
    return [tool for tool in tools if tool.name in names or matches(globs, tool.name, tool.bare_name)]


def _names_called(nodes: list[ast.AST]) -> set[object]:
    """The names that stand whole where a tool is called or offered. No other text, and no glob, gives consent."""
    places: list[ast.AST] = []
    for node in nodes:
        match node:
            case ast.Call(ast.Name("call_mcp_tool"), args, keywords):
                places += [*args[:1], *(keyword for keyword in keywords if keyword.arg == "name")]
            case ast.Call(ast.Name("call_llm"), _, keywords):
                places += [keyword for keyword in keywords if keyword.arg == "tools"]
    return {node.value for place in places for node in ast.walk(place) if isinstance(node, ast.Constant)}


def _command() -> list[str]:
    for script in (Path(sys.argv[0]).absolute(), Path(sys.executable).with_name("codexmcp")):
        if script.name == "codexmcp" and script.is_file():
            return [str(script)]
    return [sys.executable, "-P", "-m", "codexmcp"]


def _arguments(args: dict[str, Any], program: Program) -> list[str]:
    """KEY=VALUE words, which are easy to edit, unless they would not give back the same values.

    The model chose the keys, and one that is not a plain name could be read as a flag.
    """
    pairs = [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in args.items()]
    are_plain = all(map(str.isidentifier, args)) and all(map(str.isprintable, pairs))
    with suppress(UsageError):
        if are_plain and json.dumps(parse_pairs(pairs, schema_of(program))) == json.dumps(args):
            return pairs
    return ["--args", json.dumps(args)]


def _environment(invocation: Invocation, servers: list[ServerConfig]) -> dict[str, str]:
    environment = {}
    try:
        home_is_usual = Path.home() == Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        home_is_usual = False
    if not home_is_usual or os.environ.keys() & {"CODEXMCP_HOME", "XDG_CONFIG_HOME"}:
        environment["CODEXMCP_HOME"] = str(invocation.settings.home)
    programs = [each for server in servers if server.command for each in _looked_up(server.command)]
    found = [shutil.which(each) for each in programs if shutil.which(each) != shutil.which(each, path=os.defpath)]
    if folders := [str(Path(each).absolute().parent) for each in found if each]:
        environment["PATH"] = ":".join(dict.fromkeys([*folders, "/usr/local/bin", "/usr/bin", "/bin"]))
    return environment


def _looked_up(command: str) -> list[str]:
    """What starting the command looks for on PATH: itself, and the interpreter that its first line names."""
    names = [] if "/" in command else [command]
    with suppress(OSError), Path(shutil.which(command) or command).open("rb") as file:
        if shebang := re.match(rb"#!\s*\S*/env\s+(?:-\S+\s+)*(\S+)", file.readline(200)):
            names.append(os.fsdecode(shebang[1]))
    return names


class _Asked(dict[str, str]):
    """Notes which of the environment's variables are asked for."""

    def get(self, name: str, default: Any = None) -> Any:
        return self.setdefault(name, os.environ[name]) if name in os.environ else default


def _variables(invocation: Invocation, scope: Scope, used: set[str], uses_model: bool) -> list[str]:
    """The exported ones that the config refers to, but for those that only an idle server or an idle model takes."""
    settings, asked = invocation.settings, _Asked()
    for path in filter(None, (*settings.files, invocation.agents.get(scope.agent).source)):
        Expander(asked, settings.project, settings.locations)(read_text(path))
    needed: list[object] = []
    idle: list[object] = []
    for name, server in {**invocation.servers, **scope.servers}.items():
        groups = (server.args, server.env.values(), server.headers.values(), server.oauth.values())
        (needed if name in used else idle).extend(
            [server.command, server.url, server.cwd, *(each for group in groups for each in group)]
        )
    llm = settings.llm
    (needed if uses_model else idle).extend([llm.api_key, llm.base_url, llm.model, *llm.headers.values()])
    names = {name for name, value in asked.items() if _holds(needed, value) or not _holds(idle, value)}
    names |= {name for name in _MODEL_VARIABLES if uses_model and os.environ.get(name)}
    names |= os.environ.keys() & {f"CODEXMCP_{limit.upper()}" for limit in vars(settings.limits)}
    return sorted(names)


def _holds(fields: Iterable[object], value: str) -> bool:
    return any(value in str(field) for field in fields if field)


def _quote(word: str) -> str:
    r"""For sh and for crontab alike. Both read \% outside quotes as %, and some crons halve a pair of backslashes."""
    if not word.isprintable():
        raise UsageError(f"A crontab's line cannot hold {word!r}, so nothing was saved. Rename it.")
    quoted = r"\%".join(part and shlex.quote(part) for part in word.split("%"))
    return re.sub(r"\\(?=\\)", r"\\''", quoted) or "''"
