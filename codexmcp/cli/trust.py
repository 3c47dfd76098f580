"""`codexmcp trust`."""

from pathlib import Path

import click

from codexmcp.cli.output import say
from codexmcp.cli.project import Project


@click.command()
@click.option("--revoke", is_flag=True, help="Take the trust back.")
def trust(revoke: bool) -> None:
    """Let this folder's config, .env, agents, snippets and prompts apply. Read them first.

    They can start programs, run Python and send your key elsewhere. A change to the config, .env or agents by anything
    but codexmcp's own commands needs trust again.
    """
    if revoke:
        Project().trust.revoke()
        say(f"{Path.cwd()} is no longer trusted.")
    else:
        paths = Project().trust.grant()
        say(
            "\n".join(
                [f"Trusted {Path.cwd()}{', with these as they are now:' if paths else '.'}", *map("  {}".format, paths)]
            )
        )
