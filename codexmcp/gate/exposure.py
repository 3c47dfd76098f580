"""What a session's model may have read, and so which URLs might carry that away. Its memory is bounded.

Results are only set aside as they come. They are searched when a model first sends a URL, so a job with no model
never pays for that.
"""

from collections import OrderedDict, deque
from collections.abc import Iterable
from typing import Any

from codexmcp.gate.parameters import is_one_of, texts_in
from codexmcp.gate.urls import Url, destinations, hosts_in_code, readings
from codexmcp.servers.tool import Tool

_MOST_UNSEARCHED_CHARS = 4_000_000
_MOST_URLS = 100_000
_MOST_HOSTS = 10_000
_MOST_ARGUMENT_CHARS = 10_000
_SENT_ALONG = frozenset({"header", "cookie", "body", "data", "json", "payload", "form", "param", "query", "path"})

Source = tuple[str, str]
"""A tool, and the host that it was sent to."""
_ELSEWHERE: Source = ("", "")


class Exposure:
    def __init__(self) -> None:
        self.is_steered = False
        """A model writes the calls, or its reply has entered the job that makes them."""
        self._only_source: Source | None = None
        self._named: set[str] = set()
        self._known: OrderedDict[int, None] = OrderedDict()
        """The hashes of URLs that tell their hosts nothing new: a result held them, or they have been sent."""
        self._made_up: set[str] = set()
        """Hosts for which a model has handed some tool a URL of its own, which any later result may hand back."""
        self._unsearched: deque[tuple[str, str]] = deque()
        self._unsearched_chars = 0

    def name(self, hosts: Iterable[str]) -> None:
        self._named.update(host.removeprefix("www.") for host in hosts)

    def begin_job(self, code: str, args: dict[str, Any]) -> None:
        """Until a model has a part, these are a person's. An argument names a host if it is a URL, and is else data."""
        if self.is_steered:
            return
        self.name(hosts_in_code(code) if "://" in code else ())
        for text in (text for name, text in texts_in(args) if name):
            if text.startswith(("http://", "https://")) and " " not in text and text.isprintable():
                self.name([Url.of(text).host])
            else:
                self.note_data()

    def note_data(self, source: Source = _ELSEWHERE) -> None:
        self._only_source = source if self._only_source in (None, source) else _ELSEWHERE

    def steer_unseen(self) -> None:
        """For a model whose conversation is out of our sight, and so may hold anything."""
        self.is_steered = True
        self.note_data()

    def in_doubt(self, tool: Tool, arguments: dict[str, Any]) -> list[Url]:
        """The URLs of a read-only call that could carry away what has been read."""
        urls = [
            url
            for url in (destinations(tool, arguments) if self._only_source else ())
            if not url.host
            or not (url.host.removeprefix("www.") in self._named or self._only_source == (tool.name, url.host))
        ]
        return [url for url in urls if _has_more_for(url, arguments) or not self._is_known(url)]

    def note_call(self, tool: Tool, arguments: dict[str, Any], *, writes: bool) -> Source:
        """Takes a steered call that is about to leave, and gives the source of its result."""
        sent = [] if writes else destinations(tool, arguments)
        self._learn(sent)
        for _, text in texts_in(arguments) if self._only_source else ():
            for spellings in readings(text):
                if len(self._made_up) < _MOST_HOSTS and not self._is_known(spellings[0]):
                    self._made_up.update(url.host for url in spellings)
        return (tool.name, sent[0].host) if len({url.host for url in sent}) == 1 else _ELSEWHERE

    def note_result(self, texts: Iterable[str], arguments: str, source: Source | None) -> None:
        """A failure has no texts. It may hold data, but no URL in it counts, as it so often quotes the call."""
        self.note_data(source or _ELSEWHERE)
        if len(arguments) > _MOST_ARGUMENT_CHARS:
            return
        if not self.is_steered:  # What a person's job sent may be sent again, as a resume does to check it.
            self._set_aside(arguments, "")
        for text in texts:
            self._set_aside(text, arguments)

    def _set_aside(self, text: str, arguments: str) -> None:
        room = _MOST_UNSEARCHED_CHARS - len(arguments)
        if text.find("://", 0, room) < 0 and text.find(":\\/", 0, room) < 0:
            return
        self._unsearched.append((text := text[:room], arguments))
        self._unsearched_chars += len(text) + len(arguments)
        while self._unsearched_chars > _MOST_UNSEARCHED_CHARS:
            self._unsearched_chars -= sum(map(len, self._unsearched.popleft()))

    def _is_known(self, url: Url) -> bool:
        while self._unsearched:
            text, arguments = self._unsearched.popleft()
            if len(self._made_up) < _MOST_HOSTS:  # Beyond that, any host may be one of them.
                asked = arguments.lower()
                self._learn(url for each in readings(text) for url in each if not self._may_be_echo(url, asked))
        self._unsearched_chars = 0
        return hash(url.key) in self._known

    def _may_be_echo(self, url: Url, arguments: str) -> bool:
        return url.host in self._made_up or f"{url.host}{url.rest}".lower().rstrip("/") in arguments

    def _learn(self, urls: Iterable[Url]) -> None:
        for url in urls:
            self._known[key := hash(url.key)] = None
            self._known.move_to_end(key)
            if len(self._known) > _MOST_URLS:
                self._known.popitem(last=False)


def _has_more_for(url: Url, arguments: dict[str, Any]) -> bool:
    """Whether the host would get more than the URL, such as a header or a body."""
    along = (value for name, value in arguments.items() if value and is_one_of(_SENT_ALONG, name))
    return not all(isinstance(value, str) and Url.of(value) == url for value in along)
