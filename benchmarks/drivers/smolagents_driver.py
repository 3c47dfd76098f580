"""One answer from a smolagents code agent, whose interpreter runs in its own process with no isolation."""

import json
import sys

from mcp import StdioServerParameters
from smolagents import CodeAgent, MCPClient, OpenAIServerModel


def main(server, url):
    model = OpenAIServerModel("scripted", api_base=url, api_key="none")
    with MCPClient(StdioServerParameters(**server), structured_output=False) as tools:
        agent = CodeAgent(tools, model, additional_authorized_imports=["json"], verbosity_level=-1)
        print(agent.run("Do the job."))


main(**json.loads(sys.argv[1]))
