"""Work that keeps the daemon from answering for long feeds systemd's watchdog, but only while it advances."""

import json
import os
import socket
import sqlite3
import subprocess
import threading
import time
from contextlib import closing, suppress
from itertools import pairwise

import pytest

from harness import eventually, stays

WATCHDOG_SECONDS = 3


class ServiceManager:
    """Listens where NOTIFY_SOCKET points, and notes when each line arrives."""

    def __init__(self, path):
        self.env = {"NOTIFY_SOCKET": str(path), "WATCHDOG_USEC": str(WATCHDOG_SECONDS * 1_000_000)}
        self.heard = []
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(path))
        threading.Thread(target=self._listen, daemon=True).start()

    def times(self, beginning):
        return [at for at, line in self.heard if line.startswith(beginning)]

    def _listen(self):
        with suppress(OSError):
            while message := self.socket.recv(4096):
                self.heard += [(time.monotonic(), line) for line in message.decode().splitlines()]


@pytest.fixture
def manager(folder):
    manager = ServiceManager(folder / "notify")
    yield manager
    manager.socket.close()


def store_backlog(daemon, origin):
    daemon.run("pause")
    for _ in range(200):
        daemon.send(origin.url, "x" * 3000)
    assert daemon.stop() == 0


def launch(daemon, manager, wrapper=()):
    """Start it without waiting for it to answer."""
    daemon.process = subprocess.Popen([*wrapper, *daemon.command], env=daemon.env | manager.env, process_group=0)


@pytest.mark.parametrize("found", ["at the start", "while running"])
def test_the_salvage_of_a_large_store_feeds_the_watchdog(daemon, origin, manager, found):
    store_backlog(daemon, origin)
    path = daemon.state / "queue/jobs.db"
    with closing(sqlite3.connect(path)) as database:
        # A store of this size is not checked whole at the start.
        database.execute("CREATE TABLE ballast AS SELECT zeroblob(33 << 20)")
        (page,) = database.execute("SELECT rootpage FROM sqlite_schema WHERE name = 'jobs_by_key'").fetchone()
    with path.open("r+b") as file:
        file.seek(0 if found == "at the start" else (page - 1) * 4096)
        file.write(b"\xff")

    # On this disk, copying the database and reading its jobs each outlast the watchdog.
    slow_disk = ["strace", "--follow-forks", "--seccomp-bpf", "--output=/dev/null", f"--trace-path={path}.copy"]
    slow_disk += ["--trace=write,pread64", "--inject=write:delay_enter=2ms", "--inject=pread64:delay_enter=20ms"]
    launch(daemon, manager, slow_disk)
    (ready,) = eventually(lambda: manager.times("READY=1"), "readiness", timeout=120)
    daemon.send(origin.url, key="meets the damage")
    assert "200 jobs could be read" in json.dumps(daemon.status()["problems"])

    extensions = manager.times("EXTEND_TIMEOUT_USEC=")
    salvage = [at for at in extensions if (at < ready) == (found == "at the start")]
    assert salvage[-1] - salvage[0] > 2 * WATCHDOG_SECONDS
    feeds = [*manager.times("WATCHDOG=1"), time.monotonic()]
    assert max(later - earlier for earlier, later in pairwise(feeds)) < WATCHDOG_SECONDS
    # Everyday work extends nothing, or it could hide a hang.
    stays(lambda: daemon.jobs() and manager.times("EXTEND_TIMEOUT_USEC=") == extensions, seconds=1)


@pytest.mark.parametrize("backend", ["file"])
def test_a_load_that_hangs_stops_feeding_the_watchdog(daemon, origin, manager):
    store_backlog(daemon, origin)
    # Opening a named pipe waits for a writer, as a read waits for a disk that has hung.
    job_file = next((daemon.state / "queue-files/jobs").iterdir())
    job_file.unlink()
    os.mkfifo(job_file)
    launch(daemon, manager)
    eventually(lambda: manager.times("EXTEND_TIMEOUT_USEC="), "a sign of the load")
    eventually(lambda: time.monotonic() - manager.heard[-1][0] > WATCHDOG_SECONDS, "silence")
    assert (daemon.process.poll(), manager.times("READY=1")) == (None, [])
