"""`[storage] encrypt`: what a search of the store finds, and turning it on and off."""

import json
import sqlite3
from contextlib import closing

import pytest

from encryption.till import PAGE, SECRET, SECRETS, SPOOLED, Till, contents, on_disk, on_every_store
from gateways.gateway import Gateway
from harness import Reply, eventually
from harness.client import connect
from harness.searching import readable, unlinked_files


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
