"""Bodies pass through a gateway as they come, in bounded memory."""

import gzip
import http.client
import os
import re
import socket
import threading
from pathlib import Path

import pytest

from harness import Reply, free_port, stays
from harness.client import connect

GIB = 1 << 30


def peak_memory(daemon):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())[1]) << 10


def begin(gateway, target):
    connection = http.client.HTTPConnection("127.0.0.1", gateway.address, timeout=60)
    connection.request("GET", target)
    return connection.getresponse()


def test_events_pass_as_they_come(gateway, origin):
    gateway.start()
    origin.answer(Reply(raw=b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 0\n"))
    with begin(gateway, "/events") as response:
        for number in range(3):
            assert response.readline() == b"data: %d\n" % number
            origin.requests[0].peer.sendall(b"data: %d\n" % (number + 1))


def test_an_upload_passes_before_it_has_ended(gateway):
    port = free_port()
    gateway.start(url=f"http://127.0.0.1:{port}")
    with socket.create_server(("127.0.0.1", port)) as server, connect(gateway.address) as caller:
        caller.sendall(b"PUT /a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\nfirst bytes\n")
        with server.accept()[0] as peer, peer.makefile("rb") as stream:
            assert b"first bytes\n" in iter(stream.readline, b"")


def test_a_chunked_upload_arrives_with_its_length(gateway, origin):
    gateway.start()
    assert gateway.call("POST", "/a", "2\r\nab\r\n1\r\nc\r\n0\r\n\r\n", {"Transfer-Encoding": "chunked"}).status == 200
    assert (origin.bodies, origin.requests[0].header("Content-Length")) == ([b"abc"], "3")


def test_content_codings_are_left_alone(gateway, origin):
    gateway.start()
    packed = gzip.compress(os.urandom(2_000_000))
    origin.answer(Reply(200, packed, {"Content-Encoding": "gzip", "Cache-Control": "max-age=600"}))
    for _ in range(2):
        response = gateway.get("/a")
        assert response.body == packed and response.headers["Content-Encoding"] == "gzip"
    (request,) = origin.requests
    assert request.header("Accept-Encoding") is None


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, bytes(2_000_000), {"Cache-Control": "max-age=600"}, cut=1_500_000),
        Reply(raw=b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n", close=True),
    ],
    ids=["length", "chunked"],
)
def test_a_body_cut_short_is_neither_whole_nor_cached(gateway, origin, reply):
    gateway.start()
    origin.answer(reply)
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        gateway.get("/a")
    origin.stop()
    assert gateway.get("/a").status == 504


def test_a_gibibyte_goes_to_a_slow_reader_in_bounded_memory(gateway, origin):
    gateway.start()
    has_sent_all = threading.Event()

    def pour(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nCache-Control: max-age=600\r\nContent-Length: %d\r\n\r\n" % GIB)
        block = bytes(1 << 20)
        for _ in range(GIB >> 20):
            request.peer.sendall(block)
        has_sent_all.set()
        return Reply(raw=b"")

    origin.answer(pour)
    with begin(gateway, "/big") as response:
        received = len(response.read(1 << 20))
        stays(lambda: not has_sent_all.is_set(), "back-pressure", seconds=1)
        while block := response.read(1 << 20):
            received += len(block)
    assert received == GIB
    assert peak_memory(gateway.daemon) < 64 << 20


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_a_large_copy_is_stored_and_served_in_bounded_memory(gateway, origin):
    gateway.start()
    body = os.urandom(1 << 20) * 100
    origin.answer(Reply(200, body))
    assert gateway.get("/big").body == body
    origin.stop()
    assert gateway.get("/big").body == body
    assert peak_memory(gateway.daemon) < 64 << 20
