"""Serves Pydantic Evals and Phoenix evaluators to evalcol, as they are, over HTTP and gRPC.

Copy this file and proto/evalcol/v1/evaluator.proto, and call `serve` with your evaluators.
"""

import asyncio
import inspect
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

Json = dict[str, Any]

PROTO = Path(__file__).parents[2] / "proto/evalcol/v1/evaluator.proto"


class Skip(Exception):
    """The case lacks something that the evaluator needs."""


def serve(evaluators: Mapping[str, Any], http: str | None = None, grpc: str | None = None) -> None:
    """Answers until interrupted, on each `host:port` that is given.

    An evaluator is a Pydantic Evals class, instance or function, or a Phoenix class or instance.
    A class is called with the arguments from the config.
    """
    # One loop for all, since a model's async client is tied to the loop that first used it.
    loop = asyncio.new_event_loop()

    def answer(request: Json) -> Json:
        try:
            return {"results": list(evaluate(evaluators, request, loop))}
        except Skip as skip:
            return {"results": [{"skip": str(skip)}]}
        except Exception as error:
            return {"results": [{"error": f"{type(error).__name__}: {error}"}]}

    starters = [(serve_http, http), (serve_grpc, grpc)]
    _keep_alive = [start(address, answer) for start, address in starters if address]
    loop.run_forever()


def evaluate(known: Mapping[str, Any], request: Json, loop: Any) -> Iterator[Json]:
    if (evaluator := known.get(request["evaluator"])) is None:
        raise LookupError(f"no evaluator is named {request['evaluator']!r}; there are {[*known]}")
    evaluator = with_arguments(evaluator, request["arguments"])
    record = request["case"] | request["inputs"]
    if hasattr(evaluator, "input_schema"):
        return phoenix_results(evaluator, record)
    output = getattr(evaluator, "evaluate", evaluator)(Context(record, request))
    if inspect.iscoroutine(output):
        output = asyncio.run_coroutine_threadsafe(output, loop).result()
    named = output.items() if isinstance(output, Mapping) else [("", output)]
    return (
        result(name, getattr(it, "value", it), getattr(it, "reason", None)) for name, it in named
    )


def with_arguments(evaluator: Any, arguments: Json | list[Any]) -> Any:
    is_class = isinstance(evaluator, type)
    if isinstance(arguments, list) and is_class:
        return evaluator(*arguments)
    named = dict(arguments) if isinstance(arguments, dict) else {"value": arguments}
    if not (is_class and "threshold" in inspect.signature(evaluator).parameters):
        named.pop("threshold", None)  # evalcol applies it
    if named and not is_class:
        raise TypeError("this evaluator takes no arguments; serve its class")
    return evaluator(**named) if is_class else evaluator


def result(name: str | None, value: Any, reason: str | None) -> Json:
    value = value.item() if hasattr(value, "item") else value  # NumPy's scalars
    for kind, types in ("boolean", bool), ("number", int | float), ("label", str):
        if isinstance(value, types):
            return {"name": name, kind: value, "reason": reason}
    raise TypeError(f"a result is a boolean, a number or a string, not {type(value).__name__}")


def phoenix_results(evaluator: Any, record: Json) -> Iterator[Json]:
    """A score wins over its label, which then leads the reason."""
    aliases = {"expected": "expected_output", "text": "output"}
    record = {alias: record[name] for alias, name in aliases.items() if name in record} | record
    if "documents" in record:
        record.setdefault("context", "\n\n".join(record["documents"]))
    try:
        scores = evaluator.evaluate(record)
    except ValueError as error:
        if str(error).startswith(("Missing required field", "Path not found")):
            raise Skip(str(error)) from error
        raise
    for score in scores:
        if score.label in ("True", "False"):
            yield result(score.name, score.label == "True", score.explanation)
        elif score.score is None:
            yield result(score.name, score.label, score.explanation)
        else:
            reason = ": ".join(filter(None, [score.label, score.explanation]))
            yield result(score.name, score.score, reason)


class Context:
    """Stands in for Pydantic Evals' `EvaluatorContext`. Reading what the trace lacks is a skip."""

    def __init__(self, record: Json, request: Json) -> None:
        self._record, self._spans = record, request.get("spans")
        self.name = request["case_name"] or None
        self.expected_output = record.get("expected_output")
        self.metadata = record.get("metadata") or None
        self.attributes = record.get("attributes", {})
        totals = {"requests": "model_requests"} | {k: k for k in ("input_tokens", "output_tokens")}
        counted = {metric: record[field] for metric, field in totals.items() if record.get(field)}
        self.metrics = record.get("metrics", counted)

    def __getattr__(self, name: str) -> Any:
        if (field := {"inputs": "input"}.get(name, name)) in self._record:
            return self._record[field]
        if field in ("input", "output", "duration"):
            raise Skip(f"the trace has no {field}")
        raise AttributeError(name)

    @property
    def span_tree(self) -> Any:
        from pydantic_evals.otel.span_tree import SpanNode, SpanTree

        if self._spans is None:
            raise LookupError("this evaluator reads the span tree; set `spans: true`")
        tree = SpanTree()
        tree.add_spans(
            [
                SpanNode(
                    name=span.get("name", ""),
                    trace_id=int(span["traceId"], 16),
                    span_id=int(span["spanId"], 16),
                    parent_span_id=int(span.get("parentSpanId") or "0", 16) or None,
                    start_timestamp=moment(span.get("startTimeUnixNano", 0)),
                    end_timestamp=moment(span.get("endTimeUnixNano", 0)),
                    attributes=pairs(span.get("attributes", [])),
                    status=("unset", "ok", "error")[span.get("status", {}).get("code", 0)],
                )
                for resource in self._spans.get("resourceSpans", [])
                for scope in resource["scopeSpans"]
                for span in scope["spans"]
            ]
        )
        return tree


def moment(nanoseconds: str) -> datetime:
    return datetime.fromtimestamp(int(nanoseconds) / 1e9, UTC)


def pairs(attributes: list[Json]) -> Json:
    return {pair["key"]: plain(pair.get("value", {})) for pair in attributes}


def plain(value: Json) -> Any:
    match value:
        case {"intValue": number}:
            return int(number)
        case {"doubleValue": number}:
            return float(number)
        case {"arrayValue": array}:
            return tuple(map(plain, array.get("values", [])))
        case {"kvlistValue": entries}:
            return pairs(entries.get("values", []))
    return next(iter(value.values()), None)


def serve_http(address: str, answer: Callable[[Json], Json]) -> object:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(answer(request)).encode()
            self.send_response_only(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    host, port = address.rsplit(":", 1)
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer((host, int(port)), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(f"HTTP on {host}:{server.server_port}", flush=True)
    return server


def serve_grpc(address: str, answer: Callable[[Json], Json]) -> object:
    """Needs grpcio, grpcio-tools and opentelemetry-proto."""
    import base64
    import sys

    import grpc  # type: ignore[import-untyped]
    from google.protobuf.json_format import MessageToDict, ParseDict
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    sys.path.append(str(PROTO.parent))
    messages, services = grpc.protos_and_services(PROTO.name)

    def otlp_json(encoded: bytes) -> Json:
        traces = MessageToDict(TracesData.FromString(encoded), use_integers_for_enums=True)
        for resource in traces.get("resourceSpans", []):
            for span in (span for scope in resource["scopeSpans"] for span in scope["spans"]):
                for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                    span[key] = base64.b64decode(span[key]).hex()
        return traces

    class Service:
        def Evaluate(self, message: Any, _context: Any) -> Any:
            request = {k: json.loads(getattr(message, k)) for k in ("arguments", "case", "inputs")}
            request |= {"evaluator": message.evaluator, "case_name": message.case_name}
            request["spans"] = otlp_json(message.spans) if message.HasField("spans") else None
            return ParseDict(answer(request), messages.EvaluateResponse())

    options = [("grpc.max_receive_message_length", 64 << 20)]
    server = grpc.server(ThreadPoolExecutor(16), options=options)
    services.add_EvaluatorServiceServicer_to_server(Service(), server)
    port = server.add_insecure_port(address)
    server.start()
    print(f"gRPC on {address.rsplit(':', 1)[0]}:{port}", flush=True)
    return server
