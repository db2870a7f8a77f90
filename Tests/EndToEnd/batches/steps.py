"""Settings and steps that the tests of batches share."""

import gzip
from collections.abc import Iterable
from typing import Any

import pytest

from harness import Daemon, Origin, Request

LINES = 'batch = { format = "lines" }'
JSON = 'batch = { format = "json" }'
GZIP = 'compress = "gzip"'
EVERY_BACKEND = pytest.mark.parametrize("backend", ["sqlite", "file", "transient", "postgres"])
ANY_LANE = pytest.mark.parametrize("options", [{"lane": "a"}, {}], ids=["in a lane", "in no lane"])


def send(daemon: Daemon, bodies: Iterable[bytes | str], **options: Any) -> list[str]:
    return [daemon.send("m:/write", body, **options) for body in bodies]


def resume(daemon: Daemon) -> None:
    daemon.call("POST", "/v1/resume")


def drain(daemon: Daemon) -> None:
    resume(daemon)
    daemon.wait_for_counts(waiting=0, running=0)


def states(daemon: Daemon, jobs: list[str]) -> list[str]:
    return [daemon.job(job)["state"] for job in jobs]


def plain(request: Request) -> bytes:
    return gzip.decompress(request.body) if request.header("Content-Encoding") == "gzip" else request.body


def points(count: int) -> list[bytes]:
    return [f"engine,unit=7 rpm={number}".encode() for number in range(count)]


def sent(origin: Origin) -> list[tuple[str | None, bytes]]:
    return [(request.key, request.body) for request in origin.requests]
