"""What each answer to a batch, or the lack of one, does to its jobs."""

import json

import pytest

from batches.steps import ANY_LANE, GZIP, JSON, LINES, drain, plain, points, resume, send, sent, states
from harness import DROP, HANG, Reply, eventually, stays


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


def test_a_rejection_after_a_lost_answer_keeps_the_batch_for_a_retry(paused, origin):
    daemon = paused(LINES)
    send(daemon, "abc", lane="a")
    origin.script(DROP, 404)
    drain(daemon)
    daemon.run("pause")
    send(daemon, "d", lane="a")
    daemon.run("retry", "--state", "failed")
    drain(daemon)
    assert origin.bodies == [b"a\nb\nc"] * 3 + [b"d"]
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


def test_part_of_an_earlier_batch_overtakes_no_job_in_its_lane(paused, origin):
    daemon = paused(LINES, max_attempts=1)
    jobs = send(daemon, "abc", lane="a")
    origin.script(DROP)
    drain(daemon)
    daemon.run("pause")
    daemon.run("retry", jobs[1], "--new-key")
    daemon.run("retry", jobs[0], jobs[2])
    drain(daemon)
    assert origin.bodies == [b"a\nb\nc", b"a", b"b", b"c"]


def test_a_job_takes_no_value_from_the_response_to_several_jobs(paused, origin):
    daemon = paused(JSON)
    jobs = send(daemon, "12")
    origin.answer(Reply(200, '[{"id": 7}, {"id": 8}]'))
    drain(daemon)
    follower = daemon.wait(daemon.send("m:/orders/{{after/0/id}}", after=jobs[1]))
    assert (follower["reason"], origin.targets) == ("dependency", ["/write"])
    assert "went in a batch" in follower["note"]
    assert daemon.wait(daemon.send("m:/orders", after=jobs[1]))["state"] == "delivered"


def test_the_oldest_jobs_are_dropped_from_a_batch_that_its_newest_leads(paused, origin):
    delivery = {"backoff_min": "1h", "backoff_max": "1h", "max_backlog": "45kB", "when_full": "drop_oldest"}
    daemon = paused('batch = { format = "lines" }', order="newest_first", concurrency=1, **delivery)
    jobs = send(daemon, [letter * 10_000 for letter in "abc"])
    release = origin.hold(429)
    resume(daemon)
    origin.wait_for(1)
    daemon.run("pause")
    jobs += send(daemon, [letter * 10_000 for letter in "de"])
    release.set()
    daemon.wait_for_counts(running=0)
    jobs += send(daemon, ["f" * 10_000])
    assert [daemon.job(job)["reason"] for job in jobs] == ["dropped", None, None, "dropped", None, None]


@pytest.mark.parametrize("backend", ["sqlite", "file", "postgres"])
def test_an_encrypted_store_repeats_a_batch_and_shows_none_of_it(paused, origin):
    daemon = paused(f"{LINES}\n{GZIP}", encrypt=True)
    daemon.run("import", "-", stdin='{"url": "m:/write", "body": "private point", "lane": "a"}\n' * 300)
    origin.script(DROP, Reply(200, "private answer"))
    drain(daemon)
    daemon.wait_for_counts(delivered=300)
    first, second = origin.requests
    assert (first.key, first.body, plain(first).count(b"point")) == (second.key, second.body, 300)
    daemon.stop()
    assert not [path for path in daemon.state.rglob("*") if path.is_file() and b"private" in path.read_bytes()]
