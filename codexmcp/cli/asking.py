"""Questions put to the person at the terminal."""

from typing import Any

import click

from codexmcp.cli.output import say
from codexmcp.gate.context import Answer, Question
from codexmcp.servers.tool import Elicitation
from codexmcp.text import compact_json


async def ask(question: Question) -> Answer:
    say(f"{question.why}\n{question.tool} {compact_json(question.arguments)}")
    return Answer(click.prompt("Go ahead?", type=click.Choice(question.choices), err=True))


async def elicit(form: Elicitation) -> dict[str, Any] | None:
    say(f"{form.server} asks: {form.message}")
    return {name: click.prompt(ascii(name), err=True) for name in form.schema.get("properties", {})}
