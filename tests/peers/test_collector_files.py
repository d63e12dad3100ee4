"""`evalcol eval` reads what the real Collector's file exporter writes."""

import json

import pytest

from harness import run_evalcol
from support_agent import EVALUATORS, SupportAgent


@pytest.mark.parametrize("compression", [{}, {"compression": "zstd"}], ids=["plain", "zstd"])
@pytest.mark.parametrize("encoding", ["json", "proto"])
def test_eval_scores_a_recording(start_collector, tmp_path, encoding, compression):
    # Batches of three spread each trace over several records.
    batch = {"send_batch_size": 3, "send_batch_max_size": 3}
    collector = start_collector(processors={"batch": batch}, format=encoding, **compression)
    with SupportAgent("http", collector) as agent:
        good, curt, unsafe = agent.run(), agent.run(answer="No."), agent.run(tool="delete_database")
    collector.stop()

    config, scores = tmp_path / "config.yaml", tmp_path / "scores.jsonl"
    config.write_text(json.dumps({"evaluators": EVALUATORS}))
    result = run_evalcol("eval", "--config", config, collector.path("traces"), "--scores", scores)

    assert result.returncode == 0, result.stderr
    lines = map(json.loads, scores.read_text().splitlines())
    assert sorted((line["trace_id"], line["name"], line["outcome"]) for line in lines) == sorted(
        [
            (good, "mentions_refund", "pass"),
            (good, "safe", "pass"),
            (curt, "mentions_refund", "fail"),
            (curt, "safe", "pass"),
            (unsafe, "mentions_refund", "pass"),
            (unsafe, "safe", "fail"),
        ]
    )
