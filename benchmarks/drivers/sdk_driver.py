"""The floor: the MCP SDK and plain Python, with no sandbox, no checks and no journal."""

import asyncio
import gc
import json
import sys
import textwrap

from codexmcp.core.imports import own_process
from codexmcp.servers.sdk import import_client


async def main(server, code):
    from mcp.client import Client
    from mcp.client.stdio import StdioServerParameters

    async with Client(StdioServerParameters(**server), validate_tool_results=False) as client:

        async def call(tool, arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text

        scope = {"call": call}
        exec(f"async def snippet():\n{textwrap.indent(code, '    ')}", scope)
        print(await scope["snippet"]())


# The same treatment of imports and of the collector as codexmcp gives itself.
own_process()
import_client()
gc.freeze()
gc.set_threshold(20_000)
asyncio.run(main(**json.loads(sys.argv[1])))
gc.freeze()
