"""What each kind of answer does to a job and to its destination."""

import time
from datetime import datetime
from email.utils import formatdate

import pytest

from harness import DROP, HANG, Reply, eventually, stays


def ending(job):
    return job["state"], job["reason"], job["attempts"]


def redirect(status, location):
    return Reply(status, headers={"Location": location})


def test_each_status_has_its_outcome(daemon, origin):
    expected = {
        **dict.fromkeys([200, 201, 202, 204, 299], ("delivered", None, 1)),
        **dict.fromkeys([408, 425, 429, 500, 502, 503, 504, 599], ("failed", "exhausted", 2)),
        **dict.fromkeys([300, 304, 307, 400, 401, 403, 404, 409, 410, 422, 501, 505], ("failed", "rejected", 1)),
    }
    origin.answer(lambda request: int(request.body))
    ids = {status: daemon.send(origin.url, str(status), group=status, max_attempts=2) for status in expected}
    jobs = {status: daemon.wait(job_id) for status, job_id in ids.items()}
    assert {status: ending(job) for status, job in jobs.items()} == expected
    assert all(job["response"]["status"] == status for status, job in jobs.items())


@pytest.mark.parametrize(
    "answer",
    [DROP, HANG, Reply(body="whole", cut=2), Reply(raw=b"not http\r\n", close=True)],
    ids=["dropped", "silent", "cut", "garbage"],
)
def test_incomplete_response_is_retried_until_exhausted(new_daemon, origin, answer):
    daemon = new_daemon().configure(delivery={"timeout": "300ms", "max_attempts": 2}).start()
    origin.answer(answer)
    job = daemon.wait(daemon.send(origin.url))
    assert ending(job) == ("failed", "exhausted", 2)
    assert job["history"][-1]["error"]
    assert len(origin.wait_for(2)) == 2


def test_retry_on_and_success_on_come_first(new_daemon, origin):
    daemon = new_daemon().configure(delivery={"retry_on": [404]}).start()
    origin.script(404, 404, 200, 503, 202, 200)
    assert ending(daemon.wait(daemon.send(origin.url))) == ("delivered", None, 3)
    assert ending(daemon.wait(daemon.send(origin.url, success_on=503))) == ("delivered", None, 1)
    assert ending(daemon.wait(daemon.send(origin.url, retry_on=202))) == ("delivered", None, 2)


@pytest.mark.parametrize("status", [301, 302, 303])
def test_post_redirected_to_a_page_is_not_delivered(daemon, origin, status):
    origin.script(redirect(status, "/login"))
    assert ending(daemon.wait(daemon.send(f"{origin.url}/sales", "sale"))) == ("failed", "rejected", 1)
    assert origin.targets == ["/sales"]


@pytest.mark.parametrize(("status", "method", "body"), [(307, "POST", b"a"), (308, "PUT", b"b"), (302, "GET", b"")])
def test_redirect_that_keeps_the_request_is_followed(daemon, origin, status, method, body):
    origin.script(redirect(status, "/new"))
    job = daemon.wait(daemon.send(f"{origin.url}/old", body * 200_000, method))
    last = origin.requests[-1]
    assert ending(job) == ("delivered", None, 1)
    assert (last.target, last.method, last.key, last.body) == ("/new", method, job["key"], body * 200_000)


def test_redirect_loop_ends(daemon, origin):
    origin.answer(redirect(307, "/"))
    assert daemon.wait(daemon.send(origin.url))["reason"] == "rejected"
    assert len(origin.requests) == 11


def test_allowed_redirect_to_another_origin_carries_no_secret(new_daemon, origin, new_origin):
    other = new_origin()
    daemon = new_daemon().configure(delivery={"redirect_origins": [other.url]}).start()
    origin.answer(redirect(307, other.url))
    headers = {"Authorization": "Bearer a", "Cookie": "b=c", "X-API-Key": "d", "Content-Type": "text/plain"}
    assert daemon.wait(daemon.send(origin.url, "sale", headers=headers))["state"] == "delivered"
    names = {name for name, _ in other.requests[0].headers}
    assert names == {"Host", "Content-Type", "Content-Length", "Idempotency-Key"}


@pytest.mark.parametrize("status", [511, 302, 307])
def test_captive_portal_makes_jobs_wait(daemon, origin, new_origin, status):
    portal = new_origin()
    origin.answer(redirect(status, portal.url))
    job_id = daemon.send(origin.url, "sale", max_attempts=1)
    daemon.wait_for_destination(origin.url, "portal")
    origin.wait_for(3)
    assert all(problem["cause"] and problem["cure"] for problem in eventually(lambda: daemon.status()["problems"]))
    origin.answer(200)
    assert daemon.wait(job_id)["state"] == "delivered"
    assert portal.requests == []


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("form", ["seconds", "date"])
def test_retry_after_is_never_cut_short(daemon, origin, status, form):
    now = int(time.time())
    wait = "1" if form == "seconds" else formatdate(now + 1, usegmt=True)
    origin.script(Reply(status, headers={"Retry-After": wait, "Date": formatdate(now, usegmt=True)}))
    job_id = daemon.send(origin.url)
    origin.wait_for(1)
    daemon.call("POST", "/v1/flush")
    assert daemon.wait(job_id)["state"] == "delivered"
    assert origin.requests[1].at - origin.requests[0].at >= 1


def test_junk_retry_after_falls_back_to_backoff(daemon, origin):
    origin.script(Reply(429, headers={"Retry-After": "when pigs fly"}))
    assert ending(daemon.wait(daemon.send(origin.url))) == ("delivered", None, 2)


def test_huge_retry_after_is_capped_and_holds_only_its_destination(daemon, origin, new_origin):
    origin.script(Reply(429, headers={"Retry-After": str(10**30)}))
    job_id = daemon.send(origin.url)
    daemon.wait_for_destination(origin.url, "throttled")
    due = eventually(lambda: daemon.job(job_id)["next_attempt_at"])
    assert 86_000 < datetime.fromisoformat(due).timestamp() - time.time() <= 86_401
    daemon.send(origin.url)
    assert daemon.wait(daemon.send(new_origin().url))["state"] == "delivered"
    assert daemon.wait(daemon.send(origin.url, group="another tenant"))["state"] == "delivered"
    assert len(origin.requests) == 2


def test_retry_after_outlives_a_restart(daemon, origin):
    origin.script(Reply(429, headers={"Retry-After": "3600"}))
    job_id = daemon.send(origin.url)
    eventually(lambda: daemon.job(job_id)["history"])
    daemon.stop()
    daemon.start().run("flush")
    stays(lambda: len(origin.requests) == 1, "the wait")


def test_destination_that_fails_many_jobs_is_failing_until_it_answers(daemon, origin):
    origin.answer(500)
    for _ in range(10):
        daemon.send(origin.url)
    daemon.wait_for_destination(origin.url, "failing")
    origin.answer(200)
    daemon.wait_for_counts(delivered=10)


def test_oversized_response_is_cut_and_still_a_delivery(daemon, origin):
    origin.answer(Reply(body=bytes(17 << 20)))
    job_id = daemon.send(origin.url)
    assert ending(daemon.wait(job_id)) == ("delivered", None, 1)
    response = daemon.call("GET", f"/v1/jobs/{job_id}/response")
    assert (len(response.body), response.headers["Netqueue-Truncated"]) == (16 << 20, "true")


def test_public_only_job_never_reaches_loopback(daemon, origin):
    job = daemon.wait(daemon.send(f"http://localhost:{origin.port}/", public_only=True))
    assert (job["state"], job["reason"]) == ("failed", "rejected")
    assert origin.connection_count == 0
