"""How often a daemon with nothing to do wakes a processor."""

import time
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Figures
from bench.processes import cost_so_far, sleeps
from bench.servers import expect, job_request, load, netqueued, unfinished
from harness import free_port


def wake_ups(folder: Path, jobs: int, seconds: float) -> Figures:
    with netqueued(folder) as daemon:
        if jobs:
            load("http", daemon.socket, job_request(f"http://127.0.0.1:{free_port()}"), 1, jobs)
        time.sleep(seconds / 3)
        before, used = sleeps(daemon.pid), cost_so_far(daemon.pid).seconds
        time.sleep(seconds)
        after, used = sleeps(daemon.pid), cost_so_far(daemon.pid).seconds - used
        expect("queued jobs", unfinished(daemon), jobs)
    # A thread that has ended woke at least once to do so.
    count = len(before.keys() - after.keys()) + sum(n - before.get(thread, 0) for thread, n in after.items())
    return {"a second": count / seconds, "ms of CPU a second": used * 1000 / seconds}


def comparisons(scale: float) -> list[Comparison]:
    measure = partial(wake_ups, seconds=max(0.5, 6 * scale))
    states = {"no jobs": 0, "100 jobs, offline": 100}
    return [Comparison("Idle wake-ups", {name: partial(measure, jobs=n) for name, n in states.items()}, most_rounds=1)]
