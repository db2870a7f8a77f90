"""The limits of the daemon's HTTP server, and how it bears clients that misbehave."""

import os
import resource
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import eventually, free_port, stays
from harness.client import connect

STATUS = b"GET /v1/status HTTP/1.1\r\nHost: netqueue\r\n\r\n"


def assert_refused(daemon, response, status, limit):
    assert (response.status, response.headers["Content-Type"]) == (status, "application/problem+json")
    assert limit in response.json()["detail"]
    assert daemon.jobs() == []


def open_descriptors(daemon):
    return len(list(Path(f"/proc/{daemon.pid}/fd").iterdir()))


def processor_ticks(daemon):
    fields = Path(f"/proc/{daemon.pid}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


def test_a_target_may_have_exactly_8_kib(daemon, origin):
    longest = f"{origin.url}/".ljust(8192, "x")
    assert_refused(daemon, daemon.submit(longest + "x"), 414, "8 KiB")
    assert daemon.wait(daemon.send(longest))["state"] == "delivered"


def test_headers_past_32_kib_are_refused(daemon, origin):
    assert_refused(daemon, daemon.submit(origin.url, headers=[("X-Big", "x" * (32 << 10))]), 431, "32 KiB")


def test_a_body_past_4_gib_is_refused_before_it_is_sent(daemon, origin):
    response = daemon.submit(origin.url, headers=[("Content-Length", str((4 << 30) + 1))])
    assert_refused(daemon, response, 413, "4 GiB")


@pytest.mark.parametrize("rival", [("Content-Length", "4"), ("Transfer-Encoding", "chunked")])
def test_conflicting_framing_is_refused(daemon, origin, rival):
    response = daemon.submit(origin.url, b"0\r\n\r\n", headers=[("Content-Length", "5"), rival])
    if rival[0] == "Content-Length" and response.text.startswith("<html>"):
        # libmicrohttpd 1.0.10 refuses two lengths itself, with a page of its own.
        assert (response.status, "Content-Length" in response.text, daemon.jobs()) == (400, True, [])
    else:
        assert_refused(daemon, response, 400, "Content-Length")


def test_1024_stalled_clients_fill_the_socket_and_leave_nothing_behind(new_daemon):
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    daemon = new_daemon().start(wrapper=["prlimit", "--nofile=1024:"])
    at_rest = open_descriptors(daemon)
    with ExitStack() as clients:
        for _ in range(1023):
            clients.enter_context(connect(daemon.socket)).sendall(STATUS[:20])
        last = clients.enter_context(connect(daemon.socket))
        last.sendall(STATUS)
        assert last.recv(12) == b"HTTP/1.1 200"
        refusal = daemon.call("GET", "/v1/status")
        assert refusal.status == 503
        assert "1024" in refusal.json()["detail"]
    eventually(lambda: open_descriptors(daemon) <= at_rest, "the connections' end")
    assert daemon.jobs() == []


def test_without_descriptors_clients_wait_and_nothing_spins(new_daemon):
    daemon = new_daemon().start()
    # Lowered after the start, so that the daemon keeps no reserve and really runs out.
    resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (64, 64))
    with ExitStack() as clients:
        crowd = [clients.enter_context(connect(daemon.socket)) for _ in range(80)]
        eventually(lambda: "Too many open files" in daemon.log, "a warning")
        crowd[-1].sendall(STATUS)
        allowance = processor_ticks(daemon) + os.sysconf("SC_CLK_TCK") // 5
        stays(lambda: processor_ticks(daemon) < allowance, "an idle processor", seconds=1)
        assert daemon.log.count("Too many open files") == 1
        for client in crowd[:-1]:
            client.close()
        assert crowd[-1].recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize("front", ["socket", "gateway"])
def test_idle_clients_leave_descriptors_for_deliveries_and_new_clients(new_daemon, origin, front):
    port = free_port()
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\nlisten = "127.0.0.1:{port}"\n')
    daemon.start(wrapper=["prlimit", "--nofile=256:256"])
    with ExitStack() as clients:
        crowd = [clients.enter_context(connect(daemon.socket if front == "socket" else port)) for _ in range(300)]
        assert crowd[0].recv(1) == b""
        # A large body needs a file as well as a connection.
        assert daemon.wait(daemon.send("shop:/sales", b"x" * 100_000))["state"] == "delivered"
        assert open_descriptors(daemon) < 200
    assert "Too many open files" not in daemon.log
