"""Turns whatever a connection raised into an error that names the server, and says whether a call may have run.

That is decided by the error's type and by what the transports noted in the `Exchange`, never by its wording.
"""

import sys
from contextlib import suppress
from http import HTTPStatus

import mcp.types as types
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError, UrlElicitationRequiredError
from pydantic import ValidationError

from codexmcp.config.settings import ServerConfig
from codexmcp.core.errors import CodexError, ErrorKind, OutcomeUnknownError, ToolError
from codexmcp.core.secrets import CUT
from codexmcp.core.text import compact_json, printable, shorten
from codexmcp.servers.pending_call import PendingCall
from codexmcp.servers.process import ServerProcess
from codexmcp.servers.tool import NotDeliveredError
from codexmcp.servers.wire import Exchange

_REFUSALS = set(range(400, 500)) - {408, 499}  # A proxy gives these two when it has stopped waiting.
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_MESSAGE_CHARS = 2000


class TaskFailedError(MCPError):
    """A server's own word that the task of a call has failed."""


def is_oauth(error: BaseException) -> bool:
    """Most runs never import that part of the SDK, and then it has raised nothing."""
    oauth = sys.modules.get("mcp.client.oauth")
    return oauth is not None and isinstance(error, oauth.OAuthError)


def is_servers_own(error: BaseException, exchange: Exchange) -> bool:
    """Whether the server itself answered with this error. The other subclasses are the SDK's."""
    return type(error) in (MCPError, UrlElicitationRequiredError, TaskFailedError) and exchange.answered


def required_visits(error: MCPError) -> list[types.ElicitRequestURLParams]:
    """The addresses that a server wants the user to visit before it will take the call."""
    with suppress(ValueError, TypeError, AttributeError):
        return UrlElicitationRequiredError.from_error(error.error).elicitations
    return []


def no_answer(seconds: float, setting: str) -> str:
    return f"it gave no answer in {seconds:g} seconds. To wait longer, raise {setting}"


def status_of(error: BaseException, exchange: Exchange) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", exchange.http_status)


class Failures:
    def __init__(self, server: ServerConfig, process: ServerProcess | None) -> None:
        self._server = server
        self._process = process

    def of_start(self, error: BaseException, exchange: Exchange, doing: str = "start") -> ToolError:
        return ToolError(self._sentence(f"Server {self._server.name!r} did not {doing}", self._why(error, exchange)))

    def of_call(self, tool: str, error: BaseException, exchange: PendingCall) -> CodexError:
        if isinstance(error, CodexError):
            return error
        why, status = self._why(error, exchange), exchange.http_status or 0
        is_own = is_servers_own(error, exchange)
        if (exchange.accepted and not is_own) or (exchange.is_task and not isinstance(error, TaskFailedError)):
            return self.unknown(tool, why)
        if isinstance(error, SessionNotFoundError) or (isinstance(error, ConnectionClosedError) and not exchange.sent):
            return NotDeliveredError(self._sentence(f"{tool} did not reach server {self._server.name!r}", why))
        if not exchange.sent or status in _REFUSALS or is_oauth(error) or is_own:
            message = self._sentence(f"{tool} failed on server {self._server.name!r}", why, since=exchange.printed)
            if not (is_own and isinstance(error, MCPError)):
                return ToolError(message)
            kind: ErrorKind = "arguments" if error.code == types.INVALID_PARAMS else "tool"
            return ToolError(message, kind=kind, data=error.data)
        return self.unknown(tool, why)

    def stderr(self, since: int) -> str:
        return printable(self._process.tail(since)) if self._process else ""

    def unknown(self, tool: str, why: str) -> OutcomeUnknownError:
        return OutcomeUnknownError(
            self._sentence(f"{tool} may or may not have run on server {self._server.name!r}", why)
        )

    def _sentence(self, what: str, why: str, *, since: int = 0) -> str:
        text = printable(f"{what}: {why.rstrip('.')}.")
        return f"{text} Its stderr ends:\n{tail}" if (tail := self.stderr(since)) else text

    def _why(self, error: BaseException, exchange: Exchange) -> str:
        login = f"Run `codexmcp servers login {self._server.name}`"
        if is_oauth(error):
            challenge = getattr(error, "challenge", None)
            if challenge and challenge.insufficient_scope and "scopes" in self._server.oauth:
                login = f"Add what it needs ({shorten(' '.join(challenge.scopes), 200)}) to its oauth.scopes. {login}"
            return f"{str(error).rstrip('.')}. {login}"
        if status := status_of(error, exchange):
            why = f"it answered HTTP {status} {_PHRASES.get(status, '')}".rstrip()
            if isinstance(error, MCPError) and is_servers_own(error, exchange):
                why += f" ({shorten(error.message, 300)})"
            if status in (401, 403) and any(name.lower() == "authorization" for name in self._server.headers):
                return f"{why}. Check its Authorization header"
            return f"{why}. {login}, or give it a key in `headers`" if status == 401 else why
        if self._server.url:
            from codexmcp.servers.remote import network_failure

            if why := network_failure(error.__cause__ if isinstance(error, MCPError) else error, self._server.url):
                return why
        if isinstance(error, ConnectionClosedError):
            code = self._process.exit_code if self._process else None
            if code is None:
                return "the connection was lost"
            return f"it exited with status {code}" if code >= 0 else f"it was ended by signal {-code}"
        if isinstance(error, MCPError):
            if not is_servers_own(error, exchange):
                return shorten(error.message, 300)
            said = error.message
            if len(said) > _MESSAGE_CHARS:  # Without the word that is cut, which may be half a secret.
                said = (said[:_MESSAGE_CHARS].rpartition(" ")[0] or said[:_MESSAGE_CHARS]) + CUT
            if error.data is not None and not required_visits(error):
                details = compact_json(error.data)
                said += f" {details}" if len(details) <= _MESSAGE_CHARS else ""
            visits = [f". The user must first open {each.url} ({each.message})" for each in required_visits(error)]
            return f"{said} (error {error.code}){shorten(''.join(visits), 4 * _MESSAGE_CHARS)}"
        if isinstance(error, ValidationError):
            first = error.errors(include_input=False)[0]
            return f"a message is malformed ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        return shorten(str(error) or type(error).__name__, 500)
