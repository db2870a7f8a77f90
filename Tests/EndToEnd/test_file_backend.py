"""The File backend: what it makes of crashes, damage, and a change of backend."""

import subprocess
from collections.abc import Callable
from pathlib import Path

import pytest

from harness import Daemon, Origin, Reply, eventually


@pytest.fixture
def backend() -> str:
    return "file"


@pytest.fixture
def paused(daemon: Daemon) -> Daemon:
    daemon.run("pause")
    return daemon


def file_of(daemon: Daemon, job: str) -> Path:
    return daemon.state / "queue-files" / "jobs" / f"{job}.job"


def log_of(daemon: Daemon) -> Path:
    return daemon.state / "queue-files" / "log"


def flip(path: Path, at: int | bytes) -> None:
    data = bytearray(path.read_bytes())
    data[at if isinstance(at, int) else data.index(at)] ^= 0x10
    path.write_bytes(data)


def drain(daemon: Daemon, origin: Origin, **counts: int) -> list[bytes]:
    daemon.run("resume")
    daemon.wait_for_counts(waiting=0, running=0, **counts)
    return [request.body for request in origin.requests]


def test_the_log_restores_files_that_a_power_cut_lost(paused: Daemon, origin: Origin) -> None:
    jobs = [paused.send(origin.url, f"sale {n}", lane="till") for n in range(3)]
    paused.kill()
    file_of(paused, jobs[0]).unlink()
    file_of(paused, jobs[1]).write_bytes(b"")
    log = log_of(paused).read_bytes()
    log_of(paused).write_bytes(log + log[:30])
    assert drain(paused.start(), origin, delivered=3) == [b"sale 0", b"sale 1", b"sale 2"]
    assert paused.status()["problems"] == []


def test_a_bad_spot_costs_at_most_its_own_job(paused: Daemon, origin: Origin) -> None:
    jobs = [paused.send(origin.url, f"sale {n}", lane="till") for n in range(5)]
    follower = paused.send(origin.url, "receipt", after=jobs[0])
    assert paused.stop() == 0
    file_of(paused, jobs[0]).write_bytes(b"not a job")
    flip(file_of(paused, jobs[1]), 12)
    flip(file_of(paused, jobs[2]), b"sale 2")
    flip(file_of(paused, jobs[3]), 0)
    assert drain(paused.start(), origin, delivered=3, failed=3) == [b"sale 1", b"sale 3", b"sale 4"]
    assert [paused.job(job)["reason"] for job in (jobs[0], jobs[2], follower)] == ["damaged", "damaged", "dependency"]


def test_a_damaged_log_is_reported_and_undoes_nothing(paused: Daemon, origin: Origin) -> None:
    held = paused.send(origin.url, "held")
    paused.run("hold", held)
    paused.send(origin.url, "sale")
    paused.kill()
    flip(log_of(paused), log_of(paused).read_bytes().rindex(held.encode()))
    assert drain(paused.start(), origin, delivered=1, held=1) == [b"sale"]
    assert any("log was damaged" in problem["cause"] for problem in paused.status()["problems"])


def test_a_backlog_drains_although_its_outcomes_outgrow_the_reserve(
    new_daemon: Callable[[], Daemon], origin: Origin
) -> None:
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("a small disk of the test's own needs root")
    daemon = new_daemon()
    daemon.state.mkdir()
    mount = 'mount -t tmpfs -o size=2m,mode=700 tmpfs "$0" && exec "$@"'
    daemon.start(wrapper=["unshare", "--mount", "sh", "-c", mount, str(daemon.state)]).run("pause")
    # With its response, each job's file takes one more block.
    origin.answer(Reply(200, body="r" * 1000))
    accepted = 0
    while (status := daemon.submit(origin.url, "x" * 3000).status) == 202:
        accepted += 1
    assert status == 507
    with pytest.raises(OSError, match="No space"):
        Path(f"/proc/{daemon.pid}/root{daemon.state}/filler").write_bytes(bytes(2 << 20))

    assert len(drain(daemon, origin)) == accepted
    eventually(lambda: daemon.submit(origin.url).status == 202)


@pytest.mark.parametrize(("backend", "other"), [("file", "sqlite"), ("sqlite", "file"), ("file", "transient")])
def test_a_backlog_on_another_backend_is_not_left_behind(
    new_daemon: Callable[[], Daemon], origin: Origin, backend: str, other: str
) -> None:
    daemon = new_daemon().start()
    daemon.run("pause")
    daemon.send(origin.url, "sale")
    assert daemon.stop() == 0
    daemon.configure(storage={"backend": other})
    refused = subprocess.run(daemon.command, env=daemon.env, capture_output=True, text=True, timeout=30, check=False)
    assert refused.returncode == 1
    assert f"the {backend} backend" in refused.stderr
    assert "netqueue export" in refused.stderr

    assert drain(daemon.configure().start(), origin, delivered=1) == [b"sale"]
    assert daemon.stop() == 0
    assert daemon.configure(storage={"backend": other}).start().status()["storage"]["backend"] == other
