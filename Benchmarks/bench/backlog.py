"""Whether a million waiting jobs cost more memory or time than a tenth as many."""

import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

from bench.comparison import CPU, Figures, Target, medians, number, scaled
from bench.origin import origin
from bench.processes import cost_so_far, peak_mebibytes
from bench.servers import control, expect, job_request, load, netqueued, unfinished, wait_until
from harness import Daemon, free_port

SLOWDOWN = Target(1.5, 1.1, at_most=True)
MEMORY = Target(64, 32, at_most=True, unit=" MiB")
ROOMY = '[storage]\nmax_size = "1000GiB"\n'
DISK_FOR_A_JOB = 2_500
"""Bytes, with a margin: the body, the rest of the record, and its index entries."""
DRAIN_SECONDS = 2


@dataclass
class Shape:
    host: str = "127.0.0.1"
    headers: str = ""
    distinct: int = 0
    """How many values the {ip} or {n} in them takes."""


class Backlog:
    """A daemon whose destinations refuse connections, except while a drain is timed."""

    def __init__(self, daemon: Daemon, shape: Shape) -> None:
        self.daemon = daemon
        self.shape = shape
        self.port = free_port()
        self.accepted = 0
        self.delivered = 0
        self.peak = 0.0

    def measure(self, size: int, sample: int) -> Figures:
        """Start, grow to `size` jobs, take each figure once, and stop. All are times, so that less is better."""
        figures = {"restart, ms": self.time_start()}
        self.fill(size)
        before = cost_so_far(self.daemon.pid)
        figures["accept, µs a job"] = 1e6 / self.accept(sample)
        figures["accept, µs of CPU"] = (cost_so_far(self.daemon.pid) - before).cpu_for_each(sample)[CPU]
        figures["status, ms"] = statistics.median(self.time_status() for _ in range(21))
        self.check()
        self.daemon.kill()
        figures["after a crash, ms"] = self.time_start()
        figures |= self.drain(sample)
        self.stop()
        return figures

    def fill(self, size: int) -> None:
        if (missing := size - (self.accepted - self.delivered)) > 0:
            self.accept(missing)

    def stop(self) -> None:
        self.check()
        expect("the exit status", self.daemon.stop(), 0)

    def accept(self, count: int) -> float:
        request = job_request(f"http://{self.shape.host}:{self.port}", self.shape.headers)
        figures = load("http", self.daemon.socket, request, 64, count, self.shape.distinct, first=self.accepted)
        is_first = self.accepted == 0
        self.accepted += count
        if is_first and self.shape.distinct:
            self.check_variety(min(count, self.shape.distinct) - 1)
        return figures["a second"]

    def check_variety(self, last: int) -> None:
        """The generator must have reached the shape's last lane or address."""
        address = IPv4Address("127.1.0.0") + last
        query = f"lane=lane-{last}" if self.shape.headers else f"destination=http://{address}:{self.port}"
        expect(f"jobs with {query}", len(self.daemon.jobs(f"{query}&limit=1")), 1)

    def time_status(self) -> float:
        start = time.perf_counter()
        response = self.daemon.call("GET", "/v1/status")
        elapsed = time.perf_counter() - start
        expect("the status of status", response.status, 200)
        return elapsed * 1000

    def time_start(self) -> float:
        start = time.perf_counter()
        self.daemon.start()
        return (time.perf_counter() - start) * 1000

    def drain(self, count: int) -> Figures:
        """Deliver about `count` jobs, or as many as there is time for."""
        self.pause()
        with origin(self.daemon.folder, self.port) as server:
            before = cost_so_far(self.daemon.pid)
            start = time.perf_counter()
            control(self.daemon, "resume")
            control(self.daemon, "flush")
            wait_until(lambda: server.arrivals() > 0, "the drain to start")
            wait_until(lambda: server.arrivals() >= count or time.perf_counter() > start + DRAIN_SECONDS, "the drain")
            self.pause()
            elapsed = time.perf_counter() - start
            cost = cost_so_far(self.daemon.pid) - before
            arrivals = server.arrivals()
        self.delivered += arrivals
        self.check()
        control(self.daemon, "resume")
        return {"drain, µs a job": elapsed * 1e6 / arrivals, "drain, µs of CPU": cost.cpu_for_each(arrivals)[CPU]}

    def pause(self) -> None:
        control(self.daemon, "pause")
        wait_until(lambda: self.daemon.status()["jobs"]["running"] == 0, "running jobs to end")

    def check(self) -> None:
        expect("delivered jobs", self.daemon.status()["jobs"]["delivered"], self.delivered)
        expect("unfinished jobs", unfinished(self.daemon), self.accepted - self.delivered)
        self.peak = max(self.peak, peak_mebibytes(self.daemon.pid))


@dataclass
class Scaling:
    """Fills one store to a tenth of `size` and another to `size`, and measures them in turn."""

    title: str
    shape: Shape
    size: int

    def run(self, rounds: int, parent: Path) -> str:
        sizes = [self.size // 10, self.size]
        samples: list[list[Figures]] = [[], []]
        with ExitStack() as cleanup:
            backlogs = []
            for size in sizes:
                folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=parent)))
                backlogs.append(Backlog(cleanup.enter_context(netqueued(folder, ROOMY)), self.shape))
                backlogs[-1].fill(size)
                backlogs[-1].stop()
            for turn in range(rounds):
                for which in (turn % 2, 1 - turn % 2):
                    samples[which].append(backlogs[which].measure(sizes[which], self.size // 100))
        figures, peaks = [medians(taken) for taken in samples], [backlog.peak for backlog in backlogs]

        def line(name: str, small: str, large: str, verdict: str = "") -> str:
            return f"  {name:<20}{small:>12}{large:>12}  {verdict}".rstrip()

        small, large = figures
        lines = [line("jobs", *(f"{size:,}" for size in sizes))]
        for name in small:
            verdict = f"=> {SLOWDOWN.judge(large[name] / small[name])}"
            lines.append(line(name, number(small[name]), number(large[name]), verdict))
        verdict = f"=> {Target(MEMORY.must, None, at_most=True, unit=MEMORY.unit).judge(peaks[1])}"
        lines.append(line("peak memory, MiB", number(peaks[0]), number(peaks[1]), verdict))
        return "\n".join(lines)


@dataclass
class Memory:
    """Fills one store, and takes the daemon's peak memory through that, a start after a crash, status and a drain."""

    title: str
    size: int

    def run(self, rounds: int, parent: Path) -> str:
        needed = self.size * DISK_FOR_A_JOB
        if (free := shutil.disk_usage(parent).free) < needed:
            raise RuntimeError(f"this needs {needed / 1e9:.1f} GB in {parent}, which has {free / 1e9:.1f} GB free")
        with tempfile.TemporaryDirectory(dir=parent) as folder, netqueued(Path(folder), ROOMY) as daemon:
            backlog = Backlog(daemon, Shape())
            figures = {"fill, jobs a second": backlog.accept(self.size)}
            backlog.check()
            figures["peak while filling, MiB"] = backlog.peak
            figures["on disk, MB"] = sum(file.stat().st_size for file in daemon.state.rglob("*")) / 1e6
            daemon.kill()
            figures["after a crash, ms"] = backlog.time_start()
            figures["status, ms"] = backlog.time_status()
            figures |= backlog.drain(self.size // 1_000)
            figures["peak since the crash, MiB"] = peak_mebibytes(daemon.pid)
            backlog.stop()
        lines = [f"  {name:<28}{number(value):>12}" for name, value in figures.items()]
        return "\n".join([*lines, f"  => peak memory: {MEMORY.judge(backlog.peak)}"])


def memory(scale: float) -> list[Memory]:
    size = scaled(10_000_000, scale, least=1_000)
    return [Memory(f"Memory with {size:,} jobs", size)]


def comparisons(scale: float) -> list[Scaling]:
    lanes, destinations = (scaled(count, min(scale, 1), least=2) for count in (100_000, 10_000))
    shapes = {
        "one offline destination": Shape(),
        "one lane": Shape(headers="Netqueue-Lane: lane\r\n"),
        f"{lanes:,} lanes": Shape(headers="Netqueue-Lane: lane-{n}\r\n", distinct=lanes),
        f"{destinations:,} destinations": Shape(host="{ip}", distinct=destinations),
    }
    size = scaled(1_000_000, scale, least=1_000)
    return [Scaling(f"A large backlog: {name}", shape, size) for name, shape in shapes.items()]
