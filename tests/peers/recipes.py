"""Runs a file of a recipe in `config/` as it is shipped.

Addresses come through the file's own environment variables. A second `--config` shortens waits.
"""

from pathlib import Path

from harness import EVALCOL, OTELCOL, Evalcol, wait_for

CONFIG = Path(__file__).parents[2] / "config"
SPANS_PER_CASE = 2
LISTENERS = {
    "LISTEN_GRPC": "grpc",
    "LISTEN_HTTP": "http",
    "LISTEN_SCORED": "scored",
    "LISTEN_METRICS": "prometheus",
}


class Hop(Evalcol):
    """One file of a recipe, run by the program that it is for. Its ports are known before it starts."""

    def __init__(self, directory, name, monkeypatch):
        self.path, self._monkeypatch = CONFIG / name, monkeypatch
        text = self.path.read_text()
        self._listeners = {it: port for it, port in LISTENERS.items() if f"env:{it}" in text}
        self.PORTS = tuple(self._listeners.values())
        super(Evalcol, self).__init__(directory)

    def start(self, overlay=None, **environment):
        if self.path.name.startswith("collector"):
            command = [OTELCOL]
            overlay = overlay or {"service": {}}
            overlay["service"]["telemetry"] = {"metrics": {"level": "none"}}
        else:
            command = [EVALCOL, "run"]
            overlay = {"assembler": {"quiet": "200ms"}} | (overlay or {})
        environment |= {it: self.address[port] for it, port in self._listeners.items()}
        with self._monkeypatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            self._launch([*command, "--config", self.path], overlay)
        return self

    def wait_for_export(self, cases):
        spans = cases * SPANS_PER_CASE
        wait_for(lambda: self.metric("evalcol_spans_exported_total") == spans, "the export")

    def outcomes(self, evaluator):
        """The outcomes of `evaluator` that were counted at least once."""
        counts = {
            outcome: self.metric("evalcol_evaluations_total", evaluator=evaluator, outcome=outcome)
            for outcome in ("pass", "fail", "skipped", "error")
        }
        return {outcome: count for outcome, count in counts.items() if count}
