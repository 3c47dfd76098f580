"""Chooses the model server, and the key and headers that were meant for it and no other."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from codexmcp.config.document import Document
from codexmcp.config.fields import Field, Warn
from codexmcp.config.llm_requests import Entry, read_headers, read_options, read_prices
from codexmcp.config.providers import (
    AZURE_PATH,
    KEY_VARIABLE_OF,
    PROVIDERS,
    azure_url,
    key_in_own_variable,
    provider_at,
    same_server,
)
from codexmcp.config.servers import is_web_url
from codexmcp.config.settings import DEFAULT_MODEL, OPENAI_URL, ModelConfig
from codexmcp.config.variables import Expander, Variables

KEY_VARIABLES = (*KEY_VARIABLE_OF.values(), "LLM_API_KEY")
_PLAIN_READERS: dict[str, Callable[[Field], Any]] = {
    "code_model": Field.text,
    "temperature": lambda given: given.number(zero=True),
}
"""Each becomes the field of its name. A reader is given the value as text, with its variables expanded."""
_READERS: dict[str, Callable[[Field], Any]] = {
    **dict.fromkeys(("provider", "model", "base_url", "api_key"), Field.text),
    "api": lambda given: given.choice("responses", "chat"),
    **_PLAIN_READERS,
}
_SPELLINGS = {"baseURL": "base_url", "baseUrl": "base_url", "apiKey": "api_key", "codeModel": "code_model"}
_CONNECTION_VARIABLES = (
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"),
)
_NOT_A_URL = "is not a URL; start it with http:// or https://."


@dataclass
class _Layer:
    """What a flag, the environment, the .env file or one config file says."""

    name: str
    values: dict[str, Any] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)
    """By key. A problem counts only if its value is the one that is used."""
    names_a_url: bool = False
    """Outright, and not just through a provider's name."""
    model_is_top_level: bool = False
    url_variable: str = ""
    options: list[Entry] = field(default_factory=list)
    headers: list[Entry] = field(default_factory=list)
    prices: list[Entry] = field(default_factory=list)

    @property
    def url(self) -> str:
        return str(self.values.get("base_url", ""))


def choose_model(
    flag: str | None, variables: Variables, documents: Sequence[Document], expand: Expander, warn: Warn
) -> ModelConfig:
    environment = variables.environment
    shell = _from_environment("the environment", environment)
    env_file = _from_environment(".env", variables.from_file)
    files = [_from_file(document, expand, warn) for document in documents]
    sources = [_Layer("--model", {"model": flag} if flag else {}), shell, env_file, *files]
    problems: list[tuple[str, str]] = []  # Each after the key that it is about.

    def first(key: str, among: Sequence[_Layer] = sources) -> Any:
        source = _first_with(key, among)
        problems.extend([(key, source.problems[key])] if key in source.problems else [])
        return source.values.get(key)

    def key_is_meant(source: _Layer) -> bool:
        """A key is for the server that its own source names, or else for OpenAI. The shell's URL may use .env's key."""
        return same_server(url, source.url or (shell.url if source is env_file else "") or OPENAI_URL)

    def merged(key: str, entries: Iterable[Entry]) -> dict[str, Any]:
        winners = {entry.name: entry for entry in reversed(list(entries))}
        problems.extend((key, entry.problem) for entry in winners.values() if entry.problem)
        return {name: entry.value for name, entry in winners.items()}

    named_url, router_key = first("base_url"), first("openrouter_key")
    has_openai_key = any("api_key" in source.values for source in sources)
    url = named_url or PROVIDERS["openrouter" if router_key and not has_openai_key else "openai"]
    url_source, host = _first_with("base_url", sources), provider_at(url)
    provider = host or url_source.values.get("provider")
    key = router_key if host == "openrouter" and router_key else first("api_key", list(filter(key_is_meant, sources)))
    key = key or key_in_own_variable(provider, url, variables)
    is_users_choice = url_source is shell or not named_url
    headers = merged("headers", _headers_meant(files, key_is_meant, warn, is_users_choice=is_users_choice))
    fitting = [source for source in sources if not source.url or same_server(source.url, url)]
    options = merged("options", (entry for source in fitting for entry in source.options))
    if url_source.url_variable == "LLM_BASE_URL":  # MODEL alone is too common a name to be meant for us.
        model = _first_with("plain_model", fitting).values.get("plain_model")
        env_file.values = {"model": model, **env_file.values} if model else env_file.values

    if (key_source := _first_with("api_key", files)).values and not (key or key_source.url or files[0].url):
        warn(f"{key_source.name}: llm.api_key is sent only to OpenAI, because that file has no llm.base_url.")
    if (model_source := _first_with("model", sources)).model_is_top_level and not named_url:
        complaint = (
            f'{model_source.name}: a top-level "model" is for a local server and needs a base URL; '
            "set llm.base_url or OPENAI_BASE_URL, or move it to llm.model."
        )
        problems.append(("model", complaint))
    is_authorised = key or headers.keys() & {"authorization", "api-key", "x-api-key"}
    if host and not is_authorised and not urlsplit(url).query:  # A query may hold a key too.
        other = " beside this resource's AZURE_OPENAI_ENDPOINT" if host == "azure" else ""
        remedy = f"set {KEY_VARIABLE_OF[host]}{other}, or OPENAI_BASE_URL for a local model server"
        problems.append(("api_key", f"No API key is set; {remedy}."))
    if key and not (key.isascii() and key.isprintable()):
        problems.append(("api_key", "The API key holds a line break or a character that is not ASCII; copy it again."))
    api = first("api", [source for source in sources if not source.names_a_url or same_server(source.url, url)])
    return ModelConfig(
        model=first("model") or (f"openai/{DEFAULT_MODEL}" if host == "openrouter" else DEFAULT_MODEL),
        provider=provider,
        base_url=None if url.rstrip("/") == OPENAI_URL else url,
        api_key=key,
        api=api or ("responses" if host == "openai" else "chat"),
        options=options,
        headers=headers,
        prices=merged("prices", (entry for source in fitting for entry in source.prices)),
        **{key: first(key) for key in _PLAIN_READERS},
        connection_variables=tuple((name, environment[name]) for name in _CONNECTION_VARIABLES if name in environment),
        problem=problems[0][1] if problems else None,
        lacks_key=not key and bool(problems) and problems[0][0] == "api_key",
    )


def _first_with(key: str, sources: Sequence[_Layer]) -> _Layer:
    return next((source for source in sources if key in source.values), _Layer(""))


def _headers_meant(
    files: Sequence[_Layer], key_is_meant: Callable[[_Layer], bool], warn: Warn, *, is_users_choice: bool
) -> Iterable[Entry]:
    """Headers go where their file's key would. Plain ones also go to a server that no file chose."""
    for source in files:
        for header in source.headers:
            if key_is_meant(source) or (is_users_choice and not source.url and not header.may_be_secret):
                yield header
            elif not source.url:
                warn(f"{source.name}: the header {header.name} is not sent, because that file has no llm.base_url.")


def _from_environment(name: str, variables: Mapping[str, str]) -> _Layer:
    def first(*names: str) -> str:
        return next((value for each in names if (value := variables.get(each, "").strip())), "")

    order = ("LLM", "OPENAI") if first("LLM_BASE_URL") and not first("OPENAI_BASE_URL") else ("OPENAI", "LLM")
    values = {
        "base_url": first(f"{order[0]}_BASE_URL"),
        "api_key": first(*(f"{prefix}_API_KEY" for prefix in order)),
        "openrouter_key": first("OPENROUTER_API_KEY"),
        "model": first("CODEXMCP_MODEL"),
        "plain_model": first("MODEL"),
        "code_model": first("CODEXMCP_CODE_MODEL"),
    }
    source = _Layer(name, {key: value for key, value in values.items() if value}, url_variable=f"{order[0]}_BASE_URL")
    if source.url and not is_web_url(source.url):
        source.problems["base_url"] = f"{source.url_variable} in {name} {_NOT_A_URL}"
    return source


def _from_file(document: Document, expand: Expander, warn: Warn) -> _Layer:
    known = (*_READERS, *_SPELLINGS, "options", "headers", "prices")
    top = {key: given for key, given in document.settings.items() if key in known}
    block = (
        document.settings["llm"].settings(known, warn, may_restrict=lambda _: False)
        if "llm" in document.settings
        else {}
    )
    fields = {_SPELLINGS.get(key, key): given for key, given in (*top.items(), *block.items())}
    source = _Layer(str(document.path), model_is_top_level="model" in top and "model" not in block)
    values, problems = source.values, source.problems
    source.options = read_options(fields.pop("options"), expand) if "options" in fields else []
    source.headers = read_headers(fields.pop("headers"), expand) if "headers" in fields else []
    source.prices = read_prices(fields.pop("prices")) if "prices" in fields else []
    for key, given in fields.items():
        expand.unset.clear()
        text = expand(given.scalar() if key in _PLAIN_READERS else given.text()).strip()
        if problem := expand.problem(f"llm.{key} in {document.path}"):
            values[key], problems[key] = text if key in ("provider", "base_url") else None, problem
        elif text:
            values[key] = _READERS[key](given.holding(text))
    source.names_a_url = bool(source.url)
    if source.url and not is_web_url(source.url):
        problems.setdefault("base_url", fields["base_url"].says(_NOT_A_URL))
    if "provider" in values:
        _apply_provider(source, fields["provider"], expand)
    return source


def _apply_provider(source: _Layer, given: Field, expand: Expander) -> None:
    values, problems = source.values, source.problems
    provider = values["provider"] = "".join(filter(str.isalnum, values["provider"].lower()))
    if not source.url:
        expand.unset.clear()
        values["base_url"] = expand(PROVIDERS.get(provider, "unknown")).strip() or "unknown"
        if provider not in PROVIDERS:
            complaint = f"is none of {', '.join(PROVIDERS)}; set llm.base_url to its OpenAI-compatible address."
            problems["base_url"] = problems.get("provider") or given.says(complaint)
        elif not is_web_url(source.url):
            complaint = "needs the resource's https:// address, in llm.base_url or AZURE_OPENAI_ENDPOINT."
            problems["base_url"] = given.says(complaint)
    if provider == "azure":
        values["base_url"] = azure_url(source.url)
        source.names_a_url = True
        if source.url.rstrip("/").endswith(AZURE_PATH):
            values.setdefault("api", "responses")
