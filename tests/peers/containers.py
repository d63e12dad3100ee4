"""Runs a container's command without an engine: as its user, in a chroot, on a private loopback.

A root directory holds the program, the libraries that it links, and what is copied or mounted. It
has no shell, /proc or /tmp, and only a volume can be written. All of this needs root.
"""

import ctypes
import fcntl
import json
import os
import re
import shutil
import socket
import struct
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import DEADLINE_SECONDS, EVALCOL

ROOT = Path(__file__).parents[2]
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def can_isolate():
    tried = ["unshare", "--net", "chroot", "--userspec=65532:65532", "/", "true"]
    return (
        bool(shutil.which("unshare")) and not subprocess.run(tried, capture_output=True).returncode
    )


@contextmanager
def private_network():
    """Moves this thread, and what it starts, to a network that has nothing but loopback."""
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as home:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


class Dockerfile:
    """The instructions of the last stage of docker/Dockerfile."""

    def __init__(self):
        self.stage = (ROOT / "docker/Dockerfile").read_text().split("\nFROM ")[-1]
        (self.user,) = self.all("USER")
        self.environment = dict(pair.split("=") for pair in self.all("ENV"))
        self.volumes, self.entrypoint, self.command, self.health_check = (
            json.loads(re.search(r"\[.*", self.all(keyword)[0])[0])
            for keyword in ("VOLUME", "ENTRYPOINT", "CMD", "HEALTHCHECK")
        )

    def all(self, keyword):
        return re.findall(rf"^{keyword} (.*)", self.stage, re.MULTILINE)

    def copies(self):
        """The options, source and target of each COPY."""
        for line in self.all("COPY"):
            *options, source, target = line.split()
            yield dict(option.split("=") for option in options), source, target


class Container:
    def __init__(self, directory, hosts, user="65534:65534"):
        self.root = directory / "root"
        self.log_path = directory / "log"
        self.user = user
        self.environment = {}
        self.entrypoint, self.command = [], []
        self.process = None
        names = {"localhost": "127.0.0.1"} | hosts
        self.write("/etc/hosts", "".join(f"{ip} {name}\n" for name, ip in names.items()))

    def path(self, inside):
        path = self.root / str(inside).lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, target, text):
        self.path(target).write_text(text)

    def copy(self, source, target):
        (shutil.copytree if source.is_dir() else shutil.copy)(source, self.path(target))

    def directory(self, target, owner):
        self.path(target).mkdir(exist_ok=True)
        os.chown(self.path(target), *map(int, owner.split(":")))

    def install(self, program, target):
        """Adds a program and its libraries, and makes it the entry point."""
        self.copy(program, target)
        linked = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
        for library in re.findall(r"(/\S+) \(0x", linked):
            self.copy(Path(library), library)
        self.entrypoint = [target]
        return self

    def install_image(self):
        """Follows the Dockerfile, with the binary under test for the one that it builds."""
        image = Dockerfile()
        for options, source, target in image.copies():
            if "--from" not in options:
                self.copy(ROOT / source, target)
            elif source.endswith("/release/evalcol"):
                self.install(EVALCOL, target)
            else:
                self.directory(target, options.get("--chown", "0:0"))
        self.user, self.environment = image.user, image.environment
        self.entrypoint, self.command = image.entrypoint, image.command
        return self

    def _spawn(self, command, output):
        return subprocess.Popen(
            [shutil.which("chroot"), f"--userspec={self.user}", "--groups=", self.root, *command],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def start(self, command=None):
        with open(self.log_path, "ab") as log:
            self.process = self._spawn(self.entrypoint + (command or self.command), log)
        return self

    def execute(self, command):
        """As `docker exec`: the exit status and the output."""
        process = self._spawn(command, subprocess.PIPE)
        output, _ = process.communicate(timeout=DEADLINE_SECONDS)
        return process.returncode, output

    def is_healthy(self):
        assert self.process.poll() is None, f"exited:\n{self.log()}"
        return self.execute(Dockerfile().health_check)[0] == 0

    def log(self):
        return self.log_path.read_text(errors="replace")

    def finish(self):
        assert self.process.wait(DEADLINE_SECONDS) == 0, self.log()

    def stop(self):
        self.process.terminate()
        self.finish()

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            print(f"--- {self.root.parent.name}\n{self.log()}")  # pytest shows it after a failure
        shutil.rmtree(self.root)
