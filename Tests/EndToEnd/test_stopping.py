"""Delivering the backlog before a stop: `flush --wait` and `drain_on_stop`."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually, free_port, stays

SLOW_RETRIES = {"backoff_min": "1h", "backoff_max": "1h", "probe_max": "1h"}


@pytest.fixture
def daemon(new_daemon):
    """A daemon that tries again only when it is told to."""
    return new_daemon().configure(delivery=SLOW_RETRIES).start()


def backing_off(daemon, origin, **options):
    origin.script(503)
    job_id = daemon.send(origin.url, **options)
    eventually(lambda: daemon.job(job_id)["attempts"] == 1 and daemon.job(job_id)["state"] == "waiting")
    return job_id


def flush(daemon, *arguments):
    return daemon.run("flush", "--wait", *arguments, check=False)


def test_it_returns_once_the_backlog_is_delivered(daemon, origin):
    assert flush(daemon).stdout == "Nothing is left.\n"
    backing_off(daemon, origin, lane="till")
    for _ in range(5):
        daemon.send(origin.url, lane="till")
    assert flush(daemon).returncode == 0
    assert daemon.status()["jobs"]["delivered"] == 6


def test_only_a_failure_during_the_wait_counts(daemon, origin):
    backing_off(daemon, origin)
    origin.script(400)
    done = flush(daemon, "--json")
    assert (done.returncode, json.loads(done.stdout)) == (1, {"changed": 1, "outcome": "finished", "failed": 1})
    assert flush(daemon).returncode == 0


def test_filters_choose_what_is_retried_and_waited_for(daemon, origin):
    other = backing_off(daemon, origin, lane="other")
    backing_off(daemon, origin, lane="till")
    assert flush(daemon, "--lane", "till").returncode == 0
    assert daemon.job(other)["attempts"] == 1


def test_the_timeout_leaves_the_jobs_queued(daemon, origin):
    release = origin.hold()
    job_id = daemon.send(origin.url)
    done = flush(daemon, "--timeout", "200ms")
    assert (done.returncode, "time is up" in done.stderr) == (75, True)
    release.set()
    assert daemon.wait(job_id)["state"] == "delivered"
    assert daemon.run("flush", "--timeout", "1s", check=False).returncode == 2


def test_it_gives_up_only_when_all_that_is_left_is_out_of_reach(daemon, origin):
    stuck = daemon.send(f"http://127.0.0.1:{free_port()}", lane="till")
    daemon.send(origin.url, lane="till")
    daemon.send(origin.url, after=stuck)
    release = origin.hold()
    daemon.send(origin.url)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(flush, daemon)
        stays(lambda: not waiting.done())
        release.set()
        done = waiting.result()
    assert (done.returncode, "out of reach" in done.stderr) == (75, True)
    daemon.wait_for_counts(delivered=1, waiting=3)


def test_a_server_that_was_offline_is_tried_before_giving_up(daemon, origin):
    origin.stop()
    daemon.send(origin.url)
    daemon.wait_for_destination(origin.url, "offline")
    assert flush(daemon).returncode == 75
    origin.start()
    assert flush(daemon).returncode == 0


def test_a_stop_drains_the_backlog_and_asks_systemd_for_the_time(new_daemon, origin, folder):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(folder / "notify"))
        manager.settimeout(30)
        daemon = new_daemon().configure(delivery={**SLOW_RETRIES, "drain_on_stop": "10m"})
        daemon.start(env={"NOTIFY_SOCKET": str(folder / "notify")})
        backing_off(daemon, origin, lane="till")
        for _ in range(20):
            daemon.send(origin.url, lane="till")
        os.kill(daemon.pid, signal.SIGTERM)
        while b"STOPPING=1" not in (message := manager.recv(4096)):
            pass
    assert b"EXTEND_TIMEOUT_USEC=630000000" in message
    assert daemon.process.wait(timeout=30) == 0
    assert len(origin.requests) == 22


@pytest.mark.parametrize("time", ["300ms", "10m"])
def test_a_drain_ends_at_its_time_or_at_a_second_signal(new_daemon, origin, time):
    daemon = new_daemon().configure(delivery={"drain_on_stop": time}).start()
    origin.stop()
    job_id = daemon.send(origin.url)
    os.kill(daemon.pid, signal.SIGTERM)
    if time == "10m":
        eventually(lambda: "stopping" in daemon.log)
        stays(lambda: daemon.process.poll() is None)
    else:
        daemon.process.wait(timeout=30)
        assert "1 job left for the next start" in daemon.log
    assert daemon.stop() == 0
    origin.start()
    assert daemon.start().wait(job_id)["state"] == "delivered"


def test_a_job_that_comes_during_a_drain_does_not_wait_for_its_batch_to_fill(new_daemon, origin):
    route = '[[upstream.m.route]]\npath = "/write"\nbatch = { format = "lines", wait = "1h" }\n'
    text = f'[upstream.m]\nurl = "{origin.url}"\n{route}'
    daemon = new_daemon().configure(text, delivery={"drain_on_stop": "10m"}).start()
    release = origin.hold()
    daemon.send("m:/write", "early")
    os.kill(daemon.pid, signal.SIGTERM)
    origin.wait_for(1)
    daemon.send("m:/write", "late")
    release.set()
    assert daemon.process.wait(timeout=30) == 0
    assert origin.bodies == [b"early", b"late"]
