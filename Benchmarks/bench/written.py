"""How many bytes reach the disk for a 1 KiB job that comes by itself, and so shares its syncs with no other."""

import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.comparison import WRITTEN, Comparison, Figures, Target, Verdict, scaled
from bench.origin import origin
from bench.servers import (
    BUILDS,
    OURS,
    RANDOM_KEY,
    cost_through_stop,
    deliver_one,
    expect,
    job_request,
    load,
    netqueued,
    restart,
    unfinished,
)
from harness import Daemon, free_port


def written_to_device(folder: Path) -> int | None:
    """By every process and by the file system itself, if the folder is on a block device."""
    subprocess.run(["sync", "--file-system", folder], check=True)
    device = folder.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    return int(counters.read_text().split()[6]) * 512 if counters.exists() else None


def count_bytes(daemon: Daemon, total: int, work: Callable[[], object]) -> Figures:
    restart(daemon)
    before = written_to_device(daemon.folder)
    cost = cost_through_stop(daemon, work)
    after = written_to_device(daemon.folder)
    if not cost.written:
        raise RuntimeError("the kernel counted no writes; choose a --folder on a disk")
    figures = {WRITTEN: cost.written / total} | cost.cpu_for_each(total)
    if before is not None and after is not None:
        figures["B at the device"] = (after - before) / total
    return figures


def accepts(folder: Path, build: str, total: int, headers: str = "", backlog: int = 0) -> Figures:
    request = job_request(f"http://127.0.0.1:{free_port()}", headers)
    with netqueued(folder, build=build) as daemon:
        if backlog:
            load("http", daemon.socket, request, 256, backlog)
        figures = count_bytes(daemon, total, lambda: load("http", daemon.socket, request, 1, total))
        expect("queued jobs", unfinished(daemon.start()), backlog + total)
    return figures


def deliveries(folder: Path, build: str, total: int) -> Figures:
    with origin(folder) as server, netqueued(folder, build=build) as daemon:

        def work() -> None:
            for _ in range(total):
                deliver_one(daemon, f"{server.url}/jobs")

        figures = count_bytes(daemon, total, work)
        expect("delivered jobs", daemon.start().status()["jobs"]["delivered"], total)
        expect("arrivals", server.arrivals(), total)
    return figures


def comparisons(scale: float) -> list[Comparison]:
    def row(title: str, measure: Callable[..., Figures], must: int, goal: int) -> Comparison:
        return Comparison(
            f"Bytes written for {title}",
            {build: partial(measure, build=build, total=scaled(2_000, scale)) for build in BUILDS},
            [Verdict(OURS, Target(must, goal, at_most=True, unit=" B"))],
            # A count of bytes hardly varies.
            most_rounds=1,
        )

    backlog = scaled(200_000, scale)
    keyed = partial(accepts, headers=RANDOM_KEY, backlog=backlog)
    return [
        row("a lone accept", accepts, 10_000, 5_000),
        row("a lone accept and its delivery", deliveries, 20_000, 10_000),
        row(f"a lone accept with a random key, behind {backlog:,} others", keyed, 10_000, 5_000),
    ]
