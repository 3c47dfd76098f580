"""The MCP server that the sample was written against. It keeps orders.txt in the folder $HOME, and never changes."""

import json
import os
import signal
import sys
from pathlib import Path

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
READS = {"order": False, "cancel": False, "label": None, "price": True, "logo": True, "catalogue": True}


def listed(name):
    hints = {} if READS[name] is None else {"annotations": {"readOnlyHint": READS[name]}}
    schema = {"type": "object", "properties": {"item": {"type": "string"}}}
    return {"name": name, "description": f"The shop's {name} tool.", "inputSchema": schema, **hints}


def call(name, item=""):
    """An item that begins with "rare" is sold out until there is a file `restocked`."""
    text = f"{name} {item}"
    if item.startswith("rare") and not (Path.home() / "restocked").exists():
        return {"content": [{"type": "text", "text": f"{item} is sold out"}], "isError": True}
    if name in ("order", "cancel"):
        with (Path.home() / "orders.txt").open("a", encoding="utf-8") as file:
            file.write(f"{text}\n")
        if item == "power cut":
            os.kill(os.getppid(), signal.SIGKILL)  # The codexmcp that started this server.
        if item in ("power cut", "crash"):
            sys.exit(1)
    elif name == "logo":
        return {"content": [{"type": "image", "data": PIXEL, "mimeType": "image/png"}]}
    elif name == "price":
        text = json.dumps({"name": item, "price": len(item)})
    elif name == "catalogue":
        text = "first\n" + "thé vert\n" * 130_000 + "last"
    return {"content": [{"type": "text", "text": text}]}


def reply(method, params):
    if method == "initialize":
        info = {"name": "shop", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": list(map(listed, READS))}}
    if method == "tools/call":
        return {"result": call(params["name"], **params.get("arguments", {}))}
    return {"error": {"code": -32601, "message": "No such method"}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            answer = reply(message["method"], message.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
