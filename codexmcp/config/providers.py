"""The model servers that have a name, and the variables that hold their keys."""

from urllib.parse import urlsplit

from codexmcp.config.servers import is_web_url
from codexmcp.config.settings import OPENAI_URL
from codexmcp.config.variables import Variables

AZURE_PATH = "/openai/v1"
_AZURE_ENDPOINT = "AZURE_OPENAI_ENDPOINT"
_AZURE_DOMAINS = (".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com")
PROVIDERS = {
    "openai": OPENAI_URL,
    "openrouter": "https://openrouter.ai/api/v1",
    "anthropic": "https://api.anthropic.com/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "azure": f"${{{_AZURE_ENDPOINT}}}",
    "ollama": "http://localhost:11434/v1",
    "lmstudio": "http://localhost:1234/v1",
    "llamacpp": "http://localhost:8080/v1",
}
KEY_VARIABLE_OF = {
    "openai": "OPENAI_API_KEY",
    "openrouter": "OPENROUTER_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "azure": "AZURE_OPENAI_API_KEY",
}


def same_server(one: str, other: str) -> bool:
    if not (is_web_url(one) and is_web_url(other)):
        return False
    first, second = ((url.scheme, url.hostname, url.port, url.path.rstrip("/")) for url in map(urlsplit, (one, other)))
    return first == second


def provider_at(url: str) -> str | None:
    """The hosted provider whose own address this is."""
    if not is_web_url(url):
        return None
    parts = urlsplit(url)
    if f".{parts.hostname}".endswith(".api.openai.com"):
        return "openai"
    if parts.scheme == "https" and str(parts.hostname).endswith(_AZURE_DOMAINS):
        return "azure"
    return next((name for name in KEY_VARIABLE_OF if same_server(url, PROVIDERS[name])), None)


def azure_url(endpoint: str) -> str:
    """Azure's portal shows a resource's address without the path of its API."""
    if not is_web_url(endpoint) or (parts := urlsplit(endpoint)).path.strip("/") not in ("", "openai"):
        return endpoint
    return parts._replace(path=AZURE_PATH).geturl()


def key_in_own_variable(provider: str | None, url: str, variables: Variables) -> str | None:
    """Many projects' .env files hold these for other programs, so one is looked for only once its provider is used."""
    if provider == "azure":  # Each resource has its own address and key.
        key = variables.get(name := KEY_VARIABLE_OF[provider], "")
        place = variables.environment if name in variables.environment else variables.from_file
        endpoint = (place.get(_AZURE_ENDPOINT) or variables.environment.get(_AZURE_ENDPOINT, "")).strip()
        is_meant = same_server(url, azure_url(endpoint)) if endpoint else provider_at(url) == provider
        return key.strip() or None if is_meant else None
    if provider in ("anthropic", "gemini") and provider_at(url) == provider:
        return variables.get(KEY_VARIABLE_OF[provider], "").strip() or None
    return None
