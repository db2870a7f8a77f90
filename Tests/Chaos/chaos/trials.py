"""Each trial ends with `rig.check()`, and raises an AssertionError if the daemon did wrong."""

import os
import resource
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable

from chaos.disks import Image, fill, preload, run, tmpfs
from chaos.load import LANES
from chaos.rig import BrokenPromise, Rig
from harness import eventually, stays

MOST_IN_FLIGHT = 8
"""The default `concurrency`: as many jobs as a crash may leave sent but not recorded."""


def kills(rig: Rig, rounds: int) -> None:
    with rig.load.running():
        for _ in range(rounds):
            with rig.daemon_running():
                rig.run_briefly()
            if rig.dice.random() < 0.1:
                # Recovery itself must bear being cut short.
                with subprocess.Popen(rig.daemon.command, env=rig.daemon.env, stderr=subprocess.DEVNULL) as starting:
                    time.sleep(rig.dice.uniform(0, 0.05))
                    starting.kill()
                rig.note_restart()
    with rig.daemon_running():
        rig.check()


def power_cuts(rig: Rig, rounds: int) -> None:
    image = Image(rig.folder)
    rig.daemon.state = image.place / "state"
    for _ in range(rounds):
        with image.mounted(), rig.load.running(), rig.daemon_running():
            rig.run_briefly()
            rig.freeze()
            image.cut_power()
    with image.mounted(), rig.daemon_running():
        rig.check()


def batches(rig: Rig, trial: Callable[[Rig], None], backlog: int) -> None:
    """Runs another trial with batching on, from a backlog, so that large batches are being stored when it strikes."""
    rig.use_batches()
    if backlog:
        rig.origin.stop()
        with rig.daemon_running(), rig.load.running():
            rig.run_until(backlog, 202)
        rig.origin.start()
    trial(rig)
    sizes = Counter(batch for batch, _ in {(each.batch, each.key) for each in rig.history.arrivals} if batch)
    assert max(sizes.values(), default=0) > 1, "no batch had several jobs"


def power_cut_without_syncing(rig: Rig) -> int:
    """The control: with syncing turned off, the checker must find jobs lost. Returns how many."""
    rig.daemon.env |= preload("no_sync", rig.folder)
    image = Image(rig.folder)
    rig.daemon.state = image.place / "state"
    with image.mounted(), rig.daemon_running():
        rig.build_backlog()
        rig.freeze()
        image.cut_power()
    rig.origin.start()
    lost = 0
    with image.mounted(), rig.daemon_running():
        try:
            rig.check()
        except BrokenPromise as broken:
            lost = sum(violation.startswith("lost") for violation in broken.violations)
    assert lost, "nothing was lost without syncing, so the power cuts prove nothing"
    return lost


def disk_filled_by_the_backlog(rig: Rig) -> None:
    with tmpfs(rig.folder / "disk", "24m") as disk:
        rig.daemon.state = disk / "state"
        rig.origin.stop()
        with rig.daemon_running():
            with rig.load.running():
                rig.run_until(100, 507)
            assert "low_disk" in rig.problems(), rig.daemon.status()
            rig.origin.start()
            rig.drain()
            _check_intake_recovers(rig)


def disk_filled_by_another(rig: Rig) -> None:
    with tmpfs(rig.folder / "disk", "48m") as disk:
        rig.daemon.state = disk / "state"
        with rig.daemon_running():
            rig.build_backlog()
            fill(disk / "ballast")
            with rig.load.running():
                rig.run_until(20, 507)
        with rig.daemon_running():
            rig.origin.start()
            rig.drain()
            (disk / "ballast").unlink()
            _check_intake_recovers(rig)


def disk_kept_full_by_another(rig: Rig) -> None:
    """Like a runaway log, it also takes the reserve as soon as the daemon gives that up."""
    with tmpfs(rig.folder / "disk", "48m") as disk:
        rig.daemon.state = disk / "state"
        with rig.daemon_running():
            rig.build_backlog()
            fill(disk / "ballast")
            rig.origin.start()
            with rig.load.running():
                for _ in range(1000):
                    fill(disk / "ballast")
                    time.sleep(0.002)
            (disk / "ballast").unlink()
            _check_intake_recovers(rig)


def _check_intake_recovers(rig: Rig) -> None:
    with rig.load.running():
        rig.run_until(100, 202)
    rig.check()
    replies = {offer.status for offer in rig.history.offers.values()}
    assert replies <= {202, 507, None}, f"a full disk was answered with {replies}"
    assert rig.history.repeats <= MOST_IN_FLIGHT, f"{rig.history.repeats} jobs were sent again"
    eventually(lambda: "storage" not in rig.problems(), rig.daemon.status)


def read_only_at_start(rig: Rig) -> None:
    with tmpfs(rig.folder / "disk", "128m") as disk:
        rig.daemon.state = disk / "state"
        with rig.daemon_running():
            rig.build_backlog()
        rig.origin.start()
        run("mount", "-o", "remount,ro", disk)
        refusal = rig.refusal_to_start()
        assert "Read-only file system" in refusal and str(disk) in refusal, refusal
        assert not rig.history.arrivals, "jobs were sent that could not be recorded"
        run("mount", "-o", "remount,rw", disk)
        with rig.daemon_running():
            rig.check()


def read_only_while_running(rig: Rig) -> None:
    """First for a while, which must mend by itself; then for good, as ext4 does after a disk error."""
    image = Image(rig.folder)
    rig.daemon.state = image.place / "state"
    with image.mounted(), rig.daemon_running(), rig.load.running():
        rig.run_until(100, 202)
        # Files come and go meanwhile, so some of these calls fail.
        subprocess.run(["chattr", "-Rf", "+i", rig.daemon.state], check=False)
        _check_standstill(rig)
        subprocess.run(["chattr", "-Rf", "-i", rig.daemon.state], check=False)
        rig.run_until(100, 202)
        # Between system calls, since ext4 can report success for a sync that the abort has cut short.
        rig.freeze()
        run("mount", "-o", "remount,abort", image.place)
        os.kill(rig.daemon.pid, signal.SIGCONT)
        _check_standstill(rig)
    with image.mounted(), rig.daemon_running():
        rig.check()


def _check_standstill(rig: Rig) -> None:
    rig.run_until(5 * len(LANES), 500, 503)
    eventually(lambda: "storage" in rig.problems(), rig.daemon.status)
    accepted, repeats = rig.history.replies(202), rig.history.repeats
    stays(lambda: (rig.history.replies(202), rig.history.repeats) == (accepted, repeats), "the standstill", seconds=2)


def exhausted_descriptors(rig: Rig, rounds: int) -> None:
    with rig.daemon_running():
        usual = resource.prlimit(rig.daemon.pid, resource.RLIMIT_NOFILE)
        with rig.load.running():
            for _ in range(rounds):
                rig.run_briefly()
                limit = rig.dice.randint(3, len(os.listdir(f"/proc/{rig.daemon.pid}/fd")))
                resource.prlimit(rig.daemon.pid, resource.RLIMIT_NOFILE, (limit, usual[1]))
                time.sleep(rig.dice.uniform(0.05, 0.3))
                resource.prlimit(rig.daemon.pid, resource.RLIMIT_NOFILE, usual)
        rig.drain()
        rig.build_backlog()
    # Each of these starts runs out at a later step. None may take that for damage.
    for limit in range(4, 12):
        rig.refusal_to_start("prlimit", f"--nofile={limit}")
    rig.origin.start()
    with rig.daemon_running():
        rig.check()
