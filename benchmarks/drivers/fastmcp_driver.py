"""Makes calls to FastMCP's code mode, and prints their outputs as a JSON list. "list" gives its tool definitions."""

import asyncio
import json
import sys

from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.experimental.client.code_mode import CodeModeClient
from fastmcp.experimental.transforms.code_mode import MontySandboxProvider

LIMITS = {"max_feed_duration_secs": 120.0, "max_memory": 2**30, "max_suspensions": 2**30}


async def output_of(client, name, arguments):
    if name == "list":
        tools = await client.list_tools()
        return [{"name": tool.name, "description": tool.description, "parameters": tool.input_schema} for tool in tools]
    return (await client.call_tool(name, arguments)).content[0].text


async def main(server, calls):
    upstream = Client(StdioTransport(server["command"], server["args"], keep_alive=False))
    sandbox = MontySandboxProvider(limits=LIMITS)
    async with CodeModeClient(upstream, sandbox_provider=sandbox, max_tool_calls=None) as client:
        print(json.dumps([await output_of(client, *call) for call in calls]))


asyncio.run(main(**json.loads(sys.argv[1])))
