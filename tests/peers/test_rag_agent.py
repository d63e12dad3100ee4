"""Each way of breaking a RAG agent is found, and told from the others, with no mapping."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from collections import defaultdict
from functools import partial
from pathlib import Path

import yaml

from harness import DEADLINE_SECONDS, run_evalcol, wait_for
from pages import ROOT
from scripted_judge import scripted_judge

QUESTIONS = 20
# The checks that fail on every question, and what the console says of the first.
FAULTS = {
    "good": ([], None),
    "empty": (["found_documents", "RetrievalRelevance"], "size(documents) > 0"),
    "wrong": (["RetrievalRelevance"], "irrelevant"),
    "loop": (["NoToolLoop", "no_errors"], "search_docs` makes 5 calls with the same arguments"),
    "cut": (["NotCutOff"], "hit its limit on tokens"),
}


def relevance(prompt, labels):
    """Documents are relevant if they share a long word with the question."""
    question, documents = (
        set(re.findall(r"\w{7,}", re.search(rf"<{tag}>(.*)</{tag}>", prompt, re.DOTALL)[1].lower()))
        for tag in ("input", "context")
    )
    return "relevant" if question & documents else "irrelevant"


def test_each_fault_fails_its_own_checks(start_evalcol, tmp_path):
    default = yaml.safe_load((ROOT / "config/default.yaml").read_text())
    traces, scores = tmp_path / "traces.jsonl", tmp_path / "scores.jsonl"
    with scripted_judge(relevance) as judge_url:
        evalcol = start_evalcol(
            evaluators=[*default["evaluators"], "RetrievalRelevance"],
            judge={
                "model": "local:judge",
                "providers": {"local": {"base_url": judge_url}},
                "budget": {"calls_per_hour": 100_000},
            },
            exporters={
                "debug": None,
                "file": {"path": str(traces)},
                "scores": {"path": str(scores)},
                "report": {"endpoint": "127.0.0.1:0"},
            },
        )
        subprocess.run(
            [sys.executable, Path(__file__).with_name("rag_agent.py"), *FAULTS],
            env=os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{evalcol.address['http']}"},
            check=True,
            timeout=DEADLINE_SECONDS,
        )
        sent = QUESTIONS * len(FAULTS)
        judged = {"name": "evalcol_evaluations_total", "evaluator": "RetrievalRelevance"}
        wait_for(lambda: evalcol.metric(**judged) == sent, "every verdict")

    page = f"http://{evalcol.logged_address('exporter=report')}"

    def page_shows(version, failing):
        with urllib.request.urlopen(f"{page}/api/report?where.version={version}") as report:
            counts = {it["name"]: it["counts"]["fail"] for it in json.load(report)["evaluators"]}
        return {name: it for name, it in counts.items() if it} == dict.fromkeys(failing, QUESTIONS)

    for fault, (failing, _) in FAULTS.items():
        wait_for(partial(page_shows, fault, failing), f"{fault} on the page")

    def trace_page(version):
        query = f"name=RetrievalRelevance&where.version={version}"
        with urllib.request.urlopen(f"{page}/evaluator?{query}") as failures:
            link = re.search(r"trace\?id=\w+", failures.read().decode())
        if link:
            with urllib.request.urlopen(f"{page}/{link[0]}") as trace:
                return trace.read().decode()

    assert "The search found none." in wait_for(partial(trace_page, "empty"), "a failing trace")
    assert "<dt>[2]</dt>" in wait_for(partial(trace_page, "wrong"), "a failing trace")
    evalcol.stop()

    lines = defaultdict(list)
    for line in scores.read_text().splitlines(keepends=True):
        lines[json.loads(line)["dimensions"]["version"]].append(line)
    for fault in FAULTS:
        (tmp_path / fault).write_text("".join(lines[fault]))
    for fault, (failing, words) in list(FAULTS.items())[1:]:
        compared = run_evalcol("compare", tmp_path / "good", tmp_path / fault)
        regressed = re.findall(r"^ +(\w+) .* regressed$", compared.stdout, re.MULTILINE)
        assert (compared.returncode, sorted(regressed)) == (1, sorted(failing))
        assert re.search(rf"✗ {failing[0]} .*{re.escape(words)}", evalcol.log())

    def inspect(fault):
        trace = json.loads(lines[fault][0])["trace_id"]
        [case] = run_evalcol("inspect", "--json", "--trace", trace[:12], traces).stdout.splitlines()
        return json.loads(case)

    assert inspect("empty")["documents"] == []
    assert inspect("cut")["finish_reason"] == "length"
    assert len(inspect("wrong")["documents"]) == 2
    assert run_evalcol("inspect", "--trace", "no-such", traces).returncode == 2
