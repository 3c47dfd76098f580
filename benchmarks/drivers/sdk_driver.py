"""The floor: the MCP SDK and plain Python, with no sandbox, no checks and no journal."""

import asyncio
import json
import sys
import textwrap

from mcp import Client, StdioServerParameters


async def main(server, code):
    async with Client(StdioServerParameters(**server), validate_tool_results=False) as client:

        async def call(tool, arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text

        scope = {"call": call}
        exec(f"async def snippet():\n{textwrap.indent(code, '    ')}", scope)
        print(await scope["snippet"]())


asyncio.run(main(**json.loads(sys.argv[1])))
