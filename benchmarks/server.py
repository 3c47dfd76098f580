"""A stdio MCP server that costs almost nothing, so that the client is what is measured.

server.py                 the tools below
server.py late SECONDS    the same, after a slow start
server.py catalog FILE    the tools in FILE, each with a canned result
"""

import _thread
import json
import sys
import time

_writing = _thread.allocate_lock()


def rows_as_json(n):
    rows = (f'{{"id":{at},"team":"team-{at % 97}","score":{at * 7919 % 1000}}}' for at in range(n))
    return f"[{','.join(rows)}]"


def text(value):
    return {"content": [{"type": "text", "text": str(value)}]}


def nap(n):
    time.sleep(n / 1000)
    return text(n)


TOOLS = {
    "double": ("Double a number.", lambda n: text(2 * n)),
    "record": ("Record a number in the ledger.", lambda n: text(2 * n)),
    "nap": ("Wait for n milliseconds.", nap),
    "blob": ("Give n characters of text.", lambda n: text("x" * n)),
    "rows": ("Give n rows as JSON text.", lambda n: text(rows_as_json(n))),
    "table": (
        "Give n rows as structured content.",
        lambda n: {"content": [], "structuredContent": {"rows": json.loads(rows_as_json(n))}},
    ),
}


def own_tools():
    schema = {"type": "object", "properties": {"n": {"type": "integer", "description": "A number."}}, "required": ["n"]}
    return [
        {"name": name, "description": about, "inputSchema": schema, "annotations": {"readOnlyHint": name != "record"}}
        for name, (about, _) in TOOLS.items()
    ]


def send(request, **reply):
    line = json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}, separators=(",", ":")).encode()
    with _writing:
        sys.stdout.buffer.writelines((line, b"\n"))
        sys.stdout.buffer.flush()


def answer(request, catalog):
    method, params = request["method"], request.get("params") or {}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "benchmark", "version": "1"}}
        send(request, result={"protocolVersion": params["protocolVersion"], **about})
    elif method == "tools/list":
        send(request, result={"tools": catalog["tools"] if catalog else own_tools()})
    elif method == "tools/call" and catalog:
        send(request, result=catalog["results"][params["name"]])
    elif method == "tools/call":
        send(request, result=TOOLS[params["name"]][1](**params["arguments"]))
    elif method == "ping":
        send(request, result={})
    else:
        send(request, error={"code": -32601, "message": "Method not found"})


def main(mode=None, value=None):
    catalog = None
    if mode == "late":
        time.sleep(float(value))
    elif mode == "catalog":
        with open(value, "rb") as file:  # noqa: PTH123 - importing pathlib would double its start.
            catalog = json.load(file)
    for request in map(json.loads, sys.stdin.buffer):
        if (request.get("params") or {}).get("name") == "nap":
            _thread.start_new_thread(answer, (request, catalog))
        elif "id" in request:
            answer(request, catalog)


if __name__ == "__main__":
    main(*sys.argv[1:])
