from dataclasses import dataclass, field

from codexmcp import command, tool


@dataclass
class State:
    wishes: list[str] = field(default_factory=list)


@tool
def wish(state: State, item: str) -> str:
    """Note a wish."""
    state.wishes.append(item)
    return "Noted."


@command
def wishes(state: State) -> str:
    """Show the wishes."""
    return " and ".join(state.wishes)
