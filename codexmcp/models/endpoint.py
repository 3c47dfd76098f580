"""The `openai` client, told everything and left to find nothing in the environment. Importing this is slow.

Requests go through the client's own `post` as plain JSON. Its typed resources would import hundreds of modules, walk
every message before each request and build a model for each chunk, for replies that servers do not keep to anyway.
"""

import json
import ssl
import urllib.request
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager, suppress
from ipaddress import ip_address, ip_network
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

import httpx2
import openai

from codexmcp.config.settings import OPENAI_URL, ModelConfig
from codexmcp.core.errors import ModelError, UsageError
from codexmcp.core.text import compact_json
from codexmcp.models.refusals import explain
from codexmcp.models.request import Json, ServerError
from codexmcp.models.retries import TransientError

_CONNECT_SECONDS = 10
_CONNECT_RETRIES = 2  # Few, as the usual cause is a server that was not started.
_PROXY_KINDS = ("http", "https", "all", "no")
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class _OpenAIClient(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """Leaves out those that the library takes from os.environ, such as OPENAI_CUSTOM_HEADERS."""
        return {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "codexmcp"}


class Endpoint:
    def __init__(self, config: ModelConfig) -> None:
        url = urlsplit(config.base_url or OPENAI_URL)
        query = dict(parse_qsl(url.query))
        self.server = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"
        variables = dict(config.connection_variables)
        headers: dict[str, str | openai.Omit] = {} if config.api_key else {"Authorization": openai.omit}
        if url.hostname == urlsplit(OPENAI_URL).hostname:
            headers |= {header: variables[name] for header, name in _ACCOUNT_HEADERS.items() if variables.get(name)}
        self._options: openai.RequestOptions = {"headers": {**headers, **config.headers}}
        if config.provider == "anthropic" and config.api_key:  # Its list of models is only in its own API.
            headers = {"Authorization": openai.omit, "x-api-key": config.api_key, "anthropic-version": "2023-06-01"}
        self._listing_options: openai.RequestOptions = {"headers": {**headers, **config.headers}}
        self._private_headers = ("x-api-key", *config.headers)
        try:
            http_client = _http_client(url, variables)
            http_client.event_hooks["request"].append(self._strip_headers_on_redirect)
            self._client = _OpenAIClient(
                api_key=config.api_key or "unused",
                admin_api_key="",
                base_url=url._replace(query="").geturl(),
                default_query=query,
                timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
                max_retries=0,  # The library sees no error inside a stream, so retries.py does them all.
                http_client=http_client,
            )
        except (httpx2.InvalidURL, ValueError, ImportError, OSError) as error:
            raise UsageError(
                f"Cannot set up a connection to {self.server} ({type(error).__name__}); "
                "check llm.base_url and the proxy and certificate variables."
            ) from None
        self._client._platform = "Unknown"  # Finding it out takes a thread and a subprocess, for a header we omit.

    async def events(self, path: str, body: Json) -> AsyncGenerator[Any]:
        """The events of a streamed reply, or the whole reply as one if the server does not stream."""
        with self._translated():
            stream = await self._client.post(
                path,
                content=_encode(body),
                options=self._options,
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[object],
            )
            async with stream:
                whole = None
                if "json" in stream.response.headers.get("content-type", ""):
                    with suppress(ValueError):  # Some servers give a stream this type too.
                        whole = json.loads(await stream.response.aread())
                if whole is not None:
                    yield _checked(whole)
                else:
                    async for event in stream:
                        yield _checked(event)

    async def listing(self) -> Any:
        with self._translated():
            return _checked(await self._client.get("/models", cast_to=object, options=self._listing_options))

    async def aclose(self) -> None:
        await self._client.close()

    def explain(self, error: ServerError, options: Iterable[str] = ()) -> ModelError:
        return explain(error, self.server, options)

    def not_understood(self) -> ModelError:
        return ModelError(
            f"The answer from {self.server} is not an OpenAI API's; check llm.base_url (it usually ends in /v1) "
            "and llm.api."
        )

    def broke_off(self) -> ModelError:
        return TransientError(f"The reply from {self.server} broke off before its end; try again.")

    async def _strip_headers_on_redirect(self, request: httpx2.Request) -> None:
        """On a redirect to another server, httpx2 takes out only Authorization."""
        home, url = self._client.base_url, request.url
        if (url.host, url.port) != (home.host, home.port) or url.scheme not in (home.scheme, "https"):
            for name in self._private_headers:
                request.headers.pop(name, None)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except openai.APIStatusError as error:
            raise ServerError(error.body, error.status_code, error.response.headers) from None
        except (openai.APIConnectionError, httpx2.HTTPError) as error:
            raise self._connection_failure(error.__cause__ or error) from None
        except openai.APIError as error:
            raise ServerError(error.body) from None
        except ValueError, RecursionError:
            raise self.not_understood() from None

    def _connection_failure(self, cause: BaseException) -> ModelError:
        if isinstance(cause, httpx2.ReadError | httpx2.WriteError | httpx2.RemoteProtocolError):
            return self.broke_off()
        if _is_certificate_error(cause):
            return ModelError(f"The certificate of {self.server} is not trusted; set SSL_CERT_FILE to its authority's.")
        return TransientError(
            f"Cannot reach the model server at {self.server}; start it, or check the base URL and network.",
            _CONNECT_RETRIES,
        )


def _is_certificate_error(error: BaseException | None) -> bool:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _http_client(url: SplitResult, variables: dict[str, str]) -> httpx2.AsyncClient:
    """httpx2 can take its proxy and certificates only from os.environ, so they are chosen here."""
    # A server on this machine is never reached through a proxy, and over plain HTTP it needs no certificates.
    is_local = url.hostname in ("localhost", "127.0.0.1", "::1")
    verify: ssl.SSLContext | bool = True
    if is_local and url.scheme == "http":
        verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    elif file := variables.get("SSL_CERT_FILE"):
        verify = ssl.create_default_context(cafile=file)
    elif folder := variables.get("SSL_CERT_DIR"):
        verify = ssl.create_default_context(capath=folder)
    proxy = None if is_local else _proxy_for(url, variables)
    return openai.DefaultAsyncHttpxClient(verify=verify, proxy=proxy, trust_env=False)


def _proxy_for(url: SplitResult, variables: dict[str, str]) -> str | None:
    """A variable in lower case wins. With none set, macOS's own settings apply."""
    named = {kind: variables.get(f"{kind}_proxy", variables.get(f"{kind.upper()}_PROXY")) for kind in _PROXY_KINDS}
    if not any(named.values()):
        named = getattr(urllib.request, "getproxies_macosx_sysconf", dict)()
    proxy = named.get(url.scheme) or named.get("all")
    if not proxy or any(_covers(entry.strip(), url) for entry in (named.get("no") or "").split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, url: SplitResult) -> bool:
    """Whether an entry of NO_PROXY names the server: *, a network, or a host or domain with any scheme and port."""
    host = url.hostname or ""
    with suppress(ValueError):
        return ip_address(host) in ip_network(entry, strict=False)
    try:
        rule = urlsplit(entry if "://" in entry else f"//{entry}")
        if rule.scheme not in ("", "all", url.scheme) or rule.port not in (None, url.port):
            return False
    except ValueError:
        return False
    domain = (rule.hostname or "").lstrip("*")
    return entry == "*" or host == domain or host.endswith(domain if domain.startswith(".") else f".{domain}")


def _encode(body: Json) -> bytes:
    text = compact_json(body)
    try:
        return text.encode()
    except UnicodeEncodeError:  # Servers refuse lone surrogates even when escaped, so each becomes U+FFFD.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _checked(event: Any) -> Any:
    """A 200 may hold an error, and Gemini wraps its errors in a list."""
    first = event[0] if isinstance(event, list) and event else event
    if isinstance(first, dict) and first.get("error"):
        raise ServerError(first["error"])
    return event
