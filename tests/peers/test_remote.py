"""examples/python serves real Pydantic Evals and Phoenix evaluators, over both transports."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from harness import attributes, run_evalcol, wait_for
from test_experiment import run_experiment

ROOT = Path(__file__).parents[2]
RECORDED = ROOT / "tests/data/experiment"

# The example's own evaluators, and the library's built-in ones as if they were a user's.
SERVER = """
from dataclasses import dataclass
from pydantic_evals import evaluators as library
from evalcol_server import serve
from my_evaluators import EVALUATORS

@dataclass
class Longer(library.Evaluator):
    threshold: int = 0
    def evaluate(self, ctx):
        return len(ctx.output) > self.threshold

def requests(ctx):
    return ctx.metrics["requests"]

built_in = {name: getattr(library, name) for name in library.__all__}
serve(built_in | EVALUATORS | {"Longer": Longer, "Requests": requests}, "127.0.0.1:0", "127.0.0.1:0")
"""


@pytest.fixture(scope="module")
def addresses():
    command = [sys.executable, "-B", "-c", SERVER]
    with subprocess.Popen(command, cwd=ROOT / "examples/python", stdout=subprocess.PIPE) as server:
        try:
            yield [server.stdout.readline().decode().split()[-1] for _ in range(2)]
        finally:
            server.kill()


@pytest.fixture(params=["http", "grpc"])
def server(request, addresses):
    http, grpc = addresses
    if request.param == "http":
        return {"endpoint": f"http://{http}"}
    return {"endpoint": grpc, "tls": {"insecure": True}}


def score(tmp_path, config, *earlier):
    """The lines of the score file by case and name."""
    (tmp_path / "config.json").write_text(json.dumps(config))
    configs = [it for path in [*earlier, tmp_path / "config.json"] for it in ("-c", path)]
    done = run_evalcol("eval", *configs, RECORDED / "traces.jsonl.zst", "--scores", "-")
    assert done.stdout, done.stderr
    return {(it["case"], it["name"]): it for it in map(json.loads, done.stdout.splitlines())}


def test_the_librarys_own_evaluators_give_the_same_verdicts_when_served(server, tmp_path):
    dataset = RECORDED / "dataset.yaml"
    names = set(re.findall(r"^ *- ([A-Z]\w+)", dataset.read_text(), re.MULTILINE))
    assert {"HasMatchingSpan", "ToolCorrectness", "Equals"} <= names
    custom = {name: server | {"spans": True} for name in names}
    lines = score(tmp_path, {"custom_evaluators": custom}, dataset)

    assert not [line["explanation"] for line in lines.values() if line["outcome"] == "error"]
    library = json.loads((RECORDED / "verdicts.json").read_text())["cases"]
    assert {key: line["value"] for key, line in lines.items() if "value" in line} == {
        (case, name): value for case, values in library.items() for name, value in values.items()
    }


def test_the_example(server, tmp_path):
    config = yaml.safe_load((ROOT / "examples/python/evalcol.yaml").read_text())
    custom = config["custom_evaluators"]
    names = ["PhoenixRegex", "PhoenixExactMatch", "Longer", "Requests", "Unknown"]
    custom |= {name: {} for name in names} | {"NoSpans": {"evaluator": "ToolUse"}}
    for settings in custom.values():
        settings |= server
    config["evaluators"] += [
        {"PhoenixRegex": {"pattern": "ship+ed"}},
        {"PhoenixExactMatch": {"threshold": 1}},
        {"PhoenixExactMatch": {"input_mapping": {"output": "input.question"}}},
        {"Longer": {"threshold": 1000}},
        *["Requests", "Unknown", "NoSpans"],
    ]
    lines = {name: it for (case, name), it in score(tmp_path, config).items() if case == "tracking"}

    assert {name: line.get("value", line["outcome"]) for name, line in lines.items()} == {
        "RefundPolicy": True,
        "Brief": True,
        "used_tools": True,
        "tool_count": 1,
        "PhoenixRegex": 1,
        "PhoenixExactMatch": 1,
        "PhoenixExactMatch_2": 0,
        "Longer": False,
        "Requests": 2,
        "Unknown": "error",
        "NoSpans": "error",
    }
    assert lines["RefundPolicy"]["explanation"] == "offers $0; the limit is $50"
    assert lines["PhoenixExactMatch"]["outcome"] == "pass"
    assert "spans: true" in lines["NoSpans"]["explanation"]


def test_a_field_that_was_not_sent_is_a_skip_and_not_a_verdict(server, tmp_path):
    custom = {name: server | {"fields": ["input"]} for name in ("RefundPolicy", "Brief")}
    lines = score(tmp_path, {"custom_evaluators": custom, "evaluators": [*custom]})
    assert {line["reason"] for line in lines.values()} == {"missing_input"}


def test_live_spans_wait_for_the_verdict(server, start_collector, start_evalcol, tmp_path):
    collector = start_collector()
    evalcol = start_evalcol(
        exporters=collector.exporter("grpc"),
        custom_evaluators={"RefundPolicy": server},
        cases=[{"name": "tracking", "evaluators": [{"RefundPolicy": 7}]}],
    )
    run_experiment(evalcol, tmp_path)

    def tracking():
        spans = map(attributes, collector.spans())
        return [span for span in spans if span.get("test.case.name") == "tracking"]

    [span] = wait_for(tracking, "the case's span")
    assert span["eval.RefundPolicy.explanation"] == "offers $0; the limit is $7"
