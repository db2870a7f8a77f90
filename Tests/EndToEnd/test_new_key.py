"""`retry --new-key` frees a job whose server repeats a stored failure to its key."""

import base64
import json

import pytest

from harness import eventually


@pytest.fixture(params=["sqlite", "file", "transient", "postgres"])
def any_daemon(request, new_daemon):
    if request.param == "postgres":
        return request.getfixturevalue("database").join(new_daemon()).start()
    return new_daemon().configure(storage={"backend": request.param}).start()


def test_each_job_gets_a_key_of_its_own(any_daemon, origin):
    daemon = any_daemon
    origin.answer(lambda request: 500 if request.key.startswith("old") else 200)
    ids = [daemon.send(origin.url, "sale", key=f"old{number}", max_attempts=1) for number in range(3)]
    daemon.wait_for_counts(failed=3)
    daemon.run("retry", ids[0])
    assert daemon.wait(ids[0])["state"] == "failed"

    daemon.run("retry", "--new-key", ids[0])
    assert daemon.run("retry", "--new-key", "--state", "failed").stdout == "Requeued 2 jobs.\n"
    jobs = [daemon.wait(job) for job in ids]
    assert [job["state"] for job in jobs] == ["delivered"] * 3
    keys = {job["key"] for job in jobs}
    assert len(keys) == 3
    assert keys == {request.key for request in origin.requests[4:]}

    if daemon.status()["storage"]["backend"] != "transient":
        daemon.stop()
        daemon.start()
    for job in jobs:
        repeat = daemon.submit(origin.url, "sale", key=job["key"])
        assert (repeat.status, repeat.json()["id"]) == (200, job["id"])
    assert daemon.send(origin.url, "another", key="old0") not in ids


def test_a_running_job_keeps_its_key(daemon, origin):
    release = origin.hold()
    job = daemon.send(origin.url, key="k")
    origin.wait_for(1)
    done = daemon.run("retry", "--new-key", job, check=False)
    assert done.returncode == 2
    assert "running" in done.stderr
    assert daemon.run("retry", "--new-key", "--all").stdout == "Requeued 0 jobs.\n"
    release.set()
    assert daemon.wait(job)["key"] == "k"


@pytest.mark.parametrize("crashes", [False, True])
def test_a_409_to_a_new_key_is_a_refusal(new_daemon, origin, crashes):
    daemon = new_daemon().configure(delivery={"backoff_min": "1h", "backoff_max": "1h"}).start()
    origin.script(500)
    origin.answer(409)
    job = daemon.send(origin.url, key="k")
    eventually(lambda: daemon.job(job)["attempts"] == 1)
    if crashes:
        daemon.kill()
        daemon.start()
    assert daemon.call("POST", f"/v1/jobs/{job}/retry", '{"new_key": true}').json()["key"] != "k"
    ended = daemon.wait(job)
    assert (ended["reason"], ended["attempts"]) == ("rejected", 2)


def test_only_true_renews_the_key(daemon, origin):
    job = daemon.send(origin.url, key="k", delay="1h")
    for value, status in (False, 200), ("yes", 400):
        assert daemon.call("POST", f"/v1/jobs/{job}/retry", json.dumps({"new_key": value})).status == status
    assert daemon.job(job)["key"] == "k"


def test_a_webhooks_id_follows_its_key(daemon, origin):
    secret = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    daemon.run("credential", "set", "hook", "--origin", origin.url, "--webhook-secret", stdin=secret)
    origin.script(400)
    job = daemon.send(origin.url, "event", key="k", credential="hook")
    daemon.wait(job)
    daemon.run("retry", "--new-key", job)
    key = daemon.wait(job)["key"]
    assert key != "k"
    assert [request.header("webhook-id") for request in origin.requests] == ["k", key]
