"""evalcol while the system's clock is stepped, as after a suspend or a correction by NTP."""

import json
import time
import urllib.request
from datetime import datetime

import pytest

from harness import PEERS, wait_for

DAY = 86_400


def test_scores_have_the_time_of_day_after_a_step(start_evalcol, tmp_path, monkeypatch):
    library = next(PEERS.glob("faketime/**/libfaketimeMT.so.1"), None)
    if not library:
        pytest.skip("libfaketime is not installed")
    offset, scores = tmp_path / "offset", tmp_path / "scores.jsonl"
    offset.write_text("+0")
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("FAKETIME_TIMESTAMP_FILE", str(offset))
    monkeypatch.setenv("FAKETIME_NO_CACHE", "1")
    monkeypatch.setenv("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    exporters = {"scores": {"path": str(scores)}}
    evalcol = start_evalcol(exporters=exporters, evaluators=[{"MaxDuration": "1s"}])

    def lines():
        return scores.read_text().split("\n")[:-1] if scores.exists() else []

    for number, step in enumerate([0, DAY, -DAY], start=1):
        (tmp_path / "next").write_text(f"{step:+}")
        (tmp_path / "next").replace(offset)
        span = {"traceId": f"{number:032}", "spanId": f"{number:016}", "name": "root"}
        body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
        url = f"http://{evalcol.address['http']}/v1/traces"
        request = urllib.request.Request(url, body, {"content-type": "application/json"})
        urllib.request.urlopen(request).close()
        wait_for(lambda: len(lines()) == number, "a score")  # noqa: B023
        scored = datetime.fromisoformat(json.loads(lines()[-1])["time"]).timestamp()
        assert scored == pytest.approx(time.time() + step, abs=DAY / 24)
