"""Variables that last from one snippet to the next.

They live in a worker that is kept. When that is gone, as after a failure, they are rebuilt by replaying earlier runs
from their journals. So a failed snippet leaves them as they were, and its resume begins from the same ones.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from codexmcp.core.errors import CodexError, UsageError
from codexmcp.gate.budget import Budget
from codexmcp.runs.attempt import Attempt
from codexmcp.runs.context import Context, Tally
from codexmcp.runs.journal import Journals, NoJournalFile
from codexmcp.runs.stale_reads import Rereader
from codexmcp.runs.steps import WorkerStep
from codexmcp.sandbox.host import Sandbox, Worker
from codexmcp.sandbox.language.program import Program, prepare
from codexmcp.sandbox.language.variables import names_bound, names_inherited

_MOST_CACHED = 64
_SEE_ALL = {"locals", "vars", "dir"}


class VariablesLostError(CodexError):
    def __init__(self, why: object) -> None:
        super().__init__(f"The variables of earlier snippets are lost, so define or fetch them again. The cause: {why}")


@dataclass(frozen=True, eq=False)
class Variables:
    """What a completed run left behind, with all that the runs before it did."""

    run: str
    program: Program
    before: Variables | None
    names: frozenset[str]
    modules: frozenset[str]

    @classmethod
    def left_by(cls, run: str, program: Program, before: Variables | None) -> Variables:
        names, modules = (before.names, before.modules) if before else (frozenset[str](), frozenset[str]())
        return cls(
            run,
            program,
            before,
            names.union(names_bound(program.tree) if program.tree else ()),
            modules | program.modules,
        )

    def read_by(self, program: Program) -> set[str]:
        inherited = names_inherited(program.tree) if program.tree else set()
        return set(self.names) if inherited & _SEE_ALL else inherited & self.names

    def lineage(self) -> list[Variables]:
        """The oldest first."""
        found = [self]
        while before := found[-1].before:
            found.append(before)
        return found[::-1]


class VariableStore:
    def __init__(self, journals: Journals, sandbox: Sandbox, rereader: Callable[[Context], Rereader]) -> None:
        self._journals = journals
        self._sandbox = sandbox
        self._rereader = rereader
        self._cached: dict[str, Variables] = {}

    def get(self, run: str) -> Variables:
        """Those that the run left behind."""
        unread: dict[str, Program] = {}
        at: str | None = run
        while at and at not in self._cached and at not in unread:
            history = self._journals.read(at)
            if history.end.get("status") != "completed":
                raise UsageError(f"Run {at} did not complete, so it left no variables.")
            latest = history.attempts[-1]
            unread[at], at = prepare(latest["code"], latest.get("helpers")), latest.get("after")
        variables = self._cached.get(at or "")
        for each, program in reversed(unread.items()):
            self._add(variables := Variables.left_by(each, program, variables))
        assert variables
        return variables

    async def run(
        self,
        context: Context,
        run: str | None,
        program: Program,
        before: Variables | None,
        run_in: Callable[[Worker], Awaitable[Any]],
    ) -> Any:
        """Has the program run in a worker that holds the variables of `before`, and keeps them as those of `run`."""
        after = Variables.left_by(run or "", program, before)
        kept = self._sandbox.take_kept(before.run, after.modules) if before else None
        worker = kept or self._sandbox.take_worker(after.modules, lasts=True)
        try:
            for earlier in before.lineage() if before and not kept else ():
                await self._replay(context, earlier, worker)
            value = await run_in(worker)
        except BaseException:
            worker.close()
            raise
        if run:
            self._sandbox.keep(run, worker)
            self._add(after)
        else:
            worker.close()
        return value

    async def _replay(self, context: Context, earlier: Variables, worker: Worker) -> None:
        """Runs an earlier snippet again, unseen, with its journal answering every call."""
        context = replace(context.emitting_to(lambda event: None), budget=Budget(context.budget.limits), tally=Tally())
        attempt = Attempt(NoJournalFile(earlier.run), self._rereader(context), None, dry_run=False)
        try:
            attempt.repeat(history := self._journals.read(earlier.run))
            async with WorkerStep.root(attempt, None) as step:
                answer, args = partial(context.answer, replace(context, step=step)), history.attempts[-1]["args"]
                await self._sandbox.run(earlier.program, args, answer, lambda *printed: None, step, worker)
            if not worker.is_alive():
                raise CodexError("its worker ended.")
        except CodexError as error:
            raise VariablesLostError(f"run {earlier.run} could not be replayed: {error}") from None

    def _add(self, variables: Variables) -> None:
        self._cached[variables.run] = variables
        if len(self._cached) > _MOST_CACHED:
            del self._cached[next(iter(self._cached))]
