"""The socket API's statuses and limits."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Reply, eventually, stays


def refusal(response, status):
    """The detail of a problem document that must have this status."""
    assert (response.status, response.headers["Content-Type"]) == (status, "application/problem+json"), response
    return response.json()["detail"]


def test_accepted_job_can_be_followed_to_its_response(daemon, origin):
    origin.answer(Reply(201, '{"id": 7}', {"Content-Type": "application/json"}))
    accepted = daemon.submit(f"{origin.url}/sales", "sale", lane="till")
    assert accepted.status == 202
    job = daemon.get(accepted.headers["Location"] + "?wait=30s")
    expected = {"id": accepted.json()["id"], "state": "delivered", "reason": None, "method": "POST", "lane": "till"}
    expected |= {"url": f"{origin.url}/sales", "key": origin.requests[0].key, "attempts": 1, "next_attempt_at": None}
    assert {name: job[name] for name in expected} == expected
    assert [(row["status"], row["error"]) for row in job["history"]] == [(201, None)]
    response = daemon.call("GET", f"/v1/jobs/{job['id']}/response")
    assert (response.text, response.headers["Content-Type"]) == ('{"id": 7}', "application/json")


def test_key_names_one_job_within_its_scope(daemon, origin, new_origin):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: daemon.submit(origin.url, "a", key="k"), range(8)))
    assert sorted(reply.status for reply in replies) == [200] * 7 + [202]
    (job_id,) = {reply.json()["id"] for reply in replies}
    daemon.wait(job_id)
    daemon.kill()
    assert daemon.start().submit(origin.url, "a", key="k").json() == {"id": job_id, "state": "delivered"}
    for other in [(origin.url, "b"), (f"{origin.url}/x", "a"), (origin.url, "a", "PUT")]:
        assert "key" in refusal(daemon.submit(*other, key="k"), 409).lower()
    assert len(origin.requests) == 1
    assert job_id not in (daemon.send(new_origin().url, "a", key="k"), daemon.send(origin.url, "a", key="k", group="g"))


def test_bad_input_is_named_and_nothing_is_stored(daemon, origin):
    cases = [
        (daemon.submit(f"ftp://127.0.0.1:{origin.port}/"), 400, "ftp"),
        (daemon.submit("nowhere:/sales"), 400, "nowhere"),
        (daemon.submit("http:///sales"), 400, "host"),
        (daemon.submit(origin.url, laen="till"), 400, "netqueue-laen"),
        (daemon.submit(origin.url, max_attempts="many"), 400, "many"),
        (daemon.submit(origin.url, delay="soon"), 400, "soon"),
        (daemon.submit(origin.url, credential="nobody"), 400, "nobody"),
        (daemon.submit(origin.url, key="k" * 256), 400, "255"),
        (daemon.submit(origin.url, lane="l" * 256), 400, "255"),
        (daemon.submit(f"{origin.url}/{'x' * 8200}"), 414, "8 kib"),
        (daemon.submit(origin.url, headers={"X-Big": "x" * 33_000}), 431, "32 kib"),
        (daemon.submit(origin.url, headers={"Content-Length": str((4 << 30) + 1)}), 413, "4 gib"),
        (daemon.call("GET", "/v1/jobs?state=lost"), 400, "lost"),
        (daemon.call("GET", "/v1/jobs/k3f9x2m7qa1d5"), 404, "k3f9x2m7qa1d5"),
        (daemon.call("GET", "/v1/nothing"), 404, ""),
    ]
    for response, status, word in cases:
        assert word in refusal(response, status).lower()
    assert daemon.jobs() == []


def test_input_at_the_limits_is_delivered(daemon, origin):
    target = "/" + "x" * (8191 - len(origin.url))
    job_id = daemon.send(origin.url + target, headers={"X-Big": "x" * 31_000}, key="k" * 255, lane="l" * 255)
    assert daemon.wait(job_id)["state"] == "delivered"
    assert origin.targets == [target]


def test_chunked_submission_goes_out_with_a_length(daemon, origin):
    daemon.wait(daemon.send(origin.url, "2\r\nab\r\n1\r\nc\r\n0\r\n\r\n", headers={"Transfer-Encoding": "chunked"}))
    (request,) = origin.requests
    assert (request.body, request.header("Content-Length"), request.header("Transfer-Encoding")) == (b"abc", "3", None)


def test_list_pages_through_what_matches(daemon, origin):
    origin.stop()
    ids = [daemon.send(origin.url, lane="ab"[number % 2]) for number in range(14)]
    seen, cursor = [], ""
    while cursor is not None:
        page = daemon.get(f"/v1/jobs?lane=a&limit=3&cursor={cursor}")
        assert len(page["jobs"]) <= 3
        seen, cursor = seen + [job["id"] for job in page["jobs"]], page["next"]
    assert seen == ids[::2]
    assert daemon.jobs("state=delivered") == []


def test_wait_returns_when_its_time_is_up(daemon, origin):
    job_id = daemon.send(origin.url, delay="1h")
    assert daemon.get(f"/v1/jobs/{job_id}?wait=50ms")["state"] == "waiting"


def test_held_job_keeps_its_lane_waiting(daemon, origin):
    daemon.call("POST", "/v1/pause")
    held, cancelled, removed, last = (daemon.send(f"{origin.url}/{number}", lane="a") for number in range(4))
    assert daemon.call("POST", f"/v1/jobs/{held}/hold").json()["state"] == "held"
    assert daemon.call("POST", f"/v1/jobs/{cancelled}/cancel").json()["reason"] == "operator"
    assert daemon.call("DELETE", f"/v1/jobs/{removed}").status == 204
    daemon.call("POST", "/v1/resume")
    stays(lambda: not origin.requests, "the lane's wait")
    daemon.call("POST", f"/v1/jobs/{held}/release")
    daemon.wait(last)
    assert origin.targets == ["/0", "/3"]
    refusal(daemon.call("GET", f"/v1/jobs/{removed}"), 404)
    refusal(daemon.call("POST", f"/v1/jobs/{last}/hold"), 409)


@pytest.mark.parametrize(("status", "state"), [(200, "delivered"), (503, "cancelled")])
def test_cancelling_a_running_job_waits_for_its_attempt(daemon, origin, status, state):
    release = origin.hold(status)
    job_id = daemon.send(origin.url)
    origin.wait_for(1)
    assert daemon.call("POST", f"/v1/jobs/{job_id}/cancel").status == 200
    release.set()
    assert daemon.wait(job_id)["state"] == state
    assert len(origin.requests) == 1


def test_pause_survives_a_crash_and_spares_other_destinations(daemon, origin, new_origin):
    daemon.run("pause", origin.url)
    daemon.kill()
    job_id = daemon.start().send(origin.url)
    daemon.wait(daemon.send(new_origin().url))
    daemon.wait_for_destination(origin.url, "paused")
    assert origin.requests == []
    daemon.run("resume", origin.url)
    assert daemon.wait(job_id)["state"] == "delivered"


@pytest.mark.parametrize(
    ("target", "allowed"), [("/v1/fetch/shop:/", "GET, HEAD"), ("/v1/credentials/jar/cookies", "GET")]
)
def test_a_wrong_method_is_told_the_right_ones(daemon, target, allowed):
    response = daemon.call("POST", target)
    assert (response.status, response.headers["Allow"]) == (405, allowed)


def test_no_change_ignores_a_parameter(daemon, origin):
    credential = json.dumps({"kind": "bearer", "origins": [origin.url], "secret": "token"})
    assert daemon.call("PUT", "/v1/credentials/kept", credential).status == 200
    for method, target, body in [
        ("POST", "/v1/import", json.dumps({"url": origin.url})),
        ("PUT", "/v1/credentials/new", credential),
        ("DELETE", "/v1/credentials/kept", ""),
    ]:
        assert "dry_run" in refusal(daemon.call(method, target + "?dry_run=true", body), 400)
    assert (daemon.jobs(), [row["name"] for row in daemon.get("/v1/credentials")["credentials"]]) == ([], ["kept"])


@pytest.mark.parametrize("member", ["colour", "header"])
def test_a_credential_with_a_member_that_means_nothing_is_refused(daemon, origin, member):
    credential = {"kind": "bearer", "origins": [origin.url], "secret": "token", member: "X-Key"}
    refusal(daemon.call("PUT", "/v1/credentials/shop", json.dumps(credential)), 400)
    assert daemon.get("/v1/credentials") == {"credentials": []}


def test_a_fetch_with_an_unclear_option_stays_off_the_network(daemon, origin):
    for header in {"Netqueue-Offline": "1"}, {"Netqueue-Ofline": "true"}, {"Netqueue-Lane": "till"}:
        assert "Netqueue-Offline" in refusal(daemon.call("GET", f"/v1/fetch/{origin.url}", headers=header), 400)
    assert origin.requests == []
    assert daemon.call("GET", f"/v1/fetch/{origin.url}", headers={"Netqueue-Offline": "false"}).status == 200


def test_only_a_group_that_a_job_could_have_can_be_paused(daemon, origin):
    for group in "%0A%1b", "g" * 256:
        assert "group" in refusal(daemon.call("POST", f"/v1/pause?destination={origin.url}&group={group}"), 400)
    assert daemon.status()["destinations"] == []


def test_a_duration_that_is_too_long_names_the_limit(daemon, origin):
    assert "36500d" in refusal(daemon.submit(origin.url, delay="40000d"), 400)


def test_jobs_that_are_due_much_later_have_no_drain_time(daemon, origin):
    daemon.send(origin.url, delay="1h")
    for _ in range(3):
        daemon.wait(daemon.send(origin.url))
    (row,) = eventually(lambda: [row for row in daemon.status()["destinations"] if row["rate"] and row["next_try_at"]])
    assert row["drain_seconds"] is None
