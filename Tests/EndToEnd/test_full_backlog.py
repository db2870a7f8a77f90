"""`when_full = "drop_oldest"` and `order = "newest_first"`. The rules on every backend are in BacklogChecks.swift."""

import json

import pytest

from gateways.gateway import Gateway
from harness import DROP, eventually
from harness.description import Description, strict_document
from test_notify import Pager

DROPPING = {"max_backlog": "35KB", "when_full": "drop_oldest"}


def is_large_body(path):
    return path.is_file() and not {"bodies", "spool"}.isdisjoint(path.parts)


def test_drops_are_counted_everywhere(new_daemon, origin, folder):
    pager = Pager(folder)
    daemon = new_daemon().configure(pager.table(), delivery=DROPPING).start()
    daemon.run("pause")
    jobs = [daemon.send(f"{origin.url}/{number}", bytes(10_000), lane="a") for number in range(8)]
    dropped = daemon.job(jobs[0])
    assert (dropped["state"], dropped["reason"]) == ("cancelled", "dropped")
    status = daemon.status()
    description = Description(strict_document())
    description.check_value("Job", dropped)
    description.check_value("Status", status)
    assert (status["totals"]["dropped"], status["totals"]["refused"]) == (5, 0)
    (problem,) = [problem for problem in status["problems"] if problem["kind"] == "dropped"]
    listed = daemon.run(*problem["command"].split()[1:]).stdout
    assert [job for job in jobs if job in listed] == jobs[:5]
    assert "has dropped 5 jobs" in daemon.run("status").stdout
    assert "netqueue_jobs_dropped_total 5\n" in daemon.call("GET", "/metrics").text
    eventually(lambda: sum(report["dropped_count"] for report in pager.reports) == 5, lambda: pager.reports)
    assert "dropped at max_backlog" in pager.reports[0]["summary"]

    daemon.run("resume")
    daemon.wait(jobs[-1])
    assert origin.targets == ["/5", "/6", "/7"]
    assert not daemon.status()["problems"]


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_the_space_of_dropped_jobs_comes_back(new_daemon, origin):
    daemon = new_daemon().configure(delivery=DROPPING | {"max_backlog": "700KB"}).start()
    daemon.run("pause")
    for size in [3000, 200_000] * 20:
        kept = daemon.send(origin.url, b"x" * size, priority=1)
    assert daemon.submit(origin.url, b"x" * 200_000).json()["state"] == "cancelled"
    eventually(lambda: len([path for path in daemon.state.glob("queue*/*/**/*") if is_large_body(path)]) == 3)
    daemon.kill()
    daemon.start()
    first = daemon.jobs()[0]
    assert daemon.call("GET", f"/v1/jobs/{first['id']}/request").status == 410
    assert len(daemon.call("GET", f"/v1/jobs/{kept}/request").body) == 200_000


def test_an_import_makes_room_too(new_daemon, origin):
    daemon = new_daemon().configure(delivery=DROPPING).start()
    daemon.run("pause")
    lines = [json.dumps({"url": f"{origin.url}/{number}", "body": "x" * 10_000}) for number in range(5)]
    daemon.run("import", "-", stdin="\n".join(lines))
    assert [job["reason"] for job in daemon.jobs()] == ["dropped", "dropped", None, None, None]


def test_fresh_writes_lead_after_an_outage(new_daemon, origin):
    route = '[[upstream.shop.route]]\npath = "/"\nlane = false\n'
    gateway = Gateway(new_daemon(), origin.url).start(route, order="newest_first", concurrency=1)
    origin.stop()
    for number in range(6):
        gateway.queue(f"/{number}")
    gateway.daemon.stop()
    origin.start()
    gateway.daemon.start()
    assert [request.target for request in origin.wait_for(6)] == [f"/{number}" for number in range(5, -1, -1)]


def test_a_batch_that_the_server_may_have_seen_is_not_dropped(new_daemon, origin):
    route = '[[upstream.shop.route]]\npath = "/"\nbatch = { format = "lines", max_jobs = 2 }\n'
    delivery = DROPPING | {"backoff_min": "1h", "backoff_max": "1h"}
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\n{route}', delivery=delivery).start()
    bodies = [letter * 10_000 for letter in (b"a", b"b", b"c", b"d")]
    origin.script(DROP)
    daemon.run("pause")
    jobs = [daemon.send("shop:/", body, lane="a") for body in bodies[:2]]
    daemon.run("resume")
    eventually(lambda: daemon.job(jobs[0])["attempts"] == 1)
    jobs += [daemon.send("shop:/", body, lane="a") for body in bodies[2:]]
    daemon.run("flush")
    assert [daemon.wait(job)["reason"] for job in jobs] == [None, None, "dropped", None]
    assert origin.bodies == [b"\n".join(bodies[:2])] * 2 + [bodies[3]]
