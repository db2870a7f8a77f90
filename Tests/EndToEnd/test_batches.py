"""A route's `batch` and `compress`: what joins, what the server sees, and what each job is told."""

import gzip
import json
import random
import time

import pytest

from harness import DROP, HANG, Reply, eventually, stays

LINES = 'batch = { format = "lines" }'
JSON = 'batch = { format = "json" }'
GZIP = 'compress = "gzip"'
EVERY_BACKEND = pytest.mark.parametrize("backend", ["sqlite", "file", "transient", "postgres"])
ANY_LANE = pytest.mark.parametrize("options", [{"lane": "a"}, {}], ids=["in a lane", "in no lane"])


@pytest.fixture
def configure(request, backend, origin):
    """Gives a daemon the upstream `m`, with these keys on its route `/write`."""

    def write(daemon, keys, **delivery):
        text = f'[upstream.m]\nurl = "{origin.url}"\n[[upstream.m.route]]\npath = "/write"\n{keys}\n'
        if backend == "postgres":
            return request.getfixturevalue("database").join(daemon, text, delivery)
        return daemon.configure(text, delivery=delivery)

    return write


@pytest.fixture
def paused(new_daemon, configure):
    """Starts a daemon that sends nothing until `drain` or `resume`."""

    def start(keys, **delivery):
        daemon = configure(new_daemon(), keys, **delivery).start()
        daemon.call("POST", "/v1/pause")
        return daemon

    return start


def send(daemon, bodies, **options):
    return [daemon.send("m:/write", body, **options) for body in bodies]


def resume(daemon):
    daemon.call("POST", "/v1/resume")


def drain(daemon):
    resume(daemon)
    daemon.wait_for_counts(waiting=0, running=0)


def states(daemon, jobs):
    return [daemon.job(job)["state"] for job in jobs]


def plain(request):
    return gzip.decompress(request.body) if request.header("Content-Encoding") == "gzip" else request.body


def points(count):
    return [f"engine,unit=7 rpm={number}".encode() for number in range(count)]


def sent(origin):
    return [(request.key, request.body) for request in origin.requests]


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


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_after_a_crash_a_batch_goes_again_unchanged_and_changes_wait_for_it(paused, configure, origin):
    daemon = paused(f"{LINES}\n{GZIP}")
    jobs = send(daemon, points(20), lane="a")
    jobs += send(daemon, ["replaced"], lane="a", replace="tag")
    origin.script(HANG)
    resume(daemon)
    origin.wait_for(1)
    origin.stop()
    daemon.kill()

    configure(daemon, 'batch = { format = "bytes", max_jobs = 2 }').start()
    assert "unless that delivers it" in daemon.run("cancel", jobs[3]).stdout
    daemon.run("cancel", jobs[0])
    assert daemon.run("remove", jobs[4], check=False).returncode != 0
    send(daemon, ["replacement"], lane="a", replace="tag")
    assert "cancelling it waits for the batch's outcome" in daemon.job(jobs[3])["note"]
    assert "20 waiting for a batch's outcome" in daemon.run("status").stdout
    daemon.kill()
    daemon.start()
    origin.start()
    drain(daemon)
    assert sent(origin)[0] == sent(origin)[1]
    assert origin.bodies[2:] == [b"replacement"]
    assert set(states(daemon, jobs)) == {"delivered"}


def test_changes_that_waited_apply_if_the_batch_is_not_delivered(paused, origin):
    daemon = paused(LINES)
    jobs = send(daemon, "abc", lane="a")
    origin.script(DROP)
    release = origin.hold(400)
    resume(daemon)
    origin.wait_for(2)
    daemon.run("cancel", jobs[1])
    origin.answer(200)
    release.set()
    drain(daemon)
    assert origin.bodies == [b"a\nb\nc", b"a\nb\nc", b"a", b"c"]
    assert states(daemon, jobs) == ["delivered", "cancelled", "delivered"]


def test_expiry_waits_for_a_batch_that_may_have_been_seen(paused, origin):
    daemon = paused(LINES)
    origin.answer(503)
    send(daemon, "a", lane="a")
    [job] = send(daemon, "b", lane="a", expire="3s")
    resume(daemon)
    eventually(lambda: "its expiry waits" in (daemon.job(job)["note"] or "") or daemon.job(job)["state"] == "failed")
    was_in_batch = daemon.job(job)["state"] != "failed"
    origin.answer(200)
    drain(daemon)
    # On a starved machine it may expire before the batch is formed.
    assert (set(origin.bodies), states(daemon, [job])) == (
        ({b"a\nb"}, ["delivered"]) if was_in_batch else ({b"a"}, ["failed"])
    )


def test_a_job_leaves_a_batch_that_the_server_has_not_taken(paused, origin):
    daemon = paused(LINES, backoff_min="1h", backoff_max="1h")
    jobs = send(daemon, "abc", lane="a")
    origin.script(429)
    resume(daemon)
    eventually(lambda: "backing off" in (daemon.job(jobs[1])["note"] or ""))
    assert daemon.run("cancel", jobs[1]).stdout == f"Cancelled {jobs[1]}.\n"
    daemon.run("flush")
    drain(daemon)
    assert origin.bodies == [b"a\nb\nc", b"a\nc"]
    assert origin.requests[0].key != origin.requests[1].key


def test_the_oldest_jobs_are_dropped_from_a_batch_that_the_server_has_not_taken(paused, origin):
    daemon = paused(LINES, backoff_min="1h", backoff_max="1h", max_backlog="35kB", when_full="drop_oldest")
    bodies = [letter * 10_000 for letter in "abcd"]
    jobs = send(daemon, bodies[:3], lane="a")
    origin.script(429)
    resume(daemon)
    eventually(lambda: "backing off" in (daemon.job(jobs[1])["note"] or ""))
    send(daemon, bodies[3:], lane="a")
    assert daemon.job(jobs[0])["reason"] == "dropped"
    daemon.run("flush")
    drain(daemon)
    assert origin.bodies[1:] == ["\n".join(bodies[1:]).encode()]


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


@ANY_LANE
def test_an_outage_writes_nothing_and_its_backlog_batches_after_a_crash(paused, origin, options):
    daemon = paused(LINES)
    origin.stop()
    send(daemon, points(20), **options)
    resume(daemon)
    daemon.wait_for_destination(origin.url, "offline")

    def files():
        return {path: path.read_bytes() for path in daemon.state.rglob("*") if path.is_file()}

    before = files()
    stays(lambda: files() == before, "the state folder")
    daemon.kill()
    origin.start()
    drain(daemon.start())
    assert origin.bodies == [b"\n".join(points(20))]


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
@ANY_LANE
def test_only_the_bad_jobs_of_a_rejected_batch_fail(paused, origin, options):
    daemon = paused(LINES, max_attempts=2)
    bodies = [b"bad" if number in (0, 21) else b"%d" % number for number in range(32)]
    jobs = send(daemon, bodies, **options)
    origin.answer(lambda request: 422 if b"bad" in request.body else 200)
    drain(daemon)
    assert states(daemon, jobs) == ["failed" if body == b"bad" else "delivered" for body in bodies]
    taken = [line for body in origin.bodies if b"bad" not in body for line in body.split()]
    assert (taken if options else sorted(taken, key=int)) == [body for body in bodies if body != b"bad"]
    assert len({request.key for request in origin.requests}) == len(origin.requests) == 19


def test_a_server_that_rejects_everything_gets_under_two_requests_a_job(paused, origin):
    daemon = paused(LINES)
    jobs = send(daemon, points(13))
    origin.answer(400)
    drain(daemon)
    assert (set(states(daemon, jobs)), len(origin.requests)) == ({"failed"}, 25)


@pytest.mark.parametrize("answer", [403, Reply(200, '{"errors":true}')])
def test_any_other_rejection_fails_the_whole_batch(paused, origin, answer):
    daemon = paused(LINES + '\n[[upstream.m.answer]]\njson = { "/errors" = true }\nmeans = "rejected"')
    jobs = send(daemon, "abc")
    origin.script(answer)
    drain(daemon)
    assert [daemon.job(job)["reason"] for job in jobs] == ["rejected"] * 3
    daemon.run("retry", jobs[1])
    drain(daemon)
    assert origin.bodies == [b"a\nb\nc", b"b"]


def test_a_batch_that_was_given_up_on_is_retried_as_it_was(paused, origin):
    daemon = paused(LINES, max_attempts=2)
    jobs = send(daemon, "abc")
    origin.script(DROP, 503)
    drain(daemon)
    assert [daemon.job(job)["reason"] for job in jobs] == ["exhausted"] * 3
    daemon.call("POST", "/v1/pause")
    send(daemon, "d")
    daemon.run("retry", "--state", "failed")
    drain(daemon)
    assert sorted(origin.bodies) == [b"a\nb\nc"] * 3 + [b"d"]
    assert len(set(sent(origin))) == 2


def test_413_halves_the_batch_and_the_size_is_remembered(paused, origin):
    daemon = paused(LINES)
    origin.answer(lambda request: 413 if len(request.body) > 10 else 200)
    send(daemon, "abcdefghijklmnop", lane="a")
    drain(daemon)
    assert [len(body.split()) for body in origin.bodies] == [16, 8, 4, 4, 4, 4]
    daemon.call("POST", "/v1/pause")
    daemon.stop()
    jobs = send(daemon.start(), [*"abcdefgh", "far too large"], lane="a")
    drain(daemon)
    assert origin.bodies[6:] == [b"a\nb\nc\nd", b"e\nf\ng\nh", b"far too large"]
    assert states(daemon, jobs) == ["delivered"] * 8 + ["failed"]


@pytest.mark.parametrize("keys", [GZIP, f"{GZIP}\n{LINES}"])
def test_415_turns_compression_off(paused, origin, keys):
    daemon = paused(keys, max_attempts=1)
    origin.answer(lambda request: 415 if request.header("Content-Encoding") else 200)
    resume(daemon)
    for body in "ab":
        assert daemon.wait(daemon.send("m:/write", body * 500))["state"] == "delivered"
    assert [request.header("Content-Encoding") for request in origin.requests] == ["gzip", None, None]
    assert [plain(request) for request in origin.requests] == [b"a" * 500, b"a" * 500, b"b" * 500]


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


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
@ANY_LANE
def test_a_batch_of_many_pages_is_delivered_and_replayed_whole(paused, configure, origin, options):
    daemon = paused(f"{LINES}\n{GZIP}")
    lines = [
        json.dumps({"url": "m:/write", "method": "POST", "body": each.decode(), **options}) for each in points(400)
    ]
    daemon.run("import", "-", stdin="\n".join(lines))
    drain(daemon)
    daemon.wait_for_counts(delivered=400)
    assert [plain(request) for request in origin.requests] == [b"\n".join(points(400))]

    configure(daemon, JSON).reload()
    daemon.run("replay", daemon.jobs("limit=3")[2]["id"])
    origin.wait_for(2)
    daemon.wait_for_counts(delivered=400)
    assert sent(origin)[1:] == sent(origin)[:1]


@pytest.mark.parametrize("backend", ["postgres"])
def test_another_daemon_repeats_the_batch_of_one_that_stopped(paused, new_daemon, configure, origin):
    first = paused(LINES)
    send(first, "abc", lane="a")
    origin.answer(503)
    resume(first)
    origin.wait_for(1)
    first.stop()
    origin.answer(200)
    drain(configure(new_daemon(), JSON).start())
    assert len(origin.requests) > 1
    assert set(sent(origin)) == {(origin.requests[0].key, b"a\nb\nc")}
