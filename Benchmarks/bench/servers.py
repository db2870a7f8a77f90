"""Starts the servers under test, and puts load on them."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bench.comparison import Figures
from harness import Daemon, eventually
from harness.client import PROJECT, clean_environment, is_listening

BODY = b"x" * 1024


class WatchedDaemon(Daemon):
    """Its start is noticed within a millisecond, so that it can be timed."""

    def _is_ready(self) -> bool:
        for _ in range(1000):
            if super()._is_ready():
                return True
            time.sleep(0.001)
        return False


@contextmanager
def netqueued(folder: Path, config: str = "") -> Iterator[Daemon]:
    """A daemon with default settings, other than those in `config`."""
    daemon = WatchedDaemon(folder)
    daemon.config.write_text(config)
    try:
        yield daemon.start()
    finally:
        daemon.close()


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
    """
    variety = [distinct, first] if distinct else []
    command = [PROJECT / ".build/loadgen", protocol, address, min(clients, total), total, "/dev/stdin", *variety]
    return figures_of([str(word) for word in command], request)


def figures_of(command: list[str], stdin: bytes = b"") -> Figures:
    """Run a load generator, and read what it prints."""
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, env=clean_environment(), check=True)
    result = json.loads(done.stdout)
    return {"a second": result["per_second"], "ms p50": result["p50_ms"], "ms p99": result["p99_ms"]}


def job_request(origin: str, headers: str = "") -> bytes:
    """The bytes that submit one job."""
    head = f"POST /v1/send/{origin}/jobs HTTP/1.1\r\nHost: netqueue\r\n{headers}"
    return f"{head}Content-Length: {len(BODY)}\r\n\r\n".encode() + BODY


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
