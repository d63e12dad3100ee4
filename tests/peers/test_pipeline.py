"""The real SDK sends to `evalcol run`, which exports to the real Collector."""

from operator import itemgetter

import pytest
from opentelemetry.exporter.otlp.proto.grpc import log_exporter as grpc_logs
from opentelemetry.exporter.otlp.proto.grpc import metric_exporter as grpc_metrics
from opentelemetry.exporter.otlp.proto.http import log_exporter as http_logs
from opentelemetry.exporter.otlp.proto.http import metric_exporter as http_metrics
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExportResult

from harness import attributes, wait_for
from support_agent import (
    EVALUATORS,
    EVERY_TYPE,
    RESOURCE,
    SERVICE,
    SPANS_PER_TRACE,
    SupportAgent,
    sdk_exporter,
)

TRANSPORTS = ["grpc", "http"]


def take_scores(span):
    """Removes the `eval.` attributes from `span` and returns them."""
    scores = {key: value for key, value in attributes(span).items() if key.startswith("eval.")}
    if scores:
        span["attributes"] = [pair for pair in span["attributes"] if pair["key"] not in scores]
    return scores


@pytest.mark.parametrize("exported_over", TRANSPORTS)
@pytest.mark.parametrize("received_over", TRANSPORTS)
def test_spans_arrive_with_scores_on_the_root_and_otherwise_unchanged(
    start_collector, start_evalcol, received_over, exported_over
):
    direct, behind = start_collector(), start_collector()
    evalcol = start_evalcol(evaluators=EVALUATORS, exporters=behind.exporter(exported_over))

    with SupportAgent(received_over, evalcol, direct) as agent:
        good, unsafe = agent.run(), agent.run(tool="delete_database")
    sent = 2 * SPANS_PER_TRACE
    wait_for(lambda: evalcol.metric("evalcol_spans_exported_total") == sent, "the export")

    assert evalcol.metric("evalcol_spans_received_total") == sent
    assert evalcol.metric("evalcol_spans_late_total") == 0
    assert evalcol.metric("evalcol_spans_dropped_total") == 0
    for evaluator, want in [("mentions_refund", [2, 0, 0, 0]), ("safe", [1, 1, 0, 0])]:
        labels = {"evaluator": evaluator, "service": SERVICE}
        counts = [
            evalcol.metric("evalcol_evaluations_total", outcome=outcome, **labels)
            for outcome in ("pass", "fail", "skipped", "error")
        ]
        assert counts == want, evaluator

    for server in (evalcol, behind, direct):
        server.stop()
    spans, originals = (sorted(c.spans(), key=itemgetter("spanId")) for c in (behind, direct))
    scores = {span["traceId"]: take_scores(span) for span in spans if not span.get("parentSpanId")}
    assert len(originals) == sent
    assert spans == originals

    assert "execute_tool delete_database" in scores[unsafe].pop("eval.safe.explanation")
    mentions_refund = {"eval.mentions_refund.score": 1.0, "eval.mentions_refund.label": "pass"}
    assert scores == {
        good: mentions_refund
        | {"eval.safe.score": 1.0, "eval.safe.label": "pass", "eval.failed": False},
        unsafe: mentions_refund
        | {"eval.safe.score": 0.0, "eval.safe.label": "fail", "eval.failed": True},
    }


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_score_events_arrive_as_logs_of_the_scored_span(start_collector, start_evalcol, transport):
    collector = start_collector()
    exporter = collector.exporter(transport, score_events="all", compression="zstd")
    evalcol = start_evalcol(evaluators=EVALUATORS, exporters=exporter)

    with SupportAgent(transport, evalcol) as agent:
        agent.run(answer="No.")
    wait_for(collector.logs, "score events")
    evalcol.stop()
    collector.stop()

    [root] = [span for span in collector.spans() if not span.get("parentSpanId")]
    events = collector.logs()
    assert {itemgetter("eventName", "traceId", "spanId")(event) for event in events} == {
        ("gen_ai.evaluation.result", root["traceId"], root["spanId"])
    }
    verdict = itemgetter("gen_ai.evaluation.name", "gen_ai.evaluation.score.label")
    verdicts = sorted(verdict(attributes(event)) for event in events)
    assert verdicts == [("mentions_refund", "fail"), ("safe", "pass")]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_logs_and_metrics_pass_through_unchanged(start_collector, start_evalcol, transport):
    direct, behind = start_collector(), start_collector()
    evalcol = start_evalcol(evaluators=EVALUATORS, exporters=behind.exporter(transport))

    reader = InMemoryMetricReader()
    meters = MeterProvider([reader], RESOURCE)
    meters.get_meter("agent").create_histogram("latency", "s").record(0.25, {"route": "/ask"})
    measurements = reader.get_metrics_data()
    loggers = LoggerProvider(RESOURCE)
    for server in (evalcol, direct):
        exporters = grpc_metrics.OTLPMetricExporter, http_metrics.OTLPMetricExporter
        result = sdk_exporter(server, transport, "metrics", *exporters).export(measurements)
        assert result == MetricExportResult.SUCCESS
        exporters = grpc_logs.OTLPLogExporter, http_logs.OTLPLogExporter
        exporter = sdk_exporter(server, transport, "logs", *exporters)
        loggers.add_log_record_processor(BatchLogRecordProcessor(exporter))
    loggers.get_logger("agent").emit(body="refund issued", attributes=EVERY_TYPE)
    loggers.shutdown()
    for server in (evalcol, behind, direct):
        server.stop()

    assert (len(direct.logs()), len(direct.metrics())) == (1, 1)
    assert (behind.logs(), behind.metrics()) == (direct.logs(), direct.metrics())


def test_a_tail_sampler_keeps_exactly_the_failed_traces(start_collector, start_evalcol):
    policy = {
        "name": "failed",
        "type": "boolean_attribute",
        "boolean_attribute": {"key": "eval.failed", "value": True},
    }
    # The sampler decides what is pending when it stops, so no timer can split a trace.
    sampler = {"decision_wait": "10m", "policies": [policy]}
    collector = start_collector(processors={"tail_sampling": sampler})
    evalcol = start_evalcol(evaluators=EVALUATORS, exporters=collector.exporter("grpc"))

    failed = []
    with SupportAgent("grpc", evalcol) as agent:
        for _ in range(5):
            agent.run()
            failed += [agent.run(answer="No."), agent.run(tool="delete_database")]
    sent = 15 * SPANS_PER_TRACE
    wait_for(lambda: evalcol.metric("evalcol_spans_exported_total") == sent, "the export")
    collector.stop()

    kept = [span["traceId"] for span in collector.spans()]
    assert sorted(kept) == sorted(failed * SPANS_PER_TRACE)
