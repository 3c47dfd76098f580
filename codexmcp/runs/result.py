"""What a run comes to."""

from dataclasses import asdict, dataclass, field
from typing import Any

from codexmcp.core.errors import CodexError, Status
from codexmcp.core.events import Usage
from codexmcp.core.secrets import Secrets

STDOUT_SUFFIX = ".stdout"
"""After a run's id, names what it printed."""


@dataclass
class RunResult:
    run: str | None
    """The run's id; None if it was refused before it began."""
    status: Status = "completed"
    result: Any = None
    stdout: str = ""
    error: str | None = None
    calls: list[dict[str, Any]] = field(default_factory=list)
    """Each with `call`, `tool` and `outcome`. A write also has `arguments`."""
    warnings: list[str] = field(default_factory=list)
    replayed_failures: list[int] = field(default_factory=list)
    """Calls that were not tried again, as an earlier attempt went on from their failure."""
    unreached_writes: list[dict[str, Any]] = field(default_factory=list)
    """Those of earlier attempts that a resume stopped short of, in the form of `calls`."""
    after: str | None = None
    """The run whose variables it began with."""
    is_answer: bool = False
    """The snippet gave its result to answer()."""
    excerpts: dict[str, str] = field(default_factory=dict, repr=False)
    """How the latest text from each tool began."""
    omissions: dict[str, str] = field(default_factory=dict, repr=False)
    """By tool: how a part of a result began that the snippet's value lacked."""
    stderr: str = ""
    saved: dict[str, str] = field(default_factory=dict)
    """By marker, the paths of the figures and other files that it showed."""
    left_out: list[int] = field(default_factory=list)
    """The writes that were not approved, in a review or when a dry run was applied."""
    exception: CodexError | None = field(default=None, repr=False)
    usage: Usage = field(default_factory=Usage)
    """Of all its attempts, with all that they started."""

    @classmethod
    def refused(cls, error: CodexError) -> RunResult:
        return cls(None, error.status, error=str(error), exception=error)

    def writes(self, *outcomes: str) -> list[dict[str, Any]]:
        """Those with one of these outcomes, or all."""
        return [call for call in self.calls if "arguments" in call and (not outcomes or call["outcome"] in outcomes)]

    def mask(self, secrets: Secrets) -> None:
        """Masks what is said of the run. Its result and what it printed stay exact."""
        said = secrets.mask_data([self.error, self.calls, self.warnings, self.unreached_writes])
        self.error, self.calls, self.warnings, self.unreached_writes = said
        self.excerpts, self.omissions = {}, {}
        if self.exception:
            secrets.mask_error(self.exception)

    def to_json(self) -> dict[str, Any]:
        keys = ("run", "status", "result", "stdout", "stderr", "error", "calls")
        return {key: getattr(self, key) for key in keys} | {"usage": asdict(self.usage)}
