"""`keep_delivered_size`, and the size that status shows."""

import json

import pytest

from harness import Reply, eventually

KIB = 1024


def size(daemon):
    return daemon.status()["storage"]["delivered_size"]


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_the_oldest_bodies_go_but_keys_and_needed_responses_stay(new_daemon, origin):
    daemon = new_daemon().configure(storage={"keep_bodies": True}).start()
    answer = json.dumps({"id": 7, "padding": "y" * 100 * KIB})
    origin.answer(lambda request: Reply(200, "" if request.path == "/7" else answer))
    body = "x" * 100 * KIB
    ids = [daemon.wait(daemon.send(origin.url, body, key=f"k{n}"))["id"] for n in range(6)]
    child = daemon.send(origin.url + "/{{after/id}}", after=ids[0], delay="1h")
    assert 1200 * KIB < size(daemon) < 1210 * KIB
    assert "1.2 MiB delivered" in daemon.run("status").stdout

    daemon.configure(storage={"keep_bodies": True, "keep_delivered_size": "550KiB"}).reload()
    eventually(lambda: size(daemon) <= 550 * KIB, daemon.status)
    daemon.kill()
    daemon.start()

    def kept(part):
        return [daemon.call("GET", f"/v1/jobs/{job_id}/{part}").status == 200 for job_id in ids]

    assert kept("request") == [False, False, False, False, True, True]
    assert kept("response") == [True, False, False, False, True, True]
    assert 500 * KIB < size(daemon) < 510 * KIB
    assert "of 550 KiB delivered" in daemon.run("status").stdout
    assert "no longer kept" in daemon.run("response", ids[1], check=False).stderr
    assert daemon.submit(origin.url, body, key="k1").json() == {"id": ids[1], "state": "delivered"}
    assert daemon.job(ids[1])["response"]["status"] == 200

    daemon.configure(storage={"keep_delivered_size": 0}).reload()
    eventually(lambda: kept("response") == [True] + [False] * 5, daemon.status)
    daemon.run("cancel", child)
    eventually(lambda: size(daemon) == 0, daemon.status)
    eventually(lambda: not [*daemon.state.glob("queue/bodies/*"), *daemon.state.glob("queue-files/spool/*")])


def test_a_waiting_caller_gets_a_response_that_is_over_the_limit(new_daemon, origin):
    daemon = new_daemon().configure(storage={"keep_delivered_size": "1KiB"}).start()
    origin.answer(Reply(200, "y" * 500 * KIB))
    assert daemon.run("send", "--wait", origin.url).stdout == "y" * 500 * KIB
