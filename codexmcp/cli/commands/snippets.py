"""`codexmcp snippets`: what is stored, and its revisions."""

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from codexmcp.cli.options import agent_option, complete_snippet, config_option, json_option
from codexmcp.cli.output import local_time, read_stdin, say, write, write_json, write_listing
from codexmcp.cli.project import Project, warn
from codexmcp.core.disk import read_text
from codexmcp.core.errors import CodexError, UsageError
from codexmcp.store.library import Snippet, docstring_of, from_store, is_path, parameters_of, replace_once

if TYPE_CHECKING:
    from codexmcp.runtime import Invocation

_name = click.argument("name", shell_complete=complete_snippet)
_description = click.option("-d", "--description", help="What it does. By default, its docstring.")


@click.group()
def snippets() -> None:
    """List, store, edit and check snippets."""


def _row(snippet: Snippet) -> dict[str, Any]:
    return {
        "name": snippet.name,
        "source": snippet.source,
        "revision": snippet.revision,
        "parameters": parameters_of(snippet.code),
        "description": snippet.description,
        "in_use": snippet.in_use,
    }


@snippets.command("list")
@click.option("--deleted", is_flag=True, help="List the deleted ones instead.")
@json_option
def list_snippets(deleted: bool, as_json: bool) -> None:
    """List the stored, project and bundled snippets."""
    library = Project().library
    found = [from_store(each) for each in library.store.all() if each.deleted] if deleted else library.all(warn)
    write_listing(map(_row, found), ("name", "source", "description"), as_json, "There are none.")


@snippets.command()
@_name
@json_option
def show(name: str, as_json: bool) -> None:
    """Print a snippet's code. NAME@REV gives an earlier revision."""
    snippet = Project().library.get(name)
    if as_json:
        write_json({**_row(snippet), "code": snippet.code})
    else:
        write(snippet.code.removesuffix("\n") + "\n")


@snippets.command()
@click.argument("name")
@click.argument("file", type=click.Path(allow_dash=True), default="-")
@_description
def add(name: str, file: str, description: str | None) -> None:
    """Store the code in FILE, or on stdin, as NAME."""
    code = _sound(_read(file))
    Project().library.store.add(name, code, docstring_of(code) if description is None else description)
    say(f"Stored {name}@1.")


@snippets.command()
@_name
@click.argument("file", type=click.Path(allow_dash=True), required=False)
@click.option("--old", help="Text to replace, which must occur exactly once.")
@click.option("--new", help="What replaces it.")
@_description
def edit(name: str, file: str | None, old: str | None, new: str | None, description: str | None) -> None:
    """Make a new revision: from FILE (- for stdin), by --old and --new, or else in your $EDITOR."""
    library = Project().library
    snippet = library.get_stored(name)
    if (old is None) != (new is None) or (file and old is not None):
        raise UsageError("Give a FILE, or --old and --new together.")
    if old is not None and new is not None:
        code = _sound(replace_once(snippet.code, old, new))
    elif file:
        code = _sound(_read(file))
    else:
        code = snippet.code if description is not None else _from_editor(snippet.code)
    if description is None:
        follows_docstring = snippet.description == docstring_of(snippet.code)
        description = docstring_of(code) if follows_docstring else snippet.description
    if (code, description) == (snippet.code, snippet.description):
        say("Nothing changed.")
    else:
        say(f"Stored {snippet.name}@{library.revise(snippet, code, description)}.")


@snippets.command()
@_name
def delete(name: str) -> None:
    """Hide a stored snippet. Its name stays taken, and `restore` brings it back."""
    library = Project().library
    library.delete(snippet := library.get_stored(name))
    say(f"Deleted {snippet.name}. To undo: codexmcp snippets restore {snippet.name}")


@snippets.command()
@click.argument("name", metavar="NAME[@REV]")
def restore(name: str) -> None:
    """Bring back a deleted snippet, or make an earlier revision the latest again."""
    name, pinned, revision = name.removeprefix("store:").partition("@")
    if pinned and not revision.isdecimal():
        raise UsageError(f"{revision!r} is not a revision's number. See `codexmcp snippets history {name}`.")
    with Project().library.store.changing(name) as stored:
        if not (stored.deleted or pinned):
            raise UsageError(f"{name!r} is not deleted. To go back to an earlier revision, say {name}@REV.")
        stored.deleted = False
        if pinned:
            earlier = from_store(stored, int(revision))
            stored.revise(earlier.code, earlier.description)
    say(f"Restored {name}@{len(stored.revisions)}.")


@snippets.command()
@_name
@click.option("--reset", is_flag=True, help="Forget it, so that the next run begins with an empty one.")
def state(name: str, reset: bool) -> None:
    """Print what job_state() holds for a snippet or a .py file, in this folder."""
    from codexmcp.store.jobs import Jobs

    project = Project()
    jobs = Jobs(project.settings.home, project.settings.folder, project.settings.project)
    path = Path(name).absolute() if is_path(name) else None
    name = jobs.name_of(path.stem, str(path)) if path else jobs.name_of(name, None)
    if not (jobs.load(name).run or (path.is_file() if path else name in project.library.names())):
        raise UsageError(f"There is no snippet {name!r}, and no state of one. For a file, give its path.")
    with closing(jobs.lock(name)) as lock:
        if reset and (run := lock.try_for("(a reset)")):
            raise CodexError(f"Run {run} is using the state of {name!r}. Wait until it has ended.")
        saved = jobs.load(name)
        write_json(saved.state)
        if not saved.run:
            say(f"{name!r} has no state in {jobs.folder}.")
        elif reset:
            jobs.reset(name)
            say(f"That was the state of {name!r}. It has been reset.")
        else:
            say(f"Saved by run {saved.run} at {local_time(saved.time)}.")


@snippets.command()
@_name
@json_option
def history(name: str, as_json: bool) -> None:
    """List a stored snippet's revisions."""
    library = Project().library
    stored = library.store.find(name.removeprefix("store:"))
    if stored is None:
        raise UsageError(f"{library.get(name).name!r} is not in the store under that name, so it has no revisions.")
    rows = (
        {"name": f"{stored.name}@{number}", "revision": number, **vars(each), "time": local_time(each.time)}
        for number, each in enumerate(stored.revisions, 1)
    )
    write_listing(rows, ("name", "time", "description"), as_json, "")


@snippets.command()
@_name
@click.argument("file", type=click.Path(allow_dash=True), required=False)
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def export(name: str, file: str | None, force: bool) -> None:
    """Write a snippet to FILE (by default snippets/NAME.py; - for stdout), to keep in git."""
    project = Project()
    snippet = project.library.get(name)
    if file == "-":
        write(snippet.file_text)
        return
    path = Path(file or os.path.relpath(project.folder / "snippets"))
    path = path / f"{snippet.name}.py" if path.is_dir() or not file or file.endswith("/") else path
    if path.exists() and not force:
        raise UsageError(f"{path} exists. Name another file, or pass --force.")
    shares_name = project.library.export(snippet, path)
    say(f"Wrote {path}.")
    if shares_name:
        say(f"Once you edit it, {snippet.name} means that file. {snippet.name}@REV always means the stored revision.")
        if not project.trust.folder_is_trusted:
            say("Run `codexmcp trust` before you edit it, or a job that names it will be refused.")


@snippets.command()
@click.argument("names", metavar="[NAME|FILE]...", nargs=-1, shell_complete=complete_snippet)
@json_option
@agent_option()
@config_option
def check(names: tuple[str, ...], as_json: bool, agent: str | None, config: str | None) -> None:
    """Check snippets against the live servers, without running them. By default, all but the bundled ones."""
    from codexmcp.cli.run_request import find_snippet
    from codexmcp.cli.running import invoke
    from codexmcp.runs.thorough_check import check_thoroughly

    async def job(invocation: Invocation) -> list[dict[str, Any]]:
        library, context, rows = invocation.library, invocation.context(agent), []
        chosen = [find_snippet(library, name) for name in names]
        for snippet in chosen or [each for each in library.all(_refuse) if each.source != "bundled"]:
            findings = await check_thoroughly(snippet, library, context.scope, invocation.catalog)
            errors, warnings = ([str(each) for each in findings if each.certain is kind] for kind in (True, False))
            rows.append({"name": snippet.name, "ok": not errors, "errors": errors, "warnings": warnings})
        return rows

    rows = invoke(Project(config), job)
    if as_json:
        write_json(rows)
    for row in () if as_json else rows:
        notes = [f"  error, {text}" for text in row["errors"]] + [f"  warning, {text}" for text in row["warnings"]]
        write("\n".join([f"{row['name']}: {'ok' if row['ok'] else 'failed'}", *notes]) + "\n")
    click.get_current_context().exit(not all(row["ok"] for row in rows))


def _refuse(problem: str) -> None:
    raise UsageError(problem)


def _read(file: str) -> str:
    return read_stdin() if file == "-" else read_text(Path(file))


def _sound(code: str) -> str:
    """Refuses what no server could make right. Tools are checked by `snippets check`, and before each run."""
    from codexmcp.sandbox.language.program import prepare

    if not code.strip():
        raise UsageError("The code is empty, so nothing was stored.")
    if problems := prepare(code).problems:
        raise CodexError("\n".join(["Nothing was stored:", *map(str, problems)]))
    return code


def _from_editor(code: str) -> str:
    while True:
        code = click.edit(code, extension=".py", require_save=False) or ""
        try:
            return _sound(code)
        except CodexError as error:
            say(str(error))
            if not (Project().interactive and click.confirm("Go back to the editor?", default=True, err=True)):
                write(code)  # So that the edit is not lost.
                raise click.exceptions.Exit(error.exit_code) from None
