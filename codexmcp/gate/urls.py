"""Finds the URLs in a call or a text, and the host that each leads to. Where parsers disagree, there is no host."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from codexmcp.gate.parameters import URLS, is_one_of, texts_in, words_of
from codexmcp.servers.tool import Tool

_WEB = "https?|wss?|ftps?"
_NETWORK = f"{_WEB}|sftp|ssh|git|s3|gs|smb"
_PARTS = re.compile(rf"(?is)(?:((?:{_WEB})(?=:)|[a-z][a-z0-9+.-]{{0,30}}(?=://)):)?[/\\]*([^/?#]*)(.*)")
_BEGINS_AS_URL = re.compile(rf"(?i)(view-source:)?({_WEB}):\S|[a-z][a-z0-9+.-]{{0,30}}://")
_BEGINS_AS_HOST = re.compile(r"(?i)[/\\]{2}|\[|localhost\b|0x|\d{8}|[^/?#.]+(:\d|[.。．｡%][^/ ])")
_HOST_AND_MORE = re.compile(r"([\w-]+\.)+[^\W\d]{2,}(:\d+)?[/?]")
_MENTION = re.compile(rf"(?i)(?:{_NETWORK})://[^\s<>\"`\\]+")
_BARE_HOST = re.compile(r"(?<![\w@./\\-])((?:[\w-]{1,63}\.){1,8}[\w-]{2,63}|localhost)(:\d+)?(?![\w@-]|\.\w)")
_FILE_ENDINGS = (".md", ".py", ".sh", ".rs", ".pl", ".pm", ".ps", ".cc", ".so", ".tf", ".ml", ".mk", ".zip", ".mov")
"""These are top-level domains too, and whoever mentions notes.md has not named a host."""
_GOES_OUT = {"fetch", "browse", "browser", "navigate", "scrape", "crawl", "download", "curl", "http", "url", "urls"}
_MOST_AUTHORITY_CHARS = 1000
_IGNORED_BY_BROWSERS = dict.fromkeys(map(ord, "\t\r\n"))
_BLANKS = "".join(map(chr, [*range(33), 0x85, 0xA0, 0x1680, *range(0x2000, 0x2030), 0x205F, 0x3000, 0xFEFF]))


class Url(NamedTuple):
    scheme: str
    host: str
    """In lower-case ASCII, with any port but 80 and 443. Empty if it is in doubt."""
    rest: str
    key: str
    """The same for two spellings that tell the host the same."""

    @classmethod
    def of(cls, text: str) -> Url:
        parts = _PARTS.match(text)
        assert parts
        scheme, authority, rest = parts.groups("")
        if len(authority) > _MOST_AUTHORITY_CHARS or not (host := _host_of(authority)):
            return cls(scheme.lower(), "", rest, text)
        rest = rest if rest.startswith("/") else f"/{rest}"
        return cls(scheme.lower(), host, rest, f"{authority.rpartition('@')[0]}@{host}{rest}")


@lru_cache(256)
def _host_of(authority: str) -> str:
    user, _, place = authority.rpartition("@")
    is_plain = re.fullmatch(r"([a-z0-9_.-]{1,253}|\[[0-9a-f:.]+\])(:[0-9]{1,5})?", host := plain_host(place))
    return host if is_plain and not re.search(r"[\\\s]", user) else ""


def plain_host(host: str) -> str:
    """Letters outside ASCII become punycode, so that a look-alike shows as one. The idna codec would make ß ss."""
    host = unicodedata.normalize("NFKC", host).lower().replace("。", ".")
    name, port = re.fullmatch(r"(?s)(.*?)\.?(:[\d*]*)?", host).groups("")  # type: ignore[union-attr]
    labels = [each if each.isascii() else f"xn--{each.encode('punycode').decode()}" for each in name.split(".")]
    return ".".join(labels) + ("" if port in (":", ":80", ":443") else port)


def destinations(tool: Tool, arguments: dict[str, Any]) -> list[Url]:
    """The URLs that the tool may go to. One in the midst of a text counts only if the tool's name says it fetches."""
    goes_out = not _GOES_OUT.isdisjoint(words_of(tool.bare_name))
    return list(dict.fromkeys(_destinations(tool, arguments, goes_out)))


def _destinations(tool: Tool, value: Any, goes_out: bool) -> Iterator[Url]:
    for name, given in texts_in(value):
        text, takes_url = given.strip(_BLANKS), _takes_url(tool, name)
        if text.startswith(("{", "[")) and ":" in text:
            with suppress(ValueError, RecursionError):
                yield from list(_destinations(tool, json.loads(text), goes_out or takes_url))
                continue
        start = text.translate(_IGNORED_BY_BROWSERS)
        if _BEGINS_AS_URL.match(start):
            url = Url.of(text.removeprefix("view-source:"))
            # Any other scheme with no domain after it, such as memo://today, is a server's name for a resource.
            if re.match(f"(?i)(view-source:)?({_NETWORK}):", start) or ("." in url.host and ":///" not in start[:40]):
                yield url
            yield from (Url.of(each[0]) for each in _MENTION.finditer(text, 1) if text[each.start() - 1] in " \t\r\n,;")
        elif takes_url or goes_out:
            if takes_url and re.match("(?i)(data|javascript):", start):
                yield Url("", "", "", text)
            elif (_BEGINS_AS_HOST if takes_url else _HOST_AND_MORE).match(start):
                yield Url.of(text)
            yield from _mentions(text)


def _takes_url(tool: Tool, name: str) -> bool:
    listed = tool.input_schema.get("properties")
    schema = listed.get(name) if isinstance(listed, dict) else None
    return is_one_of(URLS, name) or (isinstance(schema, dict) and schema.get("format") in ("uri", "url", "hostname"))


def _mentions(text: str) -> Iterator[Url]:
    """The URLs in prose, code or markup, without the punctuation that follows them."""
    return (Url.of(_trimmed(found[0])) for found in _MENTION.finditer(text))


def readings(text: str) -> Iterator[list[Url]]:
    """For each URL of a result, the ways in which a reader might fairly copy it, the likeliest first."""
    if "\\" in text:  # As JSON may spell them.
        text = re.sub(r"\\u(00[2-7][0-9a-fA-F])", lambda found: chr(int(found[1], 16)), text).replace("\\/", "/")
    if "://" not in text:
        return
    for found in dict.fromkeys(_MENTION.findall(text.replace("](", "] (").replace(",http", ", http"))):
        url = _trimmed(found)
        shorter = url.replace("&amp;", "&"), url.partition("#")[0], re.split("[,'|]", url, maxsplit=1)[0]
        yield list(map(Url.of, dict.fromkeys([url, found[: len(url) + 1], *shorter])))


def _trimmed(url: str) -> str:
    url = url.rstrip(".,;:!?'*")
    for opening, closing in ("()", "[]", "{}"):
        while url.endswith(closing) and url.count(closing) > url.count(opening) and len(url) < 4000:
            url = url[:-1].rstrip(".,;:!?'*")
    return url


def hosts_in_code(code: str) -> set[str]:
    """Only those of URLs, as `row.id` would pass for a bare one."""
    return {Url.of(re.split(r"['{]", found[0], maxsplit=1)[0]).host for found in _MENTION.finditer(code)} - {""}


def hosts_in_prose(text: str) -> set[str]:
    bare = (found[0] for found in _BARE_HOST.finditer(_MENTION.sub(" ", text)))
    urls = [*_mentions(text), *(Url.of(each) for each in bare if not each.lower().endswith(_FILE_ENDINGS))]
    return {url.host for url in urls} - {""}
