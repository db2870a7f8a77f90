"""The key that encrypts credentials, and what happens when it or they are damaged."""

import base64
import json
import os
import sqlite3
import subprocess
from contextlib import closing

import pytest

from harness import Daemon, Origin, eventually

pytestmark = pytest.mark.parametrize("backend", ["sqlite", "file"])


def set_token(daemon: Daemon, origin: Origin, name: str = "shop") -> None:
    daemon.run("credential", "set", name, "--origin", origin.url, "--bearer", stdin="s3cret")


def assert_token_works(daemon: Daemon, origin: Origin) -> None:
    assert daemon.wait(daemon.send(origin.url, credential="shop"))["state"] == "delivered"
    assert origin.requests[-1].header("Authorization") == "Bearer s3cret"


def refusal(daemon: Daemon) -> str:
    done = subprocess.run(daemon.command, env=daemon.env, capture_output=True, text=True, timeout=30, check=False)
    assert done.returncode > 0
    return done.stderr


def test_a_wrong_or_missing_key_is_named_and_costs_nothing(daemon, origin):
    set_token(daemon, origin)
    daemon.stop()
    path = daemon.state / "netqueue.key"
    key = path.read_bytes()
    assert path.stat().st_mode & 0o777 == 0o600

    path.unlink()
    assert f"{path} is missing" in refusal(daemon)
    assert not path.exists()
    for wrong, cause in [(os.urandom(32), "is not the one"), (b"", "32 random bytes")]:
        path.write_bytes(wrong)
        assert cause in refusal(daemon)
        assert path.read_bytes() == wrong

    path.write_bytes(key)
    assert_token_works(daemon.start(), origin)


def test_one_key_serves_in_any_spelling_from_a_file_or_from_systemd(new_daemon, origin, folder):
    key = os.urandom(32)
    path = folder / "netqueue.key"
    daemon = new_daemon().configure(storage={"key_file": path})
    assert "openssl rand" in refusal(daemon)
    path.write_bytes(key)
    set_token(daemon.start(), origin)
    for spelling in [base64.b64encode(key) + b"\n", f"{key.hex().upper()}\r\n".encode("utf-16")]:
        daemon.stop()
        path.write_bytes(spelling)
        assert_token_works(daemon.start(), origin)
    daemon.stop()
    assert_token_works(daemon.configure().start({"CREDENTIALS_DIRECTORY": str(folder)}), origin)
    assert not (daemon.state / "netqueue.key").exists()


def test_credentials_follow_a_change_of_backend(daemon, origin, backend):
    set_token(daemon, origin)
    for name in ["file" if backend == "sqlite" else "sqlite", backend]:
        daemon.stop()
        assert_token_works(daemon.configure(storage={"backend": name}).start(), origin)


def test_the_loss_of_every_credential_is_reported_by_name_and_other_jobs_still_go(daemon, origin):
    set_token(daemon, origin)
    daemon.kill()
    for path in (daemon.state / "credentials").glob("files/*.item"):
        path.unlink()
    for path in (daemon.state / "credentials").glob("*.db"):
        path.write_bytes(path.read_bytes()[:8192] + os.urandom(24576))
    daemon.start()
    assert daemon.wait(daemon.send(origin.url))["state"] == "delivered"
    assert '"shop" is damaged' in daemon.run("status").stdout
    set_token(daemon, origin)
    assert_token_works(daemon, origin)


def test_a_damaged_credential_is_named_and_its_jobs_wait_until_it_is_set_again(daemon, origin, backend):
    origin.stop()
    for name in ("shop", "other"):
        set_token(daemon, origin, name)
    job = daemon.send(origin.url, credential="shop")
    daemon.stop()
    if backend == "file":
        (path,) = (daemon.state / "credentials/files").glob("*credential*shop.item")
        path.write_bytes(path.read_bytes()[:-1])
    else:
        with closing(sqlite3.connect(daemon.state / "credentials/credentials.db")) as database, database:
            database.execute("UPDATE items SET value = substr(value, 1, 80) WHERE key = ?", [b"sealed/credential/shop"])
    origin.start()
    daemon.start()

    eventually(lambda: "damaged" in json.dumps(daemon.status()["problems"]), daemon.status)
    assert "shop" in json.dumps(daemon.status()["problems"])
    problems = {row["name"]: row["problem"] for row in daemon.get("/v1/credentials")["credentials"]}
    assert problems == {"other": None, "shop": "damaged; set it again"}
    assert origin.requests == []
    set_token(daemon, origin)
    assert daemon.wait(job)["state"] == "delivered"
