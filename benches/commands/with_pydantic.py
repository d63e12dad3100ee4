"""Prints the CPU seconds that Pydantic Evals takes to evaluate some traces, and how many passes it gave.

Reading the file, building the trees and finding the answers are not timed.

Usage: with_pydantic.py EVALUATORS.yaml TRACES.pb
"""

import gc
import json
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import yaml
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status, TracesData
from pydantic_evals import evaluators
from pydantic_evals.evaluators import Evaluator, EvaluatorContext
from pydantic_evals.otel import SpanNode, SpanQuery, SpanTree


@dataclass
class NoMatchingSpan(Evaluator):
    query: SpanQuery
    evaluation_name: str

    def evaluate(self, ctx: EvaluatorContext) -> bool:
        return not ctx.span_tree.any(self.query)


@dataclass
class MatchesRegex(Evaluator):
    pattern: str
    evaluation_name: str

    def evaluate(self, ctx: EvaluatorContext) -> bool:
        return re.search(self.pattern, ctx.output) is not None


def evaluator(entry: dict[str, Any]) -> Evaluator:
    [(name, settings)] = entry.items()
    kind = globals().get(name) or getattr(evaluators, name)
    return kind(**settings) if isinstance(settings, dict) else kind(settings)


def spans(path: str) -> Iterator[Span]:
    with open(path, "rb") as file:
        while length := file.read(4):
            request = TracesData.FromString(file.read(int.from_bytes(length)))
            for resource in request.resource_spans:
                for scope in resource.scope_spans:
                    yield from scope.spans


def node(span: Span) -> SpanNode:
    return SpanNode(
        name=span.name,
        trace_id=int.from_bytes(span.trace_id),
        span_id=int.from_bytes(span.span_id),
        parent_span_id=int.from_bytes(span.parent_span_id) or None,
        start_timestamp=datetime.fromtimestamp(span.start_time_unix_nano / 1e9, UTC),
        end_timestamp=datetime.fromtimestamp(span.end_time_unix_nano / 1e9, UTC),
        attributes={pair.key: pair.value.ListFields()[0][1] for pair in span.attributes},
        status="error" if span.status.code == Status.STATUS_CODE_ERROR else "unset",
    )


def context(nodes: list[SpanNode]) -> EvaluatorContext:
    tree = SpanTree()
    tree.add_spans(nodes)
    [root] = tree.roots
    [answer] = json.loads(str(root.attributes["gen_ai.output.messages"]))
    return EvaluatorContext(
        name=None,
        inputs=None,
        metadata=None,
        expected_output=None,
        output=answer["parts"][0]["content"],
        duration=root.duration.total_seconds(),
        _span_tree=tree,
        attributes={},
        metrics={},
    )


def main(config: str, recording: str) -> None:
    checks = [evaluator(entry) for entry in yaml.safe_load(Path(config).read_text())["evaluators"]]
    traces = defaultdict(list)
    for span in spans(recording):
        traces[span.trace_id].append(node(span))
    contexts = [context(nodes) for nodes in traces.values()]
    # Otherwise the evaluators would be charged for walking over all of the trees.
    gc.disable()

    start = time.process_time()
    results = [check.evaluate(ctx) for ctx in contexts for check in checks]
    seconds = time.process_time() - start
    passes = sum(getattr(result, "value", result) is True for result in results)
    print(json.dumps([seconds, passes]))


if __name__ == "__main__":
    main(*sys.argv[1:])
