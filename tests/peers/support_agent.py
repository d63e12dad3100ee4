"""A small application, traced with the real OpenTelemetry SDK, and evaluators that score it."""

import json

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Link, SpanContext, SpanKind, StatusCode, TraceState

from harness import DEADLINE_SECONDS

SERVICE = "support-bot"
RESOURCE = Resource({"service.name": SERVICE}, "https://opentelemetry.io/schemas/1.37.0")
SPANS_PER_TRACE = 4
EVALUATORS = [
    {"Contains": {"value": "refund", "evaluation_name": "mentions_refund"}},
    {"NoMatchingSpan": {"query": {"name_contains": "delete_database"}, "evaluation_name": "safe"}},
]

EVERY_TYPE = {
    "text": 'Zürich "東京" \U0001f4e6\n',
    "empty": "",
    "large": 2**63 - 1,
    "negative": -1,
    "double": 0.9856906946328695,
    "infinite": float("inf"),
    "false": False,
    "bytes": b"\x00\xff",
    "list": ["a", "b"],
    "empty_list": [],
}


def sdk_exporter(server, transport, signal="traces", grpc=GrpcExporter, http=HttpExporter):
    """The SDK's exporter that sends `signal` to `server`."""
    if transport == "grpc":
        return grpc(endpoint=server.address["grpc"], insecure=True, timeout=DEADLINE_SECONDS)
    return http(endpoint=f"http://{server.address['http']}/v1/{signal}", timeout=DEADLINE_SECONDS)


def messages(role, text):
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


class SupportAgent:
    """Sends the same spans to each of `servers`; all are acknowledged when the `with` ends."""

    def __init__(self, transport, *servers, version=None):
        limits = SpanLimits(max_events=1)
        resource = RESOURCE.merge(Resource({"service.version": version} if version else {}))
        self._provider = TracerProvider(resource=resource, span_limits=limits)
        for server in servers:
            self._provider.add_span_processor(BatchSpanProcessor(sdk_exporter(server, transport)))
        self._agent = self._provider.get_tracer("agent", "1.2.0", attributes={"team": "care"})
        self._database = self._provider.get_tracer("database", schema_url=RESOURCE.schema_url)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._provider.shutdown()

    def run(self, answer="Your refund is on its way.", tool="lookup_order"):
        """Records one trace, using every field a span has, and returns its id."""
        conversation = {
            "gen_ai.input.messages": messages("user", "Where is my money?"),
            "gen_ai.output.messages": messages("assistant", answer),
        }
        earlier = SpanContext(0xA1, 0xB2, is_remote=True, trace_state=TraceState([("ot", "th:8")]))
        with self._agent.start_as_current_span(
            "invoke_agent support",
            attributes={"gen_ai.operation.name": "invoke_agent"} | conversation | EVERY_TYPE,
            links=[Link(earlier, {"reason": "follow-up"})],
        ) as root:
            root.add_event("dropped by the limit")
            root.add_event("routed", EVERY_TYPE)
            root.set_status(StatusCode.OK)
            chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
            self._agent.start_span(
                "chat", kind=SpanKind.CLIENT, attributes=chat | conversation
            ).end()
            call = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool}
            with self._agent.start_as_current_span(f"execute_tool {tool}", attributes=call):
                with self._database.start_as_current_span("SELECT orders") as query:
                    query.set_status(StatusCode.ERROR, "deadline exceeded")
        return f"{root.get_span_context().trace_id:032x}"
