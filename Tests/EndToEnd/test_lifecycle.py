"""Starting, reloading and stopping the daemon; upstreams, retention, space and the log."""

import json
import os
import signal
import stat
import subprocess

import pytest

from harness import HANG, Reply, eventually, stays


def shop(url, more=""):
    return f'[upstream.shop]\nurl = "{url}"\n{more}\n'


def attempt_start(daemon, command=None):
    return subprocess.run(command or daemon.command, env=daemon.env, capture_output=True, text=True, timeout=30)


def test_state_and_socket_are_private(daemon):
    assert stat.S_IMODE(daemon.state.stat().st_mode) == 0o700
    assert daemon.socket.stat().st_mode & 0o007 == 0


def test_second_daemon_on_the_same_state_gives_way(daemon, origin):
    second = attempt_start(daemon)
    assert second.returncode != 0
    assert str(daemon.state) in second.stderr
    assert daemon.wait(daemon.send(origin.url))["state"] == "delivered"


def test_bad_configuration_names_file_key_and_spelling(new_daemon):
    daemon = new_daemon().configure(delivery={"concurency": 2})
    done = attempt_start(daemon)
    assert done.returncode != 0
    assert all(word in done.stderr for word in [str(daemon.config), "concurency", "concurrency"]), done.stderr


def test_shutdown_stops_intake_and_lets_a_running_attempt_finish(daemon, origin):
    release = origin.hold()
    running, behind = (daemon.send(f"{origin.url}/{name}", lane="till") for name in "ab")
    origin.wait_for(1)
    os.kill(daemon.pid, signal.SIGTERM)

    def is_refusing():
        try:
            return daemon.submit(origin.url, delay="1h").status == 503
        except OSError:
            return True

    eventually(is_refusing)
    release.set()
    daemon.process.wait(timeout=30)
    assert daemon.stop() == 0
    assert origin.targets == ["/a"]
    daemon.start().wait(behind)
    assert daemon.job(running)["state"] == "delivered"
    assert origin.targets == ["/a", "/b"]


def test_shutdown_gives_up_on_a_silent_server_and_keeps_the_job(daemon, origin):
    origin.script(HANG)
    job_id = daemon.send(origin.url)
    origin.wait_for(1)
    assert daemon.stop() == 0
    assert daemon.start().wait(job_id)["state"] == "delivered"


def test_backlog_follows_a_reloaded_upstream(new_daemon, origin, new_origin):
    origin.stop()
    daemon = new_daemon().configure(shop(f"{origin.url}/v1")).start()
    ids = [daemon.send(f"shop:/sales?n={number}", lane="till") for number in range(20)]
    daemon.wait_for_destination(origin.url, "offline")
    moved = new_origin()
    daemon.configure(shop(f"{moved.url}/v2")).reload()
    daemon.wait(ids[-1])
    assert moved.targets == [f"/v2/sales?n={number}" for number in range(20)]


def test_bad_reload_keeps_the_old_settings(new_daemon, origin):
    daemon = new_daemon().configure(shop(origin.url)).start()
    daemon.config.write_text("[upstream.shop\n")
    assert str(daemon.config) in daemon.reload()
    assert daemon.wait(daemon.send("shop:/sales"))["state"] == "delivered"


def test_upstream_settings_apply_to_plain_urls_beneath_it(new_daemon, origin):
    daemon = new_daemon().configure(shop(f"{origin.url}/api", "success_on = [404]")).start()
    origin.answer(404)
    states = [daemon.wait(daemon.send(origin.url + path))["state"] for path in ["/api/sales", "/apiary"]]
    assert states == ["delivered", "failed"]


def test_concurrency_bounds_a_destination(new_daemon, origin):
    daemon = new_daemon().configure(delivery={"concurrency": 3}).start()
    release = origin.hold()
    for _ in range(10):
        daemon.send(origin.url)
    origin.wait_for(3)
    stays(lambda: len(origin.requests) == 3, "the bound")
    release.set()
    daemon.wait_for_counts(delivered=10)


def test_retention_drops_delivered_jobs_with_their_keys_and_keeps_failed_ones(new_daemon, origin):
    daemon = new_daemon().configure(storage={"keep_delivered": "0s"}).start()
    origin.script(400)
    failed = daemon.send(origin.url, lane="a")
    delivered = daemon.send(origin.url, lane="a", key="k")
    daemon.wait(delivered)
    daemon.run("response", delivered)
    eventually(lambda: daemon.call("GET", f"/v1/jobs/{delivered}").status == 404, "the job to be pruned")
    assert daemon.job(failed)["state"] == "failed"
    assert daemon.send(origin.url, key="k") != delivered


@pytest.mark.parametrize("table", ["storage", "delivery"])
def test_full_queue_refuses_until_it_drains(new_daemon, origin, table):
    limit = "max_size" if table == "storage" else "max_backlog"
    daemon = new_daemon().configure(**{table: {limit: "1MB"}}).start()
    origin.stop()
    replies = [daemon.submit(origin.url, bytes(300_000)) for _ in range(5)]
    assert [reply.status for reply in replies] == [202, 202, 202, 507, 507]
    assert limit in replies[-1].text
    assert daemon.run("send", "--data-binary", "@-", origin.url, stdin="x" * 300_000, check=False).returncode == 75
    origin.start()
    daemon.wait_for_counts(delivered=3)
    assert daemon.submit(origin.url, bytes(300_000)).status == 202


def test_log_names_job_and_cause_and_no_secret(daemon, origin):
    origin.stop()
    headers = {"Authorization": "Bearer SECRET", "X-Till": "SECRET"}
    job_id = daemon.send(f"{origin.url}/PRIVATE?token=SECRET", "SECRET", headers=headers)
    daemon.wait_for_destination(origin.url, "offline")
    status = daemon.status()
    origin.script(503, Reply(403, "SECRET", {"Set-Cookie": "a=SECRET"}))
    origin.start()
    job = daemon.wait(job_id)
    metrics = daemon.call("GET", "/metrics").text
    daemon.stop()
    assert any(job_id in line and "403" in line and origin.url in line for line in daemon.log.splitlines())
    assert "SECRET" not in daemon.log + metrics + json.dumps([job, status])
    assert "PRIVATE" not in daemon.log + metrics
