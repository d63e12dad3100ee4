"""A support agent, traced with OpenTelemetry. Its model is scripted, so it needs no key.

With `--broken`, the model makes up its answer instead of looking the order up.
"""

import sys

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent, ModelMessage, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
Agent.instrument_all()


def scripted(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    last = messages[-1].parts[-1]
    if "--broken" in sys.argv:
        return ModelResponse([TextPart("It should arrive tomorrow.")])
    if isinstance(last, ToolReturnPart):
        return ModelResponse([TextPart(f"Your order has {last.content}.")])
    return ModelResponse([ToolCallPart("lookup_order", {"order_id": 7})])


agent = Agent(FunctionModel(scripted), name="support")


@agent.tool_plain
def lookup_order(order_id: int) -> str:
    """Returns the state of an order."""
    return "shipped"


print(agent.run_sync("Where is order 7?").output)
