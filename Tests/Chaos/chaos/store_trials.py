"""Trials of the log and of what is rebuilt from it. Each raises an AssertionError if the daemon did wrong."""

import json
import os
import shutil
import signal
import subprocess
import tarfile
from collections.abc import Callable
from itertools import count
from pathlib import Path

from chaos.disks import Image, preload, tmpfs
from chaos.rig import Rig
from harness import Daemon, eventually
from harness.client import PROJECT

FIRST_RELEASE = PROJECT / "Tests/Fixtures/0.1.0"


def queue_of(daemon: Daemon) -> Path:
    return daemon.state / ("queue" if daemon.backend == "sqlite" else "queue-files")


def failed_syncs(rig: Rig, rounds: int) -> None:
    """The disk is small, so that checkpoints are frequent and fail too."""
    trigger = rig.folder / "failing"
    rig.daemon.env |= preload("faulty_disk", rig.folder) | {"FAIL_SYNCS_IF": str(trigger)}
    rig.history.refusals.add(503)
    with tmpfs(rig.folder / "disk", "32m") as disk:
        rig.daemon.state = disk / "state"
        for _ in range(rounds):
            with rig.load.running(), rig.daemon_running():
                trigger.write_bytes(bytes(rig.dice.choice([1, 2, 3])))
                rig.run_until(10, 503)
                if rig.dice.random() < 0.5:
                    trigger.unlink()
                    rig.run_until(1, 202)
            trigger.unlink(missing_ok=True)
        with rig.daemon_running():
            rig.check()


def failing_device(rig: Rig, rounds: int) -> None:
    """The device under the file system refuses every write for a while."""
    image = Image(rig.folder, has_journal=False)
    rig.daemon.state = image.place / "state"
    rig.history.refusals.add(503)
    with image.mounted():
        for _ in range(rounds):
            with rig.load.running(), rig.daemon_running():
                rig.run_briefly()
                with image.failing():
                    rig.run_until(10, 503)
                rig.run_until(1, 202)
        with rig.daemon_running():
            rig.check()


def torn_writes(rig: Rig, rounds: int) -> None:
    """The disk is small, so that most writes to the log land on an earlier lap."""
    trigger = rig.folder / "tearing"
    rig.daemon.env |= preload("faulty_disk", rig.folder) | {"TEAR_IF": str(trigger)}
    with tmpfs(rig.folder / "disk", "32m") as disk:
        rig.daemon.state = disk / "state"
        for _ in range(rounds):
            with rig.load.running(), rig.daemon_running():
                rig.run_briefly()
                trigger.touch()
                eventually(lambda: os.waitid(os.P_PID, rig.daemon.pid, os.WSTOPPED | os.WNOHANG), "a torn write")
            trigger.unlink()
        with rig.daemon_running():
            rig.check()


def flipped_bytes(rig: Rig, rounds: int) -> None:
    rig.allows_reports_of_loss = True
    for _ in range(rounds):
        with rig.load.running(), rig.daemon_running():
            rig.run_briefly()
        _flip_in_log(rig)
    with rig.daemon_running():
        rig.check()


def crashes_during_recovery(rig: Rig) -> None:
    """A start that finds its log damaged is killed at each of its steps in turn."""
    rig.allows_reports_of_loss = True
    rig.origin.stop()
    with rig.daemon_running(), rig.load.running():
        rig.run_until(20, 202)
    _flip_in_log(rig)
    accepted = {key for key, offer in rig.history.offers.items() if offer.status == 202}

    def check(daemon: Daemon) -> None:
        assert accepted <= {job["key"] for job in daemon.jobs("limit=1000")}
        assert "loss" in rig.problems()

    kill_at_each_step(rig, check)
    rig.origin.start()
    with rig.daemon_running():
        rig.check()


def crashes_during_migration(rig: Rig, stride: int = 1) -> None:
    """The first start on what release 0.1.0 left in a crash is killed at each of its steps in turn."""
    with tarfile.open(FIRST_RELEASE / f"{rig.daemon.backend}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(rig.daemon.folder)
    recorded = json.loads((FIRST_RELEASE / f"{rig.daemon.backend}.json").read_text())
    rig.configure(keep_delivered="36500d")

    def check(daemon: Daemon) -> None:
        assert [(job["id"], job["state"]) for job in daemon.jobs()] == [(job["id"], job["state"]) for job in recorded]
        assert "loss" not in rig.problems()

    kill_at_each_step(rig, check, stride)


def _flip_in_log(rig: Rig) -> None:
    """Change a byte in a sector of the latest lap's entries. A sector starts with a magic number and its lap."""
    path = queue_of(rig.daemon) / "log"
    log = bytearray(path.read_bytes())
    sectors = [start for start in range(4096, len(log), 512) if log[start : start + 12] == log[:12]]
    log[rig.dice.choice(sectors or [0]) + rig.dice.randrange(512)] ^= rig.dice.randrange(1, 256)
    path.write_bytes(log)


def kill_at_each_step(
    rig: Rig, check: Callable[[Daemon], None], stride: int = 1, after_kill: Callable[[], None] = lambda: None
) -> None:
    """Each round begins with the state as it is now. After the kill, `check` gets a daemon that started normally."""
    daemon = rig.daemon
    original = shutil.copytree(daemon.state, rig.folder / "original", ignore=shutil.ignore_patterns("reserve"))
    environment = daemon.env | preload("faulty_disk", rig.folder)
    for step in count(1, stride):
        shutil.rmtree(daemon.state)
        shutil.copytree(original, daemon.state)
        daemon.socket.unlink(missing_ok=True)
        env = environment | {"KILL_AT_STEP": str(step)}
        with subprocess.Popen(daemon.command, env=env, stderr=subprocess.PIPE) as process:
            eventually(lambda: process.poll() is not None or _answers(daemon), "a start or a kill")
            has_started = process.poll() is None
            process.kill()
            _, errors = process.communicate()
        assert process.returncode == -signal.SIGKILL, f"step {step} ended by itself: {errors!r}"
        after_kill()
        with rig.daemon_running():
            check(daemon)
        if has_started:
            assert step > 2 * stride, "the start was hardly ever interrupted"
            return


def _answers(daemon: Daemon) -> bool:
    try:
        return daemon.call("GET", "/v1/status").status == 200
    except OSError:
        return False
