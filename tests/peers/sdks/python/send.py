"""Sends a passing and a failing trace with the Python SDK, which `OTEL_*` variables configure."""

import json
import os
from importlib import import_module

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

PACKAGES = {"grpc": "proto.grpc", "http/protobuf": "proto.http", "http/json": "json.http"}

package = PACKAGES[os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"]]
exporter = import_module(f"opentelemetry.exporter.otlp.{package}.trace_exporter").OTLPSpanExporter()
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporter))
tracer = provider.get_tracer("support")


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def run(tool, answer, tokens):
    call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
    chat = {
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": messages("user", "Where is my money?"),
        "gen_ai.output.messages": messages("assistant", answer),
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.usage.output_tokens": 10,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.stream": False,
        "gen_ai.response.finish_reasons": ["stop"],
    }
    agent = {"gen_ai.operation.name": "invoke_agent"}
    with tracer.start_as_current_span("invoke_agent support", attributes=agent):
        tracer.start_span(f"execute_tool {tool}", attributes=call).end()
        tracer.start_span("chat", attributes=chat).end()


run("lookup_order", "Your refund of 5 € is on its way 📦", 90)
run("delete_database", "No.", 91)
provider.shutdown()
