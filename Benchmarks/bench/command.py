"""How long one process takes to queue one job, from its start to its exit."""

import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Figures, Target, Verdict, scaled
from bench.processes import cost_of_ended_children
from bench.servers import BODY, expect, netqueued, unfinished
from harness import binary, free_port

Command = Callable[[Path, str], list[str | Path]]
"""The command for a socket and a target, less its body."""


def send(socket: Path, target: str) -> list[str | Path]:
    return [binary("netqueue"), "--socket", socket, "send", target]


def curl(socket: Path, target: str) -> list[str | Path]:
    return ["curl", "-q", "--silent", "--fail", "--unix-socket", socket, f"http://netqueue/v1/send/{target}"]


def processes(folder: Path, command: Command, total: int) -> Figures:
    (folder / "body").write_bytes(BODY)
    times = []
    with netqueued(folder) as daemon:
        words = [*command(daemon.socket, f"http://127.0.0.1:{free_port()}/jobs"), "--data-binary", f"@{folder}/body"]
        before = cost_of_ended_children()
        for _ in range(total):
            start = time.perf_counter()
            # With a timeout, Python would poll for the exit, and round the time up.
            done = subprocess.run(words, env=daemon.env, capture_output=True, check=False)
            times.append((time.perf_counter() - start) * 1000)
            expect(f"the exit status after {done.stderr!r}", done.returncode, 0)
        cost = cost_of_ended_children() - before
        expect("queued jobs", unfinished(daemon), total)
    return {"ms p50": statistics.median(times), "ms p99": sorted(times)[total * 99 // 100]} | cost.cpu_for_each(total)


def comparisons(scale: float) -> list[Comparison]:
    measure = partial(processes, total=scaled(100, scale, least=3))
    return [
        Comparison(
            "One send process",
            {"netqueue send": partial(measure, command=send), "curl": partial(measure, command=curl)},
            [Verdict("netqueue send", Target(1.5, 1.0, at_most=True), "curl")],
        )
    ]
