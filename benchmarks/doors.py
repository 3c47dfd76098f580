"""Clients for the front doors that stay open. They are minimal, so that codexmcp is what is measured."""

import json
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count

import pexpect

from benchmarks.harness import CODEXMCP

PROMPT = "› "
_HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "benchmark", "version": "1"}}


class Client:
    """Speaks MCP through a function that sends a message and gives its reply."""

    def __init__(self, exchange, pid):
        self.pid = pid
        self._exchange = exchange
        self._ids = count(1)
        self.request("initialize", **_HELLO)
        exchange({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def request(self, method, /, **params):
        reply = self._exchange({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params})
        if "result" not in reply:
            sys.exit(f"`serve` answered {method} with {reply}")
        return reply["result"]

    def call(self, tool, /, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)["content"][0]["text"]

    def execute(self, code):
        return self.call("execute_mcp_snippet", code=code)


@contextmanager
def serve(*options):
    with subprocess.Popen([CODEXMCP, "serve", *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def exchange(message):
            process.stdin.write(f"{json.dumps(message)}\n".encode())
            process.stdin.flush()
            return json.loads(process.stdout.readline()) if "id" in message else None

        yield Client(exchange, process.pid)


@contextmanager
def serve_http():
    token = os.urandom(16).hex()
    headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
    headers["accept"] = "application/json, text/event-stream"

    def exchange(message):
        connection.request("POST", "/mcp", json.dumps(message).encode(), headers)
        reply = connection.getresponse()
        headers.setdefault("mcp-session-id", reply.headers["mcp-session-id"])
        body = reply.read()
        return json.loads(body[body.index(b"{") :]) if "id" in message else None

    argv, environment = [CODEXMCP, "serve", "--http", "0"], os.environ | {"CODEXMCP_SERVE_TOKEN": token}
    with subprocess.Popen(argv, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"127\.0\.0\.1:\d+", process.stderr.readline())[0]
            with closing(HTTPConnection(address)) as connection:
                yield Client(exchange, process.pid)
        finally:
            process.terminate()


class Terminal(pexpect.spawn):
    """The interactive chat in a pseudo-terminal, at its first prompt."""

    def __init__(self, *options):
        super().__init__(CODEXMCP, list(options), encoding="utf-8", dimensions=(40, 120), timeout=120, maxread=2**16)
        self.delaybeforesend = self.delayafterread = None
        self.expect_exact(PROMPT)

    def say(self, line, wanted):
        """Sends a line, and waits for the wanted text and then the next prompt."""
        self.send(f"{line}\r")
        self.expect_exact(wanted)
        self.expect_exact(PROMPT)

    def __exit__(self, error, *_):
        if not error:
            self.sendeof()
            self.expect(pexpect.EOF)
        self.close()
