"""One answer from a Pydantic AI agent in code mode."""

import json
import sys

from fastmcp.client.transports import StdioTransport
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai_harness import CodeMode


def main(server, url):
    agent = Agent(
        OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=url, api_key="none")),
        toolsets=[MCPToolset(StdioTransport(server["command"], server["args"], keep_alive=False))],
        capabilities=[CodeMode(max_tool_calls=2**30, resource_limits={"max_memory": 2**30, "max_suspensions": 2**30})],
    )
    print(agent.run_sync("Do the job.").output)


main(**json.loads(sys.argv[1]))
