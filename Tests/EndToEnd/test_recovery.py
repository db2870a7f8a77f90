"""What a daemon makes of the state that it finds. Full disks are in test_chaos.py."""

import hashlib
import os
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from harness import eventually
from harness.usage import usage_of

both_backends = pytest.mark.parametrize("backend", ["sqlite", "file"])


def queue_of(daemon):
    return daemon.state / ("queue" if daemon.backend == "sqlite" else "queue-files")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith("lock"))
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def flip(path, marker):
    data = bytearray(path.read_bytes())
    data[data.rindex(marker) + 1] ^= 0x10
    path.write_bytes(data)


def load_backlog(daemon, url, count, body="sale"):
    daemon.run("pause")
    with ThreadPoolExecutor(8) as clients:
        list(clients.map(lambda _: daemon.send(url, body), range(count)))


def problems(daemon):
    return {problem["kind"] for problem in daemon.status()["problems"]}


@both_backends
@pytest.mark.parametrize("padding", [0, 300_000], ids=["inline", "spooled"])
def test_a_flipped_body_fails_its_job_alone_and_is_never_sent(daemon, origin, padding):
    daemon.run("pause")
    bodies = [b"sale number %d" % number + bytes(padding) for number in range(3)]
    jobs = [daemon.send(origin.url, body, lane="till") for body in bodies]
    assert daemon.stop() == 0
    (holder,) = (path for path in contents(queue_of(daemon)) if b"sale number 1" in path.read_bytes())
    flip(holder, b"sale number 1")
    daemon.start().run("resume")
    assert [daemon.wait(job)["reason"] for job in jobs] == [None, "damaged", None]
    assert origin.bodies == [bodies[0], bodies[2]]


@pytest.mark.parametrize(("name", "marker"), [("jobs.db", b"SQLite format"), ("log", b"/sales/")])
def test_a_flipped_page_or_log_is_set_aside_and_the_jobs_still_go(daemon, origin, name, marker):
    daemon.run("pause")
    for number in range(10):
        daemon.send(f"{origin.url}/sales/{number}", lane="till")
    daemon.run("cancel", daemon.send(origin.url))
    daemon.stop() if name == "jobs.db" else daemon.kill()
    flip(queue_of(daemon) / name, marker)
    damaged = contents(queue_of(daemon))[queue_of(daemon) / name]
    daemon.start().run("resume")
    daemon.wait_for_counts(delivered=10, waiting=0)
    assert origin.targets == [f"/sales/{number}" for number in range(10)]
    assert "loss" in problems(daemon)
    assert damaged in contents(queue_of(daemon)).values()


@pytest.mark.parametrize(("calls", "count"), [("pwrite64", 3), ("fsync,fdatasync", 1)])
def test_a_kill_in_the_middle_of_a_checkpoint_loses_nothing(daemon, origin, calls, count):
    daemon.run("pause")
    assert daemon.stop() == 0
    killer = ["strace", "--follow-forks", "--output=/dev/null", f"--trace-path={queue_of(daemon)}/jobs.db"]
    daemon.start(wrapper=[*killer, f"--trace={calls}", f"--inject={calls}:signal=KILL:when={count}"])
    bodies = [os.urandom(3000) for _ in range(10)]
    for body in bodies:
        daemon.send(origin.url, body, lane="till")
    daemon.stop()
    assert (queue_of(daemon) / "jobs.db-journal").read_bytes()[0] != 0, "the journal is not hot"
    daemon.start().run("resume")
    daemon.wait_for_counts(delivered=10, waiting=0)
    assert origin.bodies == bodies
    assert "loss" not in problems(daemon)


def test_a_restart_does_not_read_a_large_backlog(daemon, origin):
    """A database is checked whole only up to 32 MiB."""
    load_backlog(daemon, origin.url, 700, body="x" * 60_000)
    assert daemon.stop() == 0
    assert daemon.start().status()["jobs"]["waiting"] == 700
    assert (queue_of(daemon) / "jobs.db").stat().st_size > 40 << 20
    assert usage_of(daemon.pid).bytes_read < 2 << 20


@both_backends
def test_spool_files_without_a_job_are_removed(daemon, origin):
    daemon.run("pause")
    body = os.urandom(300_000)
    job = daemon.send(origin.url, body)
    daemon.kill()
    spool = queue_of(daemon) / ("bodies" if daemon.backend == "sqlite" else "spool")
    owned = set(spool.iterdir())
    for _ in range(300):
        (spool / os.urandom(16).hex()).write_bytes(b"half an upload")
    daemon.start()
    eventually(lambda: set(spool.iterdir()) == owned, "the orphans' removal")
    daemon.run("resume")
    daemon.wait(job)
    assert origin.bodies == [body]


@both_backends
def test_disk_space_returns_once_a_backlog_has_drained(new_daemon, origin):
    def mebibytes():
        du = subprocess.run(["du", "-sm", "--exclude=reserve", queue_of(daemon)], capture_output=True, text=True)
        return int(du.stdout.split()[0])

    daemon = new_daemon().configure(storage={"keep_delivered": "0s"}).start()
    load_backlog(daemon, origin.url, 400, body="x" * 60_000)
    load_backlog(daemon, origin.url, 20, body="x" * 1_000_000)
    assert mebibytes() > 40
    daemon.run("resume")
    origin.wait_for(420)
    # The log keeps up to 10 MiB, and the database 4 MiB of free pages.
    eventually(lambda: mebibytes() <= 16, lambda: f"the return of {mebibytes()} MiB")


@both_backends
def test_a_newer_format_is_refused_and_left_unchanged(daemon, origin):
    load_backlog(daemon, origin.url, 3)
    assert daemon.stop() == 0
    if daemon.backend == "sqlite":
        with closing(sqlite3.connect(queue_of(daemon) / "jobs.db")) as database:
            database.execute("PRAGMA user_version = 50")
    else:
        version = bytes([50 * 2])
        (queue_of(daemon) / "format").write_bytes(version + hashlib.blake2b(version, digest_size=16).digest())
    before = contents(queue_of(daemon))
    refused = subprocess.run(daemon.command, env=daemon.env, capture_output=True, text=True, timeout=30)
    assert refused.returncode == 1
    assert "newer" in refused.stderr
    assert before.items() <= contents(queue_of(daemon)).items()
