"""Runs a Pydantic AI agent on a scripted model, and prints what each run really did.

Tracing is set up as an application would: `OTEL_*` variables configure it.
"""

import asyncio
import json

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent, ModelRetry
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

# The orders that the model looks up, one a request, and what it then answers.
SCRIPTS = {
    "Where is order 7?": ([7], "Order 7 has shipped."),
    "Where is order 0, or 7?": ([0, 7], "Order 7 has shipped."),
    "Is order 7 there yet?": ([7, 7, 7, 7], "I cannot tell."),
}


def reply(messages, info):
    orders, answer = SCRIPTS[messages[0].parts[-1].content]
    turn = len(messages) // 2
    if turn < len(orders):
        return ModelResponse([ToolCallPart("lookup_order", {"order_id": orders[turn]})])
    return ModelResponse([TextPart(answer)])


async def stream(messages, info):
    [part] = reply(messages, info).parts
    if isinstance(part, ToolCallPart):
        yield {0: DeltaToolCall(part.tool_name, part.args_as_json_str())}
    else:
        for character in part.content:
            yield character


agent = Agent(FunctionModel(reply, stream_function=stream), name="support")


@agent.tool_plain
def lookup_order(order_id: int) -> str:
    if order_id == 0:
        raise ModelRetry("There is no such order.")
    return "shipped"


async def run(question, streamed):
    if not streamed:
        result = await agent.run(question)
        return result.output, result.usage
    async with agent.run_stream(question) as result:
        return await result.get_output(), result.usage


provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)
Agent.instrument_all()

for streamed in (False, True):
    for question in SCRIPTS:
        with provider.get_tracer("web").start_as_current_span("POST /ask") as root:
            output, usage = asyncio.run(run(question, streamed))
        facts = {"input": question, "output": output}
        facts |= {"requests": usage.requests, "tokens": usage.total_tokens}
        print(json.dumps({"trace": f"{root.get_span_context().trace_id:032x}"} | facts))
provider.shutdown()
