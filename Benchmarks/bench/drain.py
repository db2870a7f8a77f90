"""How fast a backlog goes out to nginx, with each outcome recorded."""

import re
import subprocess
import time
from functools import partial
from pathlib import Path

from bench.accepts import FILE_BACKEND
from bench.comparison import Comparison, Figures, Target, scaled
from bench.origin import origin
from bench.processes import bytes_written
from bench.servers import BODY, control, expect, job_request, load, netqueued, unfinished, wait_until
from harness import Daemon

CONCURRENCY = 32
DELIVERY = f"[delivery]\nconcurrency = {CONCURRENCY}\n"


def fill_paused(daemon: Daemon, url: str, total: int) -> None:
    control(daemon, "pause")
    load("http", daemon.socket, job_request(url), 64, total)


def netqueue(folder: Path, total: int, config: str = "") -> Figures:
    with origin(folder) as server, netqueued(folder, DELIVERY + config) as daemon:
        fill_paused(daemon, server.url, total)
        expect("arrivals while paused", server.arrivals(), 0)
        before, start = bytes_written(daemon.pid), time.perf_counter()
        control(daemon, "resume")
        # nginx is asked first, so that the daemon is left alone until the end.
        wait_until(lambda: server.arrivals() >= total, "the jobs to arrive")
        wait_until(lambda: unfinished(daemon) == 0, "the outcomes to be recorded")
        elapsed, written = time.perf_counter() - start, bytes_written(daemon.pid) - before
        expect("delivered jobs", daemon.status()["jobs"]["delivered"], total)
        expect("arrivals", server.arrivals(), total)
    return {"a second": total / elapsed, "B written a job": written / total}


def h2load(folder: Path, total: int) -> Figures:
    (folder / "body").write_bytes(BODY)
    with origin(folder) as server:
        command = ["h2load", "--h1", f"-c{CONCURRENCY}", f"-n{total}", "-d", str(folder / "body"), f"{server.url}/jobs"]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout
        expect("arrivals", server.arrivals(), total)
    rate = re.search(r"finished in \S+ ([\d.]+) req/s", output)
    if not rate or f"status codes: {total} 2xx" not in output:
        raise RuntimeError(f"h2load did not deliver {total} requests:\n{output}")
    return {"a second": float(rate[1])}


def comparisons(scale: float) -> list[Comparison]:
    total = scaled(60_000, scale)
    sqlite = partial(netqueue, total=scaled(5_000, scale))
    return [
        Comparison(
            f"Draining a backlog, concurrency {CONCURRENCY}",
            {"netqueue": partial(netqueue, total=total), "h2load --h1": partial(h2load, total=total)},
            Target(0.2, 0.45),
        ),
        Comparison(
            f"File backend: draining, concurrency {CONCURRENCY}",
            {"File": partial(sqlite, config=FILE_BACKEND), "SQLite": sqlite},
            most_rounds=3,
        ),
    ]
