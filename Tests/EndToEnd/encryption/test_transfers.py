"""Transfers and batches in an encrypted store, and across a change of the setting."""

import gzip
import hashlib

import pytest

from harness import DROP, HANG, Relay, eventually
from harness.searching import readable
from harness.transfers import content, finish_despite_a_kill, ranged_reply
from harness.tus import ScriptedTus
from test_downloads import collected, hold, ranges, stuck_halfway

MIB = 1 << 20
MARK = b"confidential"
pytestmark = pytest.mark.parametrize("backend", ["sqlite", "file", "postgres"])


@pytest.fixture
def daemon(new_daemon):
    return new_daemon()


@pytest.fixture
def start(daemon, backend, request):
    def start(encrypt=True, text=""):
        if backend == "postgres":
            return request.getfixturevalue("database").join(daemon, text, lease="1s", encrypt=encrypt).start()
        return daemon.configure(text, storage={"encrypt": encrypt}).start()

    return start


def marked(size):
    """Bytes that differ throughout, with the mark in every 4 KiB."""
    data = content(size)
    return b"".join(MARK + data[start : start + 4096 - len(MARK)] for start in range(0, size, 4096))


def test_a_download_resumes_after_cuts_and_a_kill(start, origin):
    image = marked(6 * MIB)
    origin.answer(lambda request: ranged_reply(request, image))
    daemon = start()
    with Relay(origin.port, cut_every=MIB + 1) as relay:
        job = daemon.send(relay.url, method="GET", download=True, sha256=hashlib.sha256(image).hexdigest())
        finish_despite_a_kill(daemon, job, relay, len(image))
    assert ranges(origin).count(None) == 1
    assert collected(daemon, job) == image
    assert readable(daemon.state, [MARK]) == {}


@pytest.mark.parametrize("encrypt", [True, False], ids=["on", "off"])
def test_half_a_download_outlasts_a_change_of_the_setting(start, origin, encrypt):
    image = marked(75 * 4096)
    daemon = start(not encrypt)
    job = stuck_halfway(daemon, origin, image)
    hold(daemon, job)
    daemon.stop()
    start(encrypt).run("release", job)
    assert collected(daemon, job) == image
    assert ranges(origin) == [None, f"bytes={len(image) // 2}-"]


def test_an_upload_resumes_after_a_kill(start, origin):
    clip = marked(9 * MIB)
    tus = ScriptedTus(origin)
    tus.instead["PATCH"] = [None, HANG]
    daemon = start()
    job = daemon.send(tus.url, clip, "PUT", upload="tus")
    eventually(lambda: len(tus.seen("PATCH")) == 2, "the second PATCH")
    daemon.kill()
    assert readable(daemon.state, [MARK, b"127.0.0.1"]) == {}
    assert start().wait(job)["state"] == "delivered"
    assert list(tus.uploads.values()) == [clip]
    assert [patch.header("Upload-Offset") for patch in tus.seen("PATCH")].count("0") == 1


@pytest.mark.parametrize("lane", [{"lane": "a"}, {}], ids=["in a lane", "in no lane"])
def test_a_batch_goes_again_with_the_same_key_and_bytes_once_it_is_encrypted(start, origin, lane):
    route = 'path = "/write"\nbatch = { format = "lines" }\ncompress = "gzip"\n'
    text = f'[upstream.m]\nurl = "{origin.url}"\n[[upstream.m.route]]\n{route}'
    lines = [b"%s %d" % (MARK, number) for number in range(6)]
    origin.script(DROP, HANG)
    daemon = start(False, text)
    daemon.run("pause")
    for line in lines[:3]:
        daemon.send("m:/write", line, **lane)
    daemon.run("resume")
    origin.wait_for(2)
    daemon.run("pause")
    daemon.kill()

    start(True, text)
    for line in lines[3:]:
        daemon.send("m:/write", line, **lane)
    daemon.run("resume")
    daemon.wait_for_counts(delivered=6)
    assert readable(daemon.state, [MARK]) == {}
    batches = {(request.key, request.body) for request in origin.requests}
    bodies = [gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body for _, body in batches]
    assert sorted(body.splitlines() for body in bodies) == [lines[:3], lines[3:]]
