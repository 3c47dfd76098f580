"""Chooses the model server, and the key that was meant for it and no other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from codexmcp.config.dialects import is_web_url
from codexmcp.config.document import Document
from codexmcp.config.fields import Field, Warn
from codexmcp.config.settings import DEFAULT_MODEL, OPENAI_URL, ModelConfig
from codexmcp.config.variables import Expander, Variables

_OPENROUTER_URL = "https://openrouter.ai/api/v1"
PROVIDERS = {
    "openai": OPENAI_URL,
    "openrouter": _OPENROUTER_URL,
    "ollama": "http://localhost:11434/v1",
    "lmstudio": "http://localhost:1234/v1",
    "llamacpp": "http://localhost:8080/v1",
}
KEY_VARIABLES = ("OPENAI_API_KEY", "LLM_API_KEY", "OPENROUTER_API_KEY")
_KEYS = ("provider", "model", "code_model", "base_url", "api_key", "api", "temperature")
_SPELLINGS = {"baseURL": "base_url", "baseUrl": "base_url", "apiKey": "api_key", "codeModel": "code_model"}


@dataclass
class _Source:
    """What the environment, the .env file or one config file says."""

    name: str
    values: dict[str, Any]
    problems: dict[str, str]
    """By key. A problem counts only if its value is the one that is used."""
    is_environment: bool = False

    @property
    def url(self) -> str | None:
        return self.values.get("base_url")


def choose_model(
    flag: str | None, variables: Variables, documents: Sequence[Document], expand: Expander, warn: Warn
) -> ModelConfig:
    files = [_from_file(document, expand, warn) for document in documents]
    sources = [
        _Source("--model", {"model": flag} if flag else {}, {}),
        _from_environment("the environment", variables.environment),
        _from_environment(".env", variables.from_file),
        *files,
    ]
    problems: list[str] = []

    def first(key: str, among: Sequence[_Source] = sources) -> Any:
        source = next((source for source in among if key in source.values), None)
        if source and key in source.problems:
            problems.append(source.problems[key])
        return source.values[key] if source else None

    chosen, router_key = first("base_url"), first("openrouter_key")
    url = chosen or OPENAI_URL
    key = first("api_key", [source for source in sources if _key_is_for(url, source, sources)])
    if router_key and not chosen and not key:
        url = _OPENROUTER_URL
    is_openai, is_openrouter = _same_server(url, OPENAI_URL), _same_server(url, _OPENROUTER_URL)
    if is_openrouter and router_key:
        key, problems = router_key, []
    model = first("model") or (f"openai/{DEFAULT_MODEL}" if is_openrouter else DEFAULT_MODEL)
    if chosen and not key:
        for source in files:
            if "api_key" in source.values and not source.url:
                warn(f"{source.name}: llm.api_key is sent only to OpenAI, because that file has no llm.base_url.")
    elif (
        not chosen and "local_model" in (named := next((s for s in sources if "model" in s.values), sources[0])).values
    ):
        problems.append(
            f'{named.name}: a top-level "model" is for a local server and needs a base URL; '
            "set llm.base_url or OPENAI_BASE_URL, or move it to llm.model."
        )
    if not key and (is_openai or is_openrouter):
        variable = "OPENAI_API_KEY" if is_openai else "OPENROUTER_API_KEY"
        problems.append(f"No API key is set; set {variable}, or OPENAI_BASE_URL for a local model server.")
    if key and not (key.isascii() and key.isprintable()):
        problems.append("The API key holds a line break or a character that is not ASCII; copy it again.")
    api = first("api", [s for s in sources if not s.values.get("has_own_url") or _same_server(s.url or "", url)])
    return ModelConfig(
        model=model,
        code_model=first("code_model"),
        base_url=None if url.rstrip("/") == OPENAI_URL else url,
        api_key=key,
        api=api or ("responses" if is_openai else "chat"),
        temperature=first("temperature"),
        problem=problems[0] if problems else None,
    )


def _key_is_for(url: str, source: _Source, sources: Sequence[_Source]) -> bool:
    """A key is for the server that its own source names, and otherwise for OpenAI."""
    if source.url:
        return source.url == url or _same_server(source.url, url)
    # Keeping the key in .env while the shell names the server is one setting in two places.
    shell_names_it = source.is_environment and sources[1].url == url
    return shell_names_it or _same_server(url, OPENAI_URL)


def _same_server(one: str, other: str) -> bool:
    if not (is_web_url(one) and is_web_url(other)):
        return False
    first, second = ((url.scheme, url.hostname, url.port, url.path.rstrip("/")) for url in map(urlsplit, (one, other)))
    return first == second


def _from_environment(name: str, variables: Mapping[str, str]) -> _Source:
    def first(*names: str) -> str:
        return next((value for each in names if (value := variables.get(each, "").strip())), "")

    order = ("LLM", "OPENAI") if first("LLM_BASE_URL") and not first("OPENAI_BASE_URL") else ("OPENAI", "LLM")
    values = {
        "base_url": first(f"{order[0]}_BASE_URL"),
        "api_key": first(*(f"{prefix}_API_KEY" for prefix in order)),
        "openrouter_key": first("OPENROUTER_API_KEY"),
        "model": first("CODEXMCP_MODEL"),
        "code_model": first("CODEXMCP_CODE_MODEL"),
    }
    problem = f"{order[0]}_BASE_URL in {name} is not a URL; start it with http:// or https://."
    problems = {} if is_web_url(values["base_url"]) else {"base_url": problem}
    return _Source(name, {key: value for key, value in values.items() if value}, problems, is_environment=True)


def _from_file(document: Document, expand: Expander, warn: Warn) -> _Source:
    known = (*_KEYS, *_SPELLINGS)
    top = {key: field for key, field in document.settings.items() if key in known}
    block = document.settings["llm"].settings(known, warn) if "llm" in document.settings else {}
    fields: dict[str, Field] = {_SPELLINGS.get(key, key): field for key, field in (*top.items(), *block.items())}
    source = _Source(str(document.path), {}, {})
    values, problems = source.values, source.problems
    for key, field in fields.items():
        expand.unset.clear()
        text = expand(field.scalar() if key == "temperature" else field.text()).strip()
        if problem := expand.problem(f"llm.{key} in {document.path}"):
            values[key], problems[key] = text if key not in ("temperature", "api") else None, problem
        elif text and key == "temperature":
            values[key] = field.holding(text).number(zero=True)
        elif text:
            values[key] = field.holding(text).choice("responses", "chat") if key == "api" else text
    if "model" in top and "model" not in block:
        values["local_model"] = True
    if source.url:
        values["has_own_url"] = True
        if "base_url" not in problems and not is_web_url(source.url):
            problems["base_url"] = fields["base_url"].says("is not a URL; start it with http:// or https://.")
    elif provider := values.get("provider"):
        plain = "".join(filter(str.isalnum, provider.lower()))
        values["base_url"] = PROVIDERS.get(plain, "unknown:")
        if plain not in PROVIDERS:
            complaint = f"is none of {', '.join(PROVIDERS)}; set llm.base_url to its OpenAI-compatible address."
            problems["base_url"] = problems.get("provider") or fields["provider"].says(complaint)
    return source
