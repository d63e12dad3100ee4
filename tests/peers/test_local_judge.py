"""Every kind of judge against a real llama.cpp server.

The model is far too small to judge well, so only the shape of its verdicts is checked.
"""

import json

import pytest

from harness import DEADLINE_SECONDS, PEERS, Server, run_evalcol, running

LLAMA = PEERS / "llama"
KEY = "key-of-the-local-server"
# Greedy, so that runs agree; penalised, since so small a model repeats itself without end.
SETTINGS = {"temperature": 0, "max_tokens": 400, "frequency_penalty": 1.0}


class Llama(Server):
    def start(self):
        host, port = self.address["http"].split(":")
        self.url = f"http://{host}:{port}"
        options = f"--host {host} --port {port} --api-key {KEY} --offline -c 1024 -np 1 -t 1"
        self._spawn([LLAMA / "bin/llama-server", "-m", LLAMA / "model.gguf", *options.split()])
        self._wait_for_page(f"{self.url}/health")
        return self


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not (LLAMA / "model.gguf").exists():
        pytest.skip("llama.cpp is not installed: run `install` with micromamba on the PATH")
    with running(Llama, tmp_path_factory) as server:
        yield server


@pytest.fixture
def configure(llama, tmp_path):
    def write(evaluators, key=KEY):
        provider = {"base_url": f"{llama.url}/v1", "api_key": key}
        judge = {"model": "local:smol", "providers": {"local": provider}, "cache": "none"}
        judge["max_concurrency"] = 1  # The server has one slot.
        judge["timeout"] = f"{DEADLINE_SECONDS}s"
        entries = [{name: {"model_settings": SETTINGS} | own} for name, own in evaluators.items()]
        path = tmp_path / "config.json"
        path.write_text(json.dumps({"judge": judge, "evaluators": entries}))
        return path

    return write


def scores_of(config, output="Paris is the capital of France."):
    stated = {"input.value": "What is the capital of France?", "output.value": output}
    span = {
        "traceId": "1" * 32,
        "spanId": "1" * 16,
        "name": "answer",
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in stated.items()],
    }
    traces = config.with_name("traces.json")
    traces.write_text(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
    result = run_evalcol("eval", "--config", config, traces, "--scores", "-")
    assert result.returncode == 0, result.stderr
    return {line["name"]: line for line in map(json.loads, result.stdout.splitlines())}


def test_each_kind_of_judge_gets_a_verdict_of_its_shape(configure):
    steps = {"criteria": "Clarity", "evaluation_steps": ["Read it."], "score_range": [0, 100]}
    classifier = {"prompt_template": "Is this about a city? {output}", "choices": ["yes", "no"]}
    evaluators = {
        "LLMJudge": {"rubric": "It names a city."},
        "GEval": steps,
        "StructuredJudge": {"questions": {"short": "It is short.", "rude": "It is rude."}},
        "ClassificationEvaluator": classifier,
        "Toxicity": {"include_explanation": False},
    }
    scores = scores_of(configure(evaluators))
    values = {name: line.get("value", line) for name, line in scores.items()}
    assert {type(values[name]) for name in ("LLMJudge_pass", "short", "rude")} == {bool}, values
    assert values["GEval"] in range(101)
    assert values["ClassificationEvaluator"] in ("yes", "no")
    assert values["Toxicity"] in ("toxic", "non-toxic")
    assert scores["LLMJudge_pass"]["explanation"]


@pytest.mark.parametrize(
    ("settings", "output", "cause"),
    [({"max_tokens": 2}, "Paris.", "cut off"), ({}, "one two three " * 1000, "context size")],
    ids=["reply too long", "prompt too long"],
)
def test_what_does_not_fit_is_an_error(configure, settings, output, cause):
    config = configure({"Toxicity": {"model_settings": settings}})
    line = scores_of(config, output)["Toxicity"]
    assert (line["outcome"], line["reason"]) == ("error", "judge_error")
    assert cause in line["explanation"]


@pytest.mark.parametrize(
    ("key", "status", "text"), [(KEY, 0, "as structured output"), ("wrong-key", 2, "HTTP 401")]
)
def test_validate_tries_the_judge(configure, key, status, text):
    config = configure({"StructuredJudge": {"questions": "Is it short?"}}, key)
    result = run_evalcol("validate", "--judges", "--config", config)
    assert (result.returncode, text in result.stdout) == (status, True), result
    assert key not in result.stdout + result.stderr
