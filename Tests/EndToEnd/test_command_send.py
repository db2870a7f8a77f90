"""`netqueue send`: its options, its exit statuses, and what it does when the daemon misbehaves."""

import hashlib
import json
import os
import socket
import subprocess
import threading

import pytest

from harness import Reply, binary, eventually
from harness.client import connect
from harness.messages import read_request


def test_job_options_reach_the_job(daemon, origin):
    first = daemon.run("send", "--delay", "1h", origin.url).stdout.strip()
    options = "--key k --lane till --strict --group g --replace r --expire 30000d --priority -3 --max-attempts 4"
    options += " --at-most-once --retry-on 404,409 --retry-on 410 --success-on 304 --at 2099-01-01T00:00:00Z"
    receipt = json.loads(daemon.run("send", *options.split(), "--after", first, origin.url, "--format=json").stdout)
    job = daemon.job(receipt["id"])
    assert (job["key"], job["lane"], job["group"], job["state"]) == ("k", "till", "g", "waiting")
    assert job["options"] == {
        "strict": "true",
        "replace": "r",
        "expire": "30000d",
        "priority": "-3",
        "max_attempts": "4",
        "at_most_once": "true",
        "retry_on": "404,409,410",
        "success_on": "304",
        "at": "2099-01-01T00:00:00.000Z",
        "after": first,
    }
    assert daemon.run("send", "--public-only", "--wait", origin.url, check=False).returncode == 1
    assert not origin.requests


def test_wait_prints_the_body_and_exits_by_the_outcome(daemon, origin):
    body = bytes(range(256))
    origin.script(Reply(201, body), Reply(200, body), Reply(400, "no"), Reply(400, "no"), 200)
    assert os.fsencode(daemon.run("send", "--wait", origin.url).stdout) == body
    assert daemon.run("send", "--wait", "-o", "out", origin.url).stdout == ""
    assert (daemon.folder / "out").read_bytes() == body
    for flags, printed in ([], "no"), (["-f"], ""):
        done = daemon.run("send", "--wait", *flags, origin.url, check=False)
        assert (done.returncode, done.stdout) == (1, printed)
        assert "rejected" in done.stderr
    assert daemon.wait(daemon.run("send", "-X", "HEAD", origin.url).stdout.strip())["state"] == "delivered"

    origin.stop()
    done = daemon.run("send", "--wait", "-m", "0.5", origin.url, check=False)
    assert done.returncode == 75
    assert daemon.jobs("state=waiting,running")[0]["id"] in done.stderr


def test_a_cron_line_is_silent_and_does_not_wait(daemon, origin):
    origin.stop()
    done = daemon.run("send", "-fsS", "-m", "10", "--retry", "5", "-o", "/dev/null", origin.url)
    assert (done.stdout, done.stderr, len(daemon.jobs())) == ("", "", 1)


@pytest.mark.parametrize("flags", [[], ["--wait"], ["--wait", "--format=json"]], ids=" ".join)
def test_a_result_that_cannot_be_written_names_the_job(daemon, origin, flags):
    origin.answer(Reply(200, "receipt"))
    done = daemon.run("send", *flags, "-o", "/dev/full", origin.url, check=False)
    assert done.returncode == 1
    assert f"job {daemon.jobs()[0]['id']} is queued" in done.stderr


def test_a_repeated_form_with_one_key_is_one_job(daemon, origin):
    ids = {daemon.run("send", "--key", "k", "-F", "a=1", origin.url).stdout for _ in range(2)}
    assert len(ids) == len(daemon.jobs()) == 1
    assert daemon.run("send", "--key", "k", "-F", "a=2", origin.url, check=False).returncode == 2


def test_bad_input_is_named_and_nothing_is_stored(daemon, origin):
    url = origin.url
    for arguments, named in [
        (["ftp://127.0.0.1/"], "ftp"),
        ([f"127.0.0.1:{origin.port}/x"], "http://"),
        (["nowhere:/x"], "nowhere"),
        ([url + "/a b"], "space"),
        (["-H", "X-A: 1\r\nX-B: secret", url], "X-A"),
        (["-H", "X-A: 1\n", url], "line break"),
        (["-H", "Bearer secret", url], "colon"),
        (["-A", "a\nb", url], "User-Agent"),
        (["-X", "GET /", url], "method"),
        (["-F", "a=1;type=a/b\r\nX: 1", url], "line break"),
        (["-d", "@missing", url], "missing"),
        (["-F", "a=@missing", url], "missing"),
        (["-b", "missing", url], "missing"),
        (["-T", "..", url], "directory"),
        (["-o", "missing/out", url], "missing/out"),
        (["-d", "a", "-F", "b=1", url], "one body"),
        (["-u", "ann", url], "PASSWORD"),
        (["--lnae", "a", url], "--lane"),
        (["--delay", "soon", url], "--delay"),
        (["-m", "soon", url], "--max-time"),
        (["--credential", "nobody", url], "nobody"),
        ([url + "/" + "x" * 9000], "8 KiB"),
    ]:
        done = daemon.run("send", *arguments, check=False)
        assert (done.returncode, done.stdout) == (2, ""), (arguments, done.stderr)
        assert named in done.stderr
        assert "secret" not in done.stderr
    assert daemon.jobs() == []


def test_a_full_queue_refuses_a_large_upload_with_its_reason(new_daemon, origin):
    daemon = new_daemon().configure(storage={"max_size": "1MiB"}).start()
    with (daemon.folder / "large").open("wb") as file:
        file.truncate(200 << 20)
    done = daemon.run("send", "-T", "large", origin.url, check=False)
    assert done.returncode == 75
    assert "max_size" in done.stderr


@pytest.mark.parametrize("command", ["netqueue send -T large $0", "cat large | netqueue send -T - $0"])
def test_a_large_body_is_never_held_in_memory(daemon, origin, command):
    block = os.urandom(1 << 20)
    with (daemon.folder / "large").open("wb") as file:
        file.writelines([block] * 100)
    # The limit is on private writable memory, which the body would exceed by itself.
    script = "ulimit -s 1024 -d 80000; " + command.replace("netqueue", str(binary("netqueue")))
    subprocess.run(["bash", "-c", script, origin.url], cwd=daemon.folder, env=daemon.env, check=True)
    assert hashlib.sha256(origin.wait_for(1)[0].body).digest() == hashlib.sha256(block * 100).digest()


def test_a_lost_reply_makes_no_second_job(daemon, origin, folder):
    keys = []

    def relay(listener):
        for is_lost in True, False:
            client, _ = listener.accept()
            with client, client.makefile("rb") as stream, connect(daemon.socket) as upstream:
                request = read_request(stream, 0, client)
                keys.append(request.key)
                upstream.sendall(request.head + request.body)
                reply = upstream.recv(65536)
                if not is_lost:
                    client.sendall(reply)
                    client.sendall(b"" if reply.rstrip().endswith(b"}") else upstream.recv(65536))

    with socket.create_server(str(folder / "relay"), family=socket.AF_UNIX) as listener:
        threading.Thread(target=relay, args=[listener], daemon=True).start()
        printed = daemon.run("send", "--data-binary", "@-", origin.url, "--socket", folder / "relay", stdin="once")
    assert [job["id"] for job in daemon.jobs()] == [printed.stdout.strip()]
    assert keys == [origin.wait_for(1)[0].key] * 2
    assert origin.bodies == [b"once"]


def test_max_time_ends_a_call_to_a_daemon_that_hangs(new_daemon, origin):
    daemon = new_daemon()
    with socket.create_server(str(daemon.socket), family=socket.AF_UNIX):
        done = daemon.run("send", "-m", "0.2", "--key", "k7", origin.url, check=False)
    assert done.returncode == 75
    assert "--key k7" in done.stderr


def test_no_daemon_exits_69(new_daemon, origin):
    daemon = new_daemon()
    for command in ["send", origin.url], ["status"], ["list"], ["fetch", origin.url], ["doctor"]:
        done = daemon.run(*command, check=False)
        assert done.returncode == 69
        assert str(daemon.socket) in done.stdout + done.stderr


def test_waiting_outlasts_a_restart(daemon, origin):
    origin.hold()
    command = [binary("netqueue"), "send", "--wait", origin.url]
    with subprocess.Popen(command, env=daemon.env, stdout=subprocess.PIPE) as waiting:
        eventually(lambda: origin.requests)
        daemon.kill()
        origin.answer(Reply(200, "at last"))
        daemon.start()
        assert (waiting.communicate(timeout=30)[0], waiting.returncode) == (b"at last", 0)
