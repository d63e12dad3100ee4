"""A Pydantic AI agent that answers from a few documents, and the ways to break it.

    rag_agent.py FAULT...

The model is scripted: it searches, and quotes the best document. `OTEL_*` variables say where the
traces go. A fault is `good`, `empty`, `wrong`, `loop` or `cut`, and is the service's version.
"""

import re
import sys
from contextlib import suppress
from itertools import product

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import (
    Agent,
    ModelResponse,
    TextPart,
    ToolCallPart,
    UsageLimitExceeded,
    UsageLimits,
)
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.instrumented import InstrumentationSettings

DOCUMENTS = [
    "Refunds take five working days and go back to the card that paid.",
    "Shipping to Norway costs 12 euros and takes a week.",
    "The warranty covers a kettle for two years from delivery.",
    "Passwords are reset from the sign-in page, under Trouble.",
    "Invoices are sent by email on the first day of each month.",
]
TOPICS = ["refunds", "shipping", "the warranty", "passwords", "invoices"]
FORMS = ["Tell me about {}.", "What about {}?", "Explain {} please.", "Any news about {}?"]


def words(text):
    return set(re.findall(r"\w{5,}", text.lower()))


def scripted(messages, info):
    question, last = messages[0].parts[-1].content, messages[-1].parts[-1]
    if last.part_kind == "user-prompt" or fault == "loop":
        return ModelResponse([ToolCallPart("search_docs", {"query": question})])
    answer = last.content[0] if last.content else "It usually takes a day or two."
    if fault == "cut":
        return ModelResponse([TextPart(answer[:24])], finish_reason="length")
    return ModelResponse([TextPart(answer)], finish_reason="stop")


agent = Agent(FunctionModel(scripted), name="helpdesk", instructions="Answer from the documents.")


@agent.tool_plain
def search_docs(query: str) -> list[str]:
    """Finds the two help pages that best match the query."""
    ranked = sorted(DOCUMENTS, key=lambda text: -len(words(text) & words(query)))
    return {"empty": [], "wrong": ranked[-2:]}.get(fault, ranked[:2])


for fault in sys.argv[1:]:
    resource = Resource({"service.name": "helpdesk", "service.version": fault})
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    Agent.instrument_all(InstrumentationSettings(tracer_provider=provider))
    for form, topic in product(FORMS, TOPICS):
        with suppress(UsageLimitExceeded):
            agent.run_sync(form.format(topic), usage_limits=UsageLimits(request_limit=5))
    provider.shutdown()
