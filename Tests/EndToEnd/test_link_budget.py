"""`[link]`: the budget of a metered link, and the bandwidth of any."""

import json
import time

import pytest

from gateways.gateway import Gateway
from harness import Reply, eventually, stays
from harness.description import DescribedDaemon, Description, strict_document
from harness.relay import Relay
from test_metered import problems, stored_files
from test_s3_uploads import PART, ScriptedS3


def metered(daemon, budget, more="", **delivery):
    daemon.configure(f'[link]\nbudget = "{budget}"\n{more}', delivery=delivery).start()
    daemon.run("link", "metered")
    return daemon


def used(daemon):
    return daemon.get("/v1/link")["used"]


def test_past_the_budget_only_jobs_that_always_go_do(folder, origin):
    daemon = DescribedDaemon(folder / "daemon", Description(strict_document()))
    try:
        with Relay(origin.port) as relay:
            metered(daemon, "100KB/30d")
            jobs = [daemon.send(relay.url, bytes(20_000)) for _ in range(12)]
            daemon.wait_for_counts(delivered=5, waiting=7, running=0)
            assert relay.total <= used(daemon) <= relay.total * 1.01
            assert problems(daemon)["budget"]["jobs"] == 7
            assert "budget" in daemon.job(jobs[-1])["note"]
            assert "over budget" in daemon.run("status").stdout
            assert "netqueue_link_budget_bytes 100000" in daemon.call("GET", "/metrics").text
            assert daemon.wait(daemon.send(relay.url, metered="always"))["state"] == "delivered"
            assert len(origin.requests) == 6

            daemon.configure('[link]\nbudget = "1MB/30d"\n').reload()
            assert [daemon.wait(job)["attempts"] for job in jobs] == [1] * 12
    finally:
        daemon.close()


def test_the_budget_has_room_again_after_its_period(new_daemon, origin):
    daemon = metered(new_daemon(), "10KB/1s", concurrency=1)
    start = time.monotonic()
    for job in [daemon.send(origin.url, bytes(10_000)) for _ in range(2)]:
        assert daemon.wait(job)["attempts"] == 1
    assert origin.requests[1].at - start > 1


def test_the_count_outlasts_a_stop_and_a_crash_and_an_idle_daemon_writes_nothing(new_daemon, origin):
    daemon = new_daemon().configure('[link]\nbudget = "10MB/30d"\n').start()
    origin.answer(Reply(200, bytes(3000), {"Cache-Control": "no-store"}))
    daemon.run("fetch", origin.url)
    assert used(daemon) == 0
    daemon.run("link", "metered")
    before = stored_files(daemon)
    daemon.run("fetch", origin.url)
    count = used(daemon)
    assert count > 3000
    stays(lambda: stored_files(daemon) == before, "writing nothing")
    daemon.stop()
    assert used(daemon.start()) == count

    origin.answer(Reply(200, bytes(1_000_000), {"Cache-Control": "no-store"}))
    daemon.run("fetch", origin.url)
    count = used(daemon)
    # A commit that is asked for later shows that the count's own has had its turn.
    for _ in range(5):
        daemon.send(origin.url, delay="1h")
    daemon.kill()
    assert count - 100_000 <= used(daemon.start()) <= count


def test_tls_has_an_allowance(trusting, nginx):
    daemon = trusting()
    daemon.run("link", "metered")
    with Relay(int(nginx.url.rpartition(":")[2])) as relay:
        daemon.wait(daemon.send(f"https://localhost:{relay.port}/", bytes(500_000)))
        assert relay.total <= used(daemon) <= relay.total * 1.05


def test_a_gateway_past_the_budget_queues_serves_copies_and_lets_logins_through(new_daemon, origin):
    gateway = Gateway(new_daemon(), origin.url)
    gateway.start('[link]\nbudget = "20KB/30d"\n', never_queue=["/login"], offline_paths=["/"])
    gateway.daemon.run("link", "metered")
    origin.answer(Reply(200, bytes(20_000)))
    assert gateway.get("/page").status == 200
    assert gateway.get("/page").body == bytes(20_000)
    missing = gateway.get("/other")
    assert (missing.status, "budget is used up" in missing.text) == (504, True)
    assert gateway.daemon.run("fetch", "shop:/other", check=False).returncode == 75
    gateway.queue("/sale")
    assert gateway.call("POST", "/login").status == 200
    assert gateway.get("/login/form").status == 200
    assert origin.targets == ["/page", "/login", "/login/form"]


def test_a_job_that_always_goes_gets_its_probe_and_its_token(new_daemon, origin, new_origin):
    auth = new_origin()
    auth.answer(Reply(200, '{"access_token": "fresh"}'))
    upstream = f'[upstream.shop]\nurl = "{origin.url}"\nprobe = {{ url = "{origin.url}/ping", status = 200 }}\n'
    daemon = metered(new_daemon(), "1B/30d", upstream)
    daemon.wait(daemon.send(auth.url))
    grant = json.dumps({"token_url": auth.url, "client_id": "till", "refresh_token": "r0"})
    daemon.run("credential", "set", "shop", "--origin", origin.url, "--oauth2", stdin=grant)
    daemon.send("shop:/waits", credential="shop")
    assert daemon.wait(daemon.send("shop:/alarm", credential="shop", metered="always"))["state"] == "delivered"
    assert origin.targets == ["/ping", "/alarm", "/ping"]


def note_of(daemon, job, text):
    eventually(lambda: text in (daemon.job(job)["note"] or ""), lambda: f"{text!r} in {daemon.job(job)}")


@pytest.mark.parametrize("options", [{}, {"at_most_once": True}])
def test_a_job_larger_than_the_budget_takes_none_of_it(new_daemon, origin, options):
    daemon = metered(new_daemon(), "500KB/30d")
    large = daemon.send(origin.url, bytes(1_000_000), **options)
    note_of(daemon, large, "too large for the metered link's budget")
    assert used(daemon) == 0
    assert daemon.wait(daemon.send(origin.url, "small"))["state"] == "delivered"
    daemon.run("link", "unmetered")
    assert {"state": "delivered", "attempts": 1}.items() <= daemon.wait(large).items()


def test_a_gateway_queues_a_write_larger_than_the_budget_without_trying_it(new_daemon, origin):
    gateway = Gateway(new_daemon(), origin.url).start('[link]\nbudget = "500KB/30d"\n')
    gateway.daemon.run("link", "metered")
    note_of(gateway.daemon, gateway.queue("/clip", bytes(900_000)), "too large")
    assert used(gateway.daemon) == 0


def test_large_jobs_do_not_use_up_the_budget_together_with_none_through(new_daemon, origin):
    daemon = metered(new_daemon(), "1MB/30d", 'bandwidth = "4MB/s"\n')
    daemon.run("pause")
    jobs = [daemon.send(origin.url, bytes(400_000)) for _ in range(8)]
    daemon.run("resume")
    daemon.wait_for_counts(delivered=2, waiting=6, running=0)
    assert 800_000 < used(daemon) < 810_000
    daemon.configure('[link]\nbudget = "10MB/30d"\n').reload()
    assert [daemon.wait(job)["attempts"] for job in jobs] == [1] * 8


def test_a_large_job_goes_once_the_budget_has_room_for_it(new_daemon, origin):
    daemon = metered(new_daemon(), "500KB/1s")
    start = time.monotonic()
    for job in [daemon.send(origin.url, bytes(400_000), lane="a") for _ in range(2)]:
        assert daemon.wait(job)["attempts"] == 1
    assert list(map(len, origin.bodies)) == [400_000] * 2
    assert origin.requests[1].at - start > 1


def test_an_upload_that_breaks_gives_its_room_back(new_daemon, origin):
    daemon = metered(new_daemon(), "1MB/30d", 'bandwidth = "2MB/s"\n')
    with Relay(origin.port, cut_every=1000) as relay:
        assert daemon.wait(daemon.send(relay.url, bytes(600_000), max_attempts=1))["state"] == "failed"
    rest = 990_000 - used(daemon)
    assert daemon.wait(daemon.send(origin.url, bytes(rest)))["state"] == "delivered"


def test_batches_are_kept_within_the_budget(new_daemon, origin):
    route = '[[upstream.shop.route]]\npath = "/"\nbatch = { format = "bytes", max_size = "4MB" }\n'
    daemon = metered(new_daemon(), "700KB/30d", f'[upstream.shop]\nurl = "{origin.url}"\n{route}')
    daemon.run("pause")
    for _ in range(10):
        daemon.send("shop:/", bytes(100_000), lane="a")
    daemon.run("resume")
    daemon.wait_for_counts(delivered=6, waiting=4, running=0)
    assert list(map(len, origin.bodies)) == [300_000] * 2


def test_a_write_whose_answer_uses_up_the_budget_is_not_sent_again(new_daemon, origin):
    origin.answer(Reply(200, bytes(200_000)))
    daemon = metered(new_daemon(), "50KB/30d")
    assert daemon.wait(daemon.send(origin.url, "sale"))["response"]["size"] == 200_000
    assert len(origin.requests) == 1


def test_an_s3_upload_sends_the_parts_that_fit_and_repeats_none(new_daemon, origin):
    s3 = ScriptedS3(origin)
    body = bytes(6 * PART)

    def answer_once_the_next_is_refused(act):
        stays(lambda: daemon.job(job)["state"] == "running", "waiting for the part's answer")
        return act()

    # From the fifth on, a part starts before the one before it has its answer.
    s3.faults["part 5"] = [answer_once_the_next_is_refused]
    daemon = metered(new_daemon(), "28MiB/30d")
    daemon.run("pause")
    job = daemon.send(s3.url, body, "PUT", upload="s3", max_attempts=1)
    daemon.run("resume")
    note_of(daemon, job, "does not fit in what is left of the budget")
    assert daemon.job(job)["progress"]["done"] == 5 * PART
    assert used(daemon) < 5 * PART + 10_000
    daemon.run("link", "unmetered")
    assert daemon.wait(job)["state"] == "delivered"
    assert s3.steps == ["create", *(f"part {number}" for number in range(1, 7)), "complete"]
    assert s3.object == body


def test_a_download_that_cannot_go_on_does_not_take_the_budget_again(new_daemon, origin):
    origin.answer(Reply(200, bytes(1_000_000)))
    daemon = metered(new_daemon(), "200KB/30d")
    job = daemon.send(origin.url, method="GET", download=True)
    note_of(daemon, job, "too large for the metered link's budget")
    daemon.run("link", "unmetered")
    assert daemon.wait(job)["response"]["size"] == 1_000_000


def test_a_download_is_stopped_at_the_budget_and_goes_on_from_there(new_daemon, origin):
    content = bytes(range(256)) * 12_000

    def serve(request):
        start = int((request.header("Range") or "bytes=0-")[6:-1])
        extent = {"Content-Range": f"bytes {start}-{len(content) - 1}/{len(content)}"} if start else {}
        return Reply(206 if start else 200, content[start:], {"ETag": '"v1"', **extent})

    origin.answer(serve)
    daemon = metered(new_daemon(), "1MB/30d")
    job = daemon.send(origin.url, method="GET", download=True, max_attempts=1)
    eventually(lambda: "budget" in (daemon.job(job)["note"] or ""))
    assert used(daemon) < 1_100_000
    daemon.run("link", "unmetered")
    assert daemon.wait(job)["state"] == "delivered"
    assert int(origin.requests[1].header("Range")[6:-1]) > 900_000
    assert daemon.call("GET", f"/v1/jobs/{job}/response").body == content


def test_all_transfers_share_the_bandwidth(new_daemon, origin):
    daemon = new_daemon().configure('[link]\nbandwidth = "500KB/s"\n').start()
    origin.answer(lambda request: Reply(200, bytes(400_000 if request.method == "GET" else 0)))
    start = time.monotonic()
    jobs = [daemon.send(origin.url, bytes(size)) for size in [300_000, 100_000] + [10_000] * 20]
    assert len(daemon.call("GET", f"/v1/fetch/{origin.url}/").body) == 400_000
    assert [daemon.wait(job)["attempts"] for job in jobs] == [1] * 22
    assert time.monotonic() - start > 1.7
    assert sorted(map(len, origin.bodies))[-2:] == [100_000, 300_000]
