"""Taking batches out of a queue: export, import and removal."""

import json

import pytest

from batches.steps import ANY_LANE, GZIP, JSON, LINES, drain, points, resume, send, sent, states
from harness import DROP, HANG, Reply, eventually
from harness.description import Description, strict_document

SLOW_RETRIES = {"backoff_min": "1h", "backoff_max": "1h"}


def attempt_once(daemon, job):
    resume(daemon)
    eventually(lambda: daemon.job(job)["attempts"] == 1)
    daemon.call("POST", "/v1/pause")


def move(old, new):
    export = old.call("GET", "/v1/export").text
    Description(strict_document()).check_value("JobLine", json.loads(export.splitlines()[0]))
    new.run("import", "-", stdin=export)
    return new


@ANY_LANE
def test_a_batch_that_may_have_been_seen_goes_again_unchanged_after_an_import(paused, origin, options):
    old = paused(f'batch = {{ format = "lines", to = "/bulk" }}\n{GZIP}', **SLOW_RETRIES)
    jobs = send(old, points(60), expire="1h", **options)
    origin.script(DROP)
    attempt_once(old, jobs[-1])
    old.run("cancel", jobs[0])
    send(old, ["later"], **options)

    new = move(old, paused(""))
    drain(new)
    assert sorted(origin.targets) == ["/bulk", "/bulk", "/write"]
    assert len(set(sent(origin))) == 2
    assert [job["attempts"] for job in new.jobs("state=delivered&limit=100")] == [2] * 60 + [1]


def test_a_job_that_was_replaced_in_its_batch_goes_with_it_after_an_import(paused, origin):
    old = paused(LINES, **SLOW_RETRIES)
    jobs = send(old, "a", lane="a", replace="t") + send(old, "bc", lane="a")
    origin.script(DROP)
    attempt_once(old, jobs[-1])
    send(old, "d", lane="a", replace="t")

    drain(move(old, paused(LINES)))
    assert origin.bodies == [b"a\nb\nc", b"a\nb\nc", b"d"]
    assert len(set(sent(origin))) == 2


@pytest.mark.parametrize("answer", [429, 403])
def test_the_jobs_of_a_batch_that_was_refused_join_again_after_an_import(paused, origin, answer):
    old = paused(JSON, **SLOW_RETRIES)
    jobs = send(old, "123", lane="a")
    origin.script(Reply(answer))
    attempt_once(old, jobs[-1])
    send(old, "4", lane="a")

    new = move(old, paused(JSON))
    new.call("POST", "/v1/jobs/retry?state=failed")
    drain(new)
    assert origin.bodies == [b"[1,2,3]", b"[1,2,3,4]"]


def test_a_job_that_went_alone_before_a_crash_goes_alone_after_an_import(paused, origin):
    old = paused('batch = { format = "json" }')
    send(old, ["not JSON"], key="alone")
    origin.script(HANG)
    resume(old)
    origin.wait_for(1)
    old.call("POST", "/v1/pause")
    old.kill()

    drain(move(old.start(), paused(LINES)))
    assert sent(origin) == [("alone", b"not JSON")] * 2


@pytest.mark.parametrize("change", [{"position": 2}, {"jobs": -1}, {"format": "xml"}, {"to": "bulk"}, {"key": ""}])
def test_an_import_refuses_a_bad_batch(daemon, origin, change):
    batch = {"key": "k", "jobs": 2, "position": 0, "format": "lines", "gzip": False, **change}
    response = daemon.call("POST", "/v1/import", json.dumps({"url": origin.url, "body": "a", "batch": batch}))
    assert (response.status, "line 1: batch: " in response.text) == (400, True)


@pytest.mark.parametrize("backend", ["sqlite", "postgres"])
@ANY_LANE
def test_a_batch_that_may_have_been_seen_is_removed_only_whole(paused, origin, options):
    daemon = paused(LINES, **SLOW_RETRIES)
    lines = [json.dumps({"url": "m:/write", "body": "a", "key": f"k{number}", **options}) for number in range(300)]
    daemon.run("import", "-", stdin="\n".join(lines))
    origin.script(DROP)
    attempt_once(daemon, daemon.jobs("key=k299")[0]["id"])
    assert "remove all of its jobs" in daemon.run("remove", "--key", "k7", check=False).stderr
    assert daemon.run("remove", "--all").stdout == "Removed 300 jobs.\n"
    jobs = send(daemon, "b", **options)
    drain(daemon)
    assert (origin.bodies[1:], states(daemon, jobs), len(daemon.jobs())) == ([b"b"], ["delivered"], 1)


def test_a_batch_of_one_can_be_removed_by_its_id(paused, origin):
    daemon = paused(LINES, **SLOW_RETRIES)
    [job] = send(daemon, "a")
    origin.script(DROP)
    attempt_once(daemon, job)
    daemon.run("remove", job)
    assert daemon.jobs() == []
