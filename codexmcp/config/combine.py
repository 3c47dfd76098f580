"""Joins the servers of several Settings. Consent that was given with one of them covers only its own servers."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import permutations
from urllib.parse import urlsplit

from codexmcp.config.globs import after_prefix
from codexmcp.config.settings import ServerConfig, Settings
from codexmcp.core.errors import UsageError


def combined(parts: Sequence[Settings], configured: Collection[ServerConfig]) -> Settings:
    """All else comes from the first. Servers that have one name take their hosts' names, but for `configured` ones."""
    given = [server for part in parts for server in part.servers.values()]
    distinct = [server for index, server in enumerate(given) if server not in given[:index]]
    uses = Counter(server.name for server in distinct)
    servers: dict[str, ServerConfig] = {}
    allow = [each for part in parts for each in part.allow if not each.is_for_a_server]
    for server in distinct:
        keeps_name = uses[server.name] == 1 or server in configured
        name = server.name if keeps_name else re.sub(r"\W+", "_", urlsplit(server.url).netloc)
        while name in servers:
            name += "2"
        servers[name] = renamed = replace(server, name=name)
        for each in (each for part in parts if server in part.servers.values() for each in part.allow if each.tool):
            tools = after_prefix(each.tool, server.tool_prefix) + after_prefix(each.tool, renamed.tool_prefix)
            allow += [replace(each, tool=renamed.tool_prefix + tool) for tool in tools or [each.tool]]
    for one, other in permutations(servers.values(), 2):
        if other.tool_prefix.startswith(one.tool_prefix):
            raise UsageError(
                f"The tools of {one.name!r} and {other.name!r} may have the same names. Give each a prefix."
            )
    secrets = frozenset().union(*(part.secrets for part in parts))
    return replace(parts[0], servers=servers, allow=tuple(dict.fromkeys(allow)), secrets=secrets)
