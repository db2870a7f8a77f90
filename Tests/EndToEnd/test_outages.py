"""Portals, links that come up, ramps, and clocks that step."""

import ctypes
import json
import os
import socket
import struct
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest

from harness import Daemon, Reply, eventually, stays


def seconds_to_next_try(daemon: Daemon) -> float:
    status = daemon.status()
    next_try = status["destinations"][0]["next_try_at"] or status["now"]
    return (datetime.fromisoformat(next_try) - datetime.fromisoformat(status["now"])).total_seconds()


def listen_beside(pid: int) -> socket.socket:
    """A listening socket in the network namespace of a process."""

    def listen() -> socket.socket:
        with Path(f"/proc/{pid}/ns/net").open() as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return socket.create_server(("", 0))

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(listen).result()


def test_a_new_address_brings_the_next_probe_forward(new_daemon):
    if subprocess.run(["unshare", "--net", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("a network namespace needs root")
    daemon = new_daemon().configure(delivery={"backoff_min": "1s", "backoff_max": "1h", "probe_max": "1h"})
    daemon.start(wrapper=["unshare", "--net"])
    assert Path(f"/proc/{daemon.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    ip = ["nsenter", "--net", "--target", str(daemon.pid), "ip"]
    subprocess.run([*ip, "link", "set", "lo", "up"], check=True)
    with listen_beside(daemon.pid) as server:
        daemon.send(f"http://192.0.2.1:{server.getsockname()[1]}/")

        def distant_probe() -> float | None:
            asked = time.monotonic()
            seconds = seconds_to_next_try(daemon)
            return asked + seconds if seconds > 3 else None

        scheduled = eventually(distant_probe)
        subprocess.run([*ip, "address", "add", "192.0.2.1/24", "dev", "lo"], check=True)
        server.settimeout(30)
        server.accept()[0].close()
        assert time.monotonic() < scheduled - 0.5


def test_a_server_that_returns_gets_one_probe_and_then_a_ramp(daemon, origin):
    origin.stop()
    count = min(int(os.environ.get("NETQUEUE_BULK", "1000")), 10_000)
    daemon.call("POST", "/v1/import", (json.dumps({"url": origin.url}) + "\n") * count)
    daemon.wait_for_destination(origin.url, "offline")
    release = origin.hold()
    origin.start()
    total = 0
    for wave in (1, 2, 4, 8, 8):
        total += wave
        origin.wait_for(total)
        stays(lambda total=total: len(origin.requests) == total, f"a wave of {wave}", seconds=0.2)
        earlier, release = release, origin.hold()
        earlier.set()
    release.set()
    eventually(lambda: daemon.status()["jobs"]["delivered"] == count, timeout=100)
    assert len({request.key for request in origin.requests}) == len(origin.requests) == count


def test_a_portal_that_answers_200_delivers_nothing_and_is_not_cached(new_daemon, origin):
    signed_in = threading.Event()

    def answer(request) -> Reply:
        if not signed_in.is_set():
            return Reply(200, "Sign in", {"Cache-Control": "max-age=3600"})
        return Reply(204) if request.path == "/ping" else Reply(200, "real")

    origin.answer(answer)
    table = f'[upstream.shop]\nurl = "{origin.url}"\nprobe = {{ url = "{origin.url}/ping", status = 204 }}'
    daemon = new_daemon().configure(table).start()
    job_id = daemon.send("shop:/sale")
    daemon.wait_for_destination(origin.url, "portal")
    assert daemon.call("GET", "/v1/fetch/shop:/products").status == 504
    assert (set(origin.targets), daemon.job(job_id)["attempts"]) == ({"/ping"}, 0)
    signed_in.set()
    assert daemon.wait(job_id)["state"] == "delivered"
    assert daemon.call("GET", "/v1/fetch/shop:/products").text == "real"


SHIFTED_CLOCK = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static volatile long long *shift;

__attribute__((constructor)) static void map(void) {
    shift = mmap(NULL, sizeof *shift, PROT_READ, MAP_SHARED, open(getenv("SHIFT"), O_RDONLY), 0);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (shift && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) time->tv_sec += *shift;
    return result;
}

int gettimeofday(struct timeval *time, void *zone) {
    int result = syscall(SYS_gettimeofday, time, zone);
    if (shift) time->tv_sec += *shift;
    return result;
}
"""


class WallClock:
    """The wall clock of the processes that are started with `env`, and of no other."""

    def __init__(self, folder: Path) -> None:
        shim, self._file = folder / "clock.so", folder / "shift"
        subprocess.run(["gcc", "-shared", "-fPIC", "-o", shim, "-xc", "-"], input=SHIFTED_CLOCK, text=True, check=True)
        self._file.write_bytes(bytes(8))
        self.env = {"LD_PRELOAD": str(shim), "SHIFT": str(self._file)}

    def shift(self, seconds: int) -> None:
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", seconds))


@pytest.mark.parametrize("step", ["back a day", "from 1970"])
def test_a_step_of_the_clock_neither_stalls_nor_expires(new_daemon, origin, folder, step):
    before, after = (0, -86400) if step == "back a day" else (1000 - int(time.time()), 0)
    clock = WallClock(folder)
    clock.shift(before)
    daemon = new_daemon().start(env=clock.env)
    done = daemon.wait(daemon.send(origin.url))["id"]
    origin.script(Reply(503, headers={"Retry-After": "2"}))
    job_id = daemon.send(origin.url, expire="1h")
    daemon.wait_for_destination(origin.url, "throttled")
    checks = daemon.get("/v1/doctor")["checks"]
    clock.shift(after)
    assert abs(datetime.fromisoformat(daemon.status()["now"]).timestamp() - time.time() - after) < 60
    checks += daemon.get("/v1/doctor")["checks"]
    assert sorted(check["ok"] for check in checks if check["name"] == "clock") == [False, True]
    assert daemon.wait(job_id)["state"] == daemon.job(done)["state"] == "delivered"
    assert 2 <= origin.requests[2].at - origin.requests[1].at < 10


def test_only_at_follows_the_wall_clock(new_daemon, origin, folder):
    clock = WallClock(folder)
    daemon = new_daemon().start(env=clock.env)
    delayed = daemon.send(origin.url, delay="1h")
    timed = daemon.send(origin.url, at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600)))
    clock.shift(7200)
    assert [daemon.wait(timed)["state"], daemon.job(delayed)["state"]] == ["delivered", "waiting"]
