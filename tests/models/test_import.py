"""Our command imports libraries quickly, and an agent's code finds all of them. An embedding program is not patched."""

import subprocess
import sys

import pytest

CONNECT = """
import sys
from codexmcp.config.settings import Limits, ModelConfig
from codexmcp.core.imports import own_process
from codexmcp.models.client import ModelClient

own_process()
ModelClient(ModelConfig(base_url="http://127.0.0.1:9/v1"), Limits()).warm()
assert "openai" in sys.modules and "openai.types.responses.response" not in sys.modules
import openai
"""
USES = {
    "attribute": "assert openai.types.responses.Response.model_fields and not hasattr(openai.types, 'Nothing')",
    "from": "from openai.types import ErrorObject; assert ErrorObject(message='m', type='t').message == 'm'",
    "star": "from openai.types.responses import *; assert ResponseOutputText",
    "client": "client = openai.OpenAI(api_key='k'); assert client.responses and client.chat.completions",
    "threads": """
from concurrent.futures import ThreadPoolExecutor
assert len(set(ThreadPoolExecutor(4).map(lambda _: openai.types.shared.Reasoning, range(4)))) == 1
""",
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_the_postponed_types_load_when_they_are_used(use):
    subprocess.run([sys.executable, "-c", CONNECT + use], check=True)


EMBEDDING = """
import gc, pydantic
from codexmcp import CodexMCP

def untouched(*_):
    raise SystemExit("patched")

gc.disable = gc.freeze = gc.set_threshold = untouched
with CodexMCP() as mcp:
    mcp.run('call_mcp_tool("files__list_files"), call_llm("Hello")', check=True)
import mcp.types, openai.types
assert mcp.types.CompleteRequest.__pydantic_complete__ and "ErrorObject" in vars(openai.types)
"""


def test_a_program_that_embeds_us_keeps_its_libraries_and_collector_as_they_are(model):
    model.script("Hello")
    subprocess.run([sys.executable, "-c", EMBEDDING], check=True)


CLIENT_ALONE = """
import anyio, sys
from codexmcp.core.imports import own_process
from codexmcp.servers.sdk import import_client

own_process()
import_client()
assert "mcp.server" not in sys.modules
from mcp import Client, StdioServerParameters
from mcp.server import MCPServer

async def main():
    server = MCPServer("inner")
    server.tool(name="seven")(lambda: 7)
    files = StdioServerParameters(command=sys.executable, args=["-m", "codexmcp", "serve-files", "."])
    for target, mode in ((server, "auto"), (server, "legacy"), (files, "auto")):
        async with Client(target, mode=mode) as client:
            assert (await client.list_tools()).tools

anyio.run(main)
"""


def test_an_agents_own_code_has_the_whole_sdk():
    subprocess.run([sys.executable, "-c", CLIENT_ALONE], check=True)
