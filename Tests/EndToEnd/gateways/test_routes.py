"""Which route applies to a path, and the keys of a route that concern a gateway."""

import subprocess
from contextlib import closing

import pytest
from influxdb import InfluxDBClient

from gateways.gateway import Gateway
from harness import Relay, Reply
from harness.influxdb import InfluxDB


def route(path, keys=""):
    return f'[[upstream.shop.route]]\npath = "{path}"\n{keys}\n'


def test_the_longest_prefix_wins_whole(gateway, origin):
    gateway.upstream_url += "/api"
    routes = route("/a", "lane = false\nqueued = { status = 204 }") + route("/a/b", "queued = { status = 200 }")
    gateway.start(routes + route("/lists/*/items", "queued = { status = 201 }"))
    origin.stop()
    seen = {}
    for path in ["/a", "/a/x?to=/a/b", "/%61/x", "/a/b/c", "/a/bc", "/ab", "/api/a", "/lists/7/items/1", "/lists/7"]:
        response = gateway.call("POST", path, "x")
        seen[path] = response.status, gateway.daemon.job(response.headers["Netqueue-Job"])["lane"]
    assert seen == {
        "/a": (204, None),
        "/a/x?to=/a/b": (204, None),
        "/%61/x": (204, None),
        "/a/b/c": (200, "shop"),
        "/a/bc": (204, None),
        "/ab": (202, "shop"),
        "/api/a": (202, "shop"),
        "/lists/7/items/1": (201, "shop"),
        "/lists/7": (202, "shop"),
    }


def test_a_queued_write_gets_the_reply_of_its_route(gateway):
    replies = {
        "/empty": ("status = 204", 204, "", None),
        "/json": ("status = 200, body = '{\"ok\":true}'", 200, '{"ok":true}', "application/json"),
        "/text": ('body = "ok"', 202, "ok", "text/plain; charset=utf-8"),
        "/typed": ('status = 200, content_type = "application/x-protobuf"', 200, "", "application/x-protobuf"),
    }
    gateway.start("".join(route(path, f"queued = {{ {each[0]} }}") for path, each in replies.items()), queue_after="0s")
    for path, (_, *expected) in replies.items():
        response = gateway.call("POST", path, "x")
        assert [response.status, response.text, response.headers["Content-Type"]] == expected
        assert gateway.daemon.wait(response.headers["Netqueue-Job"])["state"] == "delivered"


def test_a_route_has_its_own_queue_after_and_a_write_may_still_name_a_lane(gateway, origin):
    gateway.start(route("/later", 'queue_after = "0s"\nlane = false'))
    origin.answer(201)
    assert gateway.call("POST", "/now", "x").status == 201
    job = gateway.queue("/later", "x", {"Netqueue-Lane": "mine"})
    assert gateway.daemon.wait(job)["lane"] == "mine"


def test_a_route_covers_jobs_from_send_and_plain_urls_under_its_upstream(gateway, origin):
    gateway.upstream_url += "/api"
    daemon = gateway.start(route("/events", 'batch = { format = "json", to = "/bulk" }'), queue_after="0s").daemon
    for target in ["shop:/events?v=1", f"{origin.url}/api/events", f"{origin.url}/events"]:
        daemon.wait(daemon.send(target, "1"))
    daemon.wait(gateway.queue("/events", "1"))
    assert origin.targets == ["/api/bulk?v=1", "/api/bulk", "/events", "/api/bulk"]
    assert origin.bodies == [b"[1]", b"[1]", b"1", b"[1]"]


def test_a_waiting_caller_gets_the_answer_to_its_batch(gateway, origin):
    gateway.start(route("/events", 'batch = { format = "json" }\nqueue_after = "30s"'))
    origin.script(Reply(201, "stored"), Reply(400, "bad"))
    answers = [gateway.call("POST", "/events", body) for body in "12"]
    assert [(each.status, each.text) for each in answers] == [(201, "stored"), (400, "bad")]
    assert origin.bodies == [b"[1]", b"[2]"]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ("batch = {}", "batch.format: a batch needs a format"),
        ('batch = { format = "line" }', 'did you mean "lines"?'),
        ('batch = { format = "lines", wrap = "events" }', "batch.wrap: only the format"),
        ('batch = { format = "lines", max_jobs = 0 }', "batch.max_jobs: expected a whole number from 1"),
        ('batch = { format = "lines", max_size = "1GiB" }', "batch.max_size: a batch is built in memory"),
        ('batch = { format = "lines", to = "bulk" }', "batch.to: "),
        ('batch = { format = "lines", to = "/../bulk" }', "batch.to: "),
        ('batch = { format = "lines", wait = 5 }', "batch.wait: expected a duration"),
        ('batch = { format = "lines", maxjobs = 5 }', "did you mean max_jobs?"),
        ('batch = "lines"', "batch: expected a table"),
        ('compress = "zstd"', 'compress: "zstd" is not one of "gzip"'),
        ("queued = { status = 500 }", "queued.status: expected a whole number from 200 to 299"),
        ('queued = { status = 204, body = "ok" }', "queued.body: a 204 cannot have a body"),
        ('queued = { content_type = "a/b\\nSet-Cookie: c" }', "queued.content_type: "),
        ('lane = "till"', "lane: expected true or false"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line(gateway, keys, complaint):
    daemon = gateway.configure(route("/write", keys)).daemon
    done = subprocess.run([*daemon.command, "--check-config"], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode != 0
    assert f"{daemon.config}:6: upstream.shop.route." in done.stderr
    assert complaint in done.stderr


def test_the_influxdb_client_writes_through_an_outage(new_daemon, folder):
    keys = 'batch = { format = "lines" }\ncompress = "gzip"\nqueued = { status = 204 }'
    with closing(InfluxDB(folder)) as database, Relay(database.port) as link:
        gateway = Gateway(new_daemon(), link.url).start(route("/write", keys))
        client = InfluxDBClient("127.0.0.1", gateway.address, database=database.DATABASE)
        for number in range(300):
            if number == 20:
                link.stop()
            if number == 170:
                assert client.write_points(["engine rpm="], protocol="line", time_precision="s")
            point = {"measurement": "engine", "time": number + 1, "fields": {"rpm": number}}
            assert client.write_points([point], time_precision="s")
        client.close()
        assert len(database.query("SELECT rpm FROM engine")) == 20

        link.start()
        gateway.daemon.wait_for_counts(waiting=0, running=0, delivered=280, failed=1)
        assert database.query("SELECT rpm FROM engine") == [[number + 1, number] for number in range(300)]
    [dead] = gateway.daemon.jobs("state=failed")
    assert dead["body_size"] == len("engine rpm=\n")
    assert "unable to parse 'engine rpm='" in gateway.daemon.run("response", dead["id"], check=False).stdout
