"""Debian's Prometheus and Alertmanager on loopback, and a local server for webhooks and a judge."""

import json
import subprocess
import threading
import urllib.error
import urllib.parse
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import DEADLINE_SECONDS, PEERS, Server, wait_for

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
        wait_for(self._is_ready, f"{program} to be ready")
        return self

    def _is_ready(self):
        try:
            return self.get("/-/ready") is not None
        except urllib.error.HTTPError:
            return False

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


class Hooks(ThreadingHTTPServer):
    """Keeps the alerts posted to `/alerts`, and answers anything else as an agreeable judge."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = "http://{}:{}".format(*self.server_address)
        self.alerts = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/alerts":
            self.server.alerts += body["alerts"]
        verdict = json.dumps({"reason": "It does.", "pass": True, "score": 1.0})
        choice = {"message": {"role": "assistant", "content": verdict}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 10}
        answer = json.dumps({"choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    def log_message(self, *_):
        pass
