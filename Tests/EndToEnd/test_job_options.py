"""The job options, and a destination's limits."""

import json
import time
from datetime import UTC, datetime

import pytest

from harness import Reply, eventually, stays

JSON = {"Content-Type": "application/json"}
pytestmark = pytest.mark.parametrize("backend", ["sqlite", "file", "transient"])


def ending(job: dict) -> tuple[str, str | None]:
    return job["state"], job["reason"]


def test_a_strict_failure_blocks_its_lane_until_it_is_dealt_with(daemon, origin):
    for verb, arrivals in {"retry": ["/a", "/a", "/b"], "cancel": ["/a", "/b"], "remove": ["/a", "/b"]}.items():
        origin.requests.clear()
        origin.script(400)
        first = daemon.wait(daemon.send(origin.url + "/a", lane=verb, strict=True))["id"]
        second = daemon.send(origin.url + "/b", lane=verb)
        assert "behind" in daemon.job(second)["note"]
        daemon.run(verb, first)
        daemon.wait(second)
        assert origin.targets == arrivals


def test_a_job_takes_values_from_the_one_it_follows_and_shares_its_fate(daemon, origin):
    origin.script(400, Reply(201, '{"id": 1337, "name": "a/b \\"c\\""}'))
    daemon.run("pause")
    parent = daemon.send(origin.url)
    body = '{"id": {{after/id}}, "name": "{{after/name}}"}'
    child = daemon.send(origin.url + "/{{after/id}}?n={{after/name}}", body, "PUT", JSON, after=parent)
    lacking = daemon.send(origin.url + "/{{after/none}}", after=parent)
    daemon.run("resume")
    assert ending(daemon.wait(child)) == ("failed", "dependency")
    daemon.run("retry", parent)
    assert ending(daemon.wait(child)) == ("delivered", None)
    assert ending(daemon.wait(lacking)) == ("failed", "dependency")
    assert origin.targets == ["/", "/", "/1337?n=a%2Fb%20%22c%22"]
    assert origin.requests[2].json() == {"id": 1337, "name": 'a/b "c"'}


def test_of_many_offline_updates_only_the_last_is_sent(daemon, origin):
    origin.stop()
    ids = [daemon.send(origin.url, str(number), replace="price") for number in range(100)]
    # One that was being tried when it was replaced is cancelled only when that attempt ends.
    daemon.wait_for_counts(cancelled=99)
    origin.start()
    daemon.wait_for_counts(delivered=1, cancelled=99)
    assert origin.bodies == [b"99"]
    assert ending(daemon.job(ids[0])) == ("cancelled", "replaced")


def test_a_running_job_that_is_replaced_is_not_retried(daemon, origin):
    release = origin.hold(503)
    older = daemon.send(origin.url, "old", replace="price")
    origin.wait_for(1)
    origin.answer(200)
    newer = daemon.send(origin.url, "new", replace="price")
    stays(lambda: len(origin.requests) == 1, "one at a time", seconds=0.2)
    release.set()
    assert [ending(daemon.wait(job)) for job in (older, newer)] == [("cancelled", "replaced"), ("delivered", None)]
    assert origin.bodies == [b"old", b"new"]


def test_delay_and_at_hold_through_a_flush_and_expiry_ends_a_wait(daemon, origin, new_origin):
    down = new_origin()
    down.stop()
    start = time.monotonic()
    daemon.send(origin.url, delay="700ms")
    daemon.send(origin.url, at=datetime.fromtimestamp(time.time() + 0.71, UTC).isoformat())
    stale = daemon.send(down.url, expire="300ms")
    daemon.call("POST", "/v1/flush")
    assert min(request.at for request in origin.wait_for(2)) >= start + 0.7
    assert (*ending(daemon.wait(stale)), daemon.job(stale)["attempts"]) == ("failed", "expired", 0)


def test_priority_orders_a_destination_but_never_a_lane(new_daemon, origin):
    daemon = new_daemon().configure(delivery={"concurrency": 1}).start()
    daemon.run("pause")
    for name, priority in [("low", -1), ("plain", 0), ("high", 5)]:
        daemon.send(f"{origin.url}/{name}", priority=priority)
    daemon.send(origin.url + "/front", lane="l", priority=-2)
    daemon.send(origin.url + "/back", lane="l", priority=9)
    daemon.run("resume")
    origin.wait_for(5)
    assert origin.targets == ["/high", "/plain", "/low", "/front", "/back"]


def test_public_only_refuses_loopback_and_upstream_names(new_daemon, origin):
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"').start()
    assert daemon.submit("shop:/", public_only=True).status == 400
    for url in (origin.url, f"http://localhost:{origin.port}"):
        assert ending(daemon.wait(daemon.send(url, public_only=True))) == ("failed", "rejected")
    assert origin.connection_count == 0


def test_rate_allows_a_burst_of_one_second(new_daemon, origin):
    daemon = new_daemon().configure(delivery={"rate": "20/s"}).start()
    start = time.monotonic()
    daemon.call("POST", "/v1/import", (json.dumps({"url": origin.url}) + "\n") * 40)
    times = sorted(request.at - start for request in origin.wait_for(40))
    assert all(count <= 20 + 20 * elapsed for count, elapsed in enumerate(times, 1))


def test_groups_have_their_own_backlog_keys_and_throttling(new_daemon, origin):
    daemon = new_daemon().configure(delivery={"max_backlog": "15KB"}).start()
    origin.script(Reply(429, headers={"Retry-After": "3600"}))
    daemon.send(origin.url, "a" * 10_000, group="a", key="k")
    daemon.wait_for_destination(origin.url, "throttled")
    refusal = daemon.submit(origin.url, "a" * 10_000, group="a")
    assert (refusal.status, "max_backlog" in refusal.text) == (507, True)
    assert ending(daemon.wait(daemon.send(origin.url, "b" * 10_000, group="b", key="k"))) == ("delivered", None)
    assert [(row["group"], row["state"]) for row in daemon.status()["destinations"]] == [("a", "throttled")]


def test_retry_takes_a_new_url_header_and_credential(daemon, origin, new_origin):
    origin.answer(403)
    other = new_origin()
    job = daemon.wait(daemon.send(origin.url + "/old", "body", headers={"X-A": "1", "X-B": "1"}))
    daemon.run("credential", "set", "till", "--origin", other.url, "--bearer", stdin="token")
    daemon.run("retry", job["id"], "--url", other.url + "/new", "-H", "X-A: 2", "--credential", "till")
    (request,) = eventually(lambda: other.requests)
    assert (request.target, request.body, request.key) == ("/new", b"body", job["key"])
    assert [request.header(name) for name in ("X-A", "X-B", "Authorization")] == ["2", "1", "Bearer token"]


def test_many_jobs_take_different_values_from_one_large_response(daemon, origin):
    lines = ",".join(f'{{"sku":{number},"name":"{"x" * 40}"}}' for number in range(2000))
    origin.script(Reply(200, f'{{"lines":[{lines}]}}'))
    order = daemon.send(f"{origin.url}/order")
    numbers = [0, 777, 1999, 2000]
    jobs = [daemon.send(origin.url + "/{{after/lines/" + str(number) + "/sku}}", after=order) for number in numbers]
    assert [daemon.wait(job)["state"] for job in jobs] == ["delivered"] * 3 + ["failed"]
    assert sorted(origin.targets) == ["/0", "/1999", "/777", "/order"]
