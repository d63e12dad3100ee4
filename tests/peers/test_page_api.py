"""Runs the command that docs/live-page.md gives for the page's API."""

import json
import shutil
import subprocess

import pytest

from harness import DEADLINE_SECONDS, wait_for
from pages import blocks
from support_agent import EVALUATORS, SupportAgent


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("jq")), reason="needs curl and jq")
def test_curl_gives_the_pass_rates_of_one_version(start_evalcol):
    evalcol = start_evalcol(
        evaluators=EVALUATORS, exporters={"report": {"endpoint": "127.0.0.1:0"}}
    )
    for version, answer in [("1.4.0", "Your refund is on its way."), ("1.5.0", "No.")]:
        with SupportAgent("http", evalcol, version=version) as agent:
            agent.run(answer=answer)
    wait_for(lambda: evalcol.metric("evalcol_cases_total") == 2, "both cases")
    [command] = [it for it in blocks("live-page.md", "sh") if it.startswith("curl")]
    command = command.replace("localhost:9465", evalcol.logged_address("exporter=report"))

    def rates():
        printed = subprocess.check_output(
            f"{command.strip()} | jq --slurp .", shell=True, timeout=DEADLINE_SECONDS
        )
        return {it["name"]: it["pass_rate"] for it in json.loads(printed)}

    wait_for(lambda: rates() == {"mentions_refund": 0, "safe": 1}, "the rates of 1.5.0 alone")
