"""Queued downloads, and how every transfer's options and progress are shown."""

import gzip
import hashlib
import json
from dataclasses import replace

import pytest

from harness import DROP, Relay, Reply, eventually
from harness.transfers import content, finish_despite_a_kill, ranged_reply
from test_observing import events

MIB = 1 << 20
FILE = content(300_000)
NEWER = content(300_000, seed=1)
OLD_DATE = "Mon, 01 Jan 2024 00:00:00 GMT"


def download(daemon, url, **options):
    return daemon.send(url, method="GET", download=True, **options)


def collected(daemon, job_id):
    assert (job := daemon.wait(job_id))["state"] == "delivered", job
    daemon.run("response", job_id, "-o", "collected")
    return (daemon.folder / "collected").read_bytes()


def ranges(origin):
    return [request.header("Range") for request in origin.requests]


def stalling(reply, after):
    """Sends the head and some of the body, and then nothing."""
    return Reply(raw=replace(reply, cut=after).encode("GET"))


def stuck_halfway(daemon, origin, data=FILE, **options):
    origin.script(lambda request: stalling(ranged_reply(request, data), len(data) // 2))
    origin.answer(lambda request: ranged_reply(request, data))
    job_id = download(daemon, origin.url, **options)
    eventually(lambda: daemon.job(job_id)["progress"]["done"] == len(data) // 2, "half of the file")
    return job_id


def hold(daemon, job_id):
    daemon.run("hold", job_id)
    eventually(lambda: daemon.job(job_id)["state"] == "held")


def spooled(daemon):
    return list(daemon.state.rglob("bodies/*"))


@pytest.mark.parametrize("store", ["sqlite", "file", "postgres"])
def test_a_download_gets_through_cuts_and_a_kill(new_daemon, origin, store, request):
    image = content(18 * MIB)
    origin.answer(lambda request: ranged_reply(request, image))
    daemon = new_daemon()
    if store == "postgres":
        request.getfixturevalue("database").join(daemon, lease="1s")
    else:
        daemon.configure(storage={"backend": store})
    with Relay(origin.port, cut_every=4 * MIB) as relay:
        digest = hashlib.sha256(image).hexdigest().upper()
        job_id = daemon.start().run("send", "--download", "--sha256", digest, relay.url).stdout.strip()
        job = finish_despite_a_kill(daemon, job_id, relay, len(image))
    assert (job["response"]["status"], job["response"]["truncated"]) == (200, False)
    assert ranges(origin).count(None) == 1
    assert collected(daemon, job_id) == image


@pytest.mark.parametrize("backend", ["transient"])
@pytest.mark.parametrize("validator", [("ETag", '"v1"'), ("Last-Modified", OLD_DATE)])
def test_a_cut_download_goes_on_unspent_and_without_backoff(new_daemon, origin, validator):
    def answer(request):
        reply = ranged_reply(request, FILE, validator)
        headers = [*reply.headers, ("Date", "Tue, 02 Jan 2024 00:00:00 GMT")]
        return replace(reply, headers=headers, cut=110_000)

    origin.answer(answer)
    daemon = new_daemon().configure(delivery={"backoff_min": "1h", "backoff_max": "1h"}).start()
    job_id = download(daemon, origin.url, max_attempts=1)
    assert collected(daemon, job_id) == FILE
    assert ranges(origin) == [None, "bytes=110000-", "bytes=220000-"]
    assert daemon.call("GET", f"/v1/jobs/{job_id}/response").headers["Content-Type"] == "application/x-image"


def rest_of_newer(headers):
    return Reply(206, NEWER[1000:], {"Content-Range": "bytes 1000-299999/300000", **headers})


@pytest.mark.parametrize(
    ("first_headers", "second", "asked"),
    [
        pytest.param({"ETag": '"v0"'}, None, [None, "bytes=1000-"], id="changed, or the range is ignored"),
        pytest.param({}, None, [None, None], id="no validator"),
        pytest.param({"ETag": 'W/"v1"'}, None, [None, None], id="weak validator"),
        pytest.param({"Last-Modified": OLD_DATE, "Date": OLD_DATE}, None, [None, None], id="too recent a date"),
        pytest.param({"ETag": '"v0"'}, rest_of_newer({"ETag": '"v1"'}), [None, "bytes=1000-", None], id="no If-Range"),
        pytest.param({"ETag": '"v0"'}, rest_of_newer({}), [None, "bytes=1000-", None], id="206 without a tag"),
        pytest.param({"ETag": '"v0"'}, Reply(416), [None, "bytes=1000-", None], id="416"),
    ],
)
def test_two_versions_are_never_mixed(daemon, origin, first_headers, second, asked):
    origin.script(Reply(200, FILE, first_headers, cut=1000), *filter(None, [second]))
    origin.answer(Reply(200, NEWER, {"ETag": '"v1"'}))
    assert collected(daemon, download(daemon, origin.url)) == NEWER
    assert ranges(origin) == asked
    eventually(lambda: len(spooled(daemon)) == 1, "the first version's removal")


def test_ranges_that_overlap_or_end_early_are_put_together(daemon, origin):
    def part(start, end):
        return Reply(206, FILE[start:end], {"ETag": '"v1"', "Content-Range": f"bytes {start}-{end - 1}/{len(FILE)}"})

    origin.script(Reply(200, FILE, {"ETag": '"v1"'}, cut=1000), 503, part(512, 5000), part(5000, len(FILE)))
    assert collected(daemon, download(daemon, origin.url)) == FILE


def test_a_body_that_is_compressed_unasked_is_not_continued_at_a_decoded_offset(daemon, origin):
    reply = Reply(200, gzip.compress(FILE), {"ETag": '"v1"', "Content-Encoding": "gzip"})
    origin.script(replace(reply, cut=100_000), reply)
    assert collected(daemon, download(daemon, origin.url)) == FILE
    assert ranges(origin) == [None, None]


def test_only_fruitless_attempts_in_a_row_fail_a_transfer(daemon, origin):
    def a_third(request):
        return replace(ranged_reply(request, FILE), cut=len(FILE) // 3)

    origin.script(*[DROP, 503, a_third] * 3)
    assert collected(daemon, download(daemon, origin.url, max_attempts=3)) == FILE

    origin.script(DROP, a_third, DROP, DROP, DROP)
    job = daemon.wait(download(daemon, origin.url, max_attempts=3))
    assert (job["reason"], job["attempts"]) == ("exhausted", 4)


def test_a_server_that_always_starts_over_is_given_up_on(daemon, origin):
    origin.answer(Reply(200, FILE, {"ETag": '"v1"'}, cut=1000))
    job = daemon.wait(download(daemon, origin.url, max_attempts=2))
    assert (job["reason"], len(origin.requests)) == ("exhausted", 3)


def test_a_redirect_to_another_host_is_followed_with_the_range_and_without_secrets(daemon, origin, new_origin):
    mirror = new_origin()
    mirror.answer(lambda request: replace(ranged_reply(request, FILE), cut=200_000))
    origin.answer(lambda request: Reply(302, headers={"Location": mirror.url}) if request.path == "/image" else 200)
    job_id = download(daemon, origin.url + "/image", headers={"Authorization": "Bearer secret"})
    assert collected(daemon, job_id) == FILE
    assert ranges(mirror) == [None, "bytes=200000-"]
    assert not any(b"secret" in request.head for request in mirror.requests)


def test_a_wrong_hash_fails_the_job_and_keeps_nothing(daemon, origin):
    origin.script(Reply(200, NEWER), Reply(200, FILE))
    job = daemon.wait(download(daemon, origin.url, sha256=hashlib.sha256(FILE).hexdigest()))
    assert (job["state"], job["reason"], job["response"]) == ("failed", "mismatch", None)
    assert hashlib.sha256(NEWER).hexdigest() in job["note"]
    eventually(lambda: not spooled(daemon), "the body's removal")
    daemon.run("retry", job["id"])
    assert collected(daemon, job["id"]) == FILE


def test_an_error_is_not_taken_for_the_file_and_an_empty_file_is_one(daemon, origin):
    origin.script(Reply(404, "no such file"), Reply(200, ""))
    assert daemon.wait(download(daemon, origin.url))["reason"] == "rejected"
    assert collected(daemon, download(daemon, origin.url)) == b""


def test_a_download_counts_against_max_size_until_it_is_removed(new_daemon, origin):
    daemon = new_daemon().configure(storage={"max_size": "500KB"}).start()
    origin.script(Reply(200, FILE), stalling(Reply(200, FILE), 1))
    first = daemon.wait(download(daemon, origin.url))["id"]
    daemon.kill()
    assert daemon.start().status()["storage"]["size"] > len(FILE)
    assert daemon.submit(origin.url, FILE).status == 507
    # Only one byte of this one ever arrives, so it must fail on its length.
    second = daemon.wait(download(daemon, origin.url))
    assert second["reason"] == "too_large" and "max_size" in second["note"]
    daemon.run("remove", first)
    origin.answer(Reply(200, FILE))
    daemon.run("retry", second["id"])
    assert collected(daemon, second["id"]) == FILE


def test_a_download_of_unknown_length_fails_once_it_passes_max_size(new_daemon, origin):
    daemon = new_daemon().configure(storage={"max_size": "100KB"}).start()
    origin.answer(Reply(raw=b"HTTP/1.1 200 OK\r\n\r\n" + FILE, close=True))
    assert daemon.wait(download(daemon, origin.url))["reason"] == "too_large"
    eventually(lambda: not spooled(daemon), "the body's removal")


def test_a_download_goes_when_keep_delivered_passes(new_daemon, origin):
    daemon = new_daemon().configure(storage={"keep_delivered": "100ms"}).start()
    origin.answer(Reply(200, FILE))
    download(daemon, origin.url)
    eventually(lambda: not daemon.jobs() and not spooled(daemon), "the pruning")
    assert (daemon.status()["totals"]["delivered"], daemon.status()["storage"]["size"]) == (1, 0)


def test_a_cancel_stops_a_download_and_frees_its_space(daemon, origin):
    job_id = stuck_halfway(daemon, origin)
    assert daemon.status()["storage"]["size"] > len(FILE) and spooled(daemon)
    daemon.run("cancel", job_id)
    assert daemon.wait(job_id)["state"] == "cancelled"
    eventually(lambda: not spooled(daemon), "the body's removal")
    assert daemon.status()["storage"]["size"] == 0


def test_a_cancel_through_another_daemon_stops_a_download(new_daemon, database, origin):
    first = database.join(new_daemon()).start()
    job_id = stuck_halfway(first, origin)
    second = new_daemon()
    database.join(second).start()
    eventually(lambda: second.job(job_id)["progress"]["done"] > 0, "a checkpoint")
    second.run("cancel", job_id)
    assert second.wait(job_id)["state"] == "cancelled"
    eventually(lambda: database.query("SELECT count(*) FROM netqueue.chunks") == "0", "the body's removal")


def test_a_pause_stops_a_download_and_keeps_every_byte(daemon, origin):
    job_id = stuck_halfway(daemon, origin, max_attempts=1)
    daemon.run("pause")
    eventually(lambda: daemon.job(job_id)["state"] == "waiting")
    daemon.run("resume")
    assert collected(daemon, job_id) == FILE
    assert ranges(origin) == [None, "bytes=150000-"]


def test_a_stop_keeps_every_byte(daemon, origin):
    job_id = stuck_halfway(daemon, origin, max_attempts=1)
    assert daemon.stop() == 0
    assert collected(daemon.start(), job_id) == FILE
    assert ranges(origin) == [None, "bytes=150000-"]


@pytest.mark.parametrize("damage", [b"", b"x" * 150_000], ids=["shortened", "overwritten"])
def test_a_partial_download_that_was_damaged_starts_again(daemon, origin, damage):
    job_id = stuck_halfway(daemon, origin)
    daemon.stop()
    spooled(daemon)[0].write_bytes(damage)
    assert collected(daemon.start(), job_id) == FILE


def test_a_download_that_waits_out_an_outage_writes_nothing(daemon, origin):
    def files():
        return {path: path.stat().st_mtime_ns for path in daemon.state.rglob("*")}

    def next_try():
        return daemon.job(job_id)["next_attempt_at"]

    job_id = stuck_halfway(daemon, origin)
    origin.stop()
    daemon.wait_for_destination(origin.url, "offline")
    before = files()
    probes = set()
    eventually(lambda: probes.add(next_try()) or len(probes) > 6, "several probes")
    assert files() == before


def test_progress_is_in_the_job_its_events_and_the_views(daemon, origin):
    with events(daemon) as stream:
        job_id = stuck_halfway(daemon, origin)
        event = next(event for event in stream if event["type"] == "progress")
    assert (event["id"], event["progress"]["total"]) == (job_id, len(FILE))
    progress = daemon.job(job_id)["progress"]
    assert progress["rate"] > 0 and progress["seconds_left"] > 0
    shown = daemon.run("show", job_id).stdout
    assert all(text in shown for text in ["(50%)", "/s", " left"]), shown
    assert "50% " in daemon.run("list").stdout
    hold(daemon, job_id)
    assert daemon.job(job_id)["progress"] == {"done": 150_000, "total": 300_000, "rate": None, "seconds_left": None}


def test_the_options_go_through_export_and_import(daemon, new_daemon, origin):
    digest = hashlib.sha256(FILE).hexdigest()
    download(daemon, origin.url + "/down", sha256=digest, delay="1h")
    daemon.send(origin.url + "/up", "x", upload="s3", delay="1h")
    exported = daemon.run("export").stdout
    down, up = map(json.loads, exported.splitlines())
    assert (down["download"], down["sha256"], up["upload"]) == (True, digest, "s3")
    other = new_daemon().start()
    other.run("import", "-", stdin=exported)
    down, up = (job["options"] for job in other.jobs())
    assert (down["download"], down["sha256"], up["upload"]) == ("true", digest, "s3")


def test_options_that_cannot_work_are_refused(daemon, origin):
    for arguments, cause in [
        (["--upload", "ftp", "-d", "x"], "tus or s3"),
        (["--upload", "tus"], "PUT or a POST"),
        (["--upload", "tus", "--download", "-d", "x"], "not both"),
        (["--download", "--sha256", "abc"], "64 hexadecimal"),
        (["--sha256", "a" * 64], "add the option download"),
        (["--download", "--at-most-once"], "at-most-once"),
        (["--download", "-r", "0-9"], "Range"),
    ]:
        done = daemon.run("send", *arguments, origin.url, check=False)
        assert done.returncode != 0 and cause in done.stderr, done
    assert not daemon.jobs()
