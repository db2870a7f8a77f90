"""Runs a situation at two sizes, beside a client that submits steadily, and judges how its costs grow."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.accepts import REDIS_PUSH, redis_command
from bench.comparison import Figures, Target, number
from bench.origin import Origin, origin
from bench.processes import peak_mebibytes
from bench.servers import RANDOM_KEY, background_load, job_request, netqueued, peer
from harness import Daemon, free_port

STALL = Target(100, 20, at_most=True, unit=" ms")
PAUSE_MS = 2
"""The steady client's rest between accepts, and so the most by which it can underrate a stall."""
REDIS_PAUSE_MS = 10
AFTERMATH_SECONDS = 0.3

Rule = Callable[[float, float], str]
"""Judges a figure, given its value at the small size and at the large."""


def flat(noise: float = 0) -> Rule:
    """Ten times the size must cost about the same. Values under `noise` are too small to compare, and count as that."""

    def judge(small: float, large: float) -> str:
        note = f" (counting {noise:g} as the least)" if min(small, large) < noise else ""
        return Target(2, 1.2, at_most=True).judge(max(large, noise) / max(small, noise)) + note

    return judge


def linear(small: float, large: float) -> str:
    return Target(20, 12, at_most=True).judge(large / small)


def within(milliseconds: float) -> Rule:
    return lambda small, large: Target(milliseconds, None, at_most=True, unit=" ms").judge(max(small, large))


class Trial:
    """One situation at one size: the servers that it starts, and the figures that it takes."""

    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self.cleanup = cleanup
        self.figures: Figures = {}
        self.rules: dict[str, Rule] = {}
        self.worst_accept = 0.0
        self.worst_of_redis = 0.0
        self.steady_accepts = 0.0
        self.peak_memory = 0.0

    def daemon(self, config: str = "", wrapper: Sequence[str] = ()) -> Daemon:
        folder = Path(tempfile.mkdtemp(prefix="", dir=self.folder))
        return self.cleanup.enter_context(netqueued(folder, config, wrapper=wrapper))

    def origin(self, port: int | None = None, locations: str = "") -> Origin:
        return self.cleanup.enter_context(origin(self.folder, port, locations))

    def record(self, name: str, value: float, rule: Rule) -> None:
        self.figures[name] = value
        self.rules[name] = rule

    @contextmanager
    def steady_client(self, daemon: Daemon) -> Iterator[None]:
        """Submit jobs for an offline server throughout the block, and for a moment after, in case work was put off.

        The client is a C program in a process of its own, so nothing that this one does can hold it up. Its accepts
        cost CPU time and writes, so those are measured in another pass, without it.

        Another submits to Redis on the same disk, which shows whether a stall was the machine's.
        """
        request = job_request(f"http://127.0.0.1:{free_port()}", RANDOM_KEY)
        folder = Path(tempfile.mkdtemp(prefix="", dir=self.folder))
        with (
            peer(redis_command(folder), folder / "socket"),
            background_load("line", folder / "socket", REDIS_PUSH, clients=1, pause_ms=REDIS_PAUSE_MS) as of_redis,
            background_load("http", daemon.socket, request, clients=1, pause_ms=PAUSE_MS) as figures,
        ):
            yield
            time.sleep(AFTERMATH_SECONDS)
        self.worst_accept = max(self.worst_accept, figures["worst_ms"])
        self.worst_of_redis = max(self.worst_of_redis, of_redis["worst_ms"])
        self.steady_accepts += figures["replies"]
        self.peak_memory = max(self.peak_memory, peak_mebibytes(daemon.pid))


@dataclass
class Situation:
    title: str
    play: Callable[[Trial, int], None]
    """Sets the situation up at a size, records its figures, and checks that the work was done."""
    size: int

    def run(self, rounds: int, parent: Path) -> str:
        sizes = [self.size // 10, self.size]
        small, large = (self.try_at(size, parent) for size in sizes)

        def line(name: str, at_small: float, at_large: float, verdict: str = "") -> str:
            return f"  {name:<34}{number(at_small):>12}{number(at_large):>12}  {verdict}".rstrip()

        lines = [f"  {'size':<34}{sizes[0]:>12,}{sizes[1]:>12,}"]
        stall = STALL.judge(max(small.worst_accept, large.worst_accept))
        lines.append(line("worst accept, ms", small.worst_accept, large.worst_accept, f"=> {stall}"))
        lines.append(f"  {'  of this many':<34}{small.steady_accepts:>12,.0f}{large.steady_accepts:>12,.0f}")
        lines.append(line("  Redis's worst meanwhile, ms", small.worst_of_redis, large.worst_of_redis))
        for name, rule in large.rules.items():
            values = small.figures[name], large.figures[name]
            lines.append(line(name, *values, f"=> {rule(*values)}"))
        growth = f"{large.peak_memory / small.peak_memory:.2f}x"
        lines.append(line("peak memory, MiB", small.peak_memory, large.peak_memory, growth))
        return "\n".join(lines)

    def try_at(self, size: int, parent: Path) -> Trial:
        with tempfile.TemporaryDirectory(prefix="", dir=parent) as folder, ExitStack() as cleanup:
            trial = Trial(Path(folder), cleanup)
            self.play(trial, size)
        assert trial.steady_accepts, "the steady client did not run"
        return trial
