"""Runs the recipes in `config/` as they are shipped, with the real Collector and the real SDK."""

import json
import subprocess
import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import yaml
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from harness import DEADLINE_SECONDS, OTELCOL, attributes, wait_for
from recipes import CONFIG, SPANS_PER_CASE
from stand_in import completion, serve
from support_agent import messages, sdk_exporter


@pytest.fixture
def backend(start_collector):
    collector = start_collector()
    collector.url = f"http://{collector.address['http']}"
    return collector


@pytest.fixture
def judge():
    """An OpenAI-compatible model that answers while `answering` is set, and keeps its prompts."""
    model = SimpleNamespace(prompts=[], answering=threading.Event())
    model.answering.set()

    def answer(_path, _headers, body):
        prompt = body.decode()
        model.prompts.append(prompt)
        model.answering.wait()
        label = "incorrect" if "Paris is in Spain" in prompt else "correct"
        return completion({"explanation": "It is so.", "label": label})

    with serve(answer) as url:
        model.environment = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "not-a-key"}
        yield model
        model.answering.set()


class Service:
    """Records with the real SDK. Nothing leaves before `send`, so a test decides the order."""

    def __init__(self, name):
        resource = Resource({"service.name": name})
        self._spans, self._logs = InMemorySpanExporter(), InMemoryLogRecordExporter()
        tracers, loggers = TracerProvider(resource=resource), LoggerProvider(resource)
        tracers.add_span_processor(SimpleSpanProcessor(self._spans))
        loggers.add_log_record_processor(SimpleLogRecordProcessor(self._logs))
        self._tracer, self._logger = tracers.get_tracer(name), loggers.get_logger(name)

    @contextmanager
    def request(self, answer="Yes.", fails=False, in_logs=False):
        """One case. Inside the `with`, another service's request is a call from this one."""
        caller = trace.get_current_span().get_span_context()
        remote = trace.SpanContext(caller.trace_id, caller.span_id, True, caller.trace_flags)
        parent = trace.set_span_in_context(trace.NonRecordingSpan(remote))
        with self._tracer.start_as_current_span("POST /ask", parent, trace.SpanKind.SERVER):
            with self._tracer.start_as_current_span("chat") as chat:
                chat.set_attribute("gen_ai.operation.name", "chat")
                chat.set_attribute("gen_ai.request.model", "gpt-4o")
                chat.set_status(trace.StatusCode.ERROR if fails else trace.StatusCode.OK)
                if in_logs:
                    chat.set_attribute("gen_ai.system", "openai")
                    choice = {"index": 0, "finish_reason": "stop", "message": {"content": answer}}
                    self._logger.emit(event_name="gen_ai.choice", body=choice)
                else:
                    chat.set_attribute("gen_ai.input.messages", messages("user", "Is it so?"))
                    chat.set_attribute("gen_ai.output.messages", messages("assistant", answer))
                yield f"{chat.get_span_context().trace_id:032x}"

    def answer(self, *arguments, **keywords):
        """Records one trace, and returns its id."""
        with self.request(*arguments, **keywords) as trace_id:
            return trace_id

    def send_logs(self, server, wanted=lambda trace_id: True):
        logs = [log for log in self._logs.get_finished_logs() if wanted(log.log_record.trace_id)]
        exporter = sdk_exporter(server, "grpc", grpc=OTLPLogExporter)
        assert exporter.export(logs).name == "SUCCESS"
        exporter.shutdown()

    def send_spans(self, server, wanted=lambda trace_id: True):
        spans = [span for span in self._spans.get_finished_spans() if wanted(span.context.trace_id)]
        exporter = sdk_exporter(server, "grpc")
        assert exporter.export(spans) == SpanExportResult.SUCCESS
        exporter.shutdown()


def roots_at(backend, cases):
    """Waits for that many cases, and returns the attributes of each root by trace id."""
    wait_for(lambda: len(backend.spans()) >= cases * SPANS_PER_CASE, "the spans")
    spans = backend.spans()
    assert len({span["spanId"] for span in spans}) == len(spans) == cases * SPANS_PER_CASE
    return {span["traceId"]: attributes(span) for span in spans if not span.get("parentSpanId")}


def values(roots, key):
    return {trace_id: root.get(key) for trace_id, root in roots.items()}


@pytest.mark.parametrize(
    "path", sorted(CONFIG.rglob("collector*.yaml")), ids=lambda path: str(path.relative_to(CONFIG))
)
def test_the_collector_accepts_its_side_of_each_recipe(path, tmp_path):
    config = yaml.safe_load(path.read_text())
    if balancer := config["exporters"].pop("load_balancing", None):
        # The test Collector lacks this exporter. It sends through `otlp_grpc` with these settings.
        first = balancer["resolver"]["static"]["hostnames"][0]
        config["exporters"]["otlp_grpc"] = balancer["protocol"]["otlp"] | {"endpoint": first}
        path = tmp_path / path.name
        path.write_text(json.dumps(config).replace('"load_balancing"', '"otlp_grpc"'))
    command = [OTELCOL, "validate", "--config", path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert done.returncode == 0, done.stderr


def test_a_sidecar_in_front_of_a_collector(hop, backend):
    collector = hop("sidecar/collector.yaml").start(BACKEND_URL=backend.url)
    sidecar = hop("sidecar/evalcol.yaml").start(COLLECTOR_ENDPOINT=collector.address["grpc"])

    service = Service("support")
    want = {service.answer(): False, service.answer(fails=True): True}
    service.send_spans(sidecar)

    assert values(roots_at(backend, 2), "eval.failed") == want
    assert sidecar.outcomes("no_errors") == {"pass": 1, "fail": 1}


def test_behind_a_collector_and_back_to_it(hop, backend):
    collector, evalcol = (hop(f"behind-collector/{it}.yaml") for it in ("collector", "evalcol"))
    evalcol.start(COLLECTOR_ENDPOINT=collector.address["scored"])
    collector.start(EVALCOL_ENDPOINT=evalcol.address["grpc"], BACKEND_URL=backend.url)

    service = Service("support")
    want = {service.answer(in_logs=True): False, service.answer(fails=True): True}
    service.send_logs(collector)
    service.send_spans(collector)

    assert values(roots_at(backend, 2), "eval.failed") == want
    assert len(wait_for(backend.logs, "the log")) == 1
    assert evalcol.metric("evalcol_spans_received_total") == 2 * SPANS_PER_CASE
    assert evalcol.metric("evalcol_log_records_received_total") == 1


def test_a_loop_through_a_collector_is_reported_and_ends(hop, backend):
    collector, evalcol = (hop(f"behind-collector/{it}.yaml") for it in ("collector", "evalcol"))
    all_events = {"exporters": {"otlp_grpc": {"score_events": "all"}}}
    evalcol.start(all_events, COLLECTOR_ENDPOINT=collector.address["grpc"])  # the mistake
    both = {"exporters": ["otlp_grpc/evalcol", "otlp_http/backend"]}
    collector.start(
        {"service": {"pipelines": {"traces": both, "logs": both}}},
        EVALCOL_ENDPOINT=evalcol.address["grpc"],
        BACKEND_URL=backend.url,
    )

    service = Service("support")
    service.answer(fails=True, in_logs=True)
    service.send_logs(collector)
    service.send_spans(collector)

    def dropped():
        counts = [
            evalcol.metric("evalcol_loop_dropped_total", signal=it) for it in ("traces", "logs")
        ]
        return [*counts, evalcol.metric("evalcol_score_events_returned_total")]

    # One copy of each is under way at a time, so none is left once that has been dropped.
    wait_for(lambda: dropped() == [SPANS_PER_CASE, 1, 2], "the loop to end")
    assert (evalcol.outcomes("no_errors"), evalcol.outcomes("fast")) == ({"fail": 1}, {"pass": 1})
    assert "lead back to it" in evalcol.log()
    evalcol.stop()
    collector.stop()
    backend.stop()
    events = [attributes(log).get("gen_ai.evaluation.name") for log in backend.logs()]
    assert sorted(filter(None, events)) == ["fast", "no_errors"]
    # As sent, as first exported, and five laps.
    assert set(Counter(span["spanId"] for span in backend.spans()).values()) == {7}


def start_sampler(hop, backend):
    # The sampler decides what is pending when it stops, so no timer can split a trace.
    return hop("tail-sampling/collector.yaml").start(
        BACKEND_URL=backend.url, KEEP_PERCENT="0", DECISION_WAIT="10m"
    )


def kept(backend, sampler):
    """How many spans of each trace the sampler keeps."""
    sampler.stop()
    backend.stop()
    return Counter(span["traceId"] for span in backend.spans())


def test_tail_sampling_keeps_exactly_the_failed_traces_with_all_their_services(hop, backend):
    sampler = start_sampler(hop, backend)
    shop, search = Service("shop"), Service("search")
    failed = []
    for shop_fails, search_fails in [(False, False), (True, False), (False, True)] * 5:
        with shop.request(fails=shop_fails) as trace_id:
            search.answer(fails=search_fails)
        failed += [trace_id] * (shop_fails or search_fails)

    for service in (search, shop):
        sidecar = hop("tail-sampling/evalcol.yaml")
        service.send_spans(sidecar.start(COLLECTOR_ENDPOINT=sampler.address["grpc"]))
        sidecar.wait_for_export(15)
        assert sidecar.outcomes("no_errors") == {"pass": 10, "fail": 5}

    assert kept(backend, sampler) == dict.fromkeys(failed, 2 * SPANS_PER_CASE)


def test_tail_sampling_keeps_a_trace_whose_verdict_is_still_out(hop, backend, judge):
    sampler = start_sampler(hop, backend)
    judge.answering.clear()
    sidecar = hop("tail-sampling/evalcol.yaml")
    evaluators = [*yaml.safe_load(sidecar.path.read_text())["evaluators"], "Correctness"]
    slow = {"judge": {"model": "openai:m", "hold": "1ms"}, "evaluators": evaluators}
    sidecar.start(slow, COLLECTOR_ENDPOINT=sampler.address["grpc"], **judge.environment)

    service = Service("support")
    judged, _nothing_to_judge = service.answer("Paris is in Spain."), service.answer(in_logs=True)
    service.send_spans(sidecar)
    sidecar.wait_for_export(2)
    judge.answering.set()

    [verdict] = wait_for(backend.logs, "the late verdict")
    assert (verdict["traceId"], attributes(verdict)["eval.outcome"]) == (judged, "fail")
    assert kept(backend, sampler) == {judged: SPANS_PER_CASE}


def start_gateway(hop, backend, judge, overlay=None):
    """The gateway, and two sidecars that send to it."""
    collector = hop("gateway/collector.yaml").start(BACKEND_URL=backend.url)
    gateway = hop("gateway/gateway.yaml").start(
        overlay, COLLECTOR_ENDPOINT=collector.address["grpc"], **judge.environment
    )
    sidecars = [hop("gateway/sidecar.yaml") for _ in range(2)]
    return gateway, [it.start(GATEWAY_ENDPOINT=gateway.address["grpc"]) for it in sidecars]


def test_a_gateway_judges_what_passed_its_sidecars_checks(hop, backend, judge):
    gateway, sidecars = start_gateway(hop, backend, judge)

    want = {}
    for name, server in [("shop", sidecars[0]), ("search", sidecars[1]), ("direct", gateway)]:
        service = Service(name)
        want[service.answer(f"Yes, says {name}.")] = ("pass", "correct", False)
        want[service.answer(f"Paris is in Spain, says {name}.")] = ("pass", "incorrect", True)
        want[service.answer(f"Broken, says {name}.", fails=True)] = ("fail", None, True)
        service.send_spans(server)

    keys = ("eval.no_errors.label", "eval.Correctness.label", "eval.failed")
    roots = roots_at(backend, 9)
    assert {trace_id: tuple(map(root.get, keys)) for trace_id, root in roots.items()} == want
    assert len(judge.prompts) == 6
    # Each trace is checked once: by its sidecar, or by the gateway if it has none.
    for server in (*sidecars, gateway):
        assert server.outcomes("no_errors") == {"pass": 2, "fail": 1}
    assert gateway.outcomes("Correctness") == {"pass": 3, "fail": 3, "skipped": 3}
    assert gateway.metric("evalcol_scores_inherited_total") == 6


def test_all_sidecars_share_the_gateways_budget(hop, backend, judge):
    small = {"judge": {"budget": {"calls_per_hour": 10}}}
    gateway, sidecars = start_gateway(hop, backend, judge, small)

    for name, sidecar in zip(["shop", "search"], sidecars, strict=True):
        service = Service(name)
        for number in range(20):
            service.answer(f"Answer {number} of {name}.")
        service.send_spans(sidecar)

    labels = Counter(values(roots_at(backend, 40), "eval.Correctness.label").values())
    calls = len(judge.prompts)
    assert 1 <= calls <= 10
    assert labels == {"correct": calls, None: 40 - calls}
    assert gateway.metric("evalcol_unscored_total", reason="budget") == 40 - calls


@pytest.mark.parametrize("logs_follow_spans", [True, False])
def test_instances_behind_a_balancer_need_logs_routed_by_trace_id(hop, backend, logs_follow_spans):
    """The test Collector lacks `load_balancing`, so the test deals the traces out itself."""
    balancer = yaml.safe_load((CONFIG / "load-balancing/collector.yaml").read_text())
    assert balancer["exporters"]["load_balancing"]["routing_key"] == "traceID"
    for signal in ("traces", "logs"):
        assert balancer["service"]["pipelines"][signal]["exporters"] == ["load_balancing"]
    instances = [hop("load-balancing/evalcol.yaml").start(BACKEND_URL=backend.url) for _ in "ab"]

    service = Service("support")
    answers = [("Yes.", "pass"), ("Write to jane.doe@gmail.com.", "fail")] * 4
    want = {service.answer(text, in_logs=True): label for text, label in answers}
    shares = [{int(it, 16) for it in half} for half in (list(want)[:4], list(want)[4:])]
    if logs_follow_spans:
        for instance, share in zip(instances, shares, strict=True):
            service.send_logs(instance, share.__contains__)
    else:
        service.send_logs(instances[0])
        want |= dict.fromkeys(list(want)[4:])
    for instance, share in zip(instances, shares, strict=True):
        service.send_spans(instance, share.__contains__)

    assert values(roots_at(backend, 8), "eval.NoPii.label") == want
    whole = {"pass": 2, "fail": 2}
    second = whole if logs_follow_spans else {"skipped": 4}
    assert [instance.outcomes("NoPii") for instance in instances] == [whole, second]
