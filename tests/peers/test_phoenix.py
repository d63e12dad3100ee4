"""Scores as annotations in a real Phoenix.

Its gRPC port ignores the host setting, so this file runs itself again in a network namespace
that has only loopback.
"""

import json
import os
import subprocess
import sys
import threading

import pytest

from backends import backfill, call, ids, read_example, thumbs_down, traces
from harness import EVALCOL, PEERS, Server, get, running, wait_for
from stand_in import serve

IS_INSIDE = "EVALCOL_TEST_NAMESPACE" in os.environ
KEY = "a-key-for-this-test-with-32-characters-or-more"
EXAMPLE = read_example("phoenix.yaml")


class TestOutside:
    __test__ = not IS_INSIDE

    def test_phoenix_in_a_network_namespace(self, tmp_path):
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        shell = ["sh", "-c", 'PATH=$PATH:/usr/sbin ip link set lo up && exec "$@"', "sh"]
        tests = [sys.executable, "-m", "pytest", "--basetemp", tmp_path / "inside", __file__]
        environment = os.environ | {"EVALCOL_TEST_NAMESPACE": "1"}
        environment |= {"EVALCOL": str(EVALCOL), "EVALCOL_PEERS": str(PEERS)}
        subprocess.run(["unshare", "--net", *as_root, *shell, *tests], env=environment, check=True)


class Phoenix(Server):
    def start(self):
        self.url = f"http://{self.address['http']}"
        settings = {
            "HOST": "127.0.0.1",
            "PORT": self.address["http"].split(":")[1],
            "GRPC_PORT": "14317",
            "WORKING_DIR": str(self.directory),
            "ENABLE_AUTH": "true",
            "SECRET": KEY + "-to-sign-with",
            "ADMIN_SECRET": KEY,
            "TELEMETRY_ENABLED": "false",
            "ALLOW_EXTERNAL_RESOURCES": "false",
            "ALLOWED_SANDBOX_PROVIDERS": "NONE",
            "DISABLE_AGENT_ASSISTANT": "true",
            "ENABLE_MCP_SERVER": "false",
        }
        environment = {f"PHOENIX_{name}": value for name, value in settings.items()}
        command = [PEERS / "phoenix/bin/phoenix", "serve"]
        # Compiled modules are kept, since it takes long to import.
        self._spawn(
            command, FASTMCP_CHECK_FOR_UPDATES="off", PYTHONDONTWRITEBYTECODE="", **environment
        )
        wait_for(lambda: self.log() or self.process.poll() is not None, "Phoenix to start")
        self._wait_for_page(f"{self.url}/v1/projects/default", authorization=f"Bearer {KEY}")
        return self

    def _get(self, path):
        self._assert_running()
        page = get(self.url + path, authorization=f"Bearer {KEY}")
        return json.loads(page)["data"] if page else []

    def annotations(self, number, level="span"):
        """The name, kind, label and score of each on trace `number` or its root."""
        query = f"{level}_ids={ids(number)[level + 'Id']}&limit=100"
        found = self._get(f"/v1/projects/default/{level}_annotations?{query}")
        self.explanations = {it["name"]: it["result"]["explanation"] for it in found}
        return sorted(
            (it["name"], it["annotator_kind"], it["result"]["label"], it["result"]["score"])
            for it in found
        )

    def shows(self, number, annotations, level="span"):
        wanted = sorted(annotations)
        wait_for(lambda: self.annotations(number, level) == wanted, f"{wanted} on {number}")


@pytest.fixture(scope="module")
def running_phoenix(tmp_path_factory):
    with running(Phoenix, tmp_path_factory) as server:
        yield server


@pytest.fixture
def phoenix(running_phoenix, monkeypatch):
    monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", running_phoenix.url)
    monkeypatch.setenv("PHOENIX_API_KEY", KEY)
    return running_phoenix


def check(name, seconds):
    return {"MaxDuration": {"seconds": seconds, "evaluation_name": name}}


THUMBS = ("thumbs", "HUMAN", "down", 0.0)


class TestInside:
    __test__ = IS_INSIDE

    def test_live_scores_a_late_verdict_and_feedback(self, phoenix, start_evalcol):
        may_answer = threading.Event()

        def slow_evaluator(*_):
            may_answer.wait()
            return 200, {"results": [{"number": 0.25, "reason": "too curt"}]}

        with serve(slow_evaluator) as url:
            slow = {"endpoint": url, "timeout": "5m", "evaluation_name": "tone"}
            evalcol = start_evalcol(
                exporters={
                    name: EXAMPLE["exporters"][name] for name in ("otlp_http/phoenix", "phoenix")
                },
                evaluators=[check("fast", "2s"), check("note", "1ms"), {"Remote": slow}],
                judge={"hold": "10ms"},
                feedback=["thumbs"],
            )
            receiver = f"http://{evalcol.address['http']}/v1"
            call(f"{receiver}/traces", traces([1]))
            at_once = [("fast", "CODE", "pass", 1.0), ("eval.note", "CODE", "fail", 0.0)]
            phoenix.shows(1, at_once)

            may_answer.set()
            for about, user in [(ids(1), "ann"), (ids(1), "bob"), (ids(1) | {"spanId": ""}, "cy")]:
                call(f"{receiver}/logs", thumbs_down(about, user))
            phoenix.shows(1, [*at_once, ("tone", "CODE", None, 0.25), THUMBS, THUMBS])
            assert phoenix.explanations["tone"] == "too curt"
            phoenix.shows(1, [THUMBS], "trace")
        # Phoenix may show an annotation before evalcol has read its answer.
        exported = {"name": "evalcol_scores_exported_total", "exporter": "phoenix"}
        wait_for(lambda: evalcol.metric(**exported) == 6, "six scores to be counted")
        assert KEY not in evalcol.log()

    def test_a_second_backfill_replaces_the_first(self, phoenix, tmp_path):
        numbers = range(100, 120)
        recording = [traces(numbers), thumbs_down(ids(100), "ann")]
        example = [("fast", "CODE", "pass", 1.0), ("no_errors", "CODE", "pass", 1.0)]
        for seconds, verdict in [("2s", ("pass", 1.0)), ("1ms", ("fail", 0.0))]:
            evaluators = [check("changing", seconds)]
            ended = backfill(tmp_path, "phoenix.yaml", recording, evaluators=evaluators)
            assert ended.returncode == 0, ended.stderr
            for number in numbers:
                feedback = [THUMBS] * (number == 100)
                phoenix.shows(number, [*example, ("changing", "CODE", *verdict), *feedback])

    def test_a_wrong_key_fails_a_backfill(self, phoenix, tmp_path, monkeypatch):
        monkeypatch.setenv("PHOENIX_API_KEY", "not-the-key")
        ended = backfill(tmp_path, "phoenix.yaml", [traces([200])])
        assert ended.returncode == 2
        # The scores wait for their spans, so it is the exporter of spans that gives up.
        assert "cannot deliver spans (retries_exhausted): HTTP 401" in ended.stderr
        assert "not-the-key" not in ended.stderr
