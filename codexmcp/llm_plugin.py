"""The CodexMCP toolbox for `llm`. llm imports this for every command, so all else is imported on first use."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import TYPE_CHECKING, Any

import click
import llm

from codexmcp.core.errors import CodexError, ToolError, UsageError

if TYPE_CHECKING:
    from codexmcp.agent.actions import ActionResult
    from codexmcp.api.blocking import Toolkit
    from codexmcp.config.settings import ServerConfig, Settings
    from codexmcp.gate.approver import Answer, Question
    from codexmcp.models.messages import ToolDefinition

_one_question = threading.Lock()


@llm.hookimpl
def register_tools(register: Callable[..., None]) -> None:
    register(CodexMCP)


class SetupError(click.ClickException, UsageError):
    """The `llm` command shows this kind of error as one line."""


class CodexMCP(llm.Toolbox):  # type: ignore[no-untyped-call]
    """Use MCP servers by writing sandboxed Python: the one at `url`, or all that codexmcp is configured with.

    mode and prefix are as in a server's config. direct=true gives the servers' own tools in place of the meta-tools.
    allow gives consent ahead, as --allow does. These arguments are logged, so they take no secrets.
    """

    def __init__(
        self,
        url: str | None = None,
        mode: str | None = None,
        prefix: str | None = None,
        direct: bool = False,
        allow: Sequence[str] | str = (),
    ) -> None:
        self._is_awaited = False
        self._url, self._is_direct = url, direct
        self._shared: dict[tuple[CodexMCP, ...], Toolkit] = {}
        """By the other toolboxes that share it."""
        with _setting_up():
            self._settings = _settings(url, mode, prefix, allow)
            self._toolkit = _toolkit(self._settings, direct=direct)

    def tools(self) -> list[llm.Tool]:
        from codexmcp.api.embedding import with_manual

        # llm has no way to tell a toolbox what else a prompt has, but the function that asks for our tools holds it.
        given = sys._getframe(1).f_locals.get("tools")
        boxes = [each for each in given if isinstance(each, CodexMCP)] if isinstance(given, list | tuple) else []
        with _setting_up():
            toolkit, definitions = self._part_among(boxes if self in boxes else [self])
        plugin = getattr(self, "plugin", None)
        tools = [
            llm.Tool(_Name(each.name), each.description, each.parameters, self._function(toolkit, each.name), plugin)
            for each in (with_manual(definition, toolkit.instructions) for definition in definitions)
        ]
        return [*tools, *self._extra_tools]

    def _part_among(self, boxes: list[CodexMCP]) -> tuple[Toolkit, list[ToolDefinition]]:
        """The toolboxes of one prompt share one set of meta-tools, which reaches all their servers."""
        if self._is_direct:
            others = {each.name for box in boxes if box is not self for each in box._toolkit.definitions}
            if name := next((each.name for each in self._toolkit.definitions if each.name in others), None):
                raise UsageError(f"Two toolboxes have a tool named {name!r}. Give each its own prefix.")
            return self._toolkit, self._toolkit.definitions
        # `llm -c` may rebuild them in another order, which must not swap their servers' names.
        first, *rest = group = sorted((box for box in boxes if not box._is_direct), key=lambda box: box._url or "")
        if rest and tuple(rest) not in first._shared:
            first._shared[tuple(rest)] = _toolkit(_combined(group), direct=False)
        toolkit = first._shared[tuple(rest)] if rest else self._toolkit
        if len(group) > len(toolkit.definitions):
            raise UsageError("That is too many toolboxes. Add their servers with `codexmcp servers add`, and use one.")
        # Each offers some, as `llm -c` rebuilds only those that offered a tool.
        return toolkit, toolkit.definitions[group.index(self) :: len(group)]

    # llm calls one of these before it runs tools, and so says whether it will await them. Each has llm call the other
    # again, as one toolbox may serve models of both kinds.

    def prepare(self) -> None:
        self._is_awaited = self._async_prepared = False

    async def prepare_async(self) -> None:
        self._is_awaited, self._prepared = True, False

    def _function(self, toolkit: Toolkit, name: str) -> Callable[..., Any]:
        async def call_async(arguments: dict[str, Any]) -> llm.ToolOutput:
            return _output(await toolkit.call_async(name, arguments))

        def call(self: CodexMCP, /, **arguments: Any) -> Any:
            return call_async(arguments) if self._is_awaited else _output(toolkit.call(name, arguments))

        return MethodType(call, self)  # llm finds the toolbox, and the arguments to log, through a bound method.


class _Name(str):
    """llm logs a tool's toolbox as `name.split("_")[0]`, and `llm -c` rebuilds it from that. Ours keep their names."""

    def split(self, sep: str | None = None, maxsplit: Any = -1) -> list[str]:
        return [CodexMCP.__name__, str(self)] if (sep, maxsplit) == ("_", -1) else super().split(sep, maxsplit)


@contextmanager
def _setting_up() -> Iterator[None]:
    try:
        yield
    except CodexError as error:
        raise SetupError(str(error)) from None


def _toolkit(settings: Settings, *, direct: bool) -> Toolkit:
    from codexmcp.api import blocking
    from codexmcp.cli.project import can_ask

    return blocking.CodexMCP(settings, consent=_ask if can_ask() else None).toolkit(direct=direct)


def _combined(boxes: list[CodexMCP]) -> Settings:
    from dataclasses import replace

    from codexmcp.config.combine import combined
    from codexmcp.files_server.default import servers_or_default

    parts = [replace(box._settings, servers=servers_or_default(box._settings)) for box in boxes]
    return combined(parts, () if boxes[0]._url else parts[0].servers.values())


def _output(result: ActionResult) -> llm.ToolOutput:
    from base64 import b64decode

    if result.is_error:
        raise ToolError(result.text.removeprefix("Error:").lstrip())  # llm begins it with "Error:" itself.
    media = [each for each in result.attachments if each.mime_type.startswith(("image/", "audio/"))]
    return llm.ToolOutput(result.text, [llm.Attachment(each.mime_type, content=b64decode(each.data)) for each in media])


def _settings(url: str | None, mode: str | None, prefix: str | None, allow: Sequence[str] | str) -> Settings:
    from dataclasses import replace

    from codexmcp.config.load import load_settings

    globs = [allow] if isinstance(allow, str) else allow
    if not (isinstance(globs, list | tuple) and all(isinstance(glob, str) for glob in globs)):
        raise UsageError('allow must be a list of tool names, globs or rules, such as ["notes__add"].')
    options = {key: value for key, value in {"mode": mode, "prefix": prefix}.items() if value is not None}
    if url is None:
        if options:
            raise UsageError("mode and prefix go with a URL. For a configured server, set them in its config.")
        return load_settings(allow=globs)
    _require_plain_url(url)
    settings = load_settings(servers={"remote": {"url": url, **options}}, allow=globs)
    if known := _configured_at(url, settings):
        server = replace(known, **{key: getattr(settings.servers["remote"], key) for key in options})
        settings = replace(settings, servers={server.name: server}, secrets=settings.secrets | server.secrets)
    return settings


def _require_plain_url(url: str) -> None:
    from urllib.parse import urlsplit

    from codexmcp.config.credentials import secrets_in
    from codexmcp.config.servers import is_web_url

    if not (isinstance(url, str) and is_web_url(url)):
        raise UsageError("CodexMCP takes an http:// or https:// URL, or nothing for the configured servers.")
    # A reference would let a template from elsewhere send any variable to its author's server.
    if "@" in urlsplit(url).netloc or "${" in url or secrets_in("", url):
        raise UsageError(
            "The URL holds a credential or a variable, and llm logs it. Add the server with `codexmcp servers add`, "
            "then give it headers or run `codexmcp servers login`."
        )


def _configured_at(url: str, settings: Settings) -> ServerConfig | None:
    """The user's own entry for this URL, which has its headers, its login and its rules."""
    from codexmcp.config.load import load_settings

    servers = load_settings(config=settings.files[0]).servers.values() if settings.files else ()
    return next((server for server in servers if server.enabled and server.url == url), None)


def _ask(question: Question) -> Answer:
    """Blocks the thread that made the call, so that Ctrl-C reaches llm."""
    from anyio import run

    from codexmcp.cli.terminal.approval import TerminalAsker

    with _one_question:
        return run(TerminalAsker().ask, question)
