"""Starts the servers under test, and puts load on them."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.comparison import Figures
from bench.processes import Cost, cost_of_ended_children, cost_so_far
from harness import Daemon, binary, eventually
from harness.client import PROJECT, clean_environment, is_listening

BODY = b"x" * 1024
RANDOM_KEY = "Idempotency-Key: {key}\r\n"

OURS = "netqueue"
RELEASE = "release 0.1.0"
BUILDS = [OURS, RELEASE]


def daemon_of(build: str) -> Path:
    if build == OURS:
        return binary("netqueued")
    path = Path(os.environ.get("NETQUEUE_RELEASE_BIN", PROJECT / ".build/bench-0.1.0")).absolute() / "netqueued"
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; `make bench` builds it, or set NETQUEUE_RELEASE_BIN to its folder")
    return path


class WatchedDaemon(Daemon):
    """Its start is noticed within a millisecond, so that it can be timed."""

    def __init__(self, folder: Path, build: str) -> None:
        super().__init__(folder)
        self.program = daemon_of(build)

    @property
    def command(self) -> list[str]:
        return [str(self.program), *super().command[1:]]

    def _is_ready(self) -> bool:
        for _ in range(1000):
            if super()._is_ready():
                return True
            time.sleep(0.001)
        return False


@contextmanager
def netqueued(folder: Path, config: str = "", build: str = OURS, wrapper: Sequence[str] = ()) -> Iterator[Daemon]:
    """A daemon with default settings, other than those in `config`."""
    daemon = WatchedDaemon(folder, build)
    daemon.config.write_text(config)
    try:
        yield daemon.start(wrapper=wrapper)
    finally:
        daemon.close()


def restart(daemon: Daemon) -> None:
    """Stop cleanly and start again, so that no work is left over from what came before."""
    expect("the exit status", daemon.stop(), 0)
    daemon.start()


def cost_through_stop(daemon: Daemon, work: Callable[[], object]) -> Cost:
    """What `work` and a clean stop cost the daemon. The stop makes it do whatever it has put off."""
    before = cost_so_far(daemon.pid)
    work()
    others = cost_of_ended_children()
    expect("the exit status", daemon.stop(), 0)
    return cost_of_ended_children() - others - before


@contextmanager
def peer(
    command: list[str | Path], address: Path | int, inherits: tuple[int, ...] = (), is_chatty: bool = False
) -> Iterator[int]:
    """Run another server for as long as the block lasts. Gives its process id."""
    errors = subprocess.DEVNULL if is_chatty else None
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=errors, pass_fds=inherits, process_group=0
    ) as process:
        try:
            eventually(lambda: is_listening(address), f"{command} to listen")
            yield process.pid
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def load(
    protocol: str, address: Path | int, request: bytes, clients: int, total: int, distinct: int = 0, first: int = 0
) -> Figures:
    """Send `request` `total` times over `clients` connections. Every reply must be a success.

    With `distinct`, the request's {n} or {ip} takes that many values in turn, starting at `first`.
    Without, its {key} is a random UUID each time.
    """
    variety = [distinct, first] if distinct else []
    command = [PROJECT / ".build/loadgen", protocol, address, min(clients, total), total, "/dev/stdin", *variety]
    return figures_of([str(word) for word in command], request)


@contextmanager
def background_load(
    protocol: str, address: Path | int, request: bytes, clients: int, pause_ms: int = 0
) -> Iterator[Figures]:
    """Send `request` over and over while the block lasts. The figures are filled in when it ends."""
    command = [PROJECT / ".build/loadgen", "-p", pause_ms, protocol, address, clients, 10**8, "/dev/stdin"]
    figures: Figures = {}
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        assert process.stdout
        try:
            process.stdin.write(request)
            process.stdin.close()
            expect("the load generator's first line", process.stdout.readline(), b"started\n")
            yield figures
        finally:
            process.terminate()
        output = process.stdout.read()
    expect(f"the load generator's exit status after {output!r}", process.returncode, 0)
    figures |= json.loads(output)


def figures_of(command: list[str], stdin: bytes = b"") -> Figures:
    """Run a load generator, and read what it prints."""
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, env=clean_environment(), check=True)
    result = json.loads(done.stdout)
    return {"a second": result["per_second"], "ms p50": result["p50_ms"], "ms p99": result["p99_ms"]}


def post(target: str, headers: str = "", host: str = "netqueue") -> bytes:
    return f"POST {target} HTTP/1.1\r\nHost: {host}\r\n{headers}Content-Length: {len(BODY)}\r\n\r\n".encode() + BODY


def job_request(origin: str, headers: str = "", path: str = "/jobs") -> bytes:
    """The bytes that submit one job."""
    return post(f"/v1/send/{origin}{path}", headers)


def deliver_one(daemon: Daemon, url: str) -> None:
    """Submit a job, and wait until it has been delivered."""
    expect("the job's state", daemon.wait(daemon.send(url, BODY))["state"], "delivered")


def control(daemon: Daemon, action: str) -> None:
    """Pause, resume or flush."""
    expect(f"the status of {action}", daemon.call("POST", f"/v1/{action}").status, 200)


def unfinished(daemon: Daemon) -> int:
    """How many jobs are still to be delivered. None may have failed."""
    counts = daemon.status()["jobs"]
    expect("failed jobs", counts["failed"], 0)
    return int(counts["waiting"] + counts["running"])


def expect(what: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise RuntimeError(f"{what}: expected {expected!r}, but found {actual!r}")


def wait_until(condition: Callable[[], bool], what: str, seconds: float = 120) -> None:
    """Looks often enough to time the wait, and seldom enough to leave the processors to the servers."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise RuntimeError(f"waited {seconds:g} s for {what}")
        time.sleep(0.01)
