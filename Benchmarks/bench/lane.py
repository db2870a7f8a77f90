"""How long each job of one lane takes, when the next cannot start until its outcome is on disk."""

import mmap
import os
import time
from functools import partial
from pathlib import Path

from bench import drain
from bench.comparison import CPU, Comparison, Contender, Figures, Target, Verdict, first, scaled
from bench.origin import origin
from bench.processes import cost_of_ended_children
from bench.servers import BUILDS, OURS, RELEASE, expect, load, post

FLOOR = "one sync and one round trip"
BLOCK = 4096


def netqueue(folder: Path, total: int, build: str) -> Figures:
    figures = drain.netqueue(folder, total, build, headers="Netqueue-Lane: till\r\n")
    return {"µs a job": 1e6 / first(figures), CPU: figures[CPU]}


def syncs(path: Path, total: int) -> tuple[float, float]:
    """The seconds, and those of CPU, for the cheapest durable writes: direct, and over blocks that already exist."""
    path.write_bytes(bytes(BLOCK * total))
    # A direct write needs a buffer that is aligned to a page.
    with open(os.open(path, os.O_WRONLY | os.O_DIRECT), "wb", buffering=0) as file, mmap.mmap(-1, BLOCK) as block:
        block.write(os.urandom(BLOCK))
        os.fsync(file)
        start = time.perf_counter()
        used = time.process_time()
        for _ in range(total):
            file.write(block)
            os.fdatasync(file)
        return time.perf_counter() - start, time.process_time() - used


def floor(folder: Path, total: int) -> Figures:
    seconds, used = syncs(folder / "log", total)
    with origin(folder) as server:
        before = cost_of_ended_children()
        round_trip = 1e6 / first(load("http", server.port, post("/jobs"), 1, total))
        used += (cost_of_ended_children() - before).seconds
        expect("arrivals", server.arrivals(), total)
    sync = seconds * 1e6 / total
    return {"µs a job": sync + round_trip, CPU: used * 1e6 / total, "µs a sync": sync, "µs a round trip": round_trip}


def comparisons(scale: float) -> list[Comparison]:
    total = scaled(2_000, scale)
    contenders: dict[str, Contender] = {build: partial(netqueue, total=total, build=build) for build in BUILDS}
    contenders[FLOOR] = partial(floor, total=total)
    verdicts = [
        Verdict(OURS, Target(2 / 3, None, at_most=True), RELEASE),
        Verdict(OURS, Target(None, 1, at_most=True), FLOOR),
    ]
    return [Comparison("Draining one lane", contenders, verdicts)]
