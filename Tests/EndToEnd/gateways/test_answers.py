"""What a gateway makes of answers that are not the server's own, and of a link that gives none."""

import subprocess
import threading

import pytest

from harness import HANG, Reply, eventually
from harness.client import connect

MAINTENANCE = '[[upstream.shop.answer]]\nbody = "maintenance"\nmeans = "offline"\n'


def writes(origin):
    return [request for request in origin.requests if request.method != "GET"]


@pytest.mark.parametrize("status", [502, 503, 504, 522])
def test_a_kept_copy_stands_in_for_a_front_ends_error(gateway, origin, status):
    gateway.start(offline_paths=["/products"])
    origin.answer(Reply(200, "tea", {"Cache-Control": "no-store"}))
    gateway.get("/products")
    origin.answer(Reply(status, "bad gateway", {"Cache-Control": "max-age=60"}))
    assert [gateway.get("/products").text for _ in range(2)] == ["tea", "tea"]
    assert gateway.daemon.run("fetch", "shop:/products").stdout == "tea"
    assert gateway.get("/products/new").status == status
    origin.answer(500)
    assert gateway.get("/products").status == 500


@pytest.mark.parametrize("status", [200, 503])
@pytest.mark.parametrize("settings", [{}, {"queue_after": "20s"}])
def test_a_maintenance_page_is_an_outage(gateway, origin, status, settings):
    gateway.start(MAINTENANCE, never_queue=["/login"], **settings)
    origin.answer(Reply(200, "tea"))
    gateway.get("/products")
    origin.answer(Reply(status, "down for maintenance", {"Cache-Control": "max-age=60"}))
    job_id = gateway.queue("/sales", "sale")
    assert gateway.get("/products").text == "tea"
    # With nothing to stand in, an error page is the best answer. One that looks like a success is never passed on.
    assert [gateway.get("/new").status, gateway.call("POST", "/login").status] == [503 if status == 503 else 504] * 2
    origin.answer(Reply(201, "made"))
    job = gateway.daemon.wait(job_id)
    assert (job["state"], job["attempts"], gateway.get("/new").text) == ("delivered", 1, "made")
    assert len({request.key for request in origin.requests if request.body == b"sale"}) == 1


def test_a_login_page_is_passed_on_and_never_stored(gateway, origin):
    gateway.start('[[upstream.shop.answer]]\nbody = "Sign in"\nmeans = "login"\n', offline_paths=["/"])
    origin.script(Reply(200, "tea"), Reply(200, "Sign in"))
    assert [gateway.get("/products").text for _ in range(2)] == ["tea", "Sign in"]
    origin.stop()
    assert gateway.get("/products").text == "tea"


@pytest.mark.parametrize("settings", [{}, {"queue_after": "20s"}])
def test_a_pause_rule_queues_the_writes_that_follow(gateway, origin, settings):
    gateway.start('[[upstream.shop.answer]]\nstatus = 410\nmeans = "pause"\n', **settings)
    origin.answer(410)
    assert [gateway.call("POST", "/hook").status for _ in range(2)] == [410, 202]
    assert len(origin.requests) == 1


@pytest.mark.parametrize("settings", [{}, {"queue_after": "20s"}])
def test_a_redirect_after_a_write_is_passed_on_unless_a_portal_made_it(gateway, origin, settings):
    gateway.start(**settings)
    away = Reply(303, headers={"Location": "http://127.0.0.1:1/pay"})
    origin.answer(lambda request: 200 if request.method == "GET" else away)
    response = gateway.call("POST", "/sales", "1")
    assert (response.status, response.headers["Location"]) == (303, "http://127.0.0.1:1/pay")
    origin.answer(away)
    job_id = gateway.queue("/sales", "2")
    origin.wait_for(len(origin.requests) + 3)
    assert [request.body for request in writes(origin)] == [b"1", b"2"]
    origin.answer(200)
    assert gateway.daemon.wait(job_id)["state"] == "delivered"


def test_a_rule_on_the_body_holds_back_no_event_stream(gateway, origin):
    gateway.start(MAINTENANCE)
    origin.answer(Reply(raw=b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: first\n\n"))
    with connect(gateway.address) as connection, connection.makefile("rb") as stream:
        connection.sendall(b"GET /feed HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert any(line == b"data: first\n" for line in stream)


def silence(daemon):
    return [found for found in daemon.status()["problems"] if found["kind"] == "silent"]


@pytest.mark.parametrize("method", ["POST", "GET"])
def test_a_silent_link_is_reported_and_then_writes_are_queued_untried(gateway, origin, method):
    daemon = gateway.start(connect_timeout="3s").daemon
    origin.answer(HANG)
    assert subprocess.run(["curl", "-s", "-m", "2", "-X", method, gateway.url], check=False).returncode == 28
    (problem,) = eventually(lambda: silence(daemon))
    assert "does not answer" in problem["cause"] and "queue_after" in problem["cure"]
    eventually(lambda: "does not answer" in daemon.log)
    ids = [gateway.queue("/sales", headers={"Netqueue-Lane": lane}) for lane in "ab"]
    assert [job["id"] for job in daemon.jobs()] == ids

    origin.answer(201)
    origin.stop()
    origin.start()
    eventually(lambda: not silence(daemon))
    assert [daemon.wait(job_id)["state"] for job_id in ids] == ["delivered"] * 2
    assert gateway.call("POST", "/sales").status == 201


def test_one_slow_path_is_no_silent_link(gateway, origin):
    gateway.start(timeout="3s")
    never = threading.Event()
    origin.answer(lambda request: Reply(hold=never) if request.path == "/report" else 201)
    assert gateway.call("POST", "/report").status == 504
    assert gateway.call("POST", "/sales").status == 201
    assert gateway.daemon.status()["problems"] == []


def test_a_write_that_met_a_portal_is_not_its_probe_after_a_restart(gateway, origin):
    daemon = gateway.start().daemon
    origin.answer(Reply(303, headers={"Location": "http://127.0.0.1:1/sign-in"}))
    job_id = gateway.queue("/sales", headers={"Netqueue-At-Most-Once": "true"})
    daemon.kill()
    daemon.start()
    origin.wait_for(len(origin.requests) + 3)
    assert len(writes(origin)) == 1
    origin.answer(200)
    assert daemon.wait(job_id)["state"] == "delivered"


def test_a_read_that_got_its_copy_after_waiting_finds_the_silence(gateway, origin):
    gateway.start()
    origin.script(Reply(200, "tea"))
    origin.answer(HANG)
    assert [gateway.get("/products").text for _ in range(2)] == ["tea", "tea"]
    gateway.queue("/sales")
    assert silence(gateway.daemon)


def test_a_rule_on_the_body_lets_a_slow_stream_through(gateway, origin):
    has_read = threading.Event()

    def lines(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: application/x-ndjson\r\n\r\n")
        while not has_read.wait(0.2):
            request.peer.sendall(b"{}\n")
        return HANG

    gateway.start(MAINTENANCE, timeout="1h")
    origin.answer(lines)
    with connect(gateway.address) as connection, connection.makefile("rb") as stream:
        connection.sendall(b"GET /feed HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert any(line == b"{}\n" for line in stream)
    has_read.set()
