"""Starts the servers under test, and puts load on them."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.comparison import Figures
from harness import Daemon, eventually
from harness.client import PROJECT, is_listening

BODY = b"x" * 1024


@contextmanager
def netqueued(folder: Path, config: str = "") -> Iterator[Daemon]:
    """A daemon with default settings, other than those in `config`."""
    daemon = Daemon(folder)
    daemon.config.write_text(config)
    try:
        yield daemon.start()
    finally:
        daemon.close()


@contextmanager
def peer(command: list[str | Path], address: Path | int) -> Iterator[None]:
    """Run another server for as long as the block lasts."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: is_listening(address), f"{command[0]} to listen")
            yield
        finally:
            process.kill()


def load(protocol: str, address: Path | int, request: bytes, clients: int, total: int) -> Figures:
    """Send `request` `total` times over `clients` connections. Every reply must be a success."""
    command = [PROJECT / ".build/loadgen", protocol, address, clients, total, "/dev/stdin"]
    output = subprocess.run([str(word) for word in command], input=request, stdout=subprocess.PIPE, check=True).stdout
    result = json.loads(output)
    return {"a second": result["per_second"], "ms p50": result["p50_ms"], "ms p99": result["p99_ms"]}
