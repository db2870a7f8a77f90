"""Metered links: `netqueue link`, NetworkManager, and jobs that wait for an unmetered link."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gateways.gateway import Gateway
from harness import Reply, eventually, stays
from harness.network_manager import GUESS_NO, GUESS_YES, NO, UNKNOWN, YES, NetworkManager
from harness.relay import Relay
from harness.tus import ScriptedTus
from test_s3_uploads import PART, ScriptedS3


def problems(daemon):
    return {problem["kind"]: problem for problem in daemon.status()["problems"]}


def stored_files(daemon):
    return {path: path.stat().st_mtime_ns for path in daemon.state.glob("queue*/**/*") if path.is_file()}


@pytest.fixture
def manager(folder):
    with closing(NetworkManager(folder)) as manager:
        manager.start_bus()
        yield manager


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_a_job_waits_unspent_across_a_crash_while_others_go(daemon, origin):
    assert "unmetered (NetworkManager is not running)" in daemon.run("link").stdout
    assert "metered (set by an operator)" in daemon.run("link", "metered").stdout
    first = daemon.run("send", "--metered", "wait", "--lane", "a", "-d", "x", f"{origin.url}/first").stdout.strip()
    second = daemon.send(f"{origin.url}/second", lane="a")
    daemon.kill()
    daemon.start()
    assert daemon.wait(daemon.send(f"{origin.url}/other"))["state"] == "delivered"
    assert origin.targets == ["/other"]
    job = daemon.job(first)
    assert (job["attempts"], job["next_attempt_at"], job["options"]) == (0, None, {"metered": "wait"})
    assert "waits for an unmetered link" in daemon.run("show", first).stdout
    assert "1 job waits for an unmetered link" in daemon.run("status").stdout
    assert daemon.run("flush", "--wait", check=False).returncode == 75
    assert json.loads(daemon.run("export").stdout.splitlines()[0])["metered"] == "wait"

    daemon.run(*problems(daemon)["metered"]["command"].split()[1:])
    daemon.wait(second)
    assert origin.targets == ["/other", "/first", "/second"]
    assert not problems(daemon)


def test_a_duration_goes_anyway_and_a_key_is_known_whatever_its_metering(daemon, origin):
    daemon.run("link", "metered")
    long = daemon.send(f"{origin.url}/long", metered="6h", key="k")
    assert "unmetered link, for at most " in daemon.job(long)["note"]
    assert daemon.submit(f"{origin.url}/long", key="k").json()["id"] == long
    assert daemon.wait(daemon.send(f"{origin.url}/expires", metered="wait", expire="50ms"))["reason"] == "expired"
    assert daemon.wait(daemon.send(f"{origin.url}/short", metered="300ms"))["attempts"] == 1
    assert origin.targets == ["/short"]


def test_routes_and_upstreams_apply_to_gateways_and_to_the_backlog(new_daemon, origin):
    gateway = Gateway(new_daemon(), origin.url).start()
    daemon = gateway.daemon
    daemon.run("link", "metered")
    daemon.run("pause")
    daemon.send("shop:/old")
    daemon.stop()
    routes = '[[upstream.shop.route]]\npath = "/live"\nmetered = "allow"\nlane = false\n'
    gateway.start(routes, metered="wait", never_queue=["/login"])
    daemon.run("resume")

    gateway.queue("/clip")
    assert gateway.call("POST", "/live").status == 200
    assert gateway.call("POST", "/login").status == 200
    assert gateway.call("POST", "/login", headers={"Netqueue-Metered": "wait"}).status == 400
    assert gateway.get("/page").status == 200
    daemon.wait(daemon.send(f"{origin.url}/own", metered="allow"))
    assert origin.targets == ["/live", "/login", "/page", "/own"]
    assert daemon.status()["destinations"][0]["waiting_for_link"] == 2

    gateway.configure()
    daemon.reload()
    daemon.wait_for_counts(waiting=0, running=0, delivered=3)


def test_an_upload_is_stopped_unspent_when_the_link_becomes_metered(new_daemon, origin):
    daemon = new_daemon().configure('[link]\nbandwidth = "50KB/s"\n').start()
    body = bytes(4 << 20)
    with Relay(origin.port) as relay:
        job = daemon.send(relay.url, body, metered="wait", max_attempts=1)
        eventually(lambda: relay.sent > 5000)
        daemon.run("link", "metered")
        eventually(lambda: daemon.job(job)["state"] == "waiting")
        assert daemon.job(job)["attempts"] == 0
        daemon.configure().reload()
        daemon.run("link", "auto")
        assert daemon.wait(job)["state"] == "delivered"
    assert origin.bodies[-1] == body


def test_a_resumable_upload_is_stopped_and_goes_on_with_the_same_upload(new_daemon, origin):
    tus = ScriptedTus(origin)
    daemon = new_daemon().configure('[link]\nbandwidth = "50KB/s"\n').start()
    job = daemon.send(tus.url, bytes(4 << 20), "PUT", upload="tus", metered="wait", max_attempts=1)
    eventually(lambda: (daemon.job(job).get("progress") or {}).get("done"))
    daemon.run("link", "metered")
    eventually(lambda: "unmetered link" in (daemon.job(job)["note"] or ""))
    daemon.configure().reload()
    daemon.run("link", "unmetered")
    assert daemon.wait(job)["state"] == "delivered"
    assert len(tus.seen("POST")) == 1


def test_an_s3_upload_is_stopped_and_so_is_its_removal_from_the_server(new_daemon, origin):
    s3 = ScriptedS3(origin)
    daemon = new_daemon().configure('[link]\nbandwidth = "50KB/s"\n').start()
    job = daemon.send(s3.url, bytes(PART + 1), "PUT", upload="s3", metered="wait", max_attempts=1)
    eventually(lambda: (daemon.job(job).get("progress") or {}).get("done"))
    daemon.run("link", "metered")
    eventually(lambda: "unmetered link" in (daemon.job(job)["note"] or ""))
    assert daemon.job(job)["attempts"] == 0
    daemon.run("cancel", job)
    assert problems(daemon)["metered"]["jobs"] == 1
    daemon.run("link", "unmetered")
    eventually(lambda: not s3.uploads)


def test_a_job_whose_duration_ran_out_while_it_ran_is_not_taken_for_over_budget(new_daemon, origin):
    daemon = new_daemon().configure('[link]\nbudget = "1GB/30d"\nbandwidth = "500KB/s"\n').start()
    job = daemon.send(origin.url, bytes(600_000), metered="200ms")
    daemon.wait(daemon.send(origin.url, delay="300ms"))
    daemon.run("link", "metered")
    assert daemon.wait(job)["state"] == "delivered"


def test_a_changed_key_reaches_a_failed_job_that_is_revived_with_its_parent(new_daemon, origin):
    upstream = f'[upstream.shop]\nurl = "{origin.url}"\n'
    daemon = new_daemon().configure(upstream).start()
    origin.answer(Reply(400))
    parent = daemon.send("shop:/parent", metered="allow")
    child = daemon.send("shop:/child", after=parent)
    assert daemon.wait(child)["state"] == "failed"
    origin.answer(Reply(200))
    daemon.run("link", "metered")
    daemon.configure(upstream + 'metered = "wait"\n').reload()
    # Nothing goes until the new key has reached every job.
    daemon.wait(daemon.send("shop:/other", metered="allow"))
    daemon.run("retry", parent)
    daemon.wait(parent)
    assert daemon.job(child)["note"] == "waits for an unmetered link"


def test_a_gateway_queues_the_write_that_it_had_to_stop(new_daemon, origin):
    with Relay(origin.port) as relay, ThreadPoolExecutor() as pool:
        gateway = Gateway(new_daemon(), relay.url).start('[link]\nbandwidth = "10KB/s"\n', metered="wait")
        queued = pool.submit(gateway.queue, "/clip", bytes(900_000))
        eventually(lambda: relay.sent > 1000)
        gateway.daemon.run("link", "metered")
        job = queued.result()
        gateway.configure().daemon.reload()
        assert gateway.daemon.wait(job)["state"] == "delivered"
    assert origin.bodies[-1] == bytes(900_000)


def test_a_batch_is_stopped_and_goes_again_with_the_same_key(new_daemon, origin):
    with Relay(origin.port) as relay:
        upstream = f'[upstream.shop]\nurl = "{relay.url}"\nmetered = "wait"\n'
        upstream += '[[upstream.shop.route]]\npath = "/"\nbatch = { format = "bytes", max_size = "4MB" }\n'
        daemon = new_daemon().configure(upstream + '[link]\nbandwidth = "50KB/s"\n').start()
        daemon.run("link", "metered")
        jobs = [daemon.send("shop:/", bytes(1_000_000), lane="a") for _ in range(3)]
        daemon.run("link", "unmetered")
        eventually(lambda: relay.sent > 5000)
        daemon.run("link", "metered")
        eventually(lambda: "unmetered link" in daemon.job(jobs[1])["note"])
        key = daemon.job(jobs[1])["batch"]["key"]
        daemon.configure(upstream).reload()
        daemon.run("link", "unmetered")
        assert [daemon.wait(job)["attempts"] for job in jobs] == [1, 1, 1]
    assert (origin.requests[-1].key, len(origin.bodies[-1])) == (key, 3_000_000)


def test_network_manager_decides_unless_an_operator_has(new_daemon, origin, manager):
    manager.start(GUESS_YES)
    daemon = new_daemon().start(env=manager.env)
    job = daemon.send(origin.url, metered="wait")

    def expect(metered, reason):
        # Status only reports, whereas /v1/link would ask NetworkManager again.
        wanted = {"metered": metered, "reason": reason}
        eventually(lambda: wanted.items() <= daemon.status()["link"].items(), daemon.status)

    daemon.stop()
    daemon.start(env=manager.env)
    expect(True, "NetworkManager guesses so")
    before = stored_files(daemon)
    manager.set(YES)
    expect(True, "NetworkManager says so")
    stays(lambda: stored_files(daemon) == before and not origin.requests, "waiting without a write")

    manager.set(NO)
    assert daemon.wait(job)["state"] == "delivered"
    for value, reason in (GUESS_NO, "NetworkManager guesses so"), (UNKNOWN, "NetworkManager does not know"):
        manager.set(value)
        expect(False, reason)
    manager.set(YES)
    daemon.run("link", "unmetered")
    expect(False, "set by an operator")
    assert json.loads(daemon.run("link", "auto", "--json").stdout)["metered"]


def test_network_manager_and_its_bus_may_come_and_go(new_daemon, manager):
    daemon = new_daemon().start(env=manager.env)

    def is_metered():
        return daemon.status()["link"]["metered"]

    assert not is_metered()
    manager.start(YES)
    eventually(is_metered)
    manager.stop()
    eventually(lambda: not is_metered())
    manager.close()
    manager.start_bus()
    manager.start(YES)
    eventually(is_metered, timeout=70)


def test_each_daemon_on_postgres_has_a_link_of_its_own(new_daemon, database, origin):
    mobile, wired = (database.join(new_daemon()) for _ in range(2))
    mobile.start().run("link", "metered")
    job = mobile.send(origin.url, metered="wait")
    mobile.stop()
    mobile.start()
    assert "unmetered link" in mobile.job(job)["note"]
    assert not wired.start().get("/v1/link")["metered"]
    assert mobile.wait(job)["state"] == "delivered"


def test_a_bad_value_is_refused(daemon, origin):
    done = daemon.run("send", "--metered", "soon", origin.url, check=False)
    assert (done.returncode, "wait, allow, always or a duration" in done.stderr) == (2, True)
    assert daemon.submit(origin.url, metered="6 parsecs").status == 400
    assert daemon.run("link", "free", check=False).returncode == 2
    assert daemon.call("PUT", "/v1/link", "metered").status == 400
    assert not daemon.jobs()


@pytest.mark.parametrize(
    ("table", "line", "message"),
    [
        ("link", 'budget = "500MB"', "a size, a slash and a period"),
        ("link", 'budget = "0B/30d"', "more than zero"),
        ("link", 'budget = "500MB/0s"', "a size, a slash and a period"),
        ("link", 'budget = "500MB/1M"', "write a month as 30d"),
        ("link", 'bandwidth = "2Mb/s"', "b may mean bits"),
        ("delivery", 'compress = "gzip"', "belongs under [[upstream.NAME.route]]"),
        ("link", "bandwidth = 200", "a bandwidth in quotes"),
        ("link", 'bandwidth = "200/s"', "is not a size"),
        ("link", 'bandwidth = "1B/h"', "at least 100B/s"),
        ("link", 'buget = "1GB/d"', "did you mean budget?"),
        ("delivery", 'budget = "1GB/d"', "belongs under [link]"),
        ("delivery", "metered = true", '"wait", "allow", "always" or a duration'),
        ("delivery", 'when_full = "drop"', "drop_oldest"),
        ("delivery", 'order = "newest"', "newest_first"),
    ],
)
def test_a_bad_setting_is_refused_with_its_line(new_daemon, table, line, message):
    daemon = new_daemon().configure(f"[{table}]\n\n{line}\n")
    done = subprocess.run([*daemon.command, "--check-config"], env=daemon.env, capture_output=True, text=True)
    assert done.returncode == 2
    assert f"{daemon.config}:3: {table}.{line.split()[0]}: " in done.stderr
    assert message in done.stderr
