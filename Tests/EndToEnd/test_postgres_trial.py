"""Three daemons take and deliver jobs in lanes, first undisturbed and then through faults.

NETQUEUE_TRIAL_JOBS sets how many. From 10,000 up the daemons have their default lease; below that a short one.
"""

import os
import signal
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import pytest

from harness import Daemon, Origin, eventually
from harness.postgres import Postgres

LANES = 48
PER_LANE = max(8, -(-int(os.environ.get("NETQUEUE_TRIAL_JOBS", "960")) // LANES))
JOBS = LANES * PER_LANE
SETTINGS = {} if JOBS >= 10_000 else {"lease": "4s"}
PATIENCE = 120 + JOBS / 50

pytestmark = pytest.mark.timeout(2 * PATIENCE)


class Trial:
    def __init__(self, server: Postgres, new_daemon: Callable[[], Daemon], origin: Origin) -> None:
        self.server, self.origin, self.database = server, origin, server.new_database()
        self.daemons = [self.database.join(new_daemon(), **SETTINGS).start() for _ in range(3)]
        self.open = list(self.daemons)
        """Those that jobs are offered to."""
        self.is_over = False
        self.started = time.monotonic()

    def fill(self, pool: ThreadPoolExecutor) -> list[Future[None]]:
        return [pool.submit(self._fill_lane, lane) for lane in range(LANES)]

    def _fill_lane(self, lane: int) -> None:
        """Each job goes to the next daemon, and is offered again under its key until it is acknowledged."""
        for number in range(PER_LANE):
            while not self.is_over and not self._offer(lane, number):
                time.sleep(0.1)

    def _offer(self, lane: int, number: int) -> bool:
        daemons = list(self.open)
        try:
            reply = daemons[number % len(daemons)].submit(
                f"{self.origin.url}/{lane}/{number}", key=f"{lane}/{number}", lane=lane
            )
        except (OSError, EOFError):
            return False
        assert reply.status in (200, 202, 503), reply
        return reply.status != 503

    def reach(self, share: float) -> None:
        eventually(lambda: len(self.origin.requests) >= JOBS * share, f"{share:.0%} of the jobs", PATIENCE)

    def finish(self, fillers: list[Future[None]]) -> dict[int, list[int]]:
        """Wait for every job, and return what arrived in each lane."""
        for filler in fillers:
            filler.result(PATIENCE)
        self.reach(1)
        self.open[0].wait_for_counts(delivered=JOBS, waiting=0, running=0, failed=0)
        assert self.database.query("SELECT state, count(*) FROM netqueue.jobs GROUP BY state") == f"delivered|{JOBS}"
        lanes = defaultdict(list)
        for target in self.origin.targets:
            _, lane, number = target.split("/")
            lanes[int(lane)].append(int(number))
        print(f"{JOBS} jobs in {time.monotonic() - self.started:.0f} s, {len(self.origin.requests) - JOBS} repeats")
        return lanes

    def strike(self, blows: dict[Daemon, signal.Signals]) -> None:
        """Stop daemons while each holds jobs, and see those move on."""

        def holds_jobs(daemon: Daemon) -> bool:
            holder = f"(SELECT id FROM netqueue.daemons WHERE process = {daemon.pid})"
            return self.database.query(f"SELECT count(*) FROM netqueue.jobs WHERE holder = {holder}") != "0"

        release = self.origin.hold()
        eventually(lambda: all(map(holds_jobs, blows)), "the daemons to hold jobs")
        processes = ", ".join(str(daemon.pid) for daemon in blows)
        holders = self.database.query(f"SELECT array_agg(id) FROM netqueue.daemons WHERE process IN ({processes})")
        for daemon, how in blows.items():
            self.open.remove(daemon)
            os.kill(daemon.pid, how)
        struck = time.monotonic()
        self.origin.answer(200)
        release.set()
        held = f"SELECT count(*) FROM netqueue.jobs WHERE holder = ANY('{holders}')"
        eventually(lambda: self.database.query(held) == "0", "their jobs to move on", timeout=30)
        print(f"the jobs of the killed and the frozen daemon moved on in {time.monotonic() - struck:.1f} s")


@pytest.fixture
def pool() -> Iterator[ThreadPoolExecutor]:
    with ThreadPoolExecutor(LANES) as pool:
        yield pool


@pytest.fixture
def trial(pool: ThreadPoolExecutor, new_daemon: Callable[[], Daemon], origin: Origin) -> Iterator[Trial]:
    server = Postgres(Path("/var/tmp"))
    try:
        trial = Trial(server, new_daemon, origin)
        yield trial
        trial.is_over = True
    finally:
        server.close()


def test_three_daemons_deliver_every_job_once_and_in_order(trial: Trial, pool: ThreadPoolExecutor) -> None:
    assert trial.finish(trial.fill(pool)) == {lane: list(range(PER_LANE)) for lane in range(LANES)}
    assert all(daemon.status()["totals"]["delivered"] > 0 for daemon in trial.daemons)


def test_nothing_is_lost_to_a_kill_a_freeze_and_a_restart(trial: Trial, pool: ThreadPoolExecutor) -> None:
    _, killed, frozen = trial.daemons
    fillers = trial.fill(pool)
    trial.reach(0.1)
    trial.strike({killed: signal.SIGKILL, frozen: signal.SIGSTOP})
    killed.kill()
    os.kill(frozen.pid, signal.SIGCONT)
    trial.server.crash()
    trial.server.start()

    lanes = trial.finish(fillers)
    late = 0
    for lane in range(LANES):
        assert list(dict.fromkeys(lanes[lane])) == list(range(PER_LANE))
        late += len(list(groupby(lanes[lane]))) > PER_LANE
    # Only the frozen daemon can repeat a job after the next in its lane, and only those that it held.
    assert late <= 16
