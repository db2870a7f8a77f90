"""`key rotate`, and what `doctor` says of the key."""

import json
import os
import secrets
import sqlite3
from contextlib import closing

from encryption.till import contents, on_disk, on_every_store
from harness import Daemon
from harness.samples import LARGE, SHOP, reach_shop_through
from harness.searching import readable
from test_fixtures import FIXTURES, assert_backlog_arrived, deliver, restore


@on_every_store
def test_both_keys_open_the_store_until_a_start_with_the_new_one(till):
    daemon = till.start(encrypt=True)
    till.fill()
    old, new = till.key, till.new_key()
    assert str(old) in daemon.run("key", "rotate", new).stdout
    daemon.kill()
    till.start(True, old)
    assert "a rotation is not finished" in " ".join(daemon.run("doctor", check=False).stdout.split())
    daemon.stop()
    assert "wrong key" in till.refusal(True, till.new_key())

    def stored_jobs():
        if till.database:
            return till.database.query("SELECT record FROM netqueue.jobs ORDER BY sequence")
        if daemon.backend == "file":
            return contents(daemon.state / "queue-files/jobs")
        with closing(sqlite3.connect(daemon.state / "queue/jobs.db")) as database:
            return database.execute("SELECT record FROM jobs").fetchall()

    before = stored_jobs()
    till.start(True, new).stop()
    assert stored_jobs() == before
    assert "wrong key" in till.refusal(True, old)

    # Nothing needs the old key any more, so the record of the rotation can be lost.
    if till.database:
        till.database.query("DELETE FROM netqueue.items WHERE key = 'key-rotation'")
    else:
        next(daemon.state.glob("credentials/rotation/*.item")).write_bytes(b"damaged")
    assert "wrong key" in till.refusal(True, old)
    till.start(True, new)
    till.assert_nothing_is_lost()


def test_the_generated_key_of_a_plain_queue_can_be_rotated_twice(daemon, origin):
    daemon.run("credential", "set", "shop", "--origin", origin.url, "--bearer", stdin="t0ken")
    for _ in range(2):
        key = secrets.token_hex(32)
        assert json.loads(daemon.run("key", "rotate", "-", "--json", stdin=key).stdout) == {
            "key_file": str(daemon.state / "netqueue.key")
        }
        daemon.stop()
        (daemon.state / "netqueue.key").write_text(key)
        daemon.start().wait(daemon.send(origin.url, credential="shop"))
    assert [request.header("Authorization") for request in origin.requests] == ["Bearer t0ken"] * 2


@on_disk
def test_what_the_first_release_stored_is_sealed_and_follows_a_rotation(new_daemon, origin):
    daemon = restore(reach_shop_through(origin, new_daemon()), FIXTURES / "0.1.0")
    plain = [b"shop.test", b"/sales", b"products in", b"no such product", LARGE[:256]]
    assert set(readable(daemon.state, plain)) == set(plain)
    daemon.config.write_text(daemon.config.read_text().replace("[storage]", "[storage]\nencrypt = true"))
    daemon.start().run("key", "rotate", "-", stdin=(key := secrets.token_hex(32)))
    daemon.kill()
    assert readable(daemon.state, plain) == {}
    (daemon.state / "netqueue.key").write_text(key)
    assert "paused" in {problem["kind"] for problem in daemon.start().status()["problems"]}
    sent = deliver(daemon, origin)
    assert_backlog_arrived(sent)
    assert sent["bearer"].header("Authorization") == "Bearer test-token"
    origin.stop()
    assert daemon.call("GET", f"/v1/fetch/{SHOP}/catalogue").body == LARGE * 8


def test_a_rotation_refuses_what_is_not_a_new_key(till, new_daemon):
    daemon = till.start(encrypt=True)
    (daemon.folder / "short").write_text("hunter2")
    for path, cause in [("none", "is missing"), ("short", "32 random bytes"), (till.key, "already runs with")]:
        done = daemon.run("key", "rotate", path, check=False)
        assert done.returncode != 0
        assert cause in " ".join(done.stderr.split())
        assert "hunter2" not in done.stderr
    assert daemon.call("PUT", "/v1/key", json.dumps({"key": "a password of thirty-two letters"})).status == 400
    transient = new_daemon().configure(storage={"backend": "transient"}).start()
    assert transient.call("PUT", "/v1/key", json.dumps({"key": secrets.token_hex(32)})).status == 409


def test_a_rotation_does_not_point_to_the_copy_that_systemd_made(new_daemon, folder):
    copies = folder / "credentials/netqueued.service"
    copies.mkdir(parents=True)
    (copies / "netqueue.key").write_text(secrets.token_hex(32))
    daemon = new_daemon().start(env={"CREDENTIALS_DIRECTORY": str(copies)})
    advice = daemon.run("key", "rotate", "-", stdin=secrets.token_hex(32)).stdout
    assert "the service's credential netqueue.key" in advice


def test_the_doctor_warns_of_a_key_beside_the_data(new_daemon):
    def check(daemon: Daemon):
        return next((check for check in daemon.get("/v1/doctor")["checks"] if check["name"] == "key"), None)

    daemon = new_daemon().start()
    assert check(daemon) is None
    daemon.stop()
    daemon.configure(storage={"encrypt": True}).start()
    assert "beside the data" in check(daemon)["detail"]
    assert "WARN" in daemon.run("doctor", check=False).stdout

    daemon.stop()
    moved = daemon.folder / "moved.key"
    moved.write_bytes((daemon.state / "netqueue.key").read_bytes())
    daemon.configure(storage={"encrypt": True, "key_file": moved}).start()
    assert check(daemon)["warning"]
    (daemon.state / "netqueue.key").unlink()
    assert (check(daemon)["ok"], check(daemon).get("warning")) == (True, None)
    moved.write_bytes(os.urandom(32))
    assert not check(daemon)["ok"]
