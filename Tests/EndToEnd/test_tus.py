"""Uploads by tus, to the real tuspyserver and to a scripted server."""

import json
from contextlib import closing

import pytest

from gateways.gateway import Gateway
from harness import DROP, HANG, Relay, Reply, eventually, stays
from harness.transfers import content, finish_despite_a_kill
from harness.tus import ScriptedTus, TusServer, metadata_of

MIB = 1 << 20
FIRST_PATCH = 8 * MIB
CLIP = content(9 * MIB)
SMALL = content(200_000)


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with closing(TusServer(tmp_path_factory.mktemp("tus"))) as server:
        yield server


@pytest.fixture
def tus(origin):
    return ScriptedTus(origin)


def upload(daemon, url, data=SMALL, **options):
    return daemon.send(url, data, "PUT", upload="tus", **options)


def result(daemon, job_id):
    assert (job := daemon.wait(job_id))["state"] == "delivered", job
    return daemon.run("response", job_id).stdout


def stuck_halfway(daemon, tus, **options):
    """An upload whose first PATCH has been kept, and whose second gets no answer."""
    tus.instead["PATCH"] = [None, HANG]
    job_id = upload(daemon, tus.url, CLIP, **options)
    eventually(lambda: len(tus.seen("PATCH")) == 2, "the second PATCH")
    return job_id


@pytest.mark.parametrize("size", [0, 5, 200_000])
def test_the_real_server_takes_a_file_from_the_command(daemon, real, size):
    (daemon.folder / "café 1.mp4").write_bytes(SMALL[:size])
    url = daemon.run("send", "--upload", "tus", "-T", "café 1.mp4", "--wait", real.url + "/files/").stdout
    assert real.file(url).read_bytes() == SMALL[:size]
    info = json.loads(real.file(url + ".info").read_text())
    assert info["metadata"] == {"filename": "café 1.mp4", "filetype": "video/mp4"}


@pytest.mark.parametrize("store", ["sqlite", "file", "postgres"])
def test_an_upload_gets_through_cuts_and_a_kill(new_daemon, real, store, request):
    daemon = new_daemon()
    if store == "postgres":
        request.getfixturevalue("database").join(daemon, lease="1s")
    else:
        daemon.configure(storage={"backend": store})
    with Relay(real.port, cut_every=2 * MIB) as relay:
        job_id = upload(daemon.start(), relay.url + "/files/", CLIP)
        finish_despite_a_kill(daemon, job_id, relay, len(CLIP))
        assert real.file(result(daemon, job_id)).read_bytes() == CLIP
        assert relay.cuts >= 4


@pytest.mark.parametrize("backend", ["transient"])
def test_an_attempt_that_got_further_is_not_spent_and_does_not_back_off(new_daemon, tus):
    def keep_a_part(request):
        if request.method != "PATCH" or len(request.body) <= 50_000:
            return tus.answer(request)
        tus.uploads[request.path] += request.body[:50_000]
        return DROP if len(tus.seen("PATCH")) % 2 else Reply(500)

    tus.origin.answer(keep_a_part)
    daemon = new_daemon().configure(delivery={"backoff_min": "1h", "backoff_max": "1h"}).start()
    job = daemon.wait(upload(daemon, tus.url, max_attempts=1))
    assert (job["state"], job["attempts"], tus.uploads) == ("delivered", 1, {"/files/1": SMALL})
    assert [request.header("Upload-Offset") for request in tus.seen("PATCH")] == ["0", "50000", "100000", "150000"]
    assert [request.method for request in tus.origin.requests if request.key] == ["POST"]


def test_attempts_that_get_nowhere_are_spent_and_a_retry_goes_on(daemon, tus):
    tus.instead["PATCH"] = [None, Reply(500), Reply(500), Reply(500)]
    job = daemon.wait(upload(daemon, tus.url, CLIP, max_attempts=2))
    assert (job["reason"], job["attempts"], job["progress"]["done"]) == ("exhausted", 2, FIRST_PATCH)
    daemon.run("retry", job["id"])
    assert result(daemon, job["id"]) == tus.url + "1"
    assert tus.uploads == {"/files/1": CLIP}


@pytest.mark.parametrize("status", [404, 410])
def test_a_lost_upload_starts_again_under_a_new_key(daemon, tus, status):
    tus.instead = {"PATCH": [DROP], "HEAD": [Reply(status)]}
    assert result(daemon, upload(daemon, tus.url, key="k")) == tus.url + "2"
    assert tus.uploads["/files/2"] == SMALL
    assert [request.key for request in tus.seen("POST")] == ["k", "k-1"]


def test_a_server_that_loses_every_upload_is_given_up_on(daemon, tus):
    tus.instead["PATCH"] = [Reply(404)] * 10
    job = daemon.wait(upload(daemon, tus.url, max_attempts=3))
    assert (job["reason"], len(tus.seen("POST"))) == ("exhausted", 3)


def test_a_locked_upload_is_waited_for_unspent(daemon, tus):
    tus.instead = {"PATCH": [Reply(423, headers={"Retry-After": "1"})], "HEAD": [Reply(423), Reply(423)]}
    assert result(daemon, upload(daemon, tus.url, max_attempts=1)) == tus.url + "1"


def test_a_lock_on_creating_is_waited_for_unspent(daemon, tus):
    tus.instead["POST"] = [Reply(423, headers={"Retry-After": "1"})]
    assert result(daemon, upload(daemon, tus.url, max_attempts=1)) == tus.url + "1"


def test_requests_shrink_to_fit_a_limit_on_their_size(daemon, tus):
    tus.origin.answer(lambda request: Reply(413) if len(request.body) > 100_000 else tus.answer(request))
    result(daemon, upload(daemon, tus.url, max_attempts=1))
    assert tus.uploads == {"/files/1": SMALL}


def test_a_server_that_does_not_speak_tus_fails_the_job(daemon, origin):
    job = daemon.wait(upload(daemon, origin.url + "/files/"))
    assert job["reason"] == "rejected" and "tus creation URL" in job["note"]


def test_metadata_always_has_a_name_and_a_type_beside_the_callers_own(daemon, tus):
    job_id = upload(daemon, tus.url, headers={"Upload-Metadata": "camera Nw=="})
    result(daemon, job_id)
    assert metadata_of(tus.seen("POST")[0]) == {
        "camera": "7",
        "filename": job_id,
        "filetype": "application/octet-stream",
    }


def test_another_origin_gets_no_credential_even_to_end_the_upload(daemon, origin, new_origin):
    other = new_origin()
    tus = ScriptedTus(origin, location=other.url)
    other.answer(lambda request: HANG if request.method == "PATCH" else tus.answer(request))
    daemon.run("credential", "set", "camera", "--origin", origin.url, "--bearer", stdin="secret-token")
    job_id = upload(daemon, tus.url, credential="camera", headers={"X-Api-Key": "secret-key"})
    other.wait_for(1)
    daemon.run("cancel", job_id)
    eventually(lambda: not tus.uploads, "the termination")
    assert tus.seen("POST")[0].header("Authorization") == "Bearer secret-token"
    assert [request.method for request in other.requests] == ["PATCH", "DELETE"]
    assert not any(b"secret" in request.head for request in other.requests)


@pytest.mark.parametrize("how", ["cancel", "expire", "replace"])
def test_an_upload_that_is_given_up_midway_stops_and_is_terminated(daemon, tus, how):
    if how == "expire":
        tus.instead["PATCH"] = [HANG]
        job_id = upload(daemon, tus.url, expire="3s")
    else:
        job_id = stuck_halfway(daemon, tus, replace="clip")
    if how == "cancel":
        daemon.run("cancel", job_id)
    if how == "replace":
        daemon.send(tus.url, replace="clip", delay="1h")
    assert daemon.wait(job_id)["reason"] == {"cancel": "operator", "expire": "expired", "replace": "replaced"}[how]
    eventually(lambda: not tus.uploads and all(job["method"] != "DELETE" for job in daemon.jobs()), "the termination")
    assert len(tus.seen("DELETE")) == len(tus.seen("POST"))


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_a_termination_outlasts_an_outage_a_crash_and_clearing_the_queue(daemon, tus):
    job_id = stuck_halfway(daemon, tus, headers={"Authorization": "Bearer t"})
    tus.origin.stop()
    daemon.run("hold", job_id)
    eventually(lambda: daemon.job(job_id)["state"] == "held")
    daemon.run("remove", job_id)
    daemon.call("DELETE", "/v1/jobs?all=true")
    daemon.kill()
    daemon.start()
    tus.origin.start()
    eventually(lambda: not tus.uploads and not daemon.jobs(), "the termination")
    assert tus.seen("DELETE")[0].header("Authorization") == "Bearer t"


def test_an_upload_that_is_cancelled_while_it_is_being_created_is_terminated(daemon, tus):
    def cancel_first(request):
        if request.method == "POST":
            daemon.call("POST", f"/v1/jobs/{daemon.jobs()[0]['id']}/cancel")
        return tus.answer(request)

    tus.origin.answer(cancel_first)
    tus.instead["PATCH"] = [HANG]
    assert daemon.wait(upload(daemon, tus.url))["state"] == "cancelled"
    eventually(lambda: tus.seen("DELETE") and not tus.uploads, "the termination")


def test_a_termination_is_sent_from_a_shared_store(new_daemon, database, tus):
    daemon = database.join(new_daemon()).start()
    daemon.run("cancel", stuck_halfway(daemon, tus))
    eventually(lambda: not tus.uploads and len(daemon.jobs()) == 1, "the termination")


def test_an_upload_stops_when_the_link_becomes_metered_and_goes_on_unspent(daemon, tus):
    def become_metered(request):
        if request.header("Upload-Offset") == "0":
            daemon.run("link", "metered")
        return tus.answer(request)

    tus.origin.answer(become_metered)
    job_id = upload(daemon, tus.url, CLIP, metered="wait", max_attempts=1)
    eventually(lambda: "unmetered" in (daemon.job(job_id)["note"] or ""), lambda: daemon.job(job_id))
    assert tus.uploads == {"/files/1": CLIP[:FIRST_PATCH]}
    daemon.run("link", "unmetered")
    result(daemon, job_id)
    assert tus.uploads == {"/files/1": CLIP}
    assert len(tus.seen("PATCH")) == 2


def test_uploads_are_neither_batched_nor_compressed(new_daemon, tus):
    route = '[[upstream.shop.route]]\npath = "/files"\nbatch = { format = "lines" }\ncompress = "gzip"\n'
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{tus.origin.url}"\n{route}').start()
    daemon.run("pause")
    jobs = [daemon.send("shop:/files/", b"line\n" * 1000, upload="tus") for _ in range(2)]
    daemon.run("resume")
    assert {result(daemon, job_id) for job_id in jobs} == {tus.url + "1", tus.url + "2"}
    assert list(tus.uploads.values()) == [b"line\n" * 1000] * 2


def test_no_termination_is_sent_where_none_is_offered(daemon, origin):
    tus = ScriptedTus(origin, extensions="creation")
    job_id = stuck_halfway(daemon, tus)
    daemon.run("cancel", job_id)
    daemon.wait(job_id)
    assert len(daemon.jobs()) == 1 and not tus.seen("DELETE")


def test_a_termination_is_sent_if_the_server_could_not_be_asked(daemon, tus):
    tus.instead["OPTIONS"] = [Reply(503)]
    daemon.run("cancel", stuck_halfway(daemon, tus))
    eventually(lambda: tus.uploads == {})


def test_a_held_upload_keeps_its_progress_and_its_place_in_its_lane(daemon, tus):
    job_id = stuck_halfway(daemon, tus, lane="camera")
    note = daemon.send(tus.origin.url + "/note", lane="camera")
    daemon.run("hold", job_id)
    eventually(lambda: daemon.job(job_id)["state"] == "held")
    assert "8 MiB of 9 MiB (88%)" in daemon.run("show", job_id).stdout
    stays(lambda: "/note" not in tus.origin.targets, "the lane's order")
    daemon.run("release", job_id)
    daemon.wait(note)
    assert (daemon.job(job_id)["attempts"], tus.uploads) == (1, {"/files/1": CLIP})


def test_a_retry_elsewhere_ends_the_old_upload_and_starts_a_new_one(daemon, tus, new_origin):
    tus.instead["PATCH"] = [Reply(403)]
    job_id = daemon.wait(upload(daemon, tus.url))["id"]
    other = ScriptedTus(new_origin())
    daemon.run("retry", job_id, "--url", other.url)
    assert result(daemon, job_id) == other.url + "1"
    eventually(lambda: not tus.uploads, "the termination")


def test_a_body_that_is_damaged_where_it_has_been_sent_never_arrives_whole(daemon, tus):
    job_id = stuck_halfway(daemon, tus)
    daemon.kill()
    (body,) = (path for path in daemon.state.rglob("*") if path.stat().st_size == len(CLIP))
    with body.open("r+b") as file:
        file.write(b"damage")
    assert daemon.start().wait(job_id)["reason"] == "damaged"
    eventually(lambda: not tus.uploads, "the termination")
    assert len(tus.seen("PATCH")) == 2


@pytest.mark.parametrize("is_upload", [True, False])
def test_a_large_write_that_finds_the_link_back_does_not_hold_up_a_small_one(daemon, tus, is_upload):
    tus.origin.stop()
    tus.instead = {"PATCH": [HANG], "PUT": [HANG]}
    large = daemon.send(tus.url, CLIP[:MIB], "PUT", **({"upload": "tus"} if is_upload else {}))
    daemon.wait_for_destination(tus.origin.url, "offline")
    tus.origin.start()
    eventually(lambda: tus.seen("PATCH") or tus.seen("PUT"), "the large write")
    daemon.wait(daemon.send(tus.origin.url + "/small", "hi"))
    assert daemon.job(large)["state"] == "running"


def test_a_route_gets_a_programs_plain_put_through_and_then_the_small_write_behind_it(new_daemon, real):
    route = '[[upstream.shop.route]]\npath = "/files"\nupload = "tus"\n'
    with Relay(real.port, cut_every=2 * MIB) as relay:
        gateway = Gateway(new_daemon(), relay.url).start(route)
        relay.stop()
        large = gateway.queue("/files/clip.mp4", CLIP, method="PUT")
        small = gateway.queue("/files/note", "hi", method="PUT")
        relay.start()
        assert "upload" not in gateway.daemon.wait(small)["options"]
        assert real.file(result(gateway.daemon, large)).read_bytes() == CLIP


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_gateway_gives_its_caller_the_result_of_an_upload(new_daemon, tus, is_chunked):
    gateway = Gateway(new_daemon(), tus.origin.url).start('[[upstream.shop.route]]\npath = "/files"\nupload = "tus"\n')
    tus.instead["PATCH"] = [Reply(409)] if is_chunked else []
    body = b"100000\r\n" + CLIP[:MIB] + b"\r\n0\r\n\r\n" if is_chunked else CLIP[:MIB]
    response = gateway.call("PUT", "/files/a%20b.bin", body, {"Transfer-Encoding": "chunked"} if is_chunked else {})
    assert (response.status, response.headers["Location"]) == (201, gateway.url + "/files/1")
    assert tus.uploads == {"/files/1": CLIP[:MIB]}
    assert metadata_of(tus.seen("POST")[-1])["filename"] == "a b.bin"
