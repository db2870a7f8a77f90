"""`[storage] encrypt`: what a search of the store finds, turning it on and off, and rotating the key."""

import json
import os
import secrets
import sqlite3
import subprocess
from contextlib import closing

import pytest

from gateways.gateway import Gateway
from harness import Daemon, Reply, eventually
from harness.client import connect
from harness.samples import LARGE, SHOP, reach_shop_through
from harness.searching import readable, unlinked_files
from test_fixtures import FIXTURES, assert_backlog_arrived, deliver, restore

PARTS = [
    "path",
    "query",
    "header",
    "cookie",
    "body",
    "spooled",
    "response",
    "location",
    "key",
    "lane",
    "tag",
    "label",
    "group",
    "info",
    "page",
    "url",
]
SECRETS = [f"secret{part}x".encode() for part in PARTS]
# Each is there twice, since the end of one of the log's sectors can cut a word in two.
SECRET = {part: f"secret{part}x" * 2 for part in PARTS}
SPOOLED = SECRET["spooled"].encode() * 10_000
RESPONSE = SECRET["response"].encode() * 5_000
PAGE = SECRET["page"].encode() * 15_000
on_disk = pytest.mark.parametrize("backend", ["sqlite", "file"])
on_every_store = pytest.mark.parametrize("backend", ["sqlite", "file", "postgres"])


class Till:
    """A daemon whose key lies outside its state folder, and a backlog with a secret in every part."""

    def __init__(self, daemon, origin, database):
        self.daemon, self.origin, self.database = daemon, origin, database
        self.key = self.new_key()
        self.jobs = {}
        origin.answer(self.answer)

    def answer(self, request):
        if request.method == "GET":
            return Reply(200, PAGE, {"Cache-Control": "max-age=3600"})
        body = RESPONSE if request.path == "/large" else SECRET["response"]
        return Reply(200, body, {"X-Location": SECRET["location"]})

    def new_key(self):
        path = self.daemon.folder / f"{secrets.token_hex(4)}.key"
        path.write_text(secrets.token_hex(32))
        return path

    def configure(self, encrypt, key=None):
        shared = {"url": self.database.url} if self.database else {}
        return self.daemon.configure(storage={"encrypt": encrypt, "key_file": key or self.key, **shared})

    def start(self, encrypt, key=None):
        return self.configure(encrypt, key).start()

    def refusal(self, encrypt, key=None):
        daemon = self.configure(encrypt, key)
        done = subprocess.run(daemon.command, env=daemon.env, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 1, done.stderr
        return done.stderr

    def send_sale(self, **more):
        return self.daemon.submit(
            f"{self.origin.url}/{SECRET['path']}?q={SECRET['query']}",
            SECRET["body"],
            headers={"X-Note": SECRET["header"], "Cookie": SECRET["cookie"]},
            key=SECRET["key"],
            lane=SECRET["lane"],
            label=SECRET["label"],
            group=SECRET["group"],
            user_info=SECRET["info"],
            **more,
        ).json()["id"]

    def fill(self):
        daemon, url = self.daemon, self.origin.url
        daemon.run("credential", "set", "shop", "--origin", url, "--bearer", stdin="t0ken")
        assert daemon.call("GET", f"/v1/fetch/{url}/{SECRET['url']}").body == PAGE
        for name in ("small", "large", "removed"):
            self.jobs[name] = daemon.wait(daemon.send(f"{url}/{name}", SECRET["body"] * 1_000))["id"]
        daemon.run("remove", self.jobs["removed"])
        daemon.run("pause", url, "--group", SECRET["group"])
        self.jobs["sale"] = self.send_sale()
        self.jobs["spooled"] = daemon.send(f"{url}/spooled", SPOOLED, lane=SECRET["lane"], credential="shop")
        self.jobs["tagged"] = daemon.send(f"{url}/old", replace=SECRET["tag"], delay="1h")

    def found(self):
        """The secrets that can be read in the state folder, or in the database's rows."""
        found = readable(self.daemon.state, SECRETS)
        if self.database:
            tables = self.database.query("SELECT tablename FROM pg_tables WHERE schemaname = 'netqueue'").split()
            rows = self.database.query(" UNION ALL ".join(f"SELECT t::text FROM netqueue.{name} t" for name in tables))
            found |= {secret: ["rows"] for secret in SECRETS if secret.hex() in rows or secret.decode() in rows}
        return found

    def assert_nothing_is_lost(self):
        daemon, origin, url = self.daemon, self.origin, self.origin.url
        origin.requests.clear()
        assert daemon.call("GET", f"/v1/fetch/{url}/{SECRET['url']}").body == PAGE
        assert daemon.call("GET", f"/v1/jobs/{self.jobs['large']}/response").body == RESPONSE
        assert daemon.call("GET", f"/v1/jobs/{self.jobs['small']}/response").text == SECRET["response"]
        # The key, the tag and the lane are each found through an index.
        assert self.send_sale() == self.jobs["sale"]
        daemon.send(f"{url}/new", replace=SECRET["tag"], delay="1h")
        assert daemon.job(self.jobs["tagged"])["reason"] == "replaced"
        last = daemon.send(f"{url}/last", lane=SECRET["lane"])
        assert "paused" in {problem["kind"] for problem in daemon.status()["problems"]}
        assert origin.requests == []

        daemon.run("resume")
        assert daemon.wait(last)["state"] == "delivered"
        sale, spooled, _ = origin.requests
        assert sale.target == f"/{SECRET['path']}?q={SECRET['query']}"
        assert (sale.body.decode(), sale.header("X-Note"), sale.key) == (
            SECRET["body"],
            SECRET["header"],
            SECRET["key"],
        )
        assert (spooled.body, spooled.header("Authorization")) == (SPOOLED, "Bearer t0ken")
        assert {check["name"] for check in daemon.get("/v1/doctor")["checks"] if not check["ok"]} <= {"disk"}


@pytest.fixture
def till(new_daemon, origin, backend, request):
    return Till(new_daemon(), origin, request.getfixturevalue("database") if backend == "postgres" else None)


def contents(folder):
    """Every file but the locks, which hold the id of the last process, and SQLite's shared memory."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.endswith(("lock", "-shm", "-wal"))]
    return {path: path.read_bytes() for path in files}


@on_every_store
def test_a_search_finds_nothing_while_it_runs_or_after_a_crash(till):
    daemon = till.start(encrypt=True)
    till.fill()
    assert till.found() == {}
    daemon.kill()
    assert till.found() == {}
    assert readable(daemon.state, [b"127.0.0.1"]) == {}
    daemon.start()
    till.assert_nothing_is_lost()
    assert daemon.stop() == 0
    assert till.found() == {}


@on_every_store
def test_turning_it_on_leaves_no_plain_copy_and_turning_it_off_loses_nothing(till):
    daemon = till.start(encrypt=False)
    till.fill()
    daemon.kill()
    assert set(till.found()) == set(SECRETS)
    till.start(encrypt=True)
    assert till.found() == {}
    daemon.kill()
    till.start(encrypt=False)
    assert not list(daemon.state.rglob("*keyring*")) + list(daemon.state.rglob("*.sealed"))
    till.assert_nothing_is_lost()


@on_every_store
def test_a_backlog_goes_on_after_it_is_turned_on(till):
    daemon = till.start(encrypt=False)
    till.fill()
    daemon.stop()
    till.start(encrypt=True)
    till.assert_nothing_is_lost()


@on_disk
def test_files_that_were_set_aside_and_another_backends_are_sealed_too(till, backend):
    daemon = till.start(encrypt=False)
    till.fill()
    daemon.run("cancel", "--all")
    daemon.stop()
    (damaged,) = daemon.state.glob("queue/jobs.db" if backend == "sqlite" else f"*/jobs/{till.jobs['sale']}.job")
    damaged.write_bytes(bytes(16) + damaged.read_bytes()[16:-4])
    till.start(encrypt=False).stop()
    kept = contents(next(daemon.state.glob("*/damaged")))
    assert any(b"secretheaderx" in each for each in kept.values())

    daemon.backend = "file" if backend == "sqlite" else "sqlite"
    till.start(encrypt=True).stop()
    assert till.found() == {}
    till.start(encrypt=False)
    assert contents(next(daemon.state.glob("*/damaged"))) == kept


@on_every_store
def test_a_wrong_key_changes_nothing_and_says_so(till):
    daemon = till.start(encrypt=True)
    daemon.run("pause")
    job = daemon.send(till.origin.url, SPOOLED)
    daemon.kill()
    before = contents(daemon.state)
    wrong = till.new_key()
    for encrypt in (True, False):
        assert f"wrong key: {wrong} is not the one" in till.refusal(encrypt, wrong)
    assert "is missing" in till.refusal(True, daemon.folder / "none.key")
    assert contents(daemon.state) == before
    till.start(encrypt=True).run("resume")
    assert daemon.wait(job)["state"] == "delivered"
    assert till.origin.bodies == [SPOOLED]


@on_disk
def test_a_damaged_or_missing_keyring_is_not_taken_for_a_wrong_key_or_for_damaged_jobs(till):
    daemon = till.start(encrypt=True)
    till.fill()
    daemon.stop()
    first, copy = sorted(daemon.state.glob("queue*/keyring*"))
    keyring = first.read_bytes()
    first.write_bytes(keyring[:-1])
    till.start(encrypt=True).stop()
    assert first.read_bytes() == keyring

    for path in (first, copy):
        path.write_bytes(keyring[1:])
    assert f"{first} is damaged" in till.refusal(True)
    for encrypt in (False, True):
        for path in (first, copy):
            path.unlink(missing_ok=True)
        assert "its keyring is missing" in till.refusal(encrypt)
        assert till.found() == {}
    first.write_bytes(keyring)
    till.start(encrypt=True)
    till.assert_nothing_is_lost()


def test_a_damaged_database_is_rebuilt_sealed_and_a_damaged_job_frees_its_lane(till):
    daemon = till.start(encrypt=True)
    till.fill()
    daemon.stop()
    path = daemon.state / "queue/jobs.db"
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE jobs SET record = substr(record, 1, 60) WHERE lane IS NOT NULL AND NOT behind")
    path.write_bytes(bytes(16) + path.read_bytes()[16:])
    daemon.start()
    assert "loss" in {problem["kind"] for problem in daemon.status()["problems"]}
    assert daemon.wait(till.jobs["spooled"])["state"] == "delivered"
    sale = daemon.job(till.jobs["sale"])
    assert (sale["reason"], sale["lane"], sale["key"]) == ("damaged", SECRET["lane"], SECRET["key"])
    assert till.origin.bodies[-1] == SPOOLED
    assert till.found() == {}


@on_disk
def test_a_damaged_spooled_body_fails_its_job_and_is_not_sent(till):
    daemon = till.start(encrypt=True)
    daemon.run("pause")
    job = daemon.send(till.origin.url, SPOOLED)
    daemon.stop()
    (path,) = daemon.state.rglob("*.sealed")
    body = bytearray(path.read_bytes())
    body[100_000] ^= 1
    path.write_bytes(body)
    daemon.start().run("resume")
    assert daemon.wait(job)["reason"] == "damaged"
    assert till.origin.requests == []


@pytest.mark.parametrize("backend", ["sqlite", "transient"])
@pytest.mark.parametrize("route", ["gateway", "import"])
def test_a_scratch_file_is_sealed(new_daemon, origin, backend, route):
    gateway = Gateway(new_daemon(), origin.url)
    daemon = gateway.start(f'[storage]\nbackend = "{backend}"\nencrypt = true\n').daemon
    origin.stop()
    if route == "gateway":
        address, target, body = gateway.address, "/sales", SPOOLED
    else:
        line = {"url": "shop:/sales", "method": "POST", "body": SPOOLED.decode()}
        address, target, body = daemon.socket, "/v1/import", json.dumps(line).encode()

    def staged():
        return sum(path.stat().st_size for path in unlinked_files(daemon.state, daemon.pid).values())

    with connect(address) as peer:
        head = f"POST {target} HTTP/1.1\r\nHost: 127.0.0.1:{gateway.address}\r\nTransfer-Encoding: chunked\r\n\r\n"
        peer.sendall(head.encode() + b"%x\r\n%s\r\n" % (len(body), body))
        eventually(lambda: staged() > 100_000, "the scratch file to grow")
        assert readable(daemon.state, SECRETS, daemon.pid) == {}
        peer.sendall(b"0\r\n\r\n")
        assert peer.recv(1000).startswith(b"HTTP/1.1 20")
    assert origin.start().wait_for(1)[0].body == SPOOLED


def test_a_gateway_counts_its_queued_writes_and_serves_its_pages(new_daemon, origin):
    origin.answer(Reply(200, SECRET["page"], {"Cache-Control": "max-age=3600"}))
    gateway = Gateway(new_daemon(), origin.url).start("[storage]\nencrypt = true\n")
    gateway.get("/" + SECRET["url"])
    gateway.get("/" + SECRET["path"])
    origin.stop()
    gateway.queue("/" + SECRET["path"], SECRET["body"], {"Cookie": SECRET["cookie"]})
    gateway.queue("/" + SECRET["path"], SECRET["body"])
    gateway.daemon.kill()
    assert readable(gateway.daemon.state, SECRETS) == {}
    gateway.daemon.start()
    assert gateway.get("/" + SECRET["url"]).text == SECRET["page"]
    assert int(gateway.get("/" + SECRET["path"]).headers["Netqueue-Pending"]) >= 1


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


@pytest.mark.parametrize("backend", ["postgres"])
def test_daemons_that_share_a_queue_share_the_setting_and_change_keys_one_by_one(till, new_daemon, origin):
    other = Till(new_daemon(), origin, till.database)
    other.key = till.key
    till.start(encrypt=True)
    assert other.start(encrypt=True).call("GET", f"/v1/fetch/{origin.url}").body == PAGE
    other.daemon.stop()
    assert "stop them all" in other.refusal(encrypt=False)
    assert other.found() == {}
    origin.requests.clear()
    other.start(encrypt=True)
    new = till.new_key()
    till.daemon.run("key", "rotate", new)
    till.daemon.stop()
    till.start(True, new).run("credential", "set", "shop", "--origin", origin.url, "--bearer", stdin="t0ken")
    till.daemon.stop()

    # The daemon that still runs with the old key reads what the other stored.
    assert [row["name"] for row in other.daemon.get("/v1/credentials")["credentials"]] == ["shop"]
    assert other.daemon.wait(other.daemon.send(origin.url, credential="shop"))["state"] == "delivered"
    assert "restart this one" in other.daemon.call("PUT", "/v1/key", json.dumps({"key": "ab" * 32})).text
    other.daemon.stop()
    assert "wrong key" in other.refusal(True)
    other.start(True, new).wait(other.daemon.send(origin.url, credential="shop"))
    assert [request.header("Authorization") for request in origin.requests] == ["Bearer t0ken"] * 2
