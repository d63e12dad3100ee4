"""`evalcol alerts` and the Grafana dashboard, with a real Prometheus and Alertmanager."""

import json
import re
import time
import urllib.parse
import urllib.request
from functools import partial
from pathlib import Path

import pytest
import yaml

from conftest import starter
from harness import run_evalcol, wait_for
from monitoring import DEBIAN, TEMPLATE, Alertmanager, Hooks, Prometheus, promtool
from stand_in import serve
from support_agent import EVALUATORS, SupportAgent

DASHBOARD = Path(__file__).parents[2] / "config/grafana-dashboard.json"
ODD = """no: "x" \\ '{{ $value }}' #&}"""

pytestmark = pytest.mark.skipif(not DEBIAN.exists(), reason="`install` found no apt")


@pytest.fixture
def start_alertmanager(tmp_path_factory):
    yield from starter(Alertmanager, tmp_path_factory)


@pytest.fixture
def start_prometheus(tmp_path_factory):
    yield from starter(Prometheus, tmp_path_factory)


@pytest.fixture
def hooks():
    hooks = Hooks()
    with serve(hooks.answer) as hooks.url:
        yield hooks


def write_rules(config, *arguments):
    done = run_evalcol("alerts", "--config", config, *arguments)
    assert done.returncode == 0, done.stderr
    rules = config.parent / "rules.yaml"
    rules.write_text(done.stdout)
    return rules


def dashboard_queries():
    variables = {"$job": "evalcol", "$service": ".*", "$evaluator": ".*"}
    variables |= {"$__rate_interval": "5m", "$__range": "6h"}
    for panel in json.loads(DASHBOARD.read_text())["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"]
            for name, value in variables.items():
                query = query.replace(name, value)
            yield query


@pytest.mark.skipif(not TEMPLATE.exists(), reason="`install` says how to add its templates")
def test_an_alert_fires_when_traffic_turns_bad_and_resolves_when_it_recovers(
    start_evalcol, start_alertmanager, start_prometheus, hooks
):
    evalcol = start_evalcol(
        evaluators=[*EVALUATORS, "EqualsExpected", {"LLMJudge": {"rubric": "It is polite."}}],
        judge={
            "model": "local:judge",
            "providers": {"local": {"base_url": hooks.url}},
            "budget": {"calls_per_hour": 100_000},
        },
        objectives={"mentions_refund": 0.95},
        exporters={"report": {"endpoint": "127.0.0.1:0"}, "file": {"path": "spans.jsonl"}},
    )
    page = f"http://{evalcol.logged_address('exporter=report')}"
    # The windows are 60 s and 5 s.
    rules = write_rules(evalcol.directory / "config.yaml", "--window=1m", f"--page-url={page}")
    alertmanager = start_alertmanager(webhook=hooks.url + "/alerts")
    prometheus = start_prometheus(
        target=evalcol.address["prometheus"], rules=rules, alertmanager=alertmanager.address["web"]
    )

    def send_until(probe, what, traces, **run):
        def attempt():
            with SupportAgent("http", evalcol) as agent:
                for _ in range(traces):
                    agent.run(**run)
            time.sleep(0.3)
            return probe()

        return wait_for(attempt, what)

    def notified(status):
        burns = [it for it in hooks.alerts if it["labels"]["alertname"] == "EvalcolFastBurn"]
        return burns and burns[-1]["status"] == status and burns[-1]

    enough = 'sum(increase(evalcol_evaluations_total{evaluator="safe"}[1m])) > 20'
    send_until(lambda: prometheus.query(enough), "good traffic to be scraped", 2)
    assert not [it for it in hooks.alerts if "Burn" in it["labels"]["alertname"]]

    alert = send_until(lambda: notified("firing"), "the alert", 6, answer="No.")
    assert alert["labels"] == {
        "alertname": "EvalcolFastBurn",
        "evaluator": "mentions_refund",
        "severity": "critical",
    }
    with urllib.request.urlopen(alert["annotations"]["dashboard"]) as linked:
        assert 'class="example"' in linked.read().decode()

    send_until(lambda: notified("resolved"), "the alert to resolve", 6)

    queries = list(dashboard_queries())
    assert len(queries) > 20
    for query in queries:
        # A scrape that takes over a second leaves its series stale until the next.
        wait_for(partial(prometheus.query, query), f"a value of {query}")
    with urllib.request.urlopen(f"http://{evalcol.address['prometheus']}/metrics") as response:
        metrics = response.read().decode()
    promtool("check", "metrics", given=metrics)
    groups = json.loads(prometheus.get("/api/v1/rules"))["data"]["groups"]
    for rule in (rule for group in groups for rule in group["rules"]):
        assert rule["health"] != "err", rule
        for name in re.findall(r"evalcol_\w+", rule["query"]):
            assert f"\n{name}" in metrics, f"{rule['name']} reads {name}, which is not served"


def series(metric, values, **labels):
    pairs = ",".join(f"{name}={json.dumps(value)}" for name, value in labels.items())
    return [{"series": f"evalcol_{metric}{{{pairs}}}", "values": values}]


def rising(rate):
    """Three hours of a counter that gains `rate` a minute."""
    return rate if isinstance(rate, str) else f"0+{rate}x180"


def scores(evaluator, service, passes, fails, weight=1):
    found = []
    for outcome, rate in [("pass", passes), ("fail", fails)]:
        labels = {"evaluator": evaluator, "service": service, "outcome": outcome}
        found += series("evaluations_total", rising(rate), **labels)
        weighted = rate * weight if outcome == "pass" and weight != 1 else rate
        found += series("evaluations_weighted_total", rising(weighted), **labels)
    return found


def counter(metric, rate, **labels):
    return series(metric + "_total", rising(rate), **labels)


UP = series("build_info", "1+0x180")
CASES = counter("cases", 100, state="complete")
STOPPED = "0+10x60 600+0x120"
BURNS = ["FastBurn", "SteadyBurn", "SlowBurn"]

# What Prometheus holds, and all the alerts that fire on it after three hours.
SITUATIONS = {
    "healthy": (scores("polite", "bot", 99, 1) + scores("safe", "bot", 100, 0) + CASES, []),
    "just under the objective": (scores("polite", "bot", 93, 7), ["SlowBurn"]),
    "well under it": (scores("polite", "bot", 60, 40), BURNS[1:]),
    "far under it": (scores("polite", "bot", 10, 90), BURNS),
    "too few samples": (scores("polite", "bot", 0, 0.1), []),
    "weights decide": (scores("polite", "bot", 10, 10, weight=100), []),
    "over by now": (scores("polite", "bot", "0+0x140 0+99x40", "0+999x170 169830+0x10"), BURNS[1:]),
    "a service's own objective": (scores("polite", ODD, 98, 2), ["SlowBurn"]),
    "the default leaves that service out": (scores("lax", ODD, 60, 40), []),
    "one failure of a perfect objective": (scores("safe", "bot", 1, "0x175 1x5"), ["CheckFailed"]),
    "a failure before the first scrape": (scores("safe", "new", "_x176", "_x176 1x4"), ["CheckFailed"]),
    "an old failure": (scores("safe", "bot", 1, "0x60 1x120"), []),
    "scores stopped": (scores("polite", "bot", STOPPED, 0), ["ScoresStopped"]),
    "only skips": (counter("unscored", 5, evaluator="safe", reason="missing_input"), ["ScoresStopped"]),
    "cases stopped": (counter("cases", STOPPED), ["NoCases"]),
    "judge errors": (
        scores("judge", "bot", 5, 0) + counter("unscored", 2, evaluator="judge", reason="timeout"),
        ["JudgeErrors"],
    ),
    "evaluator errors": (
        scores("own", "bot", 5, 0) + counter("unscored", 2, evaluator="own", reason="invalid_input"),
        ["EvaluatorErrors"],
    ),
    "late spans": (CASES + counter("spans_late", 20), ["ScoredTooEarly"]),
    "partial traces": (CASES + counter("cases", 20, state="partial"), ["PartialTraces"]),
    **{
        f"{items} {fate}": (counter(f"{items}_{fate}", 1, exporter="a", reason="refused"), [name + alert])
        for items, name in [("spans", "Spans"), ("log_records", "Logs"), ("metric_points", "Metrics"), ("scores", "Scores")]
        for fate, alert in [("dropped", "Dropped"), ("set_aside", "SetAside")]
    },
    "an old drop": (counter("spans_dropped", "0x60 1x120", exporter="a", reason="refused"), []),
    "shed scores": (counter("scores_shed", 1, exporter="a"), ["ScoresShed"]),
    "rejected requests": (counter("receiver_requests", 1, outcome="too_large"), ["RequestsRejected"]),
    "a huge value": (counter("unscored", 1, evaluator="json", reason="too_large"), ["ValuesTooLarge"]),
    "a loop that was ended": (counter("loop_dropped", 1, signal="logs"), ["LoopDropped"]),
    "a quarantined case": (counter("cases_quarantined", "0x175 1x5"), ["CasesQuarantined"]),
    "damage found at a start": (counter("journal_damaged", "_x176 1x4"), ["JournalDamaged"]),
    "a failing disk": (counter("journal_errors", 1), ["JournalErrors"]),
    "an outage": (
        counter("export_retries", 2, exporter="a") + counter("spans_exported", 0, exporter="a"),
        ["ExportStalled"],
    ),
    "a loop": (counter("loop_suspected", 1, signal="logs"), ["Loop"]),
    "refusals": (counter("receiver_requests", 1, outcome="busy"), ["RefusingSenders"]),
    "a full journal": (series("journal_bytes", "900000000+0x180"), ["JournalFilling"]),
}  # fmt: skip


def test_each_rule_fires_in_its_situation_and_in_no_other(tmp_path):
    names = ["polite", "lax", "safe", ODD]
    objectives = {
        "polite": {"default": 0.95, "by_service": {ODD: 0.99}},
        "lax": {"default": 0.95, "by_service": {ODD: 0.5}},
        "safe": 1.0,
        ODD: {"by_service": {ODD: 1.0}},
    }
    config = tmp_path / "config.yaml"
    evaluators = [{"Equals": {"value": 1, "evaluation_name": name}} for name in names]
    exporters = {"report": {"url": "https://evals.test/"}}
    config.write_text(
        json.dumps({"evaluators": evaluators, "objectives": objectives, "exporters": exporters})
    )
    resource = yaml.safe_load(write_rules(config, "--format=prometheus-rule").read_text())
    rules = write_rules(config)
    assert resource["kind"] == "PrometheusRule"
    assert resource["spec"] == yaml.safe_load(rules.read_text())
    promtool("check", "rules", "--lint-fatal", rules)

    def expect(name, held, firing):
        samples = [{"labels": f'{{alertname="Evalcol{it}"}}', "value": 1} for it in firing]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        test = {"expr": query, "eval_time": "3h", "exp_samples": samples}
        return {"name": name, "interval": "1m", "input_series": held, "promql_expr_test": [test]}

    tests = [expect(name, UP + held, firing) for name, (held, firing) in SITUATIONS.items()]
    tests.append(expect("down", CASES, ["Down"]))
    tests.append(expect("odd names", UP + scores(ODD, ODD, 1, 1), ["CheckFailed"]))
    view = urllib.parse.urlencode({"name": ODD, "where.service": ODD, "range": "6h"})
    alert = {
        "exp_labels": {"evaluator": ODD, "service": ODD, "severity": "critical"},
        "exp_annotations": {
            "summary": f"{ODD} on {ODD} must always pass, and failed in the last 15m",
            "dashboard": f"https://evals.test/evaluator?{view}",
        },
    }
    tests[-1]["alert_rule_test"] = [
        {"eval_time": "3h", "alertname": "EvalcolCheckFailed", "exp_alerts": [alert]}
    ]
    suite = {"rule_files": [str(rules)], "evaluation_interval": "10m", "tests": tests}
    (tmp_path / "tests.yaml").write_text(json.dumps(suite))
    promtool("test", "rules", tmp_path / "tests.yaml")
