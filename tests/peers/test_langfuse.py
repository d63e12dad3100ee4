"""The `langfuse` exporter against a local server that reads bodies with the SDK's own API types.

SDK 5 describes the servers that take an array of scores, and SDK 3 those that take events.
"""

import base64
import importlib
import json
import sys
import types
from datetime import datetime

import pytest

from backends import NOW, backfill, ids, thumbs_down, traces
from harness import PEERS
from stand_in import serve

BASIC = base64.b64encode(b"pk-lf-test:sk-lf-test").decode()


def api_of(version):
    """The generated API of an SDK, without the client around it."""
    package = types.ModuleType("langfuse_" + version.replace(".", "_"))
    package.__path__ = [str(PEERS / "langfuse" / version / "langfuse")]
    sys.modules[package.__name__] = package
    sys.path.append(str(PEERS / "langfuse/imports"))
    return importlib.import_module(".api", package.__name__)


class Langfuse:
    def __init__(self, version):
        self.api, self.takes_arrays = api_of(version), version.startswith("5")
        self.scores, self.span_requests = {}, 0

    def answer(self, path, headers, body):
        if headers["authorization"] != f"Basic {BASIC}":
            return 401, {"message": "Invalid credentials"}
        match path, self.takes_arrays:
            case "/api/public/otel/v1/traces", _:
                self.span_requests += 1
                return 200, {}
            case "/api/public/scores", True:
                return self.create(json.loads(body))
            case "/api/public/scores", False:
                return 400, {"message": "Invalid request data"}
            case "/api/public/ingestion", False:
                return self.ingest(json.loads(body)["batch"])
        return 404, {}

    def create(self, items):
        utilities = importlib.import_module(".core.pydantic_utilities", self.api.__name__)
        for item in items:
            score = utilities.parse_obj_as(self.api.CreateScoreRequest, item)
            assert not score.model_extra
            self.store(score, score.timestamp)
        return 202, self.api.CreateScoreBatchResponse().dict()

    def ingest(self, items):
        for item in items:
            event = self.api.IngestionEvent_ScoreCreate.parse_obj(item)
            for model in (event, event.body):
                assert model.__fields_set__ <= model.__fields__.keys()
            self.store(event.body, datetime.fromisoformat(event.timestamp))
        successes = [{"id": item["id"], "status": 201} for item in items]
        return 207, self.api.IngestionResponse(successes=successes, errors=[]).dict()

    def store(self, score, timestamp):
        assert timestamp.tzinfo and abs(timestamp.timestamp() - NOW / 1e9) < 0.002
        assert {"traceId": score.trace_id, "spanId": score.observation_id} == ids(1)
        self.scores[score.id, timestamp] = (score.name, score.data_type.value, score.value)


@pytest.mark.parametrize("version", ["5.4.0", "3.15.0"])
def test_a_second_backfill_replaces_the_first(version, tmp_path, monkeypatch):
    langfuse = Langfuse(version)
    with serve(langfuse.answer) as url:
        monkeypatch.setenv("LANGFUSE_BASE_URL", url)
        monkeypatch.setenv("LANGFUSE_PUBLIC_KEY", "pk-lf-test")
        monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-lf-test")
        monkeypatch.setenv("LANGFUSE_AUTH", BASIC)
        for number in (0.25, 0.75):
            evaluators = [{"Expression": {"expression": str(number), "evaluation_name": "tone"}}]
            recording = [traces([1]), thumbs_down(ids(1), "ann")]
            ended = backfill(tmp_path, "langfuse.yaml", recording, evaluators=evaluators)
            assert ended.returncode == 0, ended.stderr
            assert sorted(langfuse.scores.values()) == [
                ("fast", "BOOLEAN", 1),
                ("no_errors", "BOOLEAN", 1),
                ("thumbs", "CATEGORICAL", "down"),
                ("tone", "NUMERIC", number),
            ]
    assert langfuse.span_requests == 2
