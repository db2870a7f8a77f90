"""Events, metrics and the doctor."""

import http.client
import json
import sqlite3
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager

import pytest

from harness import Daemon, Reply
from harness.client import connect


@contextmanager
def events(daemon: Daemon) -> Iterator[Iterator[dict]]:
    with connect(daemon.socket) as connection, http.client.HTTPResponse(connection) as response:
        connection.sendall(b"GET /v1/events HTTP/1.1\r\nHost: netqueue\r\n\r\n")
        response.begin()
        assert response.headers["Content-Type"] == "text/event-stream"
        yield (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def test_events_tell_a_jobs_story_without_its_secrets_and_end_at_shutdown(daemon, origin):
    origin.stop()
    with events(daemon) as stream:
        job_id = daemon.send(origin.url + "/hidden?hidden", headers={"Authorization": "hidden"}, lane="till")
        daemon.wait_for_destination(origin.url, "offline")
        origin.start()
        daemon.wait(job_id)
        assert daemon.stop() == 0
        seen = list(stream)
    assert [(event["type"], event["state"]) for event in seen] == [
        ("job", "waiting"),
        ("destination", "offline"),
        ("destination", "online"),
        ("job", "delivered"),
    ]
    assert {"id": job_id, "origin": origin.url, "lane": "till", "status": 200}.items() <= seen[-1].items()
    assert "hidden" not in json.dumps(seen) + daemon.log


def test_events_tell_when_a_wait_for_a_login_begins_and_ends(daemon, origin):
    origin.answer(lambda request: 200 if request.header("Authorization") == "Bearer new" else 401)
    login = ("credential", "set", "till", "--origin", origin.url, "--bearer")
    daemon.run(*login, stdin="old")
    with events(daemon) as stream:
        states = (event["state"] for event in stream)
        daemon.send(origin.url, credential="till")
        assert [next(states), next(states)] == ["waiting", "login_needed"]
        daemon.run(*login, stdin="new")
        assert [next(states), next(states)] == ["login_retried", "delivered"]


def test_a_reader_that_falls_behind_gets_a_gap_and_holds_nobody_up(daemon, origin):
    file = (json.dumps({"url": origin.url, "delay": "1h"}) + "\n") * 2500
    with events(daemon) as stream:
        assert daemon.call("POST", "/v1/import", file).json()["imported"] == 2500
        for verb in ("hold", "release", "cancel"):
            assert daemon.call("POST", f"/v1/jobs/{verb}?all=true").json() == {"changed": 2500}
        assert next(number for number, event in enumerate(stream) if event["type"] == "gap") < 10_000 - 4096
        # After the gap come the latest 2,048 events, with none missing, and then the new ones.
        assert [next(stream)["state"] for _ in range(2048)] == ["cancelled"] * 2048
        last = daemon.send(origin.url)
        assert any(event.get("id") == last for event in stream)


def test_metrics_pass_promtool_with_bounded_series_and_awkward_labels(daemon, origin):
    origin.script(200, 400)
    for _ in range(2):
        daemon.wait(daemon.send(origin.url))
    awkward = 'a"} 1 \\ \u2028é'.encode().decode("latin-1")
    for group in [awkward, awkward, *range(70)]:
        daemon.send(origin.url + "/hidden?hidden", group=group, delay="1h")
    text = daemon.call("GET", "/metrics").text
    checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True, check=False)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    series = dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))
    assert {
        'netqueue_jobs{state="waiting"}': "72",
        'netqueue_problems{kind="failed"}': "1",
        "netqueue_jobs_delivered_total": "1",
        "netqueue_attempts_total": "2",
        "netqueue_destinations": "71",
        rf'netqueue_destination_jobs{{origin="{origin.url}",group="a\"}} 1 \\ \\u{{2028}}é",state="waiting"}}': "2",
    }.items() <= series.items()
    assert sum(name.startswith("netqueue_destination_state") for name in series) == 50
    assert "hidden" not in text


def faults(daemon: Daemon) -> dict[str, dict]:
    return {check["name"]: check for check in daemon.get("/v1/doctor")["checks"] if not check["ok"]}


def paste(daemon: Daemon, check: dict) -> None:
    command = check["command"]
    assert check["cure"].endswith(command)
    if command.startswith("netqueue "):
        daemon.run(*command.split()[1:], stdin="secret")
    else:
        subprocess.run(command, shell=True, check=True)


def test_the_doctors_cures_work_when_pasted(new_daemon, origin):
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\ncredential = "till"').start()
    daemon.send(origin.url, "x" * 100_000, delay="1h")
    (body,) = (daemon.state / "queue/bodies").iterdir()
    body.write_text("x" * 99_999 + "y")
    for path in (daemon.socket, daemon.state, daemon.config):
        path.chmod(0o777)
    found = faults(daemon)
    assert set(found) == {"socket", "state", "configuration", "store", "upstream shop"}
    for check in found.values():
        paste(daemon, check)
    assert faults(daemon) == {}
    assert origin.requests == []


def test_the_doctor_and_the_metrics_report_storage_that_was_lost(daemon):
    assert 'netqueue_problems{kind="loss"} 0' in daemon.call("GET", "/metrics").text
    assert daemon.stop() == 0
    (daemon.state / "queue/jobs.db").write_bytes(b"")
    found = faults(daemon.start())
    assert (list(found), "damaged" in found["store"]["detail"]) == (["store"], True)
    assert 'netqueue_problems{kind="loss"} 1' in daemon.call("GET", "/metrics").text
    paste(daemon, found["store"])
    assert faults(daemon) == {}


@pytest.mark.parametrize("index", ["jobs_by_key", "jobs_unfinished", "jobs_due", "jobs_by_lane", "jobs_timed"])
def test_the_doctor_finds_a_job_that_an_index_has_lost(daemon, new_daemon, origin, index):
    daemon.send(origin.url, "sale", lane="till", delay="1h", expire="2h")
    assert (faults(daemon), daemon.stop()) == ({}, 0)
    path = daemon.state / "queue/jobs.db"
    with closing(sqlite3.connect(path)) as database:
        # A small database is checked whole at the start.
        database.execute("CREATE TABLE ballast AS SELECT zeroblob(33 << 20)")
        (page,) = database.execute("SELECT rootpage FROM sqlite_schema WHERE name = ?", [index]).fetchone()
    with path.open("r+b") as file:
        # The number of cells on the index's only page (sqlite.org/fileformat.html, section 1.6).
        file.seek((page - 1) * 4096 + 3)
        file.write(bytes(2))
    found = faults(daemon.start())
    assert "index" in found["store"]["detail"]
    paste(daemon, found["store"])
    assert "Imported 1 job" in new_daemon().start().run("import", daemon.folder / "jobs.jsonl").stdout


def test_the_doctor_tells_the_ways_to_be_out_of_reach_apart(new_daemon, new_origin, nginx):
    down, portal = new_origin(), new_origin()
    down.stop()
    portal.answer(Reply(200, "Sign in"))
    daemon = new_daemon().configure(
        f"""
        upstream.down.url = "{down.url}"
        upstream.private.url = "{nginx.url}"
        upstream.hotel = {{ url = "{portal.url}", probe = {{ url = "{portal.url}/ping", status = 204 }} }}
        notify.command = ["./missing"]
        """
    )
    daemon.start().config.write_text("[delivery]\nconcurency = 1")
    found = faults(daemon)
    assert "Check the network" in found["upstream down"]["cure"]
    assert "ca_file" in found["upstream private"]["cure"]
    assert "Sign in" in found["upstream hotel"]["cure"]
    assert "did you mean concurrency" in found["configuration"]["detail"]
    assert "missing" in found["notify"]["detail"]
