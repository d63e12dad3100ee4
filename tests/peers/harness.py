"""Runs evalcol and a real OpenTelemetry Collector on loopback, and reads what they produce.

Nothing here sleeps for a fixed time: every wait polls, with a deadline that only a fault reaches.
"""

import json
import os
import re
import socket
import subprocess
import time
import urllib.request
from contextlib import closing, contextmanager
from pathlib import Path

DEADLINE_SECONDS = 180
SIGNALS = ("traces", "logs", "metrics")

# The environment as it is before `conftest` clears it, for tools that need a registry.
MACHINE = dict(os.environ)
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PEERS = Path(os.environ.get("EVALCOL_PEERS") or CACHE / "evalcol-peers")
OTELCOL = PEERS / "bin/otelcol"
EVALCOL = Path(
    os.environ.get("EVALCOL") or Path(__file__).parents[2] / "target/debug/evalcol"
).absolute()


def wait_for(probe, what):
    """Returns the first true result of `probe`."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def get(url, **headers):
    """The body, or None if the answer is not a success or there is none."""
    try:
        request = urllib.request.Request(url, headers=headers)
        with urllib.request.urlopen(request, timeout=DEADLINE_SECONDS) as response:
            return response.read().decode()
    except OSError:
        return None


@contextmanager
def running(kind, tmp_path_factory, **settings):
    """A `Server` of this kind, started in a new directory, and closed even if its start fails."""
    with closing(kind(tmp_path_factory.mktemp(kind.__name__.lower()))) as server:
        yield server.start(**settings)


class Server:
    """A program that takes OTLP at `address["grpc"]` and `address["http"]`."""

    PORTS = ("grpc", "http")
    CONFIG_FLAG = "--config"

    def __init__(self, directory):
        self.directory = directory
        self.address = {}
        self.process = None
        self._reservations = []
        self._reserve(*self.PORTS)

    def _reserve(self, *names):
        # Bound but not listening: on Linux the program can take the port, and nobody else is
        # given it meanwhile.
        for name in names:
            reservation = socket.socket()
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reservation.bind(("127.0.0.1", 0))
            self._reservations.append(reservation)
            self.address[name] = "{}:{}".format(*reservation.getsockname())

    def _receivers(self):
        protocols = {name: {"endpoint": self.address[name]} for name in ("grpc", "http")}
        return {"otlp": {"protocols": protocols}}

    def _launch(self, command, config):
        path = self.directory / "config.yaml"
        path.write_text(json.dumps(config, indent=2))
        self._spawn([*command, self.CONFIG_FLAG, path])
        wait_for(self._listens, f"{command[0]} to listen")

    def _spawn(self, command, **variables):
        with open(self.directory / "log", "ab") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.directory,
                env=os.environ | {"HOME": str(self.directory)} | variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _wait_for_page(self, url, **headers):
        """Waits until getting `url` succeeds."""

        def answers():
            self._assert_running()
            return get(url, **headers) is not None

        wait_for(answers, f"{type(self).__name__} to answer at {url}")

    def _assert_running(self):
        assert self.process.poll() is None, f"exited:\n{self.log()}"

    def _listens(self):
        self._assert_running()
        for reservation in self._reservations:
            with socket.socket() as probe:
                if probe.connect_ex(reservation.getsockname()):
                    return False
        return True

    def exporter(self, transport, **settings):
        """The `exporters:` entry that sends here, which evalcol and the Collector both read."""
        if transport == "grpc":
            endpoint = {"endpoint": self.address["grpc"], "tls": {"insecure": True}}
        else:
            endpoint = {"endpoint": f"http://{self.address['http']}"}
        # An attempt that timed out would be repeated, and its spans would arrive twice.
        return {f"otlp_{transport}": endpoint | {"timeout": f"{DEADLINE_SECONDS}s"} | settings}

    def log(self):
        return (self.directory / "log").read_text(errors="replace")

    def stop(self):
        """Sends SIGTERM and expects a clean exit."""
        self.process.terminate()
        assert self.process.wait(DEADLINE_SECONDS) == 0, self.log()

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            print(f"--- {self.directory.name}\n{self.log()}")  # pytest shows it after a failure
        for reservation in self._reservations:
            reservation.close()


class Evalcol(Server):
    """`evalcol run`, with its Prometheus exporter at `address["prometheus"]`."""

    def __init__(self, directory):
        super().__init__(directory)
        self._reserve("prometheus")

    def start(self, exporters=None, **config):
        """Each keyword is a top-level config key. May be called again after `stop`."""
        prometheus = {"prometheus": {"endpoint": self.address["prometheus"]}}
        defaults = {
            "receivers": self._receivers(),
            "assembler": {"quiet": "200ms"},
            "exporters": prometheus | (exporters or {}),
        }
        self._launch([EVALCOL, "run"], defaults | config)
        return self

    def logged_address(self, words):
        """The address in the line of the log that has `words`."""
        return wait_for(lambda: re.search(rf"{words}.* address=(\S+)\n", self.log()), words)[1]

    def metric(self, name, **labels):
        """The sum of the series of `name` that have these labels, or None if there is none."""
        url = f"http://{self.address['prometheus']}/metrics"
        with urllib.request.urlopen(url, timeout=DEADLINE_SECONDS) as response:
            page = response.read().decode()
        values = [
            float(value)
            for found, value in re.findall(rf"^{name}(\{{.*\}})? (\S+)$", page, re.MULTILINE)
            if labels.items() <= dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', found)).items()
        ]
        return sum(values) if values else None


class Collector(Server):
    """A Collector that writes each signal it receives to a file."""

    def start(self, processors=None, **file_settings):
        """`processors` apply to traces, in order; each keyword configures the file exporters."""
        exporters = {
            f"file/{signal}": {"path": str(self.path(signal)), "flush_interval": "50ms"}
            | file_settings
            for signal in SIGNALS
        }
        pipelines = {
            signal: {"receivers": ["otlp"], "exporters": [f"file/{signal}"]} for signal in SIGNALS
        }
        pipelines["traces"]["processors"] = list(processors or {})
        config = {
            "receivers": self._receivers(),
            "processors": processors or {},
            "exporters": exporters,
            "service": {"telemetry": {"metrics": {"level": "none"}}, "pipelines": pipelines},
        }
        self._launch([OTELCOL], config)
        return self

    def path(self, signal):
        return self.directory / signal

    def spans(self):
        """The spans written so far, each with its `resource` and `scope`."""
        return self._items("traces", "resourceSpans", "scopeSpans", "spans")

    def logs(self):
        return self._items("logs", "resourceLogs", "scopeLogs", "logRecords")

    def metrics(self):
        return self._items("metrics", "resourceMetrics", "scopeMetrics", "metrics")

    def _items(self, signal, resources, scopes, items):
        *lines, _unfinished = self.path(signal).read_bytes().split(b"\n")
        return [
            item | {"resource": _without(resource, scopes), "scope": _without(scope, items)}
            for line in lines
            for resource in json.loads(line)[resources]
            for scope in resource[scopes]
            for item in scope[items]
        ]


def _without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


def attributes(item):
    """The attributes of an OTLP/JSON span or log record, without their type wrappers."""
    pairs = [(pair["key"], *pair["value"].values()) for pair in item.get("attributes", [])]
    assert len(dict(pairs)) == len(pairs), f"a key appears twice in {pairs}"
    return dict(pairs)


def run_evalcol(*arguments):
    """Runs a command of evalcol to its end."""
    return subprocess.run(
        [EVALCOL, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=DEADLINE_SECONDS,
    )
