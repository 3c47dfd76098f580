"""The project as a command sees it. Commands that start nothing use this without an invocation."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import click

from codexmcp.cli.output import Cleaner, say
from codexmcp.config.fields import Field
from codexmcp.config.load import load_settings
from codexmcp.config.paths import Locations, project_file
from codexmcp.config.settings import Settings
from codexmcp.config.trust import Trust
from codexmcp.core.errors import CodexError, UsageError

if TYPE_CHECKING:
    from codexmcp.config.agents import Agents
    from codexmcp.store.library import Library


def can_ask() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


def ask_trust(paths: Sequence[Path]) -> bool:
    say("These are new or have changed. They can start programs, run Python or send your key elsewhere:")
    say("\n".join(f"  {path}" for path in paths))
    return click.confirm("Trust them?", default=False, err=True)


def warn(text: str) -> None:
    say(f"Warning: {text}")


def _limits(pairs: Sequence[str]) -> Field:
    if not all("=" in pair for pair in pairs):
        raise UsageError("--limit takes KEY=VALUE, such as max_cost=2.")
    return Field(dict(pair.split("=", 1) for pair in pairs), "--limit")


class Project:
    def __init__(
        self,
        config: str | None = None,
        allow: Sequence[str] = (),
        no_confirmations: bool = False,
        limits: Sequence[str] = (),
        *,
        model: str | None = None,
        may_ask: bool = True,
    ) -> None:
        self.config = Path(config) if config else None
        self.locations = Locations()
        self.interactive = may_ask and can_ask()
        self.ask_trust = ask_trust if self.interactive else None
        self._allow = allow
        self._no_confirmations = no_confirmations
        self._limits = limits
        self._model = model

    @cached_property
    def settings(self) -> Settings:
        settings = load_settings(
            config=self.config,
            model=self._model,
            allow=self._allow,
            no_confirmations=self._no_confirmations,
            limits=_limits(self._limits),
            ask_trust=self.ask_trust,
        )
        Cleaner.hide(settings.masker)
        return settings

    @cached_property
    def folder(self) -> Path:
        return self.locations.project(self.config)

    def require_own(self) -> None:
        """Anybody can leave a project file in a shared folder such as /tmp, where those working below do not see it."""
        found = project_file(self.folder) or self.folder / "agents"
        is_found_above = not self.locations.named_file(self.config) and self.folder != self.locations.folder
        if is_found_above and found.lstat().st_uid not in (0, os.geteuid()):
            raise UsageError(f"{found} belongs to another user. If you mean that project, run this in {self.folder}.")

    @cached_property
    def trust(self) -> Trust:
        return Trust(self.locations, self.folder, self.ask_trust)

    @cached_property
    def library(self) -> Library:
        from codexmcp.store.library import Library

        return Library(self.locations.home, self.folder, self.trust)

    @cached_property
    def agents(self) -> Agents:
        from codexmcp.config.agents import Agents

        return Agents(self.settings, self.trust, warn)


def names_for_completion(ctx: click.Context, start: str, names: Callable[[Project], Iterable[str]]) -> list[str]:
    with suppress(CodexError):
        found = names(Project(ctx.params.get("config"), may_ask=False))
        return sorted(name for name in found if name.startswith(start) and name.isprintable())
    return []
