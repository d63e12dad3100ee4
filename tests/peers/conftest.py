"""Fixtures for tests against real peers. Run `install` first, then its `venv/bin/pytest` here.

`$EVALCOL` names the binary under test; the default is the debug build.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import Collector, Evalcol  # noqa: E402
from recipes import Hop  # noqa: E402


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    """Keeps a developer's own settings from sending test traffic anywhere else."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "PHOENIX_", "LANGFUSE_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


def starter(kind, tmp_path_factory):
    with ExitStack() as servers:

        def start(**settings):
            server = kind(tmp_path_factory.mktemp(kind.__name__.lower()))
            servers.callback(server.close)
            return server.start(**settings)

        yield start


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
