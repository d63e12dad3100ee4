"""Runs both sides of docs/migrating.md: its examples, and the differences that it lists."""

import json
import re
from datetime import datetime

import pytest
from phoenix.evals import metrics
from phoenix.evals.utils import extract_with_jsonpath
from pydantic_ai.models.test import TestModel
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import Equals, LLMJudge
from pydantic_evals.evaluators.common import DEFAULT_EVALUATORS
from pydantic_evals.evaluators.report_common import DEFAULT_REPORT_EVALUATORS
from pydantic_evals.otel.span_tree import SpanNode

from harness import run_evalcol
from pages import ROOT, blocks
from scripted_judge import scripted_judge

PAGE = "migrating.md"


@pytest.fixture(autouse=True)
def local_judge_and_files(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with scripted_judge(lambda _, labels: min(labels)) as judge_url:
        monkeypatch.setenv("OPENAI_BASE_URL", judge_url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        yield


def scores(config, output, question="Why?", more=None):
    """evalcol's scores by name for one trace, or None if it refuses the config."""
    stated = {"input.value": question, "output.value": json.dumps(output)}
    stated |= {"output.mime_type": "application/json"} | (more or {})
    span = {"traceId": "ab" * 16, "spanId": "cd" * 8, "name": "ask"}
    span |= {"startTimeUnixNano": 1, "endTimeUnixNano": 2}
    span["attributes"] = [{"key": key, "value": {"stringValue": it}} for key, it in stated.items()]
    with open("traces.jsonl", "w") as traces, open("config.yaml", "w") as file:
        json.dump({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}, traces)
        file.write(config if isinstance(config, str) else json.dumps(config))
    done = run_evalcol("eval", "--config", "config.yaml", "traces.jsonl", "--scores", "-")
    if done.returncode == 2:
        assert done.stderr.startswith("error: config.yaml"), done.stderr
        return None
    return {it["name"]: it for it in map(json.loads, done.stdout.splitlines())}


def test_the_pydantic_example_has_the_same_verdicts_on_both_sides(tmp_path):
    example = {}
    exec(blocks(PAGE, "python")[0], example)
    answers = {"Can I return it?": "Yes, for a full refund.", "When do you open?": "At ten."}
    report = example["dataset"].evaluate_sync(answers.get, progress=False)

    assert len(report.cases) == 2
    for config in [(tmp_path / "dataset.yaml").read_text(), blocks(PAGE, "yaml")[0]]:
        for case in report.cases:
            found = scores(config, case.output, case.inputs)
            want = {name: it.value for name, it in case.assertions.items()}
            assert {name: it["value"] for name, it in found.items()} == want


def test_the_phoenix_example_has_the_same_scores_on_both_sides():
    example = {}
    exec(blocks(PAGE, "python")[1], example)
    config = blocks(PAGE, "yaml")[2]
    for output in ["Order #7 has shipped.", "No." * 100]:
        record = {"input": "Why?", "output": output, "context": "It shipped."}
        record["metadata"] = {"gold": "Order #7 has shipped."}
        want = {it.name: it.score for each in example["evaluators"] for it in each.evaluate(record)}

        retrieval = {"gen_ai.operation.name": "retrieval"}
        retrieval["gen_ai.retrieval.documents"] = json.dumps([{"content": record["context"]}])
        found = scores(
            config, output, more=retrieval | {"eval.metadata.gold": record["metadata"]["gold"]}
        )
        assert {name: it.get("score") for name, it in found.items()} == want


def has_span(**query):
    return {"HasMatchingSpan": {"query": query}}


# An evaluator and an output; what Pydantic Evals gives; the outcome in evalcol.
DIFFERENCES = [
    ({"Equals": 1}, True, [True], "fail"),
    ({"Contains": 1}, [True], [True], "fail"),
    ({"IsInstance": "int"}, True, [True], "fail"),
    ({"Contains": {"value": "None", "as_strings": True}}, [None], [True], "fail"),
    ({"Contains": {"value": "null", "as_strings": True}}, [None], [False], "pass"),
    ("EqualsExpected", "Yes.", [], "skipped"),
    ({"MaxToolCalls": 5}, "Yes.", [False], "skipped"),
]


@pytest.mark.parametrize("evaluator, output, library, outcome", DIFFERENCES)
def test_verdicts_differ_from_pydantic_evals_as_listed(evaluator, output, library, outcome):
    file = {"name": "d", "cases": [{"inputs": 1}], "evaluators": [evaluator]}
    dataset = Dataset[int, object, None].from_dict(file)
    [case] = dataset.evaluate_sync(lambda _: output, progress=False).cases
    assert [it.value for it in case.assertions.values()] == library
    [score] = scores({"evaluators": [evaluator]}, output).values()
    assert score["outcome"] == outcome


def test_what_the_libraries_take_and_evalcol_refuses():
    times = {"start_timestamp": datetime.min, "end_timestamp": datetime.min}
    span = SpanNode(name="ask", trace_id=1, span_id=2, parent_span_id=None, attributes={}, **times)
    for query in [{"name_containz": "other"}, {"name_matches_regex": "(?=a)ask"}]:
        assert span.matches(query)
        assert scores({"evaluators": [has_span(**query)]}, "Yes.") is None
    assert metrics.MatchesRegex(r"(o)\1").evaluate({"output": "book"})[0].score == 1
    assert scores({"evaluators": [{"MatchesRegex": r"(o)\1"}]}, "book") is None


def test_a_lone_judge_result_is_named_as_listed():
    judge = {"LLMJudge": {"rubric": "It is polite.", "model": "openai:gpt-5.2"}}
    evaluators = [Equals("No."), LLMJudge("It is polite.", model=TestModel())]
    dataset = Dataset(name="d", cases=[Case(inputs=1)], evaluators=evaluators)
    [case] = dataset.evaluate_sync(lambda _: "Yes.", progress=False).cases
    assert list(case.assertions) == ["Equals", "LLMJudge"]
    found = scores({"evaluators": [{"Equals": "No."}, judge]}, "Yes.")
    assert {name: it["outcome"] for name, it in found.items()} == {
        "Equals": "fail",
        "LLMJudge_pass": "pass",
    }


def test_missing_fields_and_paths_differ_from_phoenix_as_listed():
    with pytest.raises(ValueError, match="expected"):
        metrics.exact_match.evaluate({"output": "Yes."})
    assert scores({"evaluators": ["ExactMatch"]}, "Yes.")["ExactMatch"]["reason"] == "missing_input"

    assert extract_with_jsonpath({"output": ["a", "b"]}, "output[*]") == "a"
    equals = {"value": ["a", "b"], "input_mapping": {"output": "output[*]"}}
    assert scores({"evaluators": [{"Equals": equals}]}, ["a", "b"])["Equals"]["outcome"] == "pass"


def test_every_evaluator_of_the_libraries_is_here():
    # The reference is generated from evalcol's own structs.
    reference = (ROOT / "docs/evaluators.md").read_text()
    ours = dict(section.split("\n", 1) for section in reference.split("\n### ")[1:])
    for theirs in [*DEFAULT_EVALUATORS, *DEFAULT_REPORT_EVALUATORS]:
        arguments = set(theirs.__dataclass_fields__) - {"evaluation_name"}
        assert arguments <= set(re.findall(r"^\| `(\w+)`", ours[theirs.__name__], re.MULTILINE))
    absent = {re.sub("Evaluator$", "", name) for name in metrics.__all__} - set(ours)
    assert absent == {"DocumentRelevance", "exact_match"}
