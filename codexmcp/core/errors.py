"""Failures that somebody can act on. Each message names the cause and the remedy; anything else is a bug."""

from typing import Any, Literal

Status = Literal["completed", "failed", "limit", "declined", "cancelled"]
ErrorKind = Literal["tool", "arguments", "unavailable", "unknown", "model"]
EXIT_CODES: dict[Status, int] = {"completed": 0, "failed": 1, "limit": 3, "declined": 4, "cancelled": 130}


def unwrap(error: BaseException) -> BaseException:
    """The first real failure in a task group's."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error


class CodexError(Exception):
    """The base of every expected failure."""

    status: Status = "failed"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.status]


class UsageError(CodexError):
    """A wrong name, argument or setting."""

    @property
    def exit_code(self) -> int:
        return 2


class StoreError(CodexError):
    """Stored data cannot be read or written. What was on disk is left as it was."""


class ModelError(CodexError):
    """The model server failed, or its answer cannot be used."""


class ToolError(CodexError):
    """A call failed. A snippet can catch it, and sees its kind and data."""

    kind: ErrorKind = "unavailable"

    def __init__(self, message: str, *, kind: ErrorKind | None = None, data: Any = None) -> None:
        super().__init__(message)
        self.kind = kind or self.kind
        self.data = data
        """The details that came with it, as JSON."""

    @property
    def fields(self) -> dict[str, Any]:
        """As a journal records it, and a worker is sent it."""
        return {"error": str(self), "kind": self.kind, "data": self.data}

    @staticmethod
    def from_fields(fields: dict[str, Any]) -> ToolError:
        if fields.get("outcome") == "unknown":
            return OutcomeUnknownError(fields["error"])
        return ToolError(fields["error"], kind=fields.get("kind", "tool"), data=fields.get("data"))


class BadCallError(ToolError):
    """A call was refused for its arguments, before it was made."""

    kind: ErrorKind = "arguments"


class OutcomeUnknownError(ToolError):
    """A call was sent and no answer came, so it may have had its effect."""

    kind: ErrorKind = "unknown"


class LimitError(CodexError):
    """A limit was reached. It ends the run, whatever the snippet catches."""

    status: Status = "limit"
    key = ""

    @classmethod
    def of(cls, what: str, key: str, value: float) -> LimitError:
        remedy = f"To allow more, raise limits.{key} or CODEXMCP_{key.upper()}."
        error = cls(f"{what} (the limit is {value:,.10g}). {remedy}")
        error.key = key
        return error


class CapError(LimitError):
    """`max_tokens` or `max_cost` was reached, or cannot be kept. It ends a whole batch too."""


class DeclinedError(CodexError):
    """Consent was refused, or there was nobody to ask. It ends the run, whatever the snippet catches."""

    status: Status = "declined"


class UnansweredError(DeclinedError):
    """There was nobody to ask. The message says how to answer ahead."""


class ReviewRequested(DeclinedError):
    """A person wants to see all the writes that are left. It ends the attempt, and the run goes on in another."""
