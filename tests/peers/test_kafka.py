"""evalcol as a consumer group on a real broker. `$EVALCOL` must have the `kafka` feature."""

import itertools
import json
import random
import re
import signal
import threading
import time
import urllib.request
from collections import Counter

import pytest
import yaml
from confluent_kafka import TopicPartition

from harness import DEADLINE_SECONDS, attributes, run_evalcol, wait_for
from kafka_broker import Broker
from scripted_judge import scripted_judge
from stand_in import serve

PARTITIONS = 6
# Each of these gives a different result on a fragment, or without the trace's log.
EVALUATORS = [
    {"MaxToolCalls": {"max_calls": 2, "evaluation_name": "few"}},
    {"Expression": {"expression": "size(tool_calls)", "evaluation_name": "tools"}},
    {"Contains": {"value": "shipped", "evaluation_name": "answered"}},
]


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"))
    try:
        yield broker.start()
    finally:
        broker.close()


def text(key, value):
    return {"key": key, "value": {"stringValue": value}}


DETAILS = {
    "chat": [text("gen_ai.system", "openai"), text("gen_ai.request.model", "scripted")],
    "execute_tool": [text("gen_ai.tool.name", "look")],
}


def span(trace, number, operation):
    now = time.time_ns()
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": "" if number == 1 else f"{1:016x}",
        "name": operation,
        "startTimeUnixNano": str(now),
        "endTimeUnixNano": str(now + 1000),
        "attributes": [text("gen_ai.operation.name", operation), *DETAILS.get(operation, [])],
    }


def tool_count(trace):
    return 1 + trace % 4


def spans_of(trace):
    """In the order of sending. The root with any of the others looks like a whole trace."""
    tools = [span(trace, 3 + index, "execute_tool") for index in range(tool_count(trace))]
    return [span(trace, 2, "chat"), *tools, span(trace, 1, "invoke_agent")]


def answer_of(trace):
    message = {"kvlistValue": {"values": [text("content", "shipped" if trace % 3 else "lost")]}}
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{2:016x}",
        "eventName": "gen_ai.choice",
        "body": {"kvlistValue": {"values": [{"key": "message", "value": message}]}},
    }


def traces_request(spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def logs_request(records):
    return json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}).encode()


def expected(trace, has_log=True):
    scores = {"fast": 1, "no_errors": 1, "MaxToolCalls": 1}
    scores |= {"few": float(tool_count(trace) <= 2), "tools": tool_count(trace)}
    return scores | ({"answered": float(trace % 3 != 0)} if has_log else {})


def delivered(backend):
    """How often each span came, and the scores on every copy of each root."""
    spans, verdicts = backend.spans(), {}
    for root in (it for it in spans if int(it["spanId"], 16) == 1):
        pairs = [(key.split("."), value) for key, value in attributes(root).items()]
        scores = {key[1]: value for key, value in pairs if key[::2] == ["eval", "score"]}
        verdicts.setdefault(int(root["traceId"], 16), []).append(scores)
    return Counter((it["traceId"], it["spanId"]) for it in spans), verdicts


def wait_for_traces(backend, traces):
    count = sum(2 + tool_count(trace) for trace in traces)
    wait_for(lambda: len(delivered(backend)[0]) >= count, f"{count} spans")
    return delivered(backend)


def post(collector, path, body):
    url = f"http://{collector.address['http']}/v1/{path}"
    request = urllib.request.Request(url, body, {"content-type": "application/json"})
    urllib.request.urlopen(request, timeout=DEADLINE_SECONDS).close()


class Load(threading.Thread):
    """Sends traces that overlap, each over a second or two, until it is told to finish."""

    def __init__(self, collector):
        super().__init__(daemon=True)
        self.collector, self.traces = collector, []
        self.finishing = threading.Event()
        self.start()

    def run(self):
        ids, unsent = random.Random(7), []
        while unsent or not self.finishing.is_set():
            fresh = [] if self.finishing.is_set() else [ids.getrandbits(128) for _ in range(12)]
            self.traces += fresh
            unsent += [spans_of(trace) for trace in fresh]
            post(self.collector, "logs", logs_request([answer_of(trace) for trace in fresh]))
            post(self.collector, "traces", traces_request([spans.pop(0) for spans in unsent]))
            unsent = [spans for spans in unsent if spans]
            time.sleep(0.3)

    def finish(self):
        self.finishing.set()
        self.join()
        return self.traces


def start_member(hop, broker, backend, receiver, evaluators=EVALUATORS, **config):
    """Runs the recipe's evalcol with more evaluators."""
    recipe = hop("kafka/evalcol.yaml")
    evaluators = yaml.safe_load(recipe.path.read_text())["evaluators"] + evaluators
    brisk = {"heartbeat_interval": "300ms", "session_timeout": "6s"}
    config |= {"receivers": {"kafka": brisk | receiver}, "evaluators": evaluators}
    url = f"http://{backend.address['http']}"
    return recipe.start(config, KAFKA_BROKERS=broker.address["plain"], BACKEND_URL=url)


def wait_for_work(*instances):
    """Waits until they share all partitions, and each has exported more since."""

    def are_sharing():
        shares = [instance.metric("evalcol_kafka_partitions") for instance in instances]
        return all(shares) and sum(shares) == 2 * PARTITIONS

    def exported(instance):
        return instance.metric("evalcol_spans_exported_total")

    wait_for(are_sharing, "the group to settle")
    goals = [(instance, exported(instance) + 50) for instance in instances]
    wait_for(lambda: all(exported(it) >= goal for it, goal in goals), "every member to export")


def test_a_group_that_changes_under_load_agrees_with_a_single_instance(
    broker, hop, start_collector
):
    broker.create(otlp_spans=PARTITIONS, otlp_logs=PARTITIONS)
    together, alone = start_collector(), start_collector()

    def join(backend, **receiver):
        return start_member(hop, broker, backend, receiver, assembler={"quiet": "2s"})

    first, second, third = (join(together) for _ in range(3))
    # With a queue, a busy machine could write a root long before its children.
    in_order = {"exporters": {"kafka": {"sending_queue": {"enabled": False}}}, "service": {}}
    load = Load(hop("kafka/collector.yaml").start(in_order, KAFKA_BROKERS=broker.address["plain"]))
    wait_for_work(first, second, third)
    wait_for(lambda: second.metric("evalcol_open_traces"), "open traces")
    second.process.kill()
    wait_for_work(first, third)
    fourth = join(together)
    wait_for_work(first, third, fourth)
    first.stop()
    wait_for_work(third, fourth)
    traces = load.finish()

    # This instance reads the whole topic as a backlog.
    single = join(alone, group_id="single", initial_offset="earliest")
    spans, verdicts = wait_for_traces(alone, traces)
    assert set(spans.values()) == {1}
    assert verdicts == {trace: [expected(trace)] for trace in traces}
    assert single.metric("evalcol_kafka_problems_total") == 0

    group_spans, group_verdicts = wait_for_traces(together, traces)
    assert group_spans.keys() == spans.keys()
    for trace, copies in group_verdicts.items():
        assert copies == verdicts[trace] * len(copies), f"{trace:032x}"
    wait_for(lambda: len({it["traceId"] for it in together.logs()}) == len(traces), "every log")
    wait_for(lambda: broker.committed("evalcol", "otlp_spans") == len(spans), "the last commit")


class Topic:
    """A span topic in JSON with a group of its own, written to directly."""

    def __init__(self, broker, name, hop, backend):
        self.broker, self.name, self.backend = broker, name, backend
        self._hop, self.records = hop, 0
        broker.create(**{name: 2})

    def write(self, traces, is_keyed=True, times=None, **producer):
        """A record for each span, trace after trace."""
        records = [
            {"value": traces_request([it]), "partition": trace % 2}
            | ({"key": it["traceId"]} if is_keyed else {})
            | ({"timestamp": next(times)} if times else {})
            for trace in traces
            for it in spans_of(trace)
        ]
        self.broker.write(self.name, records, **producer)
        self.records += len(records)

    def write_part(self, spans, partition=0):
        """One record with some of a trace's spans."""
        record = {"value": traces_request(spans), "key": spans[0]["traceId"]}
        self.broker.write(self.name, [record | {"partition": partition}])

    def read(self, receiver=None, **config):
        kafka = {
            "group_id": self.name,
            "initial_offset": "earliest",
            "traces": {"topics": [self.name], "encoding": "otlp_json"},
            "logs": {"topics": []},
        }
        config = {"assembler": {"quiet": "500ms"}} | config
        return start_member(
            self._hop, self.broker, self.backend, kafka | (receiver or {}), **config
        )

    def committed(self):
        return self.broker.committed(self.name, self.name)

    def assert_scored_once(self, traces):
        spans, verdicts = wait_for_traces(self.backend, traces)
        assert verdicts == {trace: [expected(trace, has_log=False)] for trace in traces}
        assert set(spans.values()) == {1}


@pytest.fixture
def topic(broker, request, hop, start_collector):
    return Topic(broker, re.sub(r"\W", "_", request.node.name)[5:], hop, start_collector())


def problems(instance, problem):
    return instance.metric("evalcol_kafka_problems_total", problem=problem)


def is_ready(instance):
    return run_evalcol("health", f"http://{instance.address['prometheus']}/readyz").returncode == 0


def test_metrics_add_up_over_orderly_handovers(topic):
    first = topic.read(assembler={"quiet": "1h", "max_wait": "2h", "max_hold": "3h"})
    topic.write(range(1, 21))
    wait_for(lambda: first.metric("evalcol_open_traces") == 20, "open traces")
    received = first.metric("evalcol_spans_received_total")
    first.stop()
    assert (topic.backend.spans(), topic.committed()) == ([], 0)

    instances = [topic.read(limits={"workers": 2})]
    for last in (40, 60):
        topic.write(range(last - 19, last + 1))
        instances.append(topic.read())
    topic.assert_scored_once(range(1, 61))

    def total(name, **labels):
        return sum(instance.metric(name, **labels) or 0 for instance in instances)

    assert total("evalcol_evaluations_total", evaluator="tools") == 60
    assert received + total("evalcol_spans_received_total") == topic.records


def test_a_backlog_is_read_in_its_own_time(topic):
    """By this machine's clock the spans are long overdue. With the logs, they are more than memory holds."""
    yesterday = time.time_ns() // 10**6 - 86_400_000
    traces = range(1, 41)
    topic.write(traces, times=itertools.count(yesterday, 400))
    # Written a day after the spans, so they must wait for those.
    logs = f"{topic.name}-logs"
    topic.broker.create(**{logs: 2})
    line = logs_request([{"body": {"stringValue": "x" * 500_000}}])
    topic.broker.write(logs, [{"value": line, "partition": index % 2} for index in range(120)])
    instance = topic.read(
        {"logs": {"topics": [logs], "encoding": "otlp_json"}},
        exporters={"otlp_http": {"signals": ["traces"]}},
        limits={"memory_mib": 96},
    )
    topic.assert_scored_once(traces)
    wait_for(lambda: topic.broker.committed(topic.name, logs) == 120, "every log to be read")
    assert instance.metric("evalcol_cases_total", state="partial") == 0


def test_offsets_wait_for_the_destination(topic):
    topic.backend.stop()
    retry = {"initial_interval": "100ms", "max_interval": "200ms"}
    instance = topic.read(exporters={"otlp_http": {"retry_on_failure": retry}})
    topic.write(range(1, 11))
    wait_for(lambda: instance.metric("evalcol_export_retries_total") > 12, "seconds of retries")
    assert topic.committed() == 0
    topic.backend.start()
    topic.assert_scored_once(range(1, 11))
    wait_for(lambda: topic.committed() == topic.records, "the commit")


def heavy_backlog(traces, partitions, millis_apart):
    """A record of 30 KB for each trace, from yesterday."""
    yesterday = time.time_ns() // 10**6 - 86_400_000
    for trace in traces:
        first, *others = spans_of(trace)
        value = traces_request([first | {"traceState": "k=" + "x" * 30_000}, *others])
        place = {"partition": trace % partitions, "timestamp": yesterday + millis_apart * trace}
        yield place | {"value": value, "key": first["traceId"]}


def test_a_wide_backlog_stays_whole_through_an_outage_and_a_rebalance(topic):
    """It is more than memory holds, so partitions are paused, and that outlasts their assignment."""
    topic.name += "-wide"
    topic.broker.create(**{topic.name: 64})
    traces = range(1, 1501)
    records = heavy_backlog(traces, partitions=64, millis_apart=20)
    topic.broker.write(topic.name, records, **{"linger.ms": 2000})
    topic.backend.stop()
    retry = {"initial_interval": "100ms", "max_interval": "200ms"}
    config = {"exporters": {"otlp_http": {"retry_on_failure": retry}}, "limits": {"memory_mib": 64}}
    first = topic.read(**config)
    wait_for(lambda: first.metric("evalcol_export_retries_total") > 20, "seconds of retries")
    assert first.metric("evalcol_kafka_records_total") < 450  # 14 MB
    second = topic.read(**config)
    wait_for(lambda: second.metric("evalcol_kafka_partitions"), "the rebalance")
    topic.backend.start()
    wait_for(lambda: topic.committed() == len(traces), "the commit")
    _, verdicts = wait_for_traces(topic.backend, traces)
    for trace, copies in verdicts.items():
        assert copies == [expected(trace, has_log=False)] * len(copies), trace
    assert sum(it.metric("evalcol_cases_total") for it in (first, second)) == len(traces)
    assert problems(first, "expired_records") == problems(second, "expired_records") == 0


def judged_records(traces):
    """A record for each trace, with one span that a judge can score."""
    for trace in traces:
        question = [text("input.value", f"Where is order {trace}?"), text("output.value", "Sent.")]
        root = span(trace, 1, "invoke_agent") | {"attributes": question + DETAILS["chat"]}
        yield {"value": traces_request([root]), "key": root["traceId"], "partition": trace % 2}


def judge_config(url, **judge):
    judge |= {"model": "local:judge", "providers": {"local": {"base_url": url}}}
    return {"judge": judge, "evaluators": ["Correctness"]}


def test_spans_that_wait_for_a_judge_outlive_their_instance(topic):
    asked, may_answer = threading.Semaphore(0), threading.Event()

    def choose(_, labels):
        asked.release()
        may_answer.wait(DEADLINE_SECONDS)
        return min(labels)

    records = [record | {"partition": 0} for record in judged_records([1, 2])]
    with scripted_judge(choose) as judge_url:
        config = judge_config(judge_url, hold="10m", budget={"calls_per_hour": 100_000})
        first = topic.read({"autocommit": {"enable": False}}, **config)
        topic.broker.write(topic.name, records)
        assert asked.acquire(timeout=DEADLINE_SECONDS)
        # These are released later and are delivered first, which must not take the offsets past the others.
        topic.write([3, 4])
        wait_for_traces(topic.backend, [3, 4])
        wait_for(lambda: topic.committed() > 0, "the commit of the other partition")
        first.process.kill()
        may_answer.set()
        topic.read(**config)
        wait_for(lambda: len(delivered(topic.backend)[1]) == 4, "the judged traces")
    verdicts = delivered(topic.backend)[1]
    assert [[sorted(it).count("Correctness") for it in verdicts[trace]] for trace in (1, 2)] == [
        [1],
        [1],
    ]


def test_a_shared_budget_follows_the_partitions(topic):
    """Each burst is more than the limit, so an instance spends what it may and no more."""

    def calls_after(traces, *instances):
        topic.broker.write(topic.name, judged_records(traces))
        wait_for(lambda: len(delivered(topic.backend)[1]) == traces[-1], "the burst")
        return [instance.metric("evalcol_judge_calls_total") for instance in instances]

    def wait_for_shares(*instances):
        def shares():
            return {it.metric("evalcol_kafka_partition_share") for it in instances}

        wait_for(lambda: shares() == {1 / len(instances)}, "equal shares")

    with scripted_judge(lambda _, labels: min(labels)) as url:
        budget = {"calls_per_hour": 8, "shared": True}
        config = judge_config(url, budget=budget, hold="10m") | {"limits": {"workers": 1}}
        first, second = topic.read(**config), topic.read(**config)
        wait_for_shares(first, second)
        first.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "reloaded the evaluators" in first.log(), "the reload")
        calls = calls_after(range(1, 201), first, second)
        assert all(2 <= count <= 4 for count in calls), calls
        second.stop()
        wait_for_shares(first)
        (alone,) = calls_after(range(201, 601), first)
        assert calls[0] < alone <= 8


@pytest.mark.parametrize("handover", ["join", "stop", "kill"])
def test_a_handover_during_an_outage_counts_and_judges_each_case_once(topic, handover):
    traces, prompts = range(1, 41), []

    def choose(prompt, labels):
        prompts.append(prompt)
        return min(labels)

    def join():
        retry = {"initial_interval": "100ms", "max_interval": "200ms"}
        scores = {"path": "scores.jsonl"}
        return topic.read(
            exporters={"otlp_http": {"retry_on_failure": retry}, "scores": scores},
            limits={"workers": 1},
            shutdown_timeout="6s",
            **judge_config(url, hold="10m", budget="none"),
        )

    def counts(instance):
        lines = (instance.directory / "scores.jsonl").read_text().splitlines()
        return Counter(
            cases=instance.metric("evalcol_cases_total"),
            evaluations=instance.metric("evalcol_evaluations_total"),
            lines=len(lines),
        )

    once = Counter(cases=len(traces), evaluations=4 * len(traces), lines=4 * len(traces))
    topic.backend.stop()
    with scripted_judge(choose) as url:
        first = join()
        topic.broker.write(topic.name, judged_records(traces))
        wait_for(lambda: counts(first) == once, "every case to be scored")
        if handover == "kill":
            # Three intervals pass, so that the last commit covers every case.
            retries = first.metric("evalcol_export_retries_total") or 0
            wait_for(
                lambda: first.metric("evalcol_export_retries_total") > retries + 30, "a commit"
            )
            first.process.kill()
        elif handover == "stop":
            first.stop()
        second = join()
        moved = len(traces) / 2 if handover == "join" else len(traces)
        repeated = "evalcol_kafka_cases_repeated_total"
        wait_for(lambda: second.metric(repeated) == moved, "the repeats")
        assert topic.committed() == 0
        topic.backend.start()
        wait_for(lambda: topic.committed() == len(traces), "the commit")
        wait_for(lambda: len(topic.backend.spans()) >= len(traces), "every span")
        assert counts(second).total() == 0
        assert len(prompts) == len(traces)
        wait_for(lambda: delivered(topic.backend)[1].keys() == set(traces), "every case")
        for copies in delivered(topic.backend)[1].values():
            assert all(copy.keys() >= {"fast", "no_errors", "MaxToolCalls"} for copy in copies)
        for root in map(attributes, topic.backend.spans()):
            assert ("eval.Correctness.score" in root) != root.get("eval.pending", False)

        # The new owner evaluates what comes next.
        topic.broker.write(topic.name, judged_records([41, 42]))
        wait_for(lambda: len(prompts) == len(traces) + 2, "new verdicts")


def test_the_recipe_carries_large_traces_whole(broker, hop, start_collector):
    """One span is nearly as large as a record, and one request of a trace is larger."""
    name, backend = "large", start_collector()
    broker.create(**{name: 2})
    overlay = {"exporters": {"kafka": {"traces": {"topic": name}}}, "service": {}}
    collector = hop("kafka/collector.yaml").start(overlay, KAFKA_BROKERS=broker.address["plain"])
    receiver = {"group_id": name, "initial_offset": "earliest", "traces": {"topics": [name]}}
    # With this little memory, a fetch asks for far less than one of these records.
    config = {"assembler": {"quiet": "5s"}, "limits": {"memory_mib": 256}}
    instance = start_member(hop, broker, backend, receiver | {"logs": {"topics": []}}, **config)
    letters = random.Random(1)
    for trace, size in [(4, 1_500_000), (8, 9_500_000), (6, 4_500_000)]:
        chat, *tools, root = spans_of(trace)
        for tool in tools:
            tool["attributes"].append(text("rows", letters.randbytes(size // 2).hex()))
        for part in (tools, [chat, root]):
            post(collector, "traces", traces_request(part))
    _, verdicts = wait_for_traces(backend, [4, 8, 6])
    assert verdicts == {trace: [expected(trace, has_log=False)] for trace in (4, 8, 6)}
    wait_for(lambda: instance.metric("evalcol_kafka_topic_max_message_bytes") == 10**7, "the limit")
    assert "max.message.bytes" not in instance.log()


def test_a_small_message_limit_is_reported_if_it_may_be_read(topic):
    topic.name += "-small"
    topic.broker.create(max_message_bytes=1_048_588, **{topic.name: 2})
    topic.broker.allow_only_reading(topic.name)
    topic.write([1])
    allowed = topic.read()
    wait_for(lambda: f"{topic.name} takes messages of only 1048588" in allowed.log(), "the warning")
    assert allowed.metric("evalcol_kafka_topic_max_message_bytes", topic=topic.name) == 1_048_588
    topic.assert_scored_once([1])
    allowed.stop()

    sasl = {"mechanism": "SCRAM-SHA-512", "username": "evalcol", "password": "secret"}
    tls = {"ca_file": str(topic.broker.certificate)}
    denied = topic.read(
        {"brokers": topic.broker.address["secure"], "tls": tls, "auth": {"sasl": sasl}}
    )
    wait_for(lambda: "the right to DescribeConfigs" in denied.log(), "the notice")
    topic.write([2])
    topic.assert_scored_once([1, 2])
    assert denied.metric("evalcol_kafka_problems_total") == 0


def test_a_missing_topic_is_reported_and_read_once_it_is_there(topic):
    pattern = {"topics": [rf"^(?i){topic.name.upper()}-\d+$"], "encoding": "otlp_json"}
    instance = topic.read(
        {"traces": pattern, "initial_offset": "latest", "metadata": {"refresh_interval": "500ms"}}
    )
    wait_for(lambda: f"has no topic `{pattern['topics'][0]}`" in instance.log(), "the report")
    assert problems(instance, "missing_topic") > 0
    assert not is_ready(instance)
    topic.name += "-7"
    topic.broker.create(**{topic.name: 2})
    topic.write([1, 2])
    topic.assert_scored_once([1, 2])
    wait_for(lambda: is_ready(instance), "readiness")


def test_what_is_wrong_with_a_topic_is_reported_with_its_fix(topic):
    logs = f"{topic.name}-logs"
    topic.broker.create(**{logs: 3})
    topic.broker.write(topic.name, [{"value": b"not OTLP", "partition": 0}, {"partition": 1}])
    topic.broker.write(logs, [{"value": logs_request([answer_of(9)]), "partition": 2}])
    topic.write([1, 2], is_keyed=False)
    topic.write([3, 4], **{"transactional.id": topic.name})
    instance = topic.read({"logs": {"topics": [logs], "encoding": "otlp_json"}})
    _, verdicts = wait_for_traces(topic.backend, [1, 2, 3, 4])
    assert verdicts == dict.fromkeys([1, 2], [{"fast": 1}]) | {
        it: [expected(it, False)] for it in (3, 4)
    }
    for problem, fix in [
        ("unkeyed_spans", "partition_traces_by_id: true"),
        ("unkeyed_logs", "partition_logs_by_trace_id: true"),
        ("unequal_partitions", "give both the same number"),
        ("malformed_record", "check its `encoding`"),
    ]:
        wait_for(lambda problem=problem: problems(instance, problem), problem)
        assert fix in instance.log()


def test_records_that_expired_are_reported(topic):
    first = topic.read()
    topic.write([2])
    wait_for(lambda: topic.committed() == topic.records, "the commit")
    first.stop()
    topic.write([4])
    (deleted,) = topic.broker.admin.delete_records(
        [TopicPartition(topic.name, 0, topic.records)]
    ).values()
    deleted.result()
    second = topic.read()
    wait_for(lambda: problems(second, "expired_records"), "the report")
    topic.write([1])
    topic.assert_scored_once([2, 1])


@pytest.mark.parametrize("is_seen_missing", [False, True], ids=["at_once", "later"])
def test_a_recreated_topic_is_read_whole(topic, is_seen_missing):
    """The new topic is past the old one's offsets before evalcol looks at it."""
    instance = topic.read({"session_timeout": "60s", "metadata": {"refresh_interval": "1s"}})
    topic.write([2])
    topic.assert_scored_once([2])
    straddling = spans_of(6)
    topic.write_part(straddling[:2])
    read = len(spans_of(2)) + 2
    wait_for(lambda: instance.metric("evalcol_spans_received_total") == read, "an open trace")
    if is_seen_missing:
        topic.broker.delete(topic.name)
        wait_for(lambda: len(topic.backend.spans()) == read, "the open trace")
    instance.process.send_signal(signal.SIGSTOP)
    if not is_seen_missing:
        topic.broker.delete(topic.name)
    topic.broker.create(**{topic.name: 2})
    topic.write_part(straddling[2:])
    topic.write([8, 10, 12])
    instance.process.send_signal(signal.SIGCONT)
    _, verdicts = wait_for_traces(topic.backend, [2, 6, 8, 10, 12])
    assert verdicts[6] == [{"fast": 1}]
    assert "was made anew" in instance.log()

    time.sleep(0.6)  # Senders' clocks are allowed to be `quiet` ahead.
    topic.write([14])
    _, verdicts = wait_for_traces(topic.backend, [2, 6, 8, 10, 12, 14])
    assert verdicts[14] == [expected(14, has_log=False)]
    assert not problems(instance, "added_partitions")

    # Having been recreated must not hide that it grows.
    topic.broker.grow(topic.name, 4)
    topic.write_part(spans_of(18), 3)
    _, verdicts = wait_for_traces(topic.backend, [2, 6, 8, 10, 12, 14, 18])
    assert verdicts[18] == [{"fast": 1}]


@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
def test_added_partitions_give_no_verdict(topic, is_running):
    """The roots move to a partition that was there and to a new one, each with enough to look whole."""
    receiver = {"initial_offset": "latest", "metadata": {"refresh_interval": "1s"}}
    assembler = {"quiet": "2500ms", "max_wait": "2500ms"}
    instance = topic.read(receiver, assembler=assembler)
    wait_for(lambda: is_ready(instance), "partitions")
    topic.write([2])
    topic.assert_scored_once([2])
    if not is_running:
        instance.stop()
    moved = {6: (spans_of(6), 1), 10: (spans_of(10), 3)}
    for spans, _ in moved.values():
        topic.write_part(spans[:2])
    topic.broker.grow(topic.name, 4)
    for spans, partition in moved.values():
        topic.write_part(spans[2:], partition)
    if not is_running:
        instance = topic.read(receiver, assembler=assembler)
    _, verdicts = wait_for_traces(topic.backend, [2, 6, 10])
    assert verdicts[6] == verdicts[10] == [{"fast": 1}]
    assert problems(instance, "added_partitions") > 0


def test_a_backlog_waits_for_a_slow_phoenix(topic):
    """The scores keep their traces, which are several times what the exporter may queue."""
    traces = range(1, 601)
    topic.broker.write(topic.name, heavy_backlog(traces, partitions=2, millis_apart=100))
    annotations, asked = [], []

    def answer(_path, _headers, body):
        asked.append(time.monotonic())
        time.sleep(max(0.05, asked[0] + 5 - time.monotonic()))
        annotations.extend(json.loads(body)["data"])
        return 200, {"data": []}

    with serve(answer) as url:
        phoenix = {"endpoint": url, "max_rate": 10_000}
        instance = topic.read(exporters={"phoenix": phoenix}, limits={"memory_mib": 64})
        wait_for(lambda: topic.committed() == len(traces), "the commit")
        assert not instance.metric("evalcol_scores_shed_total")
        assert len(annotations) == len(traces) * len(expected(1, has_log=False))


def test_tls_and_scram(topic):
    def read(password, **tls):
        sasl = {"mechanism": "SCRAM-SHA-512", "username": "evalcol", "password": password}
        return topic.read(
            {"brokers": topic.broker.address["secure"], "tls": tls, "auth": {"sasl": sasl}}
        )

    topic.write([1])
    trusted = {"ca_file": str(topic.broker.certificate)}
    for refused, cause in [
        (read("not-the-password", **trusted), "Authentication failed"),
        (read("secret"), "certificate verify failed"),
    ]:
        wait_for(lambda refused=refused, cause=cause: cause in refused.log(), cause)
        assert problems(refused, "broker") > 0
        assert "not-the-password" not in refused.log()
    assert topic.backend.spans() == []
    read("secret", **trusted)
    topic.assert_scored_once([1])


def test_a_broker_outage_is_not_taken_for_silence(topic):
    instance = topic.read(assembler={"quiet": "8s", "max_wait": "8s", "recovery": "20s"})
    patient = {"quiet": "1h", "max_wait": "2h", "max_hold": "3h"}
    bystander = topic.read({"group_id": "bystander"}, assembler=patient, shutdown_timeout="2s")
    wait_for(lambda: is_ready(instance) and is_ready(bystander), "partitions")
    *children, root = spans_of(2)
    topic.write_part(children)
    wait_for(lambda: instance.metric("evalcol_open_traces"), "an open trace")
    topic.broker.kill()
    quiet_until = time.monotonic() + 8
    wait_for(lambda: not is_ready(instance), "the outage to be noticed")
    bystander.stop()
    time.sleep(max(0, quiet_until - time.monotonic()))
    topic.broker.start()
    topic.write_part([root])
    topic.assert_scored_once([2])
    wait_for(lambda: is_ready(instance), "readiness")
