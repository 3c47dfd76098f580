"""Tools, a slash command, state and a hook. A parameter named `state` is given the chat's State."""

from dataclasses import dataclass, field

from codexmcp import CallEnded, Event, command, tool


@dataclass
class State:
    """Saved with the chat."""

    notes: list[str] = field(default_factory=list)
    calls: int = 0


@tool
def add_note(state: State, text: str) -> str:
    """Keep a note."""
    state.notes.append(text)
    return f"Kept note {len(state.notes)}."


@tool(read_only=True)
def find_notes(state: State, containing: str = "") -> list[str]:
    """List the notes that contain some text."""
    return [note for note in state.notes if containing.casefold() in note.casefold()]


@command
def notes(state: State, last: int = 10, count_calls: bool = False) -> str:
    """Show the latest notes."""
    lines = [f"- {note}" for note in state.notes[-last:]] or ["No notes yet."]
    return "\n".join([*lines, f"{state.calls} tool calls so far."] if count_calls else lines)


def on_event(event: Event, state: State) -> None:
    if isinstance(event, CallEnded):
        state.calls += 1
