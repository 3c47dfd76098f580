"""Spans, as a program that has set up the OpenTelemetry SDK gets them. It can be set up only once in a process."""

import json
import subprocess
import sys

from support.model import call

SECRET = "hunter2-hunter2"
PROGRAM = """
import json, os, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from codexmcp import CodexMCP

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
with CodexMCP(allow=["*"]) as app:
    for capture in ("false", "true"):
        os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = capture
        with trace.get_tracer("test").start_as_current_span("mine"):
            app.chat("codex-mcp").send(sys.argv[1])
        spans = exporter.get_finished_spans()
        names = {span.context.span_id: span.name for span in spans}
        rows = [(s.name, s.parent and names[s.parent.span_id], dict(s.attributes), s.status.description) for s in spans]
        print(json.dumps(rows))
        exporter.clear()
"""


def test_spans_nest_and_hold_content_only_on_request(ledger, model):
    ledger.configure({"env": {"API_TOKEN": SECRET}})
    code = "call_mcp_tool('ledger__write', {'line': 'private'})\nraise ValueError('private')"
    model.script(*[call("execute_mcp_snippet", code=code), "private"] * 2)
    done = subprocess.run([sys.executable, "-c", PROGRAM, f"private {SECRET}"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    plain, with_content = done.stdout.splitlines()
    parents = {name: parent for name, parent, *_ in json.loads(plain)}
    chain = [
        "MCP send tools/call write",
        "execute_tool ledger__write",
        "invoke_workflow snippet",
        "execute_tool execute_mcp_snippet",
        "invoke_agent codex-mcp",
        "mine",
    ]
    assert [parents[name] for name in chain[:-1]] == chain[1:] and parents["chat scripted"] == chain[-2]
    attributes = {name: attributes for name, _, attributes, _ in json.loads(plain)}
    assert attributes["chat scripted"]["gen_ai.usage.input_tokens"] == 100
    assert attributes["invoke_workflow snippet"]["error.type"] == "failed"
    assert "private" not in plain and "private [secret hidden]" in with_content and SECRET not in with_content
