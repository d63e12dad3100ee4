"""Fixtures for tests against real peers. Run `install` first, then its `venv/bin/pytest` here.

`$EVALCOL` names the binary under test; the default is the debug build.
"""

import os
import random
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest

pytest.register_assert_rewrite("harness")

from harness import DEADLINE_SECONDS, MACHINE, Collector, Evalcol, running  # noqa: E402
from recipes import Hop  # noqa: E402

INHERITED = ("PATH", "JAVA_HOME", "LD_LIBRARY_PATH", "TMPDIR", "PYTHONDONTWRITEBYTECODE")


def pytest_addoption(parser):
    parser.addoption("--fail-skips", action="store_true", help="fail a test that lacks its tools")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("fail_skips"):
        report.outcome, report.longrepr = "failed", f"{report.longrepr[-1]} (with --fail-skips)"
    return report


@pytest.fixture(scope="session", autouse=True)
def bare_environment(tmp_path_factory):
    """No setting of the machine reaches a program, be it a proxy, an endpoint, a key or a folder."""
    variables = {name: MACHINE[name] for name in INHERITED if name in MACHINE}
    variables |= {"HOME": str(tmp_path_factory.mktemp("home")), "LANG": "C.UTF-8"}
    # Long, whether an SDK reads it as seconds or as milliseconds.
    variables["OTEL_EXPORTER_OTLP_TIMEOUT"] = str(1000 * DEADLINE_SECONDS)
    with mock.patch.dict(os.environ, variables, clear=True):
        yield


@pytest.fixture(autouse=True)
def fresh_state(request, monkeypatch, tmp_path_factory):
    """No cache lasts from test to test, and the SDK's trace ids, which decide samples, repeat."""
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    random.seed(request.node.nodeid)


def starter(kind, tmp_path_factory):
    with ExitStack() as servers:
        yield lambda **settings: servers.enter_context(running(kind, tmp_path_factory, **settings))


@pytest.fixture
def start_collector(tmp_path_factory):
    """Starts a Collector with the keywords of `Collector.start`."""
    yield from starter(Collector, tmp_path_factory)


@pytest.fixture
def start_evalcol(tmp_path_factory):
    """Starts `evalcol run` with the keywords of `Evalcol.start`."""
    yield from starter(Evalcol, tmp_path_factory)


@pytest.fixture
def hop(tmp_path_factory, monkeypatch):
    """Makes the `Hop` for a file under `config/`."""
    with ExitStack() as hops:

        def make(name):
            made = Hop(tmp_path_factory.mktemp(Path(name).stem), name, monkeypatch)
            hops.callback(made.close)
            return made

        yield make
