"""A route's `batch` and `compress`: what joins, when it goes, and what the server sees."""

import gzip
import json
import random
import time

import pytest

from batches.steps import ANY_LANE, EVERY_BACKEND, GZIP, JSON, LINES, drain, plain, points, resume, send, sent
from harness import HANG, Reply, stays


@EVERY_BACKEND
@ANY_LANE
def test_a_backlog_goes_as_one_compressed_request(paused, origin, options):
    daemon = paused(f"{LINES}\n{GZIP}")
    jobs = send(daemon, points(40), **options)
    origin.script(503, Reply(201, "stored"))
    drain(daemon)
    first, second = origin.requests
    assert (first.key, first.body) == (second.key, second.body)
    assert gzip.decompress(second.body) == b"\n".join(points(40))
    for job in map(daemon.job, [jobs[0], jobs[-1]]):
        assert (job["state"], [each["status"] for each in job["history"]]) == ("delivered", [503, 201])
        assert (job["batch"]["key"], job["batch"]["jobs"]) == (second.key, 40)
        assert job["key"] != second.key
        assert daemon.run("response", job["id"]).stdout == "stored"


@pytest.mark.parametrize(
    ("keys", "bodies", "expected"),
    [
        ('format = "lines"', ["a\n", "b", "c\nd", "e\n"], ["a\nb\nc\nd\ne\n"]),
        ('format = "bytes"', ["\0a", "b\n", "c"], ["\0ab\nc"]),
        ('format = "json"', ['\ufeff {"a":1.50}\n', " [ 2,[3] ] ", "[]", '"]"'], ['[{"a":1.50},2,[3],"]"]']),
        ('format = "json", wrap = "e\\"s", max_jobs = 2', "123", ['{"e\\"s":[1,2]}', '{"e\\"s":[3]}']),
        ('format = "json", max_size = "5B"', ["1", "2", "3", "456789", "0"], ["[1,2]", "[3]", "[456789]", "[0]"]),
    ],
)
def test_each_format_and_limit(paused, origin, keys, bodies, expected):
    daemon = paused(f"batch = {{ {keys} }}")
    send(daemon, [body.encode() for body in bodies], lane="a")
    drain(daemon)
    assert [body.decode() for body in origin.bodies] == expected


def test_only_like_jobs_join(paused, origin):
    daemon = paused(LINES)
    kinds = {
        "plain": {},
        "put": {"method": "PUT"},
        "header": {"headers": {"X-Tenant": "b"}},
        "group": {"group": "b"},
        "lane": {"lane": "b"},
        "policy": {"success_on": 404},
    }
    for number in "12":
        daemon.send("m:/write?db=b", "query" + number)
        for name, options in kinds.items():
            send(daemon, [name + number], **options)
    drain(daemon)
    assert sorted(origin.bodies) == sorted(f"{name}1\n{name}2".encode() for name in [*kinds, "query"])


def test_some_jobs_go_alone_as_they_were_given_and_keep_their_place(paused, origin):
    daemon = paused(f'batch = {{ format = "json", to = "/bulk", max_size = "1kB" }}\n{GZIP}')
    zipped = {"Content-Encoding": "gzip"}
    long = json.dumps("x" * 300).encode()
    bomb = gzip.compress(json.dumps("x" * 2000).encode())
    send(daemon, ["1"], lane="a")
    send(daemon, [gzip.compress(b"[2]")], lane="a", headers=zipped)
    alone = {
        "invalid": (long[:-1], {}),
        "empty": (b"", {}),
        "once": (long, {"at_most_once": True}),
        "bomb": (bomb, {"headers": zipped}),
        "broken": (bomb[:20], {"headers": zipped}),
        "brotli": (long, {"headers": {"Content-Encoding": "br"}}),
        "parent": (long, {}),
    }
    jobs = [daemon.send("m:/write", body, lane="a", key=key, **more) for key, (body, more) in alone.items()]
    send(daemon, [long], lane="a", key="child", after=jobs[-1])
    send(daemon, "34", lane="a")
    drain(daemon)
    assert origin.targets == ["/bulk", *["/write"] * 8, "/bulk"]
    assert sent(origin)[1:-1] == [*[(key, body) for key, (body, _) in alone.items()], ("child", long)]
    assert [origin.bodies[0], origin.bodies[-1]] == [b"[1,2]", b"[3,4]"]
    assert origin.requests[0].header("Content-Encoding") is None


def test_webhooks_go_alone(paused, origin):
    daemon = paused(f"{LINES}\n{GZIP}")
    secret = "whsec_" + "A" * 32
    daemon.run("credential", "set", "hook", "--origin", origin.url, "--webhook-secret", stdin=secret)
    send(daemon, ["a" * 300, "b" * 300], lane="a", credential="hook")
    drain(daemon)
    assert origin.bodies == [b"a" * 300, b"b" * 300]
    assert all(request.header("webhook-signature") for request in origin.requests)


def test_newest_first_batches_from_the_newest_back(paused, origin):
    daemon = paused('batch = { format = "lines", max_jobs = 3 }', order="newest_first", concurrency=1)
    send(daemon, "abcdefg")
    drain(daemon)
    assert origin.bodies == [b"e\nf\ng", b"b\nc\nd", b"a"]


def test_a_job_that_a_crash_may_have_hidden_goes_alone(paused, configure, origin):
    daemon = paused("")
    send(daemon, "a", lane="a", key="first")
    send(daemon, "bc", lane="a")
    origin.script(HANG)
    resume(daemon)
    origin.wait_for(1)
    daemon.kill()
    drain(configure(daemon, LINES).start())
    assert sent(origin)[:2] == [("first", b"a")] * 2
    assert origin.bodies[2:] == [b"b\nc"]


def test_compression_alone_is_skipped_where_it_saves_nothing(paused, origin):
    daemon = paused(GZIP)
    noise = random.Random(1).randbytes(1_500_000)
    bodies = [b"short", noise[:5000], noise, b"a" * 5000, noise.hex().encode()]
    for number, body in enumerate(bodies):
        send(daemon, [body], lane="a", key=number)
    drain(daemon)
    assert [(request.key, plain(request)) for request in origin.requests] == [(str(n), b) for n, b in enumerate(bodies)]
    assert [request.header("Content-Encoding") for request in origin.requests] == [None] * 3 + ["gzip"] * 2
    assert origin.requests[-1].header("Content-Length") == str(len(origin.bodies[-1]))


@ANY_LANE
def test_a_batch_waits_until_it_is_full_or_flushed(paused, origin, options):
    daemon = paused('batch = { format = "lines", max_jobs = 3, wait = "1h" }')
    resume(daemon)
    jobs = send(daemon, "ab", **options)
    assert "waits for its batch to fill" in daemon.run("show", jobs[0]).stdout
    assert "2 waiting for a batch to fill" in daemon.run("status").stdout
    daemon.stop()
    daemon.start()
    assert origin.connection_count == 0
    send(daemon, "cdefgh", **options)
    daemon.wait_for_counts(delivered=6, waiting=2, running=0)
    stays(lambda: len(origin.requests) == 2, "the wait")
    daemon.run("flush")
    daemon.wait_for_counts(delivered=8)
    assert [len(body.split()) for body in origin.bodies] == [3, 3, 2]
    assert not options or b"\n".join(origin.bodies) == "\n".join("abcdefgh").encode()


def test_a_batch_that_does_not_fill_goes_when_its_wait_ends(paused, origin):
    daemon = paused('batch = { format = "lines", wait = "500ms" }')
    start = time.monotonic()
    send(daemon, "ab")
    drain(daemon)
    assert origin.bodies == [b"a\nb"]
    assert origin.requests[0].at - start >= 0.49


@pytest.mark.parametrize("is_lane_busy", [False, True])
@pytest.mark.parametrize(("target", "expected"), [("m:/alarm", [b"a", b"b"]), ("m:/write", [b"a\nb"])])
def test_a_lane_waits_for_no_longer_than_any_of_its_jobs_would(
    paused, configure, origin, is_lane_busy, target, expected
):
    daemon = paused('batch = { format = "lines", wait = "1h" }')
    release = origin.hold()
    resume(daemon)
    if is_lane_busy:
        daemon.send("m:/other", "in flight", lane="a")
        origin.wait_for(1)
    send(daemon, "a", lane="a")
    configure(daemon, 'batch = { format = "lines", wait = "100ms" }').reload()
    job = daemon.send(target, "b", lane="a")
    release.set()
    assert daemon.wait(job)["state"] == "delivered"
    assert [body for body in origin.bodies if body != b"in flight"] == expected


@pytest.mark.parametrize("header", ["Content-MD5", "X-Amz-Checksum-Crc32", "x-hub-signature-256"])
def test_a_body_that_a_header_checks_is_not_changed(paused, origin, header):
    daemon = paused(f"{JSON}\n{GZIP}")
    send(daemon, ["1" * 300], headers={header: "AAAA"})
    drain(daemon)
    assert origin.bodies == [b"1" * 300]


def test_a_batch_to_another_path_makes_the_jobs_own_path_stale(paused, origin):
    daemon = paused('batch = { format = "lines", to = "/bulk" }')
    origin.answer(Reply(200, "list", {"Cache-Control": "max-age=3600"}))
    for _ in range(2):
        daemon.run("fetch", "m:/write")
    send(daemon, "a")
    drain(daemon)
    daemon.run("fetch", "m:/write")
    assert origin.targets == ["/write", "/bulk", "/write"]
