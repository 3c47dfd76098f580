"""Guesses what a call does from its words, where there is nothing else to go by."""

from typing import Any, Literal

from codexmcp.gate.parameters import words_of

Verb = Literal["reads", "adds", "sets", "removes", "acts"]
_WORDS: dict[Verb, str] = {
    "reads": "get read list search find fetch query show describe view select load look lookup status check count",
    "adds": "add append copy create insert make post push upload",
    "sets": "edit modify patch put replace save set store update upsert write",
    "removes": "archive clear delete drop move remove rename",
    "acts": """apply approve assign book buy cancel charge click close commit deploy email increment invite lock mark
        merge navigate notify pay publish refund reject release reply reserve reset restart schedule send share start
        stop submit transfer unlock""",
}
_VERBS = {word: verb for verb, words in _WORDS.items() for word in words.split()}
_COMMAND_KEYS = ("sql", "query", "statement", "command", "action", "operation", "op", "method")


def verb_of(tool: str, arguments: dict[str, Any]) -> Verb | None:
    """The first verb of its name decides, but a tool such as `execute_sql` or `query` does what its command says."""
    named = _first_verb(tool.rpartition("__")[2])
    commands = (value[:200] for key, value in arguments.items() if key in _COMMAND_KEYS and isinstance(value, str))
    commanded = next(filter(None, map(_first_verb, commands)), None)
    return (commanded or named) if named is None or tool.endswith("query") else named


def may_only_read(tool: str, arguments: dict[str, Any]) -> bool:
    """False if its words say that this call writes, or that the tool does whatever its command says."""
    name = tool.rpartition("__")[2]
    is_general = has_command(arguments) and not _verbs(name.removesuffix("query"))
    return not is_general and {_first_verb(name), verb_of(tool, arguments)} <= {"reads", None}


def has_command(arguments: dict[str, Any]) -> bool:
    return any(isinstance(arguments.get(key), str) for key in _COMMAND_KEYS)


def verbs_in(tool: str) -> list[Verb]:
    """All those of its name, as in `create_or_update_file`."""
    return _verbs(tool.rpartition("__")[2])


def _first_verb(text: str) -> Verb | None:
    return next(iter(_verbs(text)), None)


def _verbs(text: str) -> list[Verb]:
    return [_VERBS[word] for word in words_of(text) if word in _VERBS]
