"""Installs evalcol from git and from its package, and uses each binary away from the sources.

The builds are unoptimised, and share their dependencies with the project's own.
"""

import json
import re
import shlex
import shutil
import subprocess
import tarfile
import tomllib
from pathlib import Path

import pytest

from containers import ROOT, can_isolate, private_network
from harness import DEADLINE_SECONDS, EVALCOL, MACHINE, wait_for

TARGET = Path(MACHINE.get("CARGO_TARGET_DIR") or ROOT / "target").absolute()
PACKAGE = "evalcol-" + tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    """The directory that `cargo package`'s output holds."""
    scratch = tmp_path_factory.mktemp("package")
    command = ["cargo", "package", "--locked", "--no-verify", "--allow-dirty", "--quiet"]
    subprocess.run([*command, "--target-dir", scratch], cwd=ROOT, env=MACHINE, check=True)
    with tarfile.open(scratch / f"package/{PACKAGE}.crate") as archive:
        archive.extractall(scratch, filter="data")
    # Cargo would take files with the archive's fixed date for ones that it has already built.
    for path in (scratch / PACKAGE).rglob("*"):
        path.touch()
    return scratch / PACKAGE


def install(command, directory, root, slot):
    """Runs a `cargo install` command in `directory`, and gives the binary.

    Cargo names the built files of every copy of a package alike, and would reuse or replace
    another's. A setting of the profile that differs, `slot`, gives each its own.
    """
    before = EVALCOL.stat()
    options = [
        *("--debug", "--quiet", "--root", root),
        # Dependencies come from the build directory. The binary is linked into the target
        # directory, so that one must not be the project's.
        *(
            "--target-dir",
            root / "target",
            "--config",
            f"build.build-dir={json.dumps(str(TARGET))}",
        ),
        *("--config", f"profile.dev.package.evalcol.codegen-units={15 + slot}"),
    ]
    environment = MACHINE | {"CARGO_INCREMENTAL": "0"}
    subprocess.run([*command, *options], cwd=directory, env=environment, check=True)
    assert (EVALCOL.stat().st_ino, EVALCOL.stat().st_mtime) == (before.st_ino, before.st_mtime)
    return root / "bin/evalcol"


def check_binary(evalcol, home):
    home.mkdir()
    anywhere = {"cwd": home, "env": {"HOME": str(home)}, "text": True}
    demo = subprocess.check_output([evalcol, "demo", "--duration", "1s"], **anywhere)
    assert "on_topic" in demo

    # Without a config it takes the usual ports, which only a private network is sure to have free.
    if not can_isolate():
        pytest.skip("`demo` works; `run` needs root, for a network namespace")
    with private_network():
        run = subprocess.Popen([evalcol, "run"], stdout=subprocess.PIPE, **anywhere)
        try:
            wait_for(lambda: subprocess.call([evalcol, "health"], **anywhere) == 0, "readiness")
            send = [evalcol, "demo", "--send", "http://localhost:4318", "--duration", "0s"]
            subprocess.check_call(send, **anywhere)
            run.terminate()
            scores, _ = run.communicate(timeout=DEADLINE_SECONDS)
        finally:
            run.kill()
    assert run.returncode == 0 and "answered_in_time" in scores


def test_the_package_leaves_out_tests_and_pictures(unpacked):
    files = [path.relative_to(unpacked) for path in unpacked.rglob("*") if path.is_file()]
    assert {"LICENSE", "README.md", "Cargo.lock"} <= set(map(str, files))
    assert not {"tests", "benches", ".fuzz"} & {path.parts[0] for path in files}
    assert not {".png", ".zst", ".pyc"} & {path.suffix for path in files}


def test_the_readmes_command_installs_the_package(unpacked, tmp_path):
    command = re.search(r"cargo install [^`#\n]*", (unpacked / "README.md").read_text())[0]
    sources = shutil.copytree(unpacked, tmp_path / PACKAGE)
    evalcol = install(shlex.split(command), sources, tmp_path / "root", slot=0)
    shutil.rmtree(sources)
    check_binary(evalcol, tmp_path / "home")


class TestAClone:
    __test__ = (ROOT / ".git").exists()

    def test_the_last_commit_installs_from_git(self, tmp_path):
        command = ["cargo", "install", "--locked", "--git", ROOT.as_uri()]
        check_binary(install(command, tmp_path, tmp_path / "root", slot=1), tmp_path / "home")


@pytest.mark.parametrize(
    "typed, offered",
    [
        ("evalcol comp", {"compare", "components", "completions"}),
        ("evalcol eval --sc", {"--scores"}),
        ("evalcol eval --config ch", {"checks.yaml"}),
        ("evalcol eval --report ch", {"checks.yaml"}),
        ("evalcol completions z", {"zsh"}),
    ],
)
def test_bash_completes(typed, offered, tmp_path):
    (tmp_path / "checks.yaml").touch()
    script = """
        source <("$0" completions bash)
        COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
        _evalcol evalcol "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" 2>/dev/null
        echo "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", script, EVALCOL, *typed.split()]
    assert set(subprocess.check_output(command, cwd=tmp_path, text=True).split()) == offered
