"""An operator's commands do what was meant, and the cures in status work when they are pasted."""

import json
import shlex
import subprocess

import pytest

from harness import Reply, binary, eventually
from harness.client import clean_environment, connect


def cure(daemon, kind):
    return next(problem["command"] for problem in daemon.status()["problems"] if problem["kind"] == kind)


def paste(daemon, command):
    return daemon.run(*shlex.split(command)[1:]).stdout


@pytest.mark.parametrize("verb", ["cancel", "remove"])
def test_dropping_a_blocked_lane_lets_none_of_it_out(daemon, origin, verb):
    origin.script(400)
    daemon.wait(daemon.send(origin.url + "/head", lane="till", strict=True))
    daemon.run("import", "-", stdin=(json.dumps({"url": origin.url + "/behind", "lane": "till"}) + "\n") * 1500)
    assert json.loads(daemon.run(verb, "--lane", "till", "--json").stdout) == {"changed": 1501}
    daemon.wait(daemon.send(origin.url + "/later", lane="till"))
    assert origin.targets == ["/head", "/later"]


def test_a_job_never_waits_for_one_that_it_has_replaced(daemon, origin):
    daemon.run("pause")
    first = daemon.send(origin.url, replace="price")
    assert daemon.submit(origin.url, replace="price", after=first).status == 400
    assert daemon.job(first)["state"] == "waiting"

    between = daemon.send(origin.url, after=first)
    last = daemon.send(origin.url, replace="price", after=between)
    assert daemon.job(last)["reason"] == "dependency"


@pytest.mark.parametrize("shape", ["fan", "chain"])
def test_many_dependents_follow_in_steps_that_outlast_a_crash(daemon, origin, shape):
    daemon.run("pause")
    count, parent = 1200 if shape == "chain" else 3000, daemon.send(origin.url)
    lines = [{"url": origin.url, "id": str(n), "after": parent} for n in range(count)]
    if shape == "chain":
        for n in range(1, count):
            lines[n]["after"] = str(n - 1)
    daemon.run("import", "-", stdin="\n".join(map(json.dumps, lines)))
    daemon.call("POST", f"/v1/jobs/{parent}/cancel")
    daemon.kill()
    daemon.start().wait_for_counts(cancelled=1, failed=count, waiting=0)


def test_many_dependents_fail_and_are_revived_with_their_parent(daemon, origin):
    daemon.run("pause", origin.url, "--group", "later")
    origin.script(400)
    parent = daemon.wait(daemon.send(origin.url))["id"]
    line = json.dumps({"url": origin.url, "after": parent, "group": "later"})
    daemon.run("import", "-", stdin=(line + "\n") * 3000)
    daemon.wait_for_counts(failed=3001)
    daemon.run("retry", parent)
    daemon.wait_for_counts(delivered=1, waiting=3000, failed=0)
    eventually(lambda: all("paused" in job["note"] for job in daemon.jobs("group=later&cursor=2900")))


def test_a_job_that_would_expire_before_its_time_is_refused(new_daemon, origin):
    daemon = new_daemon().configure(delivery={"expire": "1h"}).start()
    late = "2999-01-01T00:00:00Z"
    for options in {"delay": "2h"}, {"at": late}, {"at": late, "expire": "1d"}, {"expire": "0s"}:
        refusal = daemon.submit(origin.url, **options)
        assert (refusal.status, "expire" in refusal.text) == (400, True)
    daemon.send(origin.url, delay="2h", expire="3h")


def test_moving_jobs_keeps_their_paths(new_daemon, origin, new_origin):
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}/api"\n').start()
    daemon.run("pause")
    daemon.send("shop:/a?n=1")
    daemon.send(origin.url + "/api/b")
    other = new_origin()

    def urls():
        return [job["url"] for job in daemon.jobs("reveal=true")]

    flattening = daemon.run("retry", "--all", "--url", other.url + "/api", check=False)
    assert (flattening.returncode, "different paths" in flattening.stderr) == (2, True)
    daemon.run("retry", "--all", "--url", other.url + "/")
    assert urls() == [other.url + "/api/a?n=1", other.url + "/api/b"]
    daemon.run("retry", "--all", "--url", "shop")
    assert urls() == [origin.url + "/api/a?n=1", origin.url + "/api/b"]


def test_a_filter_that_was_mistyped_is_refused(daemon, origin):
    daemon.run("pause")
    job = daemon.send(origin.url)
    done = daemon.run("cancel", "--destination", "shop.example", check=False)
    assert (done.returncode, "https://shop.example" in done.stderr) == (2, True)
    assert daemon.run("cancel", "--destination", origin.url + "/only/these", check=False).returncode == 2
    assert daemon.call("DELETE", "/v1/jobs?state=waiting&lane=").status == 400
    for target in "/v1/resume?destination=", "/v1/pause?lane=a", "/v1/flush?lanes=a", f"/v1/jobs/{job}/retry?url=x":
        assert daemon.call("POST", target).status == 400
    assert [listed["id"] for listed in daemon.jobs("state=&lane=")] == [job]


def test_the_cure_for_dead_letters_retries_only_those_that_it_names(daemon, origin):
    origin.script(400, 404, 404)
    bad, *missing = (daemon.wait(daemon.send(origin.url))["id"] for _ in range(3))
    assert paste(daemon, cure(daemon, "failed")) == "Requeued 2 jobs.\n"
    assert [daemon.wait(job)["state"] for job in missing] == ["delivered"] * 2
    assert daemon.job(bad)["attempts"] == 1


def test_a_lane_blocked_by_a_replaced_job_has_a_cure_that_works(daemon, origin):
    origin.script(400)
    daemon.wait(daemon.send(origin.url, lane="till", strict=True, replace="price"))
    newer = daemon.send(origin.url, lane="till", strict=True, replace="price")
    refused = daemon.run("retry", "--state", "failed", check=False)
    assert (refused.returncode, "replaced" in refused.stderr) == (2, True)
    paste(daemon, cure(daemon, "blocked_lane"))
    assert daemon.wait(newer)["state"] == "delivered"


def test_a_replaced_dead_letter_is_never_sent_even_by_another_queue(daemon, new_daemon, origin):
    origin.script(400)
    daemon.wait(daemon.send(origin.url, replace="price"))
    daemon.wait(daemon.send(origin.url, replace="price"))
    other = new_daemon().start()
    other.run("import", "-", stdin=daemon.run("export").stdout)
    for queue in daemon, other:
        assert queue.run("retry", "--state", "failed", check=False).returncode == 2
        assert paste(queue, cure(queue, "failed")) == "Removed 1 job.\n"


def test_a_retried_job_takes_its_fresh_attempts_to_another_queue(daemon, new_daemon, origin):
    origin.script(500, 500, 500)
    job = daemon.wait(daemon.send(origin.url, max_attempts=2))["id"]
    daemon.run("pause")
    daemon.run("retry", job)
    other = new_daemon().start()
    other.run("import", "-", stdin=daemon.run("export").stdout)
    assert other.wait(other.jobs()[0]["id"])["state"] == "delivered"


def test_pauses_are_events(daemon, origin):
    with connect(daemon.socket) as connection, connection.makefile("rb") as stream:
        connection.sendall(b"GET /v1/events HTTP/1.0\r\n\r\n")
        next(line for line in stream if line.startswith(b": listening"))
        daemon.run("pause", origin.url)
        daemon.run("resume")
        events = (json.loads(line[5:]) for line in stream if line.startswith(b"data:"))
        seen = [(event["state"], event.get("origin")) for event in (next(events), next(events))]
    assert seen == [("paused", origin.url), ("resumed", None)]


def test_a_cure_names_the_socket_that_status_was_given(daemon):
    daemon.run("pause")
    env = clean_environment() | {"HOME": str(daemon.folder)}
    command = [binary("netqueue"), "--socket", daemon.socket, "status"]
    shown = subprocess.run(command, env=env, capture_output=True, text=True, check=True, timeout=60).stdout
    assert f"netqueue --socket {daemon.socket} resume" in shown


def test_retry_says_when_a_job_stays_held(daemon, origin):
    job = daemon.send(origin.url, delay="1h")
    daemon.run("hold", job)
    assert f"netqueue release {job}" in daemon.run("retry", job).stdout


def test_placeholders_cannot_swell_a_request_without_bound(daemon, origin):
    origin.script(Reply(200, json.dumps({"text": "x" * 1_000_000})))
    first = daemon.send(origin.url)
    in_target = daemon.send(origin.url + "/{{after/text}}", after=first)
    body = "[" + "{{after/text}}," * 100 + "0]"
    in_body = daemon.send(origin.url, body, headers={"Content-Type": "application/json"}, after=first)
    assert [daemon.wait(job)["reason"] for job in (in_target, in_body)] == ["dependency"] * 2
    assert len(origin.requests) == 1
