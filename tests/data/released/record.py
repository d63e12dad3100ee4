"""Records the stored formats that a release writes: `python3 record.py BINARY DIRECTORY`."""

import json
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

BINARY, OUT = (Path(argument).resolve() for argument in sys.argv[1:])
EVALUATORS = Path(__file__).with_name("evaluators.yaml").read_text()
delivered = []


class Mock(BaseHTTPRequestHandler):
    """A judge at /judge, a backend at /up, and a backend at /down that refuses everything."""

    def do_POST(self):
        body, answer = json.loads(self.rfile.read(int(self.headers["content-length"]))), {}
        if self.path.startswith("/judge"):
            label = "friendly" if "please" in json.dumps(body["messages"]) else "rude"
            verdict = json.dumps({"explanation": f"It reads as {label}.", "label": label})
            answer = {
                "choices": [{"finish_reason": "stop", "message": {"content": verdict}}],
                "usage": {"prompt_tokens": 100_000, "completion_tokens": 0},
            }
        elif self.path.startswith("/up"):
            delivered.append(body)
        self.send_response(503 if self.path.startswith("/down") else 200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


def attributes(pairs):
    return [{"key": key, "value": {"stringValue": text}} for key, text in pairs.items()]


def request(signal, items_key, items, version="1"):
    resource = {"attributes": attributes({"service.name": "shop", "service.version": version})}
    scope = {"scope": {"name": "app"}, items_key: items}
    return {f"resource{signal}": [{"resource": resource, f"scope{signal}": [scope]}]}


def span(trace, number, name, pairs):
    return {
        "traceId": f"{trace:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": "" if number == 1 else f"{1:016x}",
        "name": name,
        "startTimeUnixNano": str(10**18 + number),
        "endTimeUnixNano": str(10**18 + trace * 10**9),
        "attributes": attributes(pairs),
    }


def answer(trace, version, topic, output, expected, tools):
    pairs = {"input.value": "Où est-il ?", "output.value": output, "eval.metadata.topic": topic}
    pairs |= {"eval.expected_output": expected} if expected else {}
    children = [span(trace, number, tool, {}) for number, tool in enumerate(tools, 2)]
    return request("Spans", "spans", [span(trace, 1, "answer", pairs), *children], version)


def log(trace, event, pairs, **fields):
    ids = {"traceId": f"{trace:032x}", "spanId": f"{1:016x}", "timeUnixNano": str(10**18)}
    record = ids | {"eventName": event, "attributes": attributes(pairs)} | fields
    return request("Logs", "logRecords", [record])


TRACES = [
    answer(1, "1", "orders", "One moment, please.", "One moment, please.", ["look_up"]),
    answer(2, "2", "orders", "Go away.", "It has shipped.", ["delete_database"]),
    answer(3, "2", "refunds", "Your number, please?", None, []),
]
THUMBS = {"name": "thumbs", "score.label": "thumbs_down", "explanation": "It was rude."}
LOGS = [
    log(2, "gen_ai.evaluation.result", {f"gen_ai.evaluation.{k}": v for k, v in THUMBS.items()}),
    log(1, "", {}, body={"stringValue": "The cache is cold."}),
]
# Trace 4 has no root yet, and the root's answer is in a log record.
MESSAGES = [{"role": "assistant", "parts": [{"type": "text", "content": "Hold on, please."}]}]
UNFINISHED = [
    request("Spans", "spans", [span(4, 2, "delete_database", {})]),
    log(
        4,
        "gen_ai.client.inference.operation.details",
        {"gen_ai.output.messages": json.dumps(MESSAGES)},
    ),
]

mock = ThreadingHTTPServer(("127.0.0.1", 0), Mock)
threading.Thread(target=mock.serve_forever, daemon=True).start()
URL = f"http://127.0.0.1:{mock.server_port}"
CONFIG = f"""{EVALUATORS}
receivers: {{otlp: {{protocols: {{http: {{endpoint: '127.0.0.1:0'}}}}}}}}
assembler: {{quiet: 20ms}}
storage: {{directory: ., sync: always}}
judge:
  model: mock:judge
  providers: {{mock: {{base_url: '{URL}/judge'}}}}
  prices: {{'mock:judge': {{input: 10, output: 10}}}}
  cache: {{directory: .}}
"""


def keep(name, content):
    path = OUT / f"{name}.zst"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(subprocess.check_output(["zstd", "-19"], input=content))


def keep_files(directory, *patterns):
    for path in (path for pattern in patterns for path in directory.glob(pattern)):
        keep(path.relative_to(directory), path.read_bytes())


def json_lines(values):
    return "".join(json.dumps(value) + "\n" for value in values).encode()


def start(directory, exporters, requests):
    """Runs the binary and sends it `requests`. Returns the process and its log."""
    (directory / "config.yaml").write_text(f"{CONFIG}exporters: {json.dumps(exporters)}")
    with (directory / "log").open("w") as stderr:
        command = [BINARY, "run", "--config", "config.yaml"]
        process = subprocess.Popen(command, cwd=directory, env={}, stderr=stderr)
    while "ready" not in (said := (directory / "log").read_text()):
        assert process.poll() is None, said
        time.sleep(0.1)
    receiver = re.search(r"receiving OTLP.*address=(\S+)", said)[1]
    for body in requests:
        url = f"http://{receiver}/v1/{'logs' if 'resourceLogs' in body else 'traces'}"
        headers = {"content-type": "application/json"}
        urllib.request.urlopen(urllib.request.Request(url, json_lines([body]), headers))
        time.sleep(0.3)
    # Leaves time for the verdicts, the exports and the journal's checkpoint.
    time.sleep(3)
    return process, said


def record_journal_and_budget(directory):
    keys = {"encoding": "json", "compression": "none", "score_events": "all"}
    exporters = {f"otlp_http/{it}": keys | {"endpoint": f"{URL}/{it}"} for it in ["up", "down"]}
    process, _ = start(directory, exporters, TRACES + LOGS + UNFINISHED)
    process.kill()
    process.wait()
    keep_files(directory, "journal/*", "judge-budget")
    keep("delivered.jsonl", json_lines(delivered))


def record_report(directory):
    process, said = start(directory, {"report": {"endpoint": "127.0.0.1:0"}}, TRACES + LOGS)
    page = re.search(r"exporter=report.*address=(\S+)", said)[1]
    keep("report.json", urllib.request.urlopen(f"http://{page}/api/report?range=7d").read())
    process.terminate()
    process.wait()
    keep_files(directory, "report.sqlite*")


def record_verdicts_and_scores(directory):
    (directory / "config.yaml").write_text(CONFIG)
    (directory / "traces.jsonl").write_bytes(json_lines(TRACES + LOGS))
    (directory / "judge-url").write_text(f"{URL}/judge")
    for command in [
        "eval --config config.yaml traces.jsonl --scores scores.jsonl",
        "compare scores.jsonl scores.jsonl --report comparison.json",
    ]:
        subprocess.run([BINARY, *command.split()], cwd=directory, env={}, check=False)
    keep_files(directory, "verdicts-v1.sqlite*", "*.jsonl", "comparison.json", "judge-url")


for record in [record_journal_and_budget, record_report, record_verdicts_and_scores]:
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch))
