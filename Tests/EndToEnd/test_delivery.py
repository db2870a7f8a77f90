"""What is accepted arrives: whole, in order, and through outages and crashes."""

import hashlib
import json
import os
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DROP, HANG, Reply, eventually, stays
from harness.client import connect


def files_over(size, folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.stat().st_size > size]


def test_backlog_survives_an_outage_and_a_crash_in_order(daemon, origin):
    origin.stop()
    ids = [daemon.send(f"{origin.url}/sales", str(number), lane="till") for number in range(50)]
    daemon.wait_for_destination(origin.url, "offline")
    daemon.kill()
    daemon.start()
    origin.start()
    assert daemon.wait(ids[-1])["state"] == "delivered"
    assert origin.bodies == [str(number).encode() for number in range(50)]


def test_requests_in_flight_at_a_crash_are_sent_again_with_the_same_keys(daemon, origin):
    origin.answer(HANG)
    for number in range(8):
        daemon.send(f"{origin.url}/{number}")
    before = {request.target: request.key for request in origin.wait_for(8)}
    daemon.kill()
    origin.answer(200)
    daemon.start().wait_for_counts(delivered=8)
    assert len(set(before.values())) == 8
    assert sorted((request.target, request.key) for request in origin.requests[8:]) == sorted(before.items())


def test_job_added_during_a_retry_stays_behind_it(daemon, origin):
    release = threading.Event()
    origin.script(Reply(503, hold=release), 503)
    daemon.send(f"{origin.url}/a", lane="till")
    origin.wait_for(1)
    second = daemon.send(f"{origin.url}/b", lane="till")
    release.set()
    daemon.wait(second)
    assert origin.targets == ["/a", "/a", "/a", "/b"]


def test_simultaneous_flushes_send_nothing_twice(daemon, origin):
    origin.stop()
    origin.answer(Reply(delay=0.02))
    for number in range(100):
        daemon.send(f"{origin.url}/{number}")
    origin.start()
    with ThreadPoolExecutor(10) as pool:
        assert set(pool.map(lambda _: daemon.call("POST", "/v1/flush").status, range(30))) == {200}
    daemon.wait_for_counts(delivered=100)
    assert sorted(origin.targets) == sorted(f"/{number}" for number in range(100))


def test_resend_after_a_dropped_connection_has_the_same_key(daemon, origin):
    daemon.wait(daemon.send(f"{origin.url}/warm"))
    origin.script(DROP, DROP)
    job = daemon.wait(daemon.send(f"{origin.url}/pay", "10"))
    assert origin.requests[1].connection == origin.requests[0].connection
    assert (job["state"], job["attempts"]) == ("delivered", 3)
    assert [request.key for request in origin.requests[1:]] == [job["key"]] * 3


@pytest.mark.parametrize("method", ["POST", "GET"])
@pytest.mark.parametrize("answer", [DROP, Reply(500), Reply(body="lost", cut=2)], ids=["drop", "500", "cut"])
def test_at_most_once_is_not_sent_again(daemon, origin, answer, method):
    daemon.wait(daemon.send(f"{origin.url}/warm"))
    origin.script(answer)
    job = daemon.wait(daemon.send(f"{origin.url}/pay", "10", method, at_most_once=True))
    assert (job["state"], job["reason"]) == ("failed", "uncertain")
    assert origin.targets == ["/warm", "/pay"]


def test_at_most_once_waits_out_an_outage_but_not_a_crash(daemon, origin):
    origin.stop()
    origin.answer(HANG)
    job_id = daemon.send(origin.url, at_most_once=True)
    daemon.wait_for_destination(origin.url, "offline")
    # The destination's state changes before the first attempt's end is on disk. A later accept is stored after that.
    daemon.wait_for_counts(waiting=1)
    daemon.send(origin.url, delay="1h")
    daemon.kill()
    daemon.start()
    origin.start().wait_for(1)
    daemon.kill()
    assert daemon.start().wait(job_id)["reason"] == "uncertain"
    assert len(origin.requests) == 1


def test_large_upload_outlives_its_source(daemon, origin, folder):
    content = os.urandom(50_000_000)
    source = folder / "video.bin"
    source.write_bytes(content)
    origin.stop()
    job_id = daemon.run("send", "-F", f"video=@{source}", origin.url).stdout.strip()
    source.unlink()
    daemon.kill()
    origin.start()
    assert daemon.start().wait(job_id)["state"] == "delivered"
    (request,) = origin.requests
    boundary = request.header("Content-Type").partition("boundary=")[2].encode()
    opening, _, rest = request.body.partition(b"\r\n\r\n")
    assert opening.startswith(b"--" + boundary + b"\r\n")
    received = rest.removesuffix(b"\r\n--" + boundary + b"--\r\n")
    assert hashlib.sha256(received).digest() == hashlib.sha256(content).digest()
    assert request.header("Content-Length") == str(len(request.body))


@pytest.mark.parametrize("victim", ["client", "daemon"])
def test_upload_broken_halfway_leaves_no_job_and_no_file(daemon, origin, victim):
    present = set(daemon.state.rglob("*"))

    def spooled():
        return set(files_over(1_000_000, daemon.state)) - present

    with connect(daemon.socket) as client:
        head = f"POST /v1/send/{origin.url}/ HTTP/1.1\r\nHost: netqueue\r\nContent-Length: 10000000\r\n\r\n"
        client.sendall(head.encode() + bytes(5_000_000))
        eventually(spooled, "a spool file")
        if victim == "daemon":
            daemon.kill()
            daemon.start()
    eventually(lambda: not spooled(), spooled)
    assert daemon.jobs() == []
    assert origin.requests == []


def test_long_outage_spends_no_attempts(new_daemon, origin):
    # A hundred probes or so, where two spent attempts would end a job.
    daemon = new_daemon().configure(delivery={"probe_max": "10ms", "backoff_min": "5ms", "max_attempts": 2}).start()
    origin.stop()
    ids = [daemon.send(origin.url) for _ in range(5)]
    stays(lambda: all(job["attempts"] == 0 and job["state"] != "failed" for job in daemon.jobs()), seconds=1.5)
    origin.start()
    assert [(job["state"], job["attempts"]) for job in map(daemon.wait, ids)] == [("delivered", 1)] * 5


def test_rejected_job_keeps_its_body_and_its_lane_moves_on(daemon, origin):
    origin.script(Reply(400, "no such sku"))
    first, second = (daemon.send(origin.url, body, lane="till") for body in ["bad", "good"])
    assert daemon.wait(second)["state"] == "delivered"
    job = daemon.job(first)
    assert (job["state"], job["reason"], job["attempts"]) == ("failed", "rejected", 1)
    assert daemon.call("GET", f"/v1/jobs/{first}/response").text == "no such sku"
    daemon.run("retry", first)
    assert daemon.wait(first)["state"] == "delivered"
    assert origin.bodies == [b"bad", b"good", b"bad"]


def test_failed_strict_job_blocks_only_its_lane(daemon, origin):
    origin.script(400)
    strict = daemon.send(f"{origin.url}/strict", lane="a", strict=True)
    behind = daemon.send(f"{origin.url}/behind", lane="a")
    daemon.wait(strict)
    daemon.kill()
    daemon.start().wait(daemon.send(f"{origin.url}/other", lane="b"))
    assert daemon.job(behind)["state"] == "waiting"
    assert daemon.status()["problems"]
    daemon.run("cancel", strict)
    daemon.wait(behind)
    assert origin.targets == ["/strict", "/other", "/behind"]


def test_one_command_replays_what_maintenance_rejected(daemon, origin):
    origin.answer(404)
    for number in range(10):
        daemon.send(origin.url, str(number), lane="till")
    daemon.wait_for_counts(failed=10)
    origin.answer(200)
    daemon.run("retry", "--state", "failed")
    daemon.wait_for_counts(delivered=10)
    assert origin.bodies[10:] == origin.bodies[:10]


def test_conflict_after_a_crash_is_waited_out(daemon, origin):
    origin.script(HANG, 409, 409)
    first, second = (daemon.send(f"{origin.url}/{name}", lane="till") for name in "ab")
    origin.wait_for(1)
    daemon.kill()
    daemon.start().wait(second)
    assert daemon.job(first)["state"] == "delivered"
    assert origin.targets == ["/a"] * 4 + ["/b"]


@pytest.mark.parametrize(
    "body", [b'{ "b" :1,\r\n\t"a":1.0 }', bytes(range(256)) * 1200, b""], ids=["json", "binary", "empty"]
)
def test_request_arrives_byte_for_byte(daemon, origin, body):
    target = "/a%2Fb/../c+d//?q=a+b%20c&&q=%2f"
    headers = [("x-tag", "2"), ("X-Other", "caf\xe9  x"), ("X-Tag", "1"), ("X-Empty", ""), ("Idempotency-Key", "k")]
    origin.stop()
    job_id = daemon.send(origin.url + target, body, "PATCH", [*headers, ("Connection", "keep-alive")], lane="a")
    daemon.kill()
    origin.start()
    daemon.start().wait(job_id)
    (request,) = origin.requests
    assert (request.method, request.target, request.body) == ("PATCH", target, body)
    assert request.headers == [("Host", f"127.0.0.1:{origin.port}"), *headers, ("Content-Length", str(len(body)))]


def test_hanging_destination_does_not_hold_up_others(daemon, origin, new_origin):
    hanging = new_origin()
    hanging.answer(HANG)
    for _ in range(300):
        daemon.send(hanging.url)
    hanging.wait_for(8)
    assert daemon.wait(daemon.send(origin.url))["state"] == "delivered"
    assert len(hanging.requests) == 8


SILENT_RESOLVER = r"""
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

// Notes each lookup, and never answers it.
int getaddrinfo(const char *name, const char *service, const void *hints, void *result) {
    write(open(getenv("LOOKUPS"), O_WRONLY | O_APPEND), "?", 1);
    for (;;) pause();
}
"""


def test_hanging_dns_does_not_hold_up_others_or_pile_up_threads(new_daemon, origin, folder):
    shim, lookups = folder / "resolver.so", folder / "lookups"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", shim, "-xc", "-"], input=SILENT_RESOLVER, text=True, check=True)
    lookups.touch()
    daemon = new_daemon().configure(delivery={"connect_timeout": "300ms"})
    daemon.start(env={"LD_PRELOAD": str(shim), "LOOKUPS": str(lookups)})
    stuck = [daemon.send("http://silent.test/") for _ in range(8)]
    daemon.wait_for_destination("http://silent.test", "offline")
    end = time.monotonic() + 1.5
    while time.monotonic() < end:
        assert daemon.wait(daemon.send(origin.url))["state"] == "delivered"
    assert lookups.read_text() == "?"
    assert {daemon.job(job_id)["attempts"] for job_id in stuck} == {0}
    assert "DNS" in json.dumps(daemon.status())
    assert daemon.stop() == 0
