"""Each problem in `status` comes with a command that works when it is pasted into a shell."""

import os
import subprocess
from pathlib import Path

import pytest

from harness import Daemon, Reply, binary, eventually

SLOW_RETRIES = {"backoff_min": "1h", "backoff_max": "1h"}
AWKWARD = "it's $(a) b"


def paste(daemon: Daemon, kind: str, stdin: str = "") -> str:
    return run(daemon, find(daemon, kind), stdin)


def run(daemon: Daemon, problem: dict, stdin: str = "") -> str:
    env = daemon.env | {"PATH": f"{binary('netqueue').parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", problem["command"]], env=env, input=stdin, text=True, capture_output=True)
    assert done.returncode == 0, (problem, done.stderr)
    return done.stdout


def find(daemon: Daemon, kind: str) -> dict:
    problem = eventually(lambda: next((p for p in daemon.status()["problems"] if p["kind"] == kind), None), kind)
    assert problem["cure"].endswith(problem["command"])
    return problem


def assert_cured(daemon: Daemon, delivered: int = 1) -> None:
    daemon.wait_for_counts(delivered=delivered, waiting=0, failed=0)
    assert [problem for problem in daemon.status()["problems"] if problem["kind"] != "low_disk"] == []


def test_status_check_exits_1_while_there_is_a_problem(daemon, origin):
    origin.stop()
    daemon.send(origin.url)
    find(daemon, "offline")
    assert daemon.run("status", "--check", check=False).returncode == 1
    origin.start()
    assert_cured(daemon)
    assert daemon.run("status", "--check").returncode == 0


@pytest.mark.parametrize(("kind", "status", "jobs"), [("retrying", 500, 1), ("failing", 500, 3), ("failed", 404, 2)])
def test_a_mended_server(new_daemon, origin, kind, status, jobs):
    daemon = new_daemon().configure(delivery=SLOW_RETRIES).start()
    origin.answer(status)
    for _ in range(jobs):
        daemon.send(origin.url)
    eventually(lambda: daemon.status()["totals"]["attempts"] == jobs)
    origin.answer(200)
    paste(daemon, kind)
    assert_cured(daemon, jobs)


@pytest.mark.parametrize("kind", ["offline", "portal"])
def test_a_mended_network(new_daemon, origin, kind):
    daemon = new_daemon().configure(delivery=SLOW_RETRIES | {"probe_max": "1h"}).start()
    origin.stop() if kind == "offline" else origin.answer(511)
    daemon.send(origin.url)
    problem = find(daemon, kind)
    origin.start() if kind == "offline" else origin.answer(200)
    run(daemon, problem)
    assert_cured(daemon)


def test_untrusted(daemon, nginx, certificates):
    daemon.send(nginx.url)
    problem = find(daemon, "untrusted")
    assert f"set ca_file in {daemon.config}" in problem["cure"]
    daemon.configure(delivery={"ca_file": certificates.pem("ca")}).reload()
    run(daemon, problem)
    assert_cured(daemon)


def test_throttled_lists_its_jobs(daemon, origin):
    origin.answer(Reply(429, headers={"Retry-After": "3600"}))
    job_id = daemon.send(origin.url)
    assert job_id in paste(daemon, "throttled")


@pytest.mark.parametrize("scope", ["all", "origin", "group"])
def test_paused(daemon, origin, scope):
    daemon.run("pause", *{"all": [], "origin": [origin.url], "group": [origin.url, "--group", AWKWARD]}[scope])
    daemon.send(origin.url, **({"group": AWKWARD} if scope == "group" else {}))
    paste(daemon, "paused")
    assert_cured(daemon)


def test_a_group_under_a_paused_origin(daemon, origin):
    daemon.run("pause", origin.url)
    daemon.send(origin.url, group="tenant")
    paste(daemon, "paused")
    daemon.wait_for_counts(delivered=1)


def test_login_needed(daemon, origin):
    origin.answer(lambda request: 200 if request.header("Authorization") == "Bearer new" else 401)
    daemon.run("credential", "set", "till", "--origin", origin.url, "--bearer", stdin="old")
    daemon.send(origin.url, credential="till")
    paste(daemon, "login_needed", stdin="new")
    assert_cured(daemon)


def test_a_refused_login_ends_an_outage(daemon, origin):
    origin.stop()
    origin.answer(401)
    daemon.run("credential", "set", "till", "--origin", origin.url, "--bearer", stdin="old")
    daemon.send(origin.url, credential="till")
    find(daemon, "offline")
    origin.start()
    find(daemon, "login_needed")
    assert "offline" not in [problem["kind"] for problem in daemon.status()["problems"]]


def test_login_needed_for_a_key_in_a_header(daemon, origin):
    origin.answer(lambda request: 200 if request.header("X-API-Key") == "new" else 401)
    daemon.run("credential", "set", "till", "--origin", origin.url, "--header", "X-API-Key", stdin="old")
    daemon.send(origin.url, credential="till")
    assert "--header X-API-Key" in find(daemon, "login_needed")["command"]
    paste(daemon, "login_needed", stdin="new")
    assert_cured(daemon)


@pytest.mark.parametrize("blocker", ["failed", "held"])
def test_blocked_lane(daemon, origin, blocker):
    daemon.run("pause")
    first, _ = (daemon.send(origin.url, lane=AWKWARD, strict=True) for _ in range(2))
    origin.script(400) if blocker == "failed" else daemon.run("hold", first)
    daemon.run("resume")
    paste(daemon, "blocked_lane")
    assert_cured(daemon, 2)


def test_full(new_daemon, origin):
    daemon = new_daemon().configure(storage={"max_size": "10KB"}).start()
    origin.script(400)
    daemon.wait(daemon.send(origin.url, "x" * 9500))
    assert daemon.submit(origin.url, "x" * 1000).status == 507
    paste(daemon, "full")
    daemon.send(origin.url, "x" * 1000)
    assert_cured(daemon)


def test_low_disk(new_daemon):
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("a small disk of the test's own needs root")
    daemon = new_daemon()
    daemon.state.mkdir()
    mount = f'mount -t tmpfs -o size=16m,mode=700 tmpfs {daemon.state} && exec "$@"'
    daemon.start(wrapper=["unshare", "--mount", "sh", "-c", mount, "sh"])
    filler = Path(f"/proc/{daemon.pid}/root{daemon.state}/filler")
    filler.write_bytes(bytes(daemon.status()["storage"]["disk_free"] - 1_000_000))
    assert find(daemon, "low_disk")["command"] == f"df -h {daemon.state}/queue"
    assert [check["name"] for check in daemon.get("/v1/doctor")["checks"] if not check["ok"]] == ["disk"]
    filler.unlink()
    assert daemon.status()["problems"] == []


def test_unknown_upstream(new_daemon, origin, new_origin):
    gone = new_origin()
    gone.stop()
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{gone.url}"').start()
    daemon.send("shop:/sale")
    daemon.configure().reload()
    assert "shop:/sale" in paste(daemon, "unknown_upstream")
    daemon.run("retry", "--destination", "shop", "--url", origin.url)
    assert_cured(daemon)
    assert origin.targets == ["/sale"]
