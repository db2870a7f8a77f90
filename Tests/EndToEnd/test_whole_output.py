"""A command never passes off part of a body as the whole, and says who broke it off."""

import gzip
import os
import stat
import subprocess
import threading

import pytest

from harness import Reply, binary

BODY = os.urandom(300_000)
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
BREAKS = {
    "counted": Reply(200, BODY, cut=100_000),
    "cacheable": Reply(200, BODY, {"Cache-Control": "max-age=60", "ETag": '"1"'}, cut=100_000),
    "after the head": Reply(200, BODY, cut=0),
    "chunked": Reply(raw=CHUNKED + b"5\r\nhello\r\n", close=True),
    "silent": Reply(raw=CHUNKED + b"5\r\nhello\r\n"),
}


@pytest.fixture
def out(folder):
    """A good file, alone in its folder."""
    path = folder / "files/out"
    path.parent.mkdir()
    path.write_text("good")
    return path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("kind", BREAKS)
def test_a_response_that_breaks_off_names_the_server(new_daemon, origin, out, kind):
    daemon = new_daemon().configure(delivery={"timeout": "1s"}).start()
    origin.answer(BREAKS[kind])
    for number, flags in enumerate([["-o", out], ["-o", out.with_name("new")], []]):
        done = daemon.run("fetch", *flags, f"{origin.url}/{number}", check=False)
        assert done.returncode == 75, done.stderr
        assert origin.url in done.stderr
        assert "daemon" not in done.stderr
    assert contents(out.parent) == {"out": b"good"}


@pytest.mark.parametrize("victim", ["daemon", "command", "time"])
def test_an_interrupted_fetch_leaves_the_file_alone(daemon, origin, out, victim):
    origin.answer(BREAKS["silent"])
    limit = ["-m", "2"] if victim == "time" else []
    command = [binary("netqueue"), "fetch", "-v", *limit, "-o", out, origin.url]
    with subprocess.Popen(command, env=daemon.env, stderr=subprocess.PIPE) as fetch:
        assert any(line.startswith(b"< HTTP/1.1 200") for line in fetch.stderr)
        if victim != "time":
            (daemon if victim == "daemon" else fetch).kill()
        fetch.communicate(timeout=30)
    assert fetch.returncode == {"daemon": 69, "command": -9, "time": 75}[victim]
    assert contents(out.parent) == {"out": b"good"}


def test_an_answer_that_is_not_the_body_leaves_the_file_alone(daemon, origin, out):
    packed = gzip.compress(BODY)
    for reply, flags, status in [
        (Reply(500, "oops"), ["-f"], 1),
        (Reply(304), ["-H", 'If-None-Match: "1"'], 0),
        (Reply(200, packed[:-100], {"Content-Encoding": "gzip"}), ["--compressed"], 75),
        (Reply(200, "not gzip", {"Content-Encoding": "gzip"}), ["--compressed"], 1),
        (Reply(200, "unknown", {"Content-Encoding": "br"}), ["--compressed"], 1),
    ]:
        origin.answer(reply)
        assert daemon.run("fetch", *flags, "-o", out, origin.url, check=False).returncode == status
        assert contents(out.parent) == {"out": b"good"}


def test_a_replaced_file_keeps_its_mode_owner_and_links(daemon, origin, out):
    origin.answer(lambda request: Reply(200, request.path))
    out.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(out, 1, 1)
    before = out.stat()
    link, dangling, twin = (out.with_name(name) for name in ("link", "dangling", "twin"))
    link.symlink_to("out")
    dangling.symlink_to("made")
    for path in link, dangling:
        daemon.run("fetch", "-o", path, f"{origin.url}/a")
        assert path.is_symlink()
    after = out.stat()
    assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
    assert set(contents(out.parent).values()) == {b"/a"}
    twin.hardlink_to(out)
    daemon.run("fetch", "-o", out, f"{origin.url}/b")
    assert twin.read_text() == "/b"


def test_devices_and_pipes_are_written_directly(daemon, origin, out):
    origin.answer(Reply(200, BODY))
    assert os.fsencode(daemon.run("fetch", "-o", "/dev/stdout", origin.url).stdout) == BODY
    assert daemon.run("fetch", "-o", "/dev/null", origin.url).stdout == ""
    with out.open("w+b") as redirected:
        command = [binary("netqueue"), "fetch", "-o", "/dev/stdout", origin.url]
        subprocess.run(command, env=daemon.env, stdout=redirected, check=True)
        assert redirected.read() == BODY

    fifo, received = out.with_name("fifo"), []
    os.mkfifo(fifo)
    reader = threading.Thread(target=lambda: received.append(fifo.read_bytes()), daemon=True)
    reader.start()
    daemon.run("fetch", "-o", fifo, origin.url)
    reader.join(30)
    assert received == [BODY]
    assert stat.S_ISFIFO(fifo.stat().st_mode)


def test_a_write_that_fails_leaves_the_file_alone(daemon, origin, out):
    origin.answer(Reply(400, BODY))
    job = daemon.send(origin.url, BODY)
    daemon.wait(job)
    for arguments in ["response", job], ["export"], ["fetch", origin.url], ["send", "--wait", origin.url]:
        limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 64; exec "$@"', "-", binary("netqueue")]
        done = subprocess.run([*limited, *arguments, "-o", out], env=daemon.env, capture_output=True, check=False)
        assert done.returncode != 0
        assert b"too large" in done.stderr.lower()
        assert contents(out.parent) == {"out": b"good"}


def test_a_cut_response_is_not_printed(daemon, origin, out):
    origin.answer(Reply(200, bytes(50_000_000)))
    send = ["send", "--wait", "--key", "k", origin.url]
    job = daemon.run("send", "--key", "k", origin.url).stdout.strip()
    for command in send, ["response", job]:
        for flags in ["-o", out], ["-o", out.with_name("new")], []:
            done = daemon.run(*command, *flags, check=False)
            assert (done.returncode, len(done.stdout)) == (1, 0)
            assert "16 MiB" in done.stderr
            assert job in done.stderr
    assert contents(out.parent) == {"out": b"good"}
    assert "was delivered" in daemon.run(*send, check=False).stderr
    assert daemon.run(*send, "-o", "/dev/null", "-w", "%{http_code}").stdout == "200"
    assert len(daemon.run("response", job, "--partial").stdout) == 16 << 20
    assert len(origin.requests) == 1
