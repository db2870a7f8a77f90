"""Answers that are not what they seem, or never end, and refusals that nobody would hear of."""

import socket
import time

import pytest

from harness import DROP, HANG, Reply, eventually, stays


def ending(job):
    return job["state"], job["reason"], job["attempts"]


def problems(daemon, kind):
    return [found for found in daemon.status()["problems"] if found["kind"] == kind]


def writes(origin):
    return [request for request in origin.requests if request.method != "GET"]


def trickle(start, pause=0.3):
    """A handler that sends `start`, and then one byte at a time until the other side hangs up."""

    def handler(request):
        request.peer.sendall(start)
        for _ in range(200):
            time.sleep(pause)
            request.peer.sendall(b"x")
        return DROP

    return handler


@pytest.mark.parametrize("at_most_once", [False, True])
@pytest.mark.parametrize("status", [302, 303, 307])
@pytest.mark.parametrize("root", [200, DROP, Reply(301, headers={"Location": "http://127.0.0.1:2/"})])
def test_a_servers_own_redirect_to_another_port_is_sent_once(daemon, origin, status, at_most_once, root):
    away = Reply(status, headers={"Location": "http://127.0.0.1:1/done"})
    origin.answer(lambda request: root if request.method == "GET" else away)
    job = daemon.wait(daemon.send(f"{origin.url}/sales", "sale", at_most_once=at_most_once))
    assert ending(job) == ("failed", "rejected", 1) and job["response"]["status"] == status
    assert len(writes(origin)) == 1


@pytest.mark.parametrize("at_most_once", [False, True])
@pytest.mark.parametrize("status", [302, 511])
def test_no_write_is_the_probe_of_a_portal_even_after_a_crash(daemon, origin, status, at_most_once):
    origin.answer(Reply(status, headers={"Location": "http://127.0.0.1:1/sign-in"}))
    first = daemon.send(f"{origin.url}/sales", "1", headers={"Authorization": "secret"}, at_most_once=at_most_once)
    eventually(lambda: daemon.job(first)["response"])
    second = daemon.send(f"{origin.url}/sales", "2", priority=5)
    daemon.run("flush")
    origin.wait_for(len(origin.requests) + 3)
    daemon.run("hold", second)
    eventually(lambda: daemon.job(second)["state"] == "held")
    daemon.kill()
    daemon.start()
    origin.wait_for(len(origin.requests) + 3)
    assert len(writes(origin)) == 1
    probes = [request for request in origin.requests if request.method == "GET"]
    assert {(r.target, r.header("Authorization"), r.header("User-Agent")[:9]) for r in probes} == {
        ("/", None, "netqueue/")
    }
    origin.answer(200)
    assert ending(daemon.wait(first)) == ("delivered", None, 1)


def test_a_server_that_only_looks_like_a_portal_gets_a_job_a_bounded_number_of_times(daemon, origin):
    origin.answer(lambda request: 200 if request.method == "GET" else 511)
    assert ending(daemon.wait(daemon.send(origin.url, max_attempts=3))) == ("failed", "exhausted", 3)
    assert len(writes(origin)) == 4


@pytest.mark.parametrize("status", [403, 413])
def test_a_refusal_with_retry_after_throttles(daemon, origin, status):
    origin.script(Reply(status, headers={"Retry-After": "2"}))
    first = daemon.send(origin.url, at_most_once=True)
    daemon.wait_for_destination(origin.url, "throttled")
    assert [ending(daemon.wait(job_id)) for job_id in [daemon.send(origin.url), first]] == [
        ("delivered", None, 1),
        ("delivered", None, 2),
    ]
    assert origin.requests[1].at - origin.requests[0].at >= 2
    origin.script(Reply(status, headers={"Retry-After": "never"}))
    assert daemon.wait(daemon.send(origin.url))["reason"] == "rejected"


@pytest.mark.parametrize(("status", "expected"), [(200, "delivered"), (400, "failed")])
@pytest.mark.parametrize("pause", [0.3, 5], ids=["trickles", "stalls"])
def test_a_response_that_never_ends_is_cut_and_its_status_decides(new_daemon, origin, status, expected, pause):
    daemon = new_daemon().configure(delivery={"timeout": "1s"}).start()
    origin.script(trickle(f"HTTP/1.1 {status} Slow\r\n\r\nstart".encode(), pause))
    slow, following = (daemon.send(origin.url, lane="till") for _ in range(2))
    assert daemon.wait(following)["state"] == "delivered"
    job = daemon.job(slow)
    assert (job["state"], job["attempts"], job["response"]["truncated"]) == (expected, 1, True)
    assert daemon.call("GET", f"/v1/jobs/{slow}/response").text.startswith("start")


def test_a_head_that_never_ends_is_no_answer(new_daemon, origin):
    daemon = new_daemon().configure(delivery={"timeout": "1s"}).start()
    origin.script(trickle(b"HTTP/1.1 200 OK\r\nX-Slow: "))
    assert ending(daemon.wait(daemon.send(origin.url, at_most_once=True))) == ("failed", "uncertain", 1)


def test_status_shows_an_attempt_that_runs_long(new_daemon, origin):
    def pour(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        while not seen:
            request.peer.sendall(bytes(4096))
            time.sleep(0.05)
        request.peer.shutdown(socket.SHUT_WR)
        return HANG

    seen = []
    daemon = new_daemon().configure(delivery={"timeout": "2s"}).start()
    origin.script(pour)
    job_id = daemon.send(origin.url)
    seen += eventually(lambda: problems(daemon, "slow"))
    assert job_id in seen[0]["cause"] and seen[0]["command"] == f"netqueue show {job_id}"
    assert daemon.wait(job_id)["response"]["truncated"] is False
    eventually(lambda: not daemon.status()["problems"])


@pytest.mark.parametrize("limit", ["max_backlog", "max_size"])
def test_refused_jobs_are_counted_in_status_logs_and_metrics(new_daemon, origin, limit):
    table = "delivery" if limit == "max_backlog" else "storage"
    daemon = new_daemon().configure(**{table: {limit: "200KB"}}).start()
    origin.stop()
    first = daemon.send(origin.url, bytes(150_000))
    assert [daemon.submit(origin.url, bytes(size)).status for size in [60_000, 100_000, 60_000]] == [507] * 3
    (full,) = problems(daemon, "full")
    assert full["jobs"] == 3 and limit in full["cause"] and "3 jobs" in full["cause"]
    assert first in daemon.run(*full["command"].split()[1:]).stdout
    metrics = daemon.call("GET", "/metrics").text
    assert "netqueue_jobs_refused_total 3" in metrics and 'netqueue_problems{kind="full"} 1' in metrics
    eventually(lambda: daemon.log.count(limit) == 1)
    origin.start()
    daemon.wait(first)
    stays(lambda: not problems(daemon, "full"), seconds=0.1)


def test_no_value_is_taken_from_a_response_that_was_cut(new_daemon, origin):
    daemon = new_daemon().configure(delivery={"timeout": "1s"}).start()
    origin.script(Reply(raw=b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\n13"))
    follower = daemon.wait(daemon.send(origin.url + "/{{after}}", after=daemon.send(origin.url)))
    assert (follower["reason"], len(origin.requests)) == ("dependency", 1) and "cut short" in follower["note"]


def test_http_version_keeps_an_upstream_to_http_1(new_daemon, nginx, origin, certificates):
    table = f'[upstream.old]\nurl = "{nginx.url}/old"\nhttp_version = "1.1"\n'
    daemon = new_daemon().configure(table, delivery={"ca_file": certificates.pem("ca")}).start()
    for target in [nginx.url, "old:/", nginx.url]:
        daemon.wait(daemon.send(target))
    assert [request.header("X-Protocol") for request in origin.requests] == ["HTTP/2.0", "HTTP/1.1", "HTTP/2.0"]


def test_a_head_that_is_too_large_costs_one_attempt_and_no_file(daemon, origin):
    origin.script(Reply(200, headers=[(f"X-{number}", "x" * 1000) for number in range(300)]))
    assert ending(daemon.wait(daemon.send(origin.url))) == ("failed", "exhausted", 1)
    origin.answer(Reply(200, headers={"X-Large": "x" * 72_000}))
    (daemon.folder / "prices").write_text("good")
    fetched = daemon.run("fetch", "-o", "prices", origin.url, check=False)
    assert fetched.returncode != 0 and "limit" in fetched.stderr
    assert (daemon.folder / "prices").read_text() == "good"
