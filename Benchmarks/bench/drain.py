"""How fast a backlog goes out to nginx, with each outcome recorded."""

import re
import subprocess
import time
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Contender, Figures, Target, Verdict, scaled
from bench.origin import origin
from bench.processes import cost_of_ended_children, cost_so_far
from bench.servers import BODY, BUILDS, OURS, control, expect, job_request, load, netqueued, unfinished, wait_until
from harness import Daemon

CONCURRENCY = 32
DELIVERY = f"[delivery]\nconcurrency = {CONCURRENCY}\n"


def fill_paused(daemon: Daemon, url: str, total: int, headers: str = "") -> None:
    control(daemon, "pause")
    load("http", daemon.socket, job_request(url, headers), 64, total)


def netqueue(folder: Path, total: int, build: str = OURS, headers: str = "", config: str = "") -> Figures:
    with origin(folder) as server, netqueued(folder, DELIVERY + config, build) as daemon:
        fill_paused(daemon, server.url, total, headers)
        expect("arrivals while paused", server.arrivals(), 0)
        before = cost_so_far(daemon.pid)
        start = time.perf_counter()
        control(daemon, "resume")
        # nginx is asked first, so that the daemon is left alone until the end.
        wait_until(lambda: server.arrivals() >= total, "the jobs to arrive")
        wait_until(lambda: unfinished(daemon) == 0, "the outcomes to be recorded")
        elapsed = time.perf_counter() - start
        cost = cost_so_far(daemon.pid) - before
        expect("delivered jobs", daemon.status()["jobs"]["delivered"], total)
        expect("arrivals", server.arrivals(), total)
    return {"a second": total / elapsed} | cost.for_each(total)


def h2load(folder: Path, total: int) -> Figures:
    (folder / "body").write_bytes(BODY)
    with origin(folder) as server:
        command = ["h2load", "--h1", f"-c{CONCURRENCY}", f"-n{total}", "-d", str(folder / "body"), f"{server.url}/jobs"]
        before = cost_of_ended_children()
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout
        cost = cost_of_ended_children() - before
        expect("arrivals", server.arrivals(), total)
    rate = re.search(r"finished in \S+ ([\d.]+) req/s", output)
    if not rate or f"status codes: {total} 2xx" not in output:
        raise RuntimeError(f"h2load did not deliver {total} requests:\n{output}")
    return {"a second": float(rate[1])} | cost.cpu_for_each(total)


def comparisons(scale: float) -> list[Comparison]:
    total = scaled(40_000, scale)
    contenders: dict[str, Contender] = {build: partial(netqueue, total=total, build=build) for build in BUILDS}
    contenders["h2load --h1"] = partial(h2load, total=total)
    verdict = Verdict(OURS, Target(0.2, 0.4), "h2load --h1")
    return [Comparison(f"Draining a backlog, concurrency {CONCURRENCY}", contenders, [verdict])]
