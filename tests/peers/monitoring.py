"""Debian's Prometheus and Alertmanager on loopback, and a local server for webhooks and a judge."""

import json
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

from harness import DEADLINE_SECONDS, PEERS, Server
from stand_in import completion

DEBIAN = PEERS / "debian"
TEMPLATE = Path("/usr/share/prometheus/alertmanager/default.tmpl")


def promtool(*arguments, given=""):
    command = [DEBIAN / "usr/bin/promtool", *arguments]
    done = subprocess.run(
        command, input=given, capture_output=True, text=True, timeout=DEADLINE_SECONDS
    )
    assert done.returncode == 0, done.stdout + done.stderr


class Monitor(Server):
    """A program of the Prometheus family, at `address["web"]`."""

    PORTS = ("web",)
    CONFIG_FLAG = "--config.file"

    def _serve(self, program, config, *flags):
        listen = f"--web.listen-address={self.address['web']}"
        # Otherwise links would carry the machine's name.
        external = f"--web.external-url=http://{self.address['web']}"
        self._launch([DEBIAN / "usr/bin" / program, listen, external, *flags], config)
        self._wait_for_page(f"http://{self.address['web']}/-/ready")
        return self

    def get(self, path):
        url = f"http://{self.address['web']}{path}"
        with urllib.request.urlopen(url, timeout=DEADLINE_SECONDS) as response:
            return response.read()


class Alertmanager(Monitor):
    def start(self, webhook):
        route = {
            "receiver": "test",
            "group_by": ["..."],
            "group_wait": "0s",
            "group_interval": "1s",
        }
        receiver = {"name": "test", "webhook_configs": [{"url": webhook, "send_resolved": True}]}
        config = {"route": route, "receivers": [receiver]}
        flags = ["--cluster.listen-address=", "--storage.path=data"]
        return self._serve("prometheus-alertmanager", config, *flags)


class Prometheus(Monitor):
    def start(self, target, rules, alertmanager):
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(rules)],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
            "scrape_configs": [{"job_name": "evalcol", "static_configs": [{"targets": [target]}]}],
        }
        flags = ["--storage.tsdb.path=data", "--rules.alert.resend-delay=1s"]
        return self._serve("prometheus", config, *flags)

    def query(self, expression):
        """The values that are numbers."""
        answer = json.loads(self.get("/api/v1/query?query=" + urllib.parse.quote(expression)))
        return [it["value"][1] for it in answer["data"]["result"] if it["value"][1] != "NaN"]


class Hooks:
    """Keeps the alerts posted to `/alerts`, and answers anything else as an agreeable judge."""

    def __init__(self):
        self.alerts = []

    def answer(self, path, _headers, body):
        if path == "/alerts":
            self.alerts += json.loads(body)["alerts"]
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        return completion({"reason": "It does.", "pass": True, "score": 1.0}, usage=usage)
