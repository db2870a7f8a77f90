"""Peers that send too much or too slowly stay within their limits. See also test_server_limits.py."""

import gzip
import json
from contextlib import ExitStack

import pytest

from harness import Reply, eventually
from harness.client import connect
from harness.usage import usage_of

STORED_RESPONSE = 16 << 20
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n"


def without_end(start, piece):
    """Sends until the daemon hangs up, or has taken far more than it should."""

    def answer(request):
        request.peer.sendall(start)
        for _ in range((512 << 20) // len(piece)):
            request.peer.sendall(piece)
        pytest.fail("the daemon never stopped reading")

    return answer


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def bomb():
    """4 GiB of zeros, in 4 MB."""
    return Reply(200, gzip.compress(bytes(16 << 20)) * 256, {"Content-Encoding": "gzip"})


@pytest.mark.parametrize("kind", ["endless", "bomb"])
def test_a_boundless_response_is_cut_in_bounded_memory(daemon, origin, kind):
    origin.answer(bomb() if kind == "bomb" else without_end(CHUNKED + b"\r\n", chunk(bytes(1 << 16))))
    before = usage_of(daemon.pid).peak_memory
    job = daemon.wait(daemon.send(origin.url))
    assert (job["state"], job["response"]["truncated"]) == ("delivered", True)
    assert usage_of(daemon.pid).peak_memory - before < 32
    assert daemon.call("GET", f"/v1/jobs/{job['id']}/response").body == bytes(STORED_RESPONSE)


@pytest.mark.parametrize(
    ("start", "piece"),
    [(CHUNKED, b"X-More: yes\r\n"), (CHUNKED + b"X-Long: ", b"x"), (b"", b"HTTP/1.1 103 Early Hints\r\n\r\n")],
    ids=["headers", "one header", "interim responses"],
)
def test_a_head_without_end_is_given_up(daemon, origin, start, piece):
    origin.answer(without_end(start, piece * 4096))
    before = usage_of(daemon.pid).peak_memory
    assert daemon.wait(daemon.send(origin.url, max_attempts=1))["reason"] == "exhausted"
    assert usage_of(daemon.pid).peak_memory - before < 32


@pytest.mark.parametrize("option", ["key", "lane", "group", "replace"])
def test_a_name_past_255_bytes_is_refused_before_the_body_is_sent(daemon, origin, option):
    refusal = daemon.submit(origin.url, headers={"Content-Length": str(1 << 30)}, **{option: "n" * 256})
    assert (refusal.status, "255" in refusal.json()["detail"]) == (400, True)
    assert daemon.jobs() == []
    assert daemon.wait(daemon.send(origin.url, **{option: "n" * 255}))["state"] == "delivered"


def test_json_past_256_levels_is_refused(daemon, origin):
    def line(depth):
        return f'{{"url": {json.dumps(origin.url)}, "json": {"[" * depth}{"]" * depth}}}'

    for depth in (256, 1_000_000):
        refusal = daemon.run("import", "-", stdin=line(depth), check=False)
        assert (refusal.returncode, "256" in refusal.stderr) == (2, True)
    assert daemon.jobs() == []
    daemon.run("import", "-", stdin=line(255))
    assert origin.wait_for(1)[0].body.count(b"[") == 255


def test_stalled_clients_hold_up_no_one(daemon, origin):
    origin.script(Reply(200, bytes(STORED_RESPONSE)))
    large = daemon.wait(daemon.send(origin.url))["id"]
    before = usage_of(daemon.pid).peak_memory
    upload = f"POST /v1/send/{origin.url} HTTP/1.1\r\nHost: n\r\nNetqueue-Lane: till\r\nContent-Length: 900000\r\n\r\n"
    reads = [f"GET {path} HTTP/1.1\r\nHost: n\r\n\r\n" for path in (f"/v1/jobs/{large}/response", "/v1/events")]
    with ExitStack() as clients:
        for start in [upload[:30], upload + "x", upload + "x" * 300_000, *reads] * 12:
            clients.enter_context(connect(daemon.socket)).sendall(start.encode())
        for body in (b"small", bytes(300_000)):
            assert daemon.wait(daemon.send(origin.url, body, lane="till"))["state"] == "delivered"
        assert usage_of(daemon.pid).peak_memory - before < 48
    assert len(origin.requests) == 3


def test_servers_that_stall_in_mid_response_hold_up_no_one(daemon, origin, new_origin):
    stalled = [new_origin() for _ in range(12)]
    for server in stalled:
        server.answer(Reply(raw=CHUNKED + b"\r\n" + chunk(bytes(300_000))))
        for _ in range(3):
            daemon.send(server.url)
    eventually(lambda: all(server.requests for server in stalled))
    origin.answer(Reply(200, bytes(300_000)))
    assert daemon.wait(daemon.send(origin.url, bytes(300_000)))["state"] == "delivered"
    assert daemon.status()["jobs"]["running"] >= len(stalled)
