"""The SDKs of four languages, and a Pydantic AI agent, send to `evalcol run`."""

import json
import os
import selectors
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, PEERS, attributes, wait_for
from support_agent import EVALUATORS

SDKS = PEERS / "sdks"
SOURCES = Path(__file__).with_name("sdks")
PATH = f"{PEERS / 'node/bin'}:{os.environ['PATH']}"

# What only this protocol puts on the wire, in a place that is never compressed.
MARKS = {
    "grpc": b"PRI * HTTP/2.0",
    "http/protobuf": b"application/x-protobuf",
    "http/json": b"application/json",
}
GZIP_MAGIC = b"\x1f\x8b\x08"

COMMANDS = {
    "python": [sys.executable, SOURCES / "python/send.py"],
    "javascript": ["node", SDKS / "javascript/send.mjs"],
    "go": [SDKS / "go/send"],
    "java": ["java", "-XX:TieredStopAtLevel=1", "-cp", f"{SDKS}/java:{SDKS}/java/lib/*", "Send"],
}
# The Java SDK has no exporter of JSON over HTTP.
SENDERS = [(it, on) for it in COMMANDS for on in MARKS if (it, on) != ("java", "http/json")]


class Wiretap(socketserver.ThreadingTCPServer):
    """Relays connections to `address`, and keeps what the clients sent."""

    daemon_threads = True

    def __init__(self, address):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.upstream = address.split(":")
        self.url = "http://{}:{}".format(*self.server_address)
        self.sent = bytearray()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(self.server.upstream) as upstream:
            with selectors.DefaultSelector() as ends:
                ends.register(self.request, selectors.EVENT_READ, upstream)
                ends.register(upstream, selectors.EVENT_READ, self.request)
                while data := (end := ends.select()[0][0]).fileobj.recv(65536):
                    if end.data is upstream:
                        self.server.sent += data
                    end.data.sendall(data)


def send(command, endpoint, **variables):
    """Runs an instrumented program to its end, and returns its output."""
    variables |= {
        "PATH": PATH,
        "OTEL_SERVICE_NAME": "support-bot",
        "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint,
        # All spans leave together at the end, however long the program takes.
        "OTEL_BSP_SCHEDULE_DELAY": str(1000 * DEADLINE_SECONDS),
        "OTEL_LOGS_EXPORTER": "none",
        "OTEL_METRICS_EXPORTER": "none",
    }
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, timeout=DEADLINE_SECONDS
    )
    # An SDK that dislikes an answer says so only here.
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout


def scores(span, *suffixes):
    found = attributes(span).items()
    return {key: it for key, it in found if key.startswith("eval.") and key.endswith(suffixes)}


@pytest.mark.parametrize("compression", ["none", "gzip"])
@pytest.mark.parametrize("language, protocol", SENDERS)
def test_each_sdk_gets_its_traces_scored_over_each_transport(
    start_collector, start_evalcol, language, protocol, compression
):
    if not (SDKS / language / "installed").exists():
        pytest.skip(f"`install` found no tools for {language}")
    collector = start_collector()
    evaluators = [*EVALUATORS, {"MaxTokens": 100}]
    evalcol = start_evalcol(evaluators=evaluators, exporters=collector.exporter("grpc"))

    variables = {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    if compression != "none":
        variables["OTEL_EXPORTER_OTLP_COMPRESSION"] = compression
    if (language, protocol) == ("python", "http/json"):
        variables["PYTHONPATH"] = str(SDKS / "python")
    with Wiretap(evalcol.address[protocol[:4]]) as tap:
        send(COMMANDS[language], tap.url, **variables)
    assert MARKS[protocol] in tap.sent
    assert GZIP_MAGIC in tap.sent if compression == "gzip" else b"Where is my money?" in tap.sent

    evalcol.stop()
    collector.stop()
    spans = collector.spans()
    assert len(spans) == 6
    assert {attributes(it["resource"]["resource"])["service.name"] for it in spans} == {
        "support-bot"
    }

    # Each value has the type that the program gave it, and the root alone has the scores.
    found = {}
    for chat in (span for span in spans if span["name"] == "chat"):
        values = attributes(chat)
        [message] = json.loads(values.pop("gen_ai.output.messages"))
        assert values["gen_ai.usage.output_tokens"] == "10"
        assert values["gen_ai.request.temperature"] == 0.5
        assert values["gen_ai.request.stream"] is False
        assert values["gen_ai.response.finish_reasons"] == {"values": [{"stringValue": "stop"}]}
        assert scores(chat, "") == {}
        [root] = [span for span in spans if span["spanId"] == chat["parentSpanId"]]
        found[message["parts"][0]["content"]] = scores(root, ".score", ".failed")
    names = [f"eval.{name}.score" for name in ("mentions_refund", "safe", "MaxTokens")]
    assert found == {
        "Your refund of 5 € is on its way 📦": dict.fromkeys(names, 1) | {"eval.failed": False},
        "No.": dict.fromkeys(names, 0) | {"eval.failed": True},
    }


def test_a_pydantic_ai_agent_is_scored_on_what_it_really_did(start_collector, start_evalcol):
    facts = {
        "input": "input",
        "output": "output",
        "requests": "model_requests",
        "tokens": "input_tokens + output_tokens",
    }
    evaluators = [
        {"Expression": {"expression": it, "evaluation_name": name}} for name, it in facts.items()
    ]
    no_failed_tool = {
        "expression": "!tool_calls.exists(it, it.failed)",
        "evaluation_name": "tools_work",
    }
    evaluators += [{"Expression": no_failed_tool}, "NoToolLoop", "ToolArgumentsValid"]
    collector = start_collector()
    evalcol = start_evalcol(evaluators=evaluators, exporters=collector.exporter("http"))

    printed = send(
        [sys.executable, SOURCES / "pydantic_agent.py"], f"http://{evalcol.address['grpc']}"
    )
    runs = [json.loads(line) for line in printed.splitlines()]

    def roots():
        found = {
            it["traceId"]: attributes(it) for it in collector.spans() if it["name"] == "POST /ask"
        }
        return len(found) == len(runs) and found

    scored = wait_for(roots, "every root")
    failed = []
    for run in runs:
        root = scored[run.pop("trace")]
        assert {
            it: root.get(f"eval.{it}.score", root.get(f"eval.{it}.label")) for it in facts
        } == run
        checks = ["tools_work", "NoToolLoop", "ToolArgumentsValid"]
        failed.append([name for name in checks if root[f"eval.{name}.label"] != "pass"])
    # Plain, then streamed.
    assert failed == [[], ["tools_work"], ["NoToolLoop"]] * 2
