"""Several daemons on one PostgreSQL database: what holds across them."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Daemon, Origin, Reply, Request, eventually, stays
from harness.client import call
from harness.ports import free_port
from harness.postgres import Database, Postgres

Join = Callable[..., Daemon]


@pytest.fixture
def join(database: Database, new_daemon: Callable[[], Daemon]) -> Join:
    """Starts one more daemon on the database."""
    return lambda **settings: database.join(new_daemon(), **settings).start()


def refusal(daemon: Daemon) -> str:
    done = subprocess.run(daemon.command, env=daemon.env, capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode != 0
    return done.stderr


def test_any_daemon_answers_for_any_job_and_lists_the_others(join: Join, origin: Origin) -> None:
    first = join()
    release = origin.hold(201)
    job = first.send(origin.url, "sale")
    origin.wait_for(1)
    second = join()
    assert second.job(job)["state"] == "running"
    daemons = [(row["process"], row["running"], row["is_self"]) for row in second.status()["daemons"]]
    assert daemons == [(first.pid, 1, False), (second.pid, 0, True)]
    assert f"process {first.pid}, 1 running" in second.run("status").stdout

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(second.wait, job)
        stays(lambda: not waiting.done())
        release.set()
        assert waiting.result(timeout=15)["response"]["status"] == 201
    assert first.stop() == 0
    assert len(second.status()["daemons"]) == 1


def test_lanes_keys_replace_after_and_pause_hold_across_daemons(join: Join, origin: Origin) -> None:
    first, second = join(), join()
    origin.answer(Reply(200, body=b'{"id": 7}'))
    first.run("pause")
    lane = [(first, second)[n % 2].send(f"{origin.url}/lane/{n}", lane="till") for n in range(6)]
    keyed = first.send(f"{origin.url}/keyed", key="k")
    assert second.submit(f"{origin.url}/keyed", key="k").json()["id"] == keyed
    first.send(f"{origin.url}/old", replace="price")
    second.send(f"{origin.url}/new", replace="price")
    first.send(origin.url + "/child/{{after/id}}", after=lane[-1])
    stays(lambda: not origin.requests)

    second.run("resume")
    first.wait_for_counts(delivered=9, cancelled=1, waiting=0, running=0)
    ordered = [target for target in origin.targets if target not in ("/keyed", "/new")]
    assert ordered == [*(f"/lane/{n}" for n in range(6)), "/child/7"]
    assert len(origin.targets) == 9


def test_a_job_that_runs_elsewhere_can_be_cancelled(join: Join, origin: Origin) -> None:
    release = origin.hold(503)
    job = join().send(origin.url)
    origin.wait_for(1)
    other = join()
    other.run("cancel", job)
    release.set()
    assert other.wait(job)["state"] == "cancelled"
    assert len(origin.requests) == 1


def test_retry_after_holds_every_daemon(join: Join, origin: Origin) -> None:
    first, second = join(), join()
    origin.script(Reply(429, headers={"Retry-After": "2"}))
    started = time.monotonic()
    job = first.send(origin.url)
    eventually(lambda: first.job(job)["attempts"] == 1)
    second.send(origin.url)
    origin.wait_for(2)
    assert time.monotonic() - started >= 2


def test_a_large_body_outlives_the_daemon_that_took_it(join: Join, database: Database, origin: Origin) -> None:
    first, body = join(), os.urandom(1_500_000)
    origin.answer(Reply(200, body=body[::-1]))
    first.run("pause")
    job = first.send(origin.url, body)
    first.kill()
    second = join()
    second.run("resume")
    assert second.wait(job)["state"] == "delivered"
    assert origin.bodies == [body]
    assert second.call("GET", f"/v1/jobs/{job}/response").body == body[::-1]
    second.run("remove", job)
    eventually(lambda: database.query("SELECT count(*) FROM netqueue.chunks") == "0")


def test_credentials_are_shared_and_refreshed_once(
    join: Join, database: Database, origin: Origin, new_origin: Callable[[], Origin]
) -> None:
    first, second, issuer = join(), join(), new_origin()
    issuer.answer(Reply(200, body=b'{"access_token": "fresh", "token_type": "Bearer"}', delay=0.3))
    secret = json.dumps({"token_url": issuer.url, "client_id": "till", "client_secret": "hunter2"})
    first.run("credential", "set", "shop", "--origin", origin.url, "--oauth2", stdin=secret)
    eventually(lambda: "shop" in second.run("credential", "list").stdout)
    for daemon in [first, second] * 10:
        daemon.send(origin.url, credential="shop")
    first.wait_for_counts(delivered=20)
    assert len(issuer.requests) == 1
    assert {request.header("Authorization") for request in origin.requests} == {"Bearer fresh"}
    assert b"hunter2".hex() not in database.query("SELECT value FROM netqueue.items")

    second.run("credential", "remove", "shop")
    eventually(lambda: "shop" not in first.run("credential", "list").stdout)


def test_a_daemon_needs_the_same_key(join: Join, database: Database, new_daemon: Callable[[], Daemon]) -> None:
    join()
    assert "is not the one that the other daemons" in refusal(Database(database.url).join(new_daemon()))
    assert "needs key_file" in refusal(new_daemon().configure(storage={"backend": "postgres", "url": database.url}))


def test_a_dead_daemons_jobs_move_on_but_not_those_sent_at_most_once(join: Join, origin: Origin) -> None:
    doomed = join(lease="1s")
    origin.hold()
    plain, once = doomed.send(f"{origin.url}/plain"), doomed.send(f"{origin.url}/once", at_most_once=True)
    origin.wait_for(2)
    doomed.kill()
    origin.answer(200)
    survivor = join(lease="1s")
    assert survivor.wait(plain)["state"] == "delivered"
    assert survivor.wait(once)["reason"] == "uncertain"
    assert sorted(origin.targets) == ["/once", "/plain", "/plain"]


def test_a_frozen_daemon_cannot_record_its_late_outcome(join: Join, origin: Origin) -> None:
    frozen = join(lease="1s")

    def freeze_and_refuse(_: Request) -> int:
        os.kill(frozen.pid, signal.SIGSTOP)
        # Its other threads run on until one of them has taken the signal.
        os.waitid(os.P_PID, frozen.pid, os.WSTOPPED | os.WNOWAIT)
        return 400

    origin.script(freeze_and_refuse)
    release = origin.hold()
    job = frozen.send(origin.url, delay="300ms")
    origin.wait_for(1)
    other = join(lease="5s")
    origin.wait_for(2)
    os.kill(frozen.pid, signal.SIGCONT)
    eventually(lambda: len(other.status()["daemons"]) == 2)
    stays(lambda: other.job(job)["state"] == "running", seconds=1.5)
    release.set()
    assert [attempt["status"] for attempt in other.wait(job)["history"]] == [200]


def test_an_outage_of_the_database_refuses_jobs_and_loses_none(server: Postgres, join: Join, origin: Origin) -> None:
    daemon = join()
    release = origin.hold()
    origin.script(Reply(200, body=b"receipt", hold=release))
    job = daemon.send(origin.url, "before")
    origin.wait_for(1)
    server.crash()
    try:
        release.set()
        for body in ["small", "x" * 100_000]:
            refused = daemon.submit(origin.url, body)
            assert refused.status == 503
            assert "PostgreSQL at 127.0.0.1" in refused.json()["detail"]
        eventually(lambda: "cannot record the outcome" in daemon.log)
        stays(lambda: daemon.call("GET", "/v1/status").status == 503, seconds=1.2)
    finally:
        server.start()
    eventually(lambda: daemon.submit(origin.url, "after").status == 202)
    daemon.wait_for_counts(delivered=2, waiting=0, running=0)
    assert origin.bodies == [b"before", b"after"]
    assert daemon.call("GET", f"/v1/jobs/{job}/response").body == b"receipt"
    eventually(lambda: daemon.status()["problems"] == [])
    assert server.password not in daemon.log


def test_a_gateway_stops_counting_a_write_that_another_daemon_has_ended(join: Join, origin: Origin) -> None:
    upstream, port = f'[upstream.shop]\nurl = "{origin.url}"\n', free_port()
    join(text=f'{upstream}listen = "127.0.0.1:{port}"\n')
    job = call(port, "POST", "/cart", headers={"Netqueue-Delay": "1h"}).json()["job"]
    assert call(port, "GET", "/cart").headers["Netqueue-Pending"] == "1"
    join(text=upstream).run("cancel", job)
    assert call(port, "GET", "/cart").headers["Netqueue-Pending"] is None


def test_a_backlog_moves_from_sqlite(database: Database, new_daemon: Callable[[], Daemon], origin: Origin) -> None:
    daemon = new_daemon().start()
    daemon.run("pause")
    for number in range(3):
        daemon.send(origin.url, str(number), lane="till")
    backlog = daemon.folder / "jobs.jsonl"
    backlog.write_text(daemon.run("export").stdout)
    daemon.run("remove", "--all")
    assert daemon.stop() == 0
    database.join(daemon).start().run("import", backlog)
    daemon.wait_for_counts(delivered=3)
    assert origin.bodies == [b"0", b"1", b"2"]


def test_a_database_of_the_first_release_gains_a_search_that_skips_priorities(database, new_daemon, origin):
    """Scenario G8."""
    daemon = database.join(new_daemon()).start()
    daemon.send(origin.url, priority=1, delay="1h")
    assert daemon.stop() == 0
    database.query("DROP INDEX netqueue.jobs_prioritized; DROP FUNCTION netqueue.due_ranks")
    database.query("CREATE TABLE copies AS SELECT jobs.* FROM netqueue.jobs, generate_series(1, 2000)")
    database.query(
        "UPDATE copies SET sequence = nextval('netqueue.job_numbers'), rank = -currval('netqueue.job_numbers')"
    )
    database.query("INSERT INTO netqueue.jobs SELECT * FROM copies")
    assert daemon.start().wait(daemon.send(origin.url))["state"] == "delivered"
    assert daemon.stop() == 0

    def probes():
        return int(database.query("SELECT sum(idx_scan) FROM pg_stat_user_indexes WHERE relname = 'jobs'"))

    # A session reports its counts as it ends.
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    eventually(lambda: int(database.query(others)) == 0)
    assert 0 < probes() < 1000
    assert int(database.query("SELECT version FROM netqueue.format")) == 1
