"""Runs a Pydantic Evals experiment, and exports it over OTLP.

    experiment.py ENDPOINT DIRECTORY

Leaves the dataset in `dataset.yaml` and the library's own results in `verdicts.json`.
The copies in tests/data/experiment were made this way.
"""

import asyncio
import json
import sys
from datetime import date
from pathlib import Path

import logfire
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_evals import Case, Dataset
from pydantic_evals import evaluators as checks


class Order(BaseModel):
    id: int
    items: list[str]


def scripted(messages, info):
    last = messages[-1].parts[-1]
    if last.part_kind == "user-prompt":
        return ModelResponse([ToolCallPart("find_order", {"order_id": 7})])
    return ModelResponse([TextPart(f"Your order has {last.content}.")])


agent = Agent(FunctionModel(scripted), name="support")


@agent.tool_plain
def find_order(order_id: int) -> str:
    return "shipped"


# Each reaches the span in a form of its own, and text may look like any of the others.
CANNED = {"text": "42", "number": 42, "float": 42.0, "flag": True, "nothing": None}
CANNED |= {"json text": '{"id": 7}', "list": ["a", 1], "model": Order(id=7, items=["tea"])}
CANNED |= {"null text": "null", "date": date(2027, 1, 2), "pair": (1, 2)}


async def answer(inputs):
    if isinstance(inputs, dict):
        return (await agent.run(inputs["question"])).output
    if inputs == "crash":
        raise RuntimeError("the warehouse is closed")
    if inputs == "no spans":
        return inputs
    with logfire.span("look up"), logfire.span("read cache"):
        await asyncio.sleep(0.3 if inputs == "slow" else 0)
    return CANNED.get(inputs, inputs)


async def slow_judge(ctx):
    """Leaves time, model calls and a tool call under the case, none of them the task's."""
    await asyncio.sleep(0.3)
    await agent.run("Was that a good answer?")
    return {}


def has_span(name, **query):
    return checks.HasMatchingSpan(query=query, evaluation_name=name)


DATASET = Dataset(
    name="support",
    cases=[
        Case(
            name="tracking",
            inputs={"question": "Where is order 7?"},
            expected_output="Your order has shipped.",
            metadata={"intent": "tracking"},
            evaluators=[
                checks.ToolCorrectness(["find_order"]),
                checks.ArgumentCorrectness("find_order", {"order_id": 8}),
                checks.TrajectoryMatch(["find_order", "refund"]),
                checks.MaxModelRequests(2),
                checks.Contains("shipped"),
                checks.Contains("refund"),
            ],
        ),
        *(
            Case(name=name, inputs=name, expected_output=42, evaluators=[checks.Equals(value)])
            for name, value in CANNED.items()
            if name not in ("model", "flag", "date", "pair")
        ),
        Case(name="date", inputs="date", evaluators=[checks.Contains("2027-01", as_strings=True)]),
        Case(name="pair", inputs="pair", evaluators=[checks.Contains(2)]),
        Case(name="flag", inputs="flag", evaluators=[checks.IsInstance("bool")]),
        Case(name="model", inputs="model", evaluators=[checks.Contains("no such key")]),
        Case(inputs="slow", expected_output="slow", evaluators=[checks.MaxDuration(0.25)]),
        Case(name="no spans", inputs="no spans"),
        Case(name="crash", inputs="crash"),
    ],
    evaluators=[
        checks.EqualsExpected(),
        checks.IsInstance("float"),
        checks.Contains("order"),
        checks.MaxDuration(60),
        has_span("any_span", max_duration=60),
        has_span("used_model", name_contains="chat"),
        has_span("saw_harness", or_=[{"name_contains": name} for name in ("case", "evaluator")]),
        has_span("saw_task_span", name_contains="execute {task}"),
        has_span("top_lookup", name_equals="look up", max_depth=0),
        has_span("nested_read", name_equals="read cache", min_depth=2),
    ],
)


def main(endpoint, directory):
    exporter = OTLPSpanExporter(f"http://{endpoint}/v1/traces")
    logfire.configure(
        send_to_logfire=False,
        console=False,
        metrics=False,
        service_name="support",
        additional_span_processors=[BatchSpanProcessor(exporter)],
    )
    logfire.instrument_pydantic_ai()
    DATASET.to_file(directory / "dataset.yaml", schema_path=None)
    DATASET.add_evaluator(slow_judge)
    report = DATASET.evaluate_sync(answer, progress=False, max_concurrency=4)
    logfire.shutdown()
    verdicts = {
        case.name: {name: it.value for name, it in (case.assertions | case.scores).items()}
        for case in report.cases
    }
    raised = [case.name for case in report.failures]
    assert not any(case.evaluator_failures for case in report.cases)
    (directory / "verdicts.json").write_text(json.dumps({"cases": verdicts, "raised": raised}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
