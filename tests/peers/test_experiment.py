"""A real Pydantic Evals experiment, scored by evalcol with its own dataset file."""

import json
import subprocess
import sys
from pathlib import Path

from harness import DEADLINE_SECONDS, run_evalcol


def run_experiment(server, directory):
    script = Path(__file__).with_name("experiment.py")
    command = [sys.executable, script, server.address["http"], directory]
    subprocess.run(command, cwd=directory, check=True, timeout=DEADLINE_SECONDS)
    return json.loads((directory / "verdicts.json").read_text())


def values_by_case(scores):
    values = {}
    for line in map(json.loads, scores.read_text().splitlines()):
        if "value" in line:
            values.setdefault(line["case"], {})[line["name"]] = line["value"]
    return values


def test_eval_gives_the_verdicts_that_the_library_gave(start_collector, tmp_path):
    collector = start_collector()
    library = run_experiment(collector, tmp_path)
    collector.stop()

    scores, report = tmp_path / "scores.jsonl", tmp_path / "report.json"
    outputs = ["--scores", scores, "--report", report]
    done = run_evalcol("eval", "-c", tmp_path / "dataset.yaml", collector.path("traces"), *outputs)

    assert values_by_case(scores) == library["cases"]
    failed = [it["case"] for it in json.loads(report.read_text())["failed_cases"]]
    assert failed == library["raised"] == ["crash"]
    assert done.returncode == 1, done.stderr
