"""Follows docs/quickstart.md: its own files and commands, with only the ports changed."""

import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, EVALCOL, MACHINE, PEERS, Server, wait_for
from monitoring import DEBIAN
from pages import ROOT, blocks

PAGE = "quickstart.md"
EXAMPLE = ROOT / "examples/quickstart"
JAVASCRIPT = PEERS / "sdks/javascript"
REGISTRY = "npm_config_registry"


class Reader(Server):
    """Types the guide's commands in a copy of the example."""

    PORTS = ("4318", "9464", "9465", "9090")

    def __init__(self, directory):
        super().__init__(directory)
        self.terminals = []
        self.exports = ""
        for file in EXAMPLE.iterdir():
            if file.is_file():
                (directory / file.name).write_text(self.moved(file.read_text()))
        (directory / "bin").mkdir()
        (directory / "bin/evalcol").symlink_to(EVALCOL)
        path = [
            directory / "bin",
            Path(sys.executable).parent,
            PEERS / "node/bin",
            DEBIAN / "usr/bin",
        ]
        # npm finds a package in its cache by the registry that it came from.
        npm = {name.lower(): it for name, it in MACHINE.items() if name.lower() == REGISTRY}
        npm["npm_config_userconfig"] = os.path.join(MACHINE.get("HOME", ""), ".npmrc")
        self.environment = os.environ | npm
        self.environment |= {
            "PATH": ":".join(map(str, [*path, os.environ["PATH"]])),
            # The packages are those that `install` fetched.
            "PIP_NO_INDEX": "1",
            "npm_config_cache": str(JAVASCRIPT / "cache"),
            "npm_config_offline": "true",
            "npm_config_audit": "false",
            "npm_config_update_notifier": "false",
        }

    def moved(self, text):
        return re.sub(r"localhost:(\d+)", lambda found: self.address[found[1]], text)

    def run(self, commands):
        done = subprocess.run(
            ["bash", "-ec", self.moved(self.exports + commands)],
            cwd=self.directory,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=DEADLINE_SECONDS,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def leave_running(self, commands, ready):
        *before, last = self.moved(commands).splitlines()
        with open(self.directory / "log", "ab") as log:
            command = ["bash", "-ec", "\n".join([*before, f"exec {last}"])]
            settings = {
                "cwd": self.directory,
                "env": self.environment,
                "stdout": log,
                "stderr": log,
            }
            self.terminals.append(subprocess.Popen(command, **settings))
        wait_for(lambda: ready in self.log() or self.terminals[-1].poll() is not None, ready)
        assert self.terminals[-1].poll() is None, self.log()

    def close(self):
        for terminal in self.terminals:
            terminal.kill()
            terminal.wait()
        print(self.log())
        super().close()


def test_the_guide_quotes_the_example():
    assert blocks(PAGE, "yaml") == [(EXAMPLE / "evalcol.yaml").read_text()]
    for language, file in [("python", "app.py"), ("ts", "app.ts")]:
        [quoted] = blocks(PAGE, language)
        assert quoted in (EXAMPLE / file).read_text()


@pytest.mark.skipif(
    not (DEBIAN.exists() and JAVASCRIPT.exists() and shutil.which("curl")),
    reason="needs curl, and the Prometheus and Node.js of `install`",
)
def test_the_guide_leads_to_a_score_and_a_firing_alert(tmp_path):
    evalcol, exports, python, typescript, prometheus, broken, alerts = blocks(PAGE, "sh")
    [console] = blocks(PAGE, "text")
    with closing(Reader(tmp_path)) as reader:
        reader.leave_running(evalcol, "INFO ready")
        reader.exports = exports
        for commands in (python, typescript):
            assert reader.run(commands).endswith("Your order has shipped.\n")
        reader.run("npx --no-install tsc")
        scores = console.splitlines()[1]
        wait_for(lambda: reader.log().count(scores) == 2, "a score from each app")

        reader.leave_running(prometheus, "Server is ready to receive web requests")
        # Debian's default is one folder for the machine, where an earlier run's failure would alert.
        assert (tmp_path / "data/wal").is_dir()
        count = "curl -s localhost:9090/api/v1/query -d query='evalcol_build_info'"
        wait_for(lambda: json.loads(reader.run(count))["data"]["result"], "a scrape")

        def firing():
            found = json.loads(reader.run(alerts))["data"]["alerts"]
            return [alert for alert in found if alert["state"] == "firing"]

        assert firing() == []
        reader.run(broken)
        [alert] = wait_for(firing, "the alert")
        assert alert["labels"]["alertname"] == "EvalcolCheckFailed"
        assert alert["labels"]["evaluator"] == "looked_up"

        def failing_traces():
            with urllib.request.urlopen(alert["annotations"]["dashboard"]) as page:
                return page.read().decode().count('class="example"')

        wait_for(lambda: failing_traces() == 2, "each app's failure on the linked page")
