"""`queue_after`: a write is on disk before it is sent, and its caller still gets a timely answer."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DROP, HANG, Reply, stays
from harness.client import connect


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_any_timely_answer_reaches_the_caller_and_ends_the_job(gateway, origin):
    daemon = gateway.start(queue_after="20s", identity="till").daemon
    statuses = [201, 303, 400, 401, 429, 500, 500, 503, 503, 200]
    headers = {"Location": f"{origin.url}/next", "Set-Cookie": "s=1", "Retry-After": "60"}
    origin.answer(lambda request: Reply(int(request.body), "said the server", headers))
    for status in statuses:
        response = gateway.call("POST", "/sales", str(status), {"Authorization": "token"})
        assert (response.status, response.text, response.headers["Set-Cookie"]) == (status, "said the server", "s=1")
        assert response.headers["Location"].endswith("/next") and origin.url not in response.headers["Location"]
    daemon.kill()
    jobs = daemon.start().jobs()
    assert [(job["state"], job["response"]["status"]) for job in jobs] == [("delivered", s) for s in statuses]
    assert daemon.status()["problems"] == []
    stays(lambda: [request.key for request in origin.requests] == [job["key"] for job in jobs])


def test_the_write_is_on_disk_before_the_server_sees_it(gateway, origin):
    daemon = gateway.start(queue_after="20s").daemon
    origin.script(HANG)
    with connect(gateway.address) as connection:
        connection.sendall(b"POST /sales HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4\r\n\r\nsale")
        origin.wait_for(1)
        daemon.kill()
    daemon.start()
    first, second = origin.wait_for(2)
    assert (second.key, second.body) == (first.key, b"sale")


@pytest.mark.parametrize(("status", "expected"), [(201, "delivered"), (400, "failed")])
def test_a_late_answer_is_left_to_the_queue(gateway, origin, status, expected):
    daemon = gateway.start(queue_after="300ms").daemon
    release = origin.hold(status)
    ids = [gateway.queue("/sales", body) for body in "123"]
    release.set()
    assert [daemon.wait(job_id)["state"] for job_id in ids] == [expected] * 3
    assert origin.bodies == [b"1", b"2", b"3"]


def test_a_silent_link_loses_no_write_whose_caller_gives_up(gateway, origin):
    daemon = gateway.start(queue_after="20s").daemon
    release = origin.hold(500)
    for body in "123":
        assert subprocess.run(["curl", "-s", "-m", "1", "-d", body, gateway.url], check=False).returncode == 28
    origin.answer(200)
    release.set()
    daemon.wait_for_counts(delivered=3)
    assert origin.bodies == [b"1", b"1", b"2", b"3"] and origin.requests[0].key == origin.requests[1].key


def test_nobody_waits_for_a_server_that_is_known_to_be_away(gateway, origin):
    gateway.start(queue_after="1h", never_queue=["/login"])
    origin.stop()
    ids = [gateway.queue("/sales") for _ in range(3)]
    assert gateway.call("POST", "/login").status == 504
    origin.start()
    gateway.daemon.wait(ids[-1])
    assert gateway.call("POST", "/login").status == 200
    assert [job["id"] for job in gateway.daemon.jobs()] == ids


@pytest.mark.parametrize("broken", [DROP, Reply(200, "half of it", cut=4)])
def test_a_broken_answer_is_tried_again_while_the_caller_waits(gateway, origin, broken):
    gateway.start(queue_after="20s")
    origin.script(broken, Reply(201, "whole"))
    assert gateway.call("POST", "/sales").text == "whole"
    assert origin.requests[0].key == origin.requests[1].key


def test_callers_at_once_each_get_their_own_answer(gateway, origin):
    gateway.start(queue_after="25s")
    origin.answer(lambda request: Reply(200, request.body))
    bodies = [str(number) for number in range(20)]
    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(lambda body: gateway.call("POST", "/sales", body).text, bodies)) == bodies


def test_a_repeated_key_is_sent_again_after_an_error_and_answered_from_the_store_after_a_success(gateway, origin):
    gateway.start(queue_after="20s")
    origin.script(Reply(503, "later"), Reply(201, "made"))
    answers = [gateway.call("POST", "/sales", "sale", {"Idempotency-Key": "k"}) for _ in range(3)]
    assert [(answer.status, answer.text) for answer in answers] == [(503, "later"), (201, "made"), (201, "made")]
    assert [request.key for request in origin.requests] == ["k", "k"]


def test_a_large_answer_arrives_whole(gateway, origin):
    gateway.start(queue_after="20s")
    report = os.urandom(20_000_000)
    origin.answer(Reply(200, report))
    assert gateway.call("POST", "/report", os.urandom(1_000_000)).body == report


def test_a_stream_that_the_caller_reads_is_not_cut_and_frees_the_lane(gateway, origin):
    def events(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for number in range(15):
            request.peer.sendall(b"data: %d\n\n" % number)
            time.sleep(0.3)
        return DROP

    gateway.start(queue_after="20s", timeout="2s")
    origin.script(events)
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(gateway.call, "POST", "/chat")
        origin.wait_for(1)
        assert gateway.call("POST", "/sales").status == 200
        assert stream.result().text.endswith("data: 14\n\n")


def test_zero_always_queues(gateway, origin):
    daemon = gateway.start(queue_after="0s").daemon
    origin.answer(400)
    assert daemon.wait(gateway.queue("/sales"))["reason"] == "rejected"


def test_one_caller_never_gets_anothers_answer_by_its_key(gateway, origin):
    gateway.start(queue_after="20s")
    origin.answer(lambda request: Reply(200, request.header("Authorization")))

    def post(name, key):
        return gateway.call("POST", "/sales", "sale", {"Idempotency-Key": key, "Authorization": name})

    assert [post(name, "1").text for name in ["ada", "bob"]] == ["ada", "bob"]
    origin.stop()
    assert [post(name, "2").status for name in ["ada", "bob", "ada"]] == [202, 409, 202]


def test_the_key_of_a_dead_letter_is_not_called_queued(gateway, origin):
    daemon = gateway.start(queue_after="200ms").daemon
    release = origin.hold(400)
    job_id = gateway.queue("/sales", "sale", {"Idempotency-Key": "k"})
    release.set()
    daemon.wait(job_id)
    again = gateway.call("POST", "/sales", "sale", {"Idempotency-Key": "k"})
    assert again.status == 409 and f"{job_id}, which is failed" in again.text


def test_a_job_does_not_follow_one_whose_caller_got_an_error(gateway, origin):
    daemon = gateway.start(queue_after="20s").daemon
    release = origin.hold(500)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(gateway.call, "POST", "/orders")
        origin.wait_for(1)
        parent = daemon.jobs()[0]["id"]
        early = daemon.send("shop:/paid", after=parent)
        release.set()
        assert answer.result().status == 500
    late = daemon.send("shop:/paid", after=parent)
    assert [daemon.wait(job_id)["reason"] for job_id in [early, late]] == ["dependency"] * 2
