"""What the tests of Phoenix and Langfuse share: traffic, and the example configs."""

import json
import time
import urllib.request
from pathlib import Path

import yaml

from harness import DEADLINE_SECONDS, run_evalcol

CONFIGS = Path(__file__).parents[2] / "config"
NOW = time.time_ns()


def ids(number):
    """Those of a trace and its root."""
    return {"traceId": f"{number:032x}", "spanId": f"{number:016x}"}


def pairs(attributes):
    return [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()]


def traces(numbers):
    """A request with an agent's one-second span for each number."""
    spans = [
        ids(number)
        | {"name": "agent", "startTimeUnixNano": NOW - 10**9, "endTimeUnixNano": NOW}
        | {"attributes": pairs({"openinference.span.kind": "AGENT", "output.value": "Hello"})}
        for number in numbers
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def thumbs_down(about, user):
    """A request with one piece of feedback on the trace or span that `about` names."""
    said = {"gen_ai.evaluation.name": "thumbs", "gen_ai.evaluation.score.label": "down"}
    record = about | {"eventName": "gen_ai.evaluation.result", "timeUnixNano": NOW}
    record["attributes"] = pairs(said | {"user.id": user})
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}


def call(url, body=None, **headers):
    """Gets `url`, or posts `body` to it, and returns the JSON reply."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"content-type": "application/json"} | headers)
    with urllib.request.urlopen(request, timeout=DEADLINE_SECONDS) as response:
        return json.load(response)


def read_example(name):
    return yaml.safe_load((CONFIGS / name).read_text())


def backfill(directory, example, requests, evaluators=()):
    """Runs `eval --export` with an example config, and further evaluators."""
    recording, more = directory / "recording.jsonl", directory / "more.yaml"
    recording.write_text("".join(json.dumps(request) + "\n" for request in requests))
    more.write_text(json.dumps({"evaluators": [*read_example(example)["evaluators"], *evaluators]}))
    return run_evalcol("eval", "--export", "-c", CONFIGS / example, "-c", more, recording)
