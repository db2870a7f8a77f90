"""What the tests and the benchmarks of uploads and downloads share."""

import hashlib
import random
from pathlib import Path
from typing import Any

from harness.daemon import Daemon
from harness.messages import Reply, Request
from harness.relay import Relay
from harness.waiting import eventually


def content(size: int, seed: int = 0) -> bytes:
    return random.Random(seed).randbytes(size)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def ranged_reply(request: Request, data: bytes, validator: tuple[str, str] = ("ETag", '"v1"')) -> Reply:
    """What a server that honours `Range` and `If-Range` answers."""
    wanted = request.header("Range")
    if not wanted or request.header("If-Range") != validator[1]:
        return Reply(200, data, [validator, ("Content-Type", "application/x-image")])
    start = int(wanted.removeprefix("bytes=").removesuffix("-"))
    return Reply(206, data[start:], [validator, ("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")])


def finish_despite_a_kill(daemon: Daemon, job_id: str, relay: Relay, size: int) -> Any:
    """Kill the daemon once the link has carried 60% of `size`, start it again, and return the delivered job."""
    eventually(lambda: relay.total >= size * 0.6, lambda: f"most of the transfer: {daemon.job(job_id)}", timeout=120)
    daemon.kill()
    daemon.start()
    job = daemon.get(f"/v1/jobs/{job_id}?wait=50s")
    assert job["state"] == "delivered", job
    return job
