"""`netqueue fetch` carries on after a break, within one call and in the next."""

import gzip
import os
import subprocess

import pytest

from harness import Reply, binary, eventually

BODY = os.urandom(1_000_000)
TAGGED = {"ETag": '"1"', "Cache-Control": "max-age=60"}
DATED = {"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT", "Date": "Tue, 02 Jan 2024 00:00:00 GMT"}


def serving(body=BODY, headers=TAGGED, cut=None):
    """A handler that honours `Range` and `If-Range`, and breaks off after `cut` bytes of each body."""

    def answer(request):
        wanted = request.header("Range")
        if not wanted or request.header("If-Range") not in (None, headers.get("ETag"), headers.get("Last-Modified")):
            return Reply(200, body, headers, cut=cut)
        first, _, last = wanted.removeprefix("bytes=").partition("-")
        first, last = int(first), int(last or len(body) - 1)
        return Reply(
            206, body[first : last + 1], headers | {"Content-Range": f"bytes {first}-{last}/{len(body)}"}, cut=cut
        )

    return answer


def ranges(origin):
    return [request.header("Range") for request in origin.requests]


def printed(done):
    return os.fsencode(done.stdout)


@pytest.fixture
def out(folder):
    (folder / "files").mkdir()
    return folder / "files/out"


@pytest.mark.parametrize("headers", [TAGGED, DATED], ids=["etag", "date"])
def test_a_fetch_resumes_and_is_then_whole_in_the_cache(daemon, origin, out, headers):
    origin.answer(serving(headers=headers, cut=220_000))
    assert daemon.run("fetch", "-o", out, "-w", "%{http_code} %{size_download}", origin.url).stdout == "200 1000000"
    assert ranges(origin) == [None, "bytes=220000-", "bytes=440000-", "bytes=660000-", "bytes=880000-"]
    assert (out.read_bytes(), os.listdir(out.parent)) == (BODY, ["out"])
    assert printed(daemon.run("fetch", "--offline", origin.url)) == BODY
    assert printed(daemon.run("fetch", f"{origin.url}/piped")) == BODY


def test_a_compressed_body_behind_a_redirect_is_resumed(daemon, origin, new_origin):
    files = new_origin()
    files.answer(serving(gzip.compress(BODY), TAGGED | {"Content-Encoding": "gzip"}, cut=400_000))
    origin.answer(lambda request: Reply(302, headers={"Location": files.url}) if request.path == "/x" else 200)
    done = daemon.run("fetch", "-L", "--max-redirs", "1", "--compressed", f"{origin.url}/x")
    assert printed(done) == BODY
    assert ranges(files) == [None, "bytes=400000-", "bytes=800000-"]


@pytest.mark.parametrize("output", ["file", "pipe"])
def test_a_later_fetch_carries_on(daemon, origin, out, output):
    flags, headers = (["-o", out], TAGGED | {"Cache-Control": "no-store"}) if output == "file" else ([], TAGGED)
    out.write_text("good")
    origin.script(serving(headers=headers, cut=300_000))
    origin.answer(serving(headers=headers, cut=0))
    assert daemon.run("fetch", *flags, origin.url, check=False).returncode == 75
    assert (len(origin.requests), out.read_text()) == (4, "good")

    origin.answer(serving(headers=headers))
    done = daemon.run("fetch", *flags, origin.url)
    assert (out.read_bytes() if flags else printed(done)) == BODY
    assert (ranges(origin)[4:], os.listdir(out.parent)) == (["bytes=300000-"], ["out"])


@pytest.mark.parametrize("victim", ["daemon", "command"])
def test_what_a_killed_fetch_got_is_kept(daemon, origin, out, victim):
    origin.script(Reply(raw=Reply(200, BODY, TAGGED, cut=600_000).encode("GET")))
    origin.answer(serving())
    with subprocess.Popen([binary("netqueue"), "fetch", "-o", out, origin.url], env=daemon.env) as fetch:
        eventually(lambda: any(path.stat().st_size == 600_000 for path in out.parent.glob("*.part")))
        (daemon if victim == "daemon" else fetch).kill()
    if victim == "daemon":
        daemon.start()
    daemon.run("fetch", "-o", out, origin.url)
    assert (out.read_bytes(), ranges(origin)) == (BODY, [None, "bytes=600000-"])


def test_a_file_that_changes_is_never_mixed(daemon, origin, out):
    newer = os.urandom(900_000)
    origin.answer(serving(newer, {"ETag": '"2"'}))
    origin.script(serving(cut=300_000))
    daemon.run("fetch", "-o", out, origin.url)
    assert out.read_bytes() == newer

    origin.script(serving(cut=300_000))
    done = daemon.run("fetch", f"{origin.url}/piped", check=False)
    assert (done.returncode, printed(done)) == (75, BODY[:300_000])


@pytest.mark.parametrize("call", ["same", "later"])
@pytest.mark.parametrize("target", ["/1?signed=again", "/2"])
def test_a_redirect_continues_only_the_same_path(daemon, origin, out, call, target):
    """nginx gives two files the same ETag if they have the same size and date."""
    bodies = {"/1": BODY, "/2": BODY[::-1]}
    headers = TAGGED | {"Cache-Control": "no-store"}

    def answer(request):
        if request.path == "/latest":
            return Reply(302, headers={"Location": target})
        return serving(bodies[request.path], headers)(request)

    origin.script(Reply(302, headers={"Location": "/1"}), serving(headers=headers, cut=300_000))
    origin.answer(answer)
    fetch = ["fetch", "-fL", "-o", out, f"{origin.url}/latest"]
    if call == "later":
        origin.script(404)
        assert daemon.run(*fetch, check=False).returncode == 1
    daemon.run(*fetch)
    assert out.read_bytes() == bodies[target[:2]]
    assert ranges(origin)[-1] == (None if target == "/2" else "bytes=300000-")


def test_without_a_validator_a_file_starts_again_and_a_pipe_gives_up(daemon, origin, out):
    origin.answer(serving(headers={}, cut=300_000))
    assert daemon.run("fetch", origin.url, check=False).returncode == 75
    assert ranges(origin) == [None]
    assert daemon.run("fetch", "-o", out, origin.url, check=False).returncode == 75
    assert (ranges(origin), os.listdir(out.parent)) == ([None] * 4, [])


def test_a_server_that_goes_away_is_tried_three_times(daemon, origin, out):
    origin.script(serving(cut=300_000))
    origin.answer(503)
    assert daemon.run("fetch", "-o", out, origin.url, check=False).returncode == 75
    assert (ranges(origin), out.exists()) == ([None] + ["bytes=300000-"] * 3, False)


def test_a_range_that_spans_stored_parts_is_served_offline(daemon, origin):
    origin.answer(serving())
    for part in "400000-599999", "200000-399999":
        daemon.run("fetch", "-H", f"Range: bytes={part}", origin.url)
    origin.stop()
    daemon.stop()
    daemon.start()
    assert printed(daemon.run("fetch", "-H", "Range: bytes=300000-499999", origin.url)) == BODY[300_000:500_000]
    assert daemon.run("fetch", "-H", "Range: bytes=100000-499999", origin.url, check=False).returncode == 75
