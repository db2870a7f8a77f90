"""Export and import."""

import base64
import json
import os
import time
from pathlib import Path

import pytest

from harness import Daemon, Reply, eventually
from harness.usage import open_files


def lines(*jobs: dict) -> str:
    return "".join(json.dumps(job, ensure_ascii=False) + "\n" for job in jobs)


def load(daemon: Daemon, file: bytes | str) -> tuple[int, int]:
    response = daemon.call("POST", "/v1/import", file)
    assert response.status == 200, response
    return response.json()["imported"], response.json()["skipped"]


def dump(daemon: Daemon, query: str = "") -> bytes:
    response = daemon.call("GET", f"/v1/export?{query}")
    assert response.status == 200, response
    return response.body


def exported(daemon: Daemon, query: str = "") -> list[dict]:
    return [json.loads(line) for line in dump(daemon, query).splitlines()]


def without(names: str, jobs: list[dict]) -> list[dict]:
    return [{name: value for name, value in job.items() if name not in names.split()} for job in jobs]


@pytest.fixture
def paused(daemon: Daemon) -> Daemon:
    daemon.call("POST", "/v1/pause")
    return daemon


@pytest.mark.parametrize("target", ["sqlite", "file", "transient"])
def test_a_backlog_moves_between_backends_whole_and_once(daemon, new_daemon, origin, target):
    origin.script(400)
    failed = daemon.wait(daemon.send(origin.url + "/failed", "kept"))
    daemon.call("POST", "/v1/pause")
    bodies = [b"", 'é "quoted"\n'.encode(), bytes(range(256)), os.urandom(700_001)]
    headers = [("X-B", "caf\xe9"), ("X-A", "1"), ("X-B", "2")]
    options = {"lane": "till", "strict": True, "group": "g", "priority": -3, "retry_on": "404,410", "max_attempts": 7}
    for number, body in enumerate(bodies):
        daemon.send(f"{origin.url}/{number}?a=%2F+b", body, "patch", headers, key=f"k{number}", **options)
    daemon.run("hold", daemon.send(origin.url + "/held"))
    other = new_daemon().configure(storage={"backend": target}).start()
    other.call("POST", "/v1/pause")

    assert load(other, dump(daemon)) == (6, 0)
    assert without("id exported_at", exported(other)) == without("id exported_at", exported(daemon))
    other.call("POST", "/v1/resume")
    other.wait_for_counts(delivered=4, held=1, failed=1)
    assert load(other, dump(daemon)) == (0, 6)
    arrivals = origin.requests[1:]
    assert [(r.method, r.target, r.key, r.body) for r in arrivals] == [
        ("patch", f"/{number}?a=%2F+b", f"k{number}", body) for number, body in enumerate(bodies)
    ]
    assert [pair for pair in arrivals[0].headers if pair[0].startswith("X-")] == headers
    (letter,) = other.jobs("state=failed")
    assert (letter["key"], letter["reason"], letter["attempts"]) == (failed["key"], "rejected", 1)
    assert (letter["history"], other.jobs("status=400")) == (failed["history"], [letter])


def test_dependencies_move_and_a_delivered_parent_leaves_its_values(daemon, new_daemon, origin):
    origin.script(Reply(201, '{"id": 1}'), Reply(201, '{"id": 2}'))
    delivered = daemon.wait(daemon.send(origin.url))["id"]
    daemon.call("POST", "/v1/pause")
    parent = daemon.send(origin.url + "/first/{{after/id}}", after=delivered)
    daemon.send(origin.url + "/second/{{after/id}}", after=parent)
    other = new_daemon().start()
    assert load(other, dump(daemon)) == (2, 0)
    other.wait_for_counts(delivered=2)
    assert origin.targets == ["/", "/first/1", "/second/2"]


def test_delay_and_expiry_do_not_start_again(paused, new_daemon, origin):
    paused.send(origin.url, delay="1h", expire="2h")
    time.sleep(0.05)
    (line,) = exported(paused)
    assert line["delay"].startswith("35") and line["expire"].startswith("71")

    def exported_before(minutes: int) -> dict:
        then = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - minutes * 60))
        return line | {"key": f"k{minutes}", "exported_at": then}

    other = new_daemon().start()
    load(other, lines(*map(exported_before, [30, 90, 150])))
    other.wait_for_counts(waiting=1, delivered=1, failed=1)
    assert [job["reason"] for job in other.jobs()] == [None, None, "expired"]
    assert [request.key for request in origin.requests] == ["k90"]


def test_an_at_most_once_job_under_way_is_exported_as_uncertain(daemon, origin):
    origin.hold()
    daemon.send(origin.url, at_most_once=True)
    daemon.send(origin.url)
    origin.wait_for(2)
    assert [(job["state"], job.get("reason")) for job in exported(daemon)] == [
        ("failed", "uncertain"),
        ("waiting", None),
    ]


def test_filters_choose_what_is_exported(daemon, origin):
    daemon.wait(daemon.send(origin.url, "x" * 10_000, key="done"))
    daemon.send(origin.url, key="later", delay="1h", lane="a")
    queries = {"": ["later"], "lane=b": [], "state=delivered": ["done"], "all=true": ["done", "later"]}
    assert {query: [job["key"] for job in exported(daemon, query)] for query in queries} == queries
    assert daemon.call("GET", "/v1/export?lame=a").status == 400


def test_files_as_people_save_them_give_the_same_jobs(paused, origin):
    first = {"url": origin.url + "/", "method": "PUT", "headers": [["A", "1"]], "body": "é😀", "retry_on": [404, 410]}
    jobs = [first | {"key": "7", "priority": 2}, {"url": origin.url, "json": {"a": [1]}, "key": "b"}]
    loose = first | {
        "method": "put",
        "headers": {"A": 1},
        "key": 7,
        "priority": "2",
        "retry_on": "404, 410",
        "at": None,
    }
    clean = lines(*jobs)
    variants = [
        clean,
        clean.rstrip(),
        "\n \n" + clean.replace("\n", "\r\n\r\n"),
        clean.encode("utf-8-sig"),
        clean.encode("utf-16"),
        ("\ufeff" + clean).encode("utf-16-be"),
        json.dumps(jobs),
        json.dumps(jobs, indent=2),
        lines(loose, jobs[1]),
        lines(jobs[0] | {"priority": 2.0, "retry_on": [404.0, 410.0], "attempts": 0.0, "format": "1"}, jobs[1]),
    ]
    results = []
    for variant in variants:
        assert load(paused, variant) == (2, 0)
        results.append(without("id created_at exported_at", exported(paused)))
        paused.call("DELETE", "/v1/jobs?all=true")
    assert results == [results[0]] * len(variants)
    assert first.items() <= results[0][0].items()
    assert [results[0][1][name] for name in ("method", "headers", "body")] == [
        "POST",
        [["Content-Type", "application/json"]],
        '{"a":[1]}',
    ]


def test_a_trace_is_never_queued_since_it_would_echo_a_credential(paused, origin):
    assert paused.submit(origin.url, method="TRACE").status == 400
    assert paused.call("POST", "/v1/import", lines({"url": origin.url, "method": "trace"})).status == 400
    assert paused.jobs() == []


def test_a_bad_line_is_named_and_nothing_is_queued(paused, origin):
    good = {"url": origin.url}
    faults = {
        "did you mean lane": lines(good | {"lame": "a"}),
        "no url": lines({"body": "x"}),
        "only one of": lines(good | {"body": "x", "json": 1}),
        "base64": lines(good | {"body_base64": "!!!!"}),
        "name the field json": lines(good | {"body": {"a": 1}}),
        "not a duration": lines(good | {"delay": 30}),
        "line break": lines(good | {"headers": {"A": "1\r\nB: 2"}}),
        "strict needs a lane": lines(good | {"strict": True}),
        "not an HTTP status": lines(good | {"last_status": 4}),
        "no credential": lines(good | {"credential": "nobody"}),
        "no upstream": lines({"url": "shop:/x"}),
        "earlier line": lines(good | {"after": "later"}, good | {"id": "later"}),
        "this release reads 1": lines(good | {"format": 2, "novelty": 1}),
        "limit of 8 KiB": lines({"url": origin.url + "/" + "x" * 9000}),
        "invalid JSON": "{'url': 1}\n",
        "never closed": lines(good)[:-2],
        "expected a JSON object": "url,method\n" + lines(good) * 50_000,
    }
    for cause, fault in faults.items():
        response = paused.call("POST", "/v1/import", lines(good) * 200 + "\n" + fault)
        assert response.status == 400, cause
        assert response.json()["detail"].startswith("line 202: ") and cause in response.json()["detail"]
    assert paused.jobs() == []


@pytest.mark.parametrize(("table", "limit"), [("storage", "max_size"), ("delivery", "max_backlog")])
def test_an_import_that_cannot_fit_queues_nothing(new_daemon, origin, table, limit):
    daemon = new_daemon().configure(**{table: {limit: "50KB"}}).start()
    jobs = [{"url": origin.url, "key": f"k{number}", "body": "x" * 10_000, "delay": "1h"} for number in range(6)]
    refusal = daemon.call("POST", "/v1/import", lines(*jobs))
    assert (refusal.status, limit in refusal.text, daemon.jobs()) == (507, True, [])
    assert load(daemon, lines(*jobs[:3])) == (3, 0)
    assert load(daemon, lines(*jobs[:4])) == (1, 3)


def peak_memory(daemon: Daemon) -> int:
    return int(Path(f"/proc/{daemon.pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


def test_large_bodies_pass_in_bounded_memory(paused, origin):
    binary, text = os.urandom(24 << 20), 'é😀"\\\n' * 50_000
    file = lines({"url": origin.url, "body_base64": base64.b64encode(binary).decode()})
    before = peak_memory(paused)
    assert load(paused, file + json.dumps({"body": text, "url": origin.url})) == (2, 0)
    bodies = [base64.b64decode(job["body_base64"]) for job in exported(paused)]
    assert [bodies[0] == binary, bodies[1] == text.encode()] == [True, True]
    assert peak_memory(paused) - before < 20 << 20
    eventually(lambda: "import" not in "".join(open_files(paused.pid)))
