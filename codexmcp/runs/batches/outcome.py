"""What an item comes to, and what a batch's items come to together."""

from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

from codexmcp.core.errors import Status
from codexmcp.core.events import Usage
from codexmcp.runs.batches.spending import Spending

_FAILURES: dict[Status, str] = {"failed": "failed", "limit": "over a limit", "declined": "declined"}


@dataclass
class Outcome:
    """It is stored, and sent between machines, so every field is JSON data."""

    item: int
    """Counted from 1."""
    batch: str
    run: str | None
    """None if it was refused before it began."""
    status: Status
    result: Any = None
    error: str | None = None
    stdout: str = ""
    stderr: str = ""
    warnings: list[str] = field(default_factory=list)
    skipped: list[dict[str, Any]] = field(default_factory=list)
    """The writes that a dry run left out."""
    servers: dict[str, str] = field(default_factory=dict)
    """The fingerprint of each that answered it."""
    lacked_consent: bool = False
    """It needed consent, and there was nobody to ask."""
    usage: dict[str, Any] = field(default_factory=dict)
    """Of all its attempts. Empty if it used no model."""
    met_cap: bool = False

    def to_json(self) -> dict[str, Any]:
        always = {key: getattr(self, key) for key in ("item", "batch", "run", "status", "result", "error")}
        return always | {
            key: value for key in ("stdout", "stderr", "warnings", "skipped", "usage") if (value := getattr(self, key))
        }


@dataclass
class Totals:
    items: int = 0
    statuses: Counter[Status] = field(default_factory=Counter)
    servers: dict[str, str] = field(default_factory=dict)
    spending: Spending = field(default_factory=Spending)

    def add(self, outcome: Outcome) -> None:
        """Every outcome passes here once: those of earlier attempts, of this process, and of a cluster's workers."""
        self.statuses[outcome.status] += 1
        self.servers |= outcome.servers
        self.spending.note(outcome.item, Usage(**outcome.usage), is_completed=outcome.status == "completed")

    def begin_attempt(self) -> None:
        """Whatever did not complete is to be done again."""
        self.statuses = Counter({"completed": self.statuses["completed"]})

    @property
    def usage(self) -> Usage:
        return self.spending.total

    @property
    def failed(self) -> int:
        return self.statuses.total() - self.statuses["completed"]

    @property
    def left(self) -> int:
        return self.items - self.statuses.total()

    def to_json(self) -> dict[str, Any]:
        counts = {
            "items": self.items,
            "completed": self.statuses["completed"],
            "failed": self.failed,
            "left": self.left,
        }
        return {**counts, "usage": asdict(self.usage)}

    def __str__(self) -> str:
        counts = [*((self.statuses[status], word) for status, word in _FAILURES.items()), (self.left, "left")]
        completed = f"{self.statuses['completed']:,} of {self.items:,} completed"
        return ", ".join([completed, *(f"{count:,} {word}" for count, word in counts if count)])
