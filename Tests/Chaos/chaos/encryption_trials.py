"""Trials of a start that turns encryption on or off, or changes the key. Each raises an AssertionError on a fault."""

import secrets
import shutil

from chaos.disks import tmpfs
from chaos.rig import Rig
from chaos.store_trials import kill_at_each_step
from harness import Daemon, Reply
from harness.searching import readable

SECRET = "a-secret"


def crashes_while_encrypting(rig: Rig, stride: int = 1) -> None:
    jobs = _fill(rig, encrypt=False)
    _interrupt(rig, jobs, stride, encrypt=True)


def crashes_while_decrypting(rig: Rig, stride: int = 1) -> None:
    jobs = _fill(rig, encrypt=True)
    _interrupt(rig, jobs, stride, encrypt=False)


def crashes_while_rotating(rig: Rig, stride: int = 1) -> None:
    jobs = _fill(rig, encrypt=True, new_key=(key := secrets.token_hex(32)))
    (rig.daemon.state / "netqueue.key").write_text(key)
    rig.configure(encrypt=True)
    kill_at_each_step(rig, lambda daemon: _check(rig, daemon, jobs), stride)


def disk_too_full_to_encrypt(rig: Rig) -> None:
    """With room for only a part of the work, the start is refused, and the old setting still serves every job."""
    with tmpfs(rig.folder / "disk", "32m") as disk:
        rig.daemon.state = disk / "state"
        rig.configure(encrypt=False)
        with rig.daemon_running():
            rig.build_backlog()
            rig.daemon.send(rig.origin.url, bytes(6 << 20), delay="1h")
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - (1 << 20)))
        rig.configure(encrypt=True)
        assert "too full to encrypt" in rig.refusal_to_start()
        assert not list(rig.daemon.state.glob("queue*/keyring")), "the conversion was begun"
        rig.configure(encrypt=False)
        rig.origin.start()
        with rig.daemon_running():
            (large,) = [job for job in rig.daemon.jobs("limit=1000") if job["key"] not in rig.history.offers]
            rig.daemon.run("remove", large["id"])
            rig.check()


def _interrupt(rig: Rig, jobs: dict[str, bytes], stride: int, encrypt: bool) -> None:
    """After each kill, the next start goes on with the change, or at random goes back on it."""

    def choose() -> None:
        rig.configure(encrypt=rig.dice.random() < 0.5)

    def check(daemon: Daemon) -> None:
        _check(rig, daemon, jobs)
        rig.configure(encrypt=encrypt)

    rig.configure(encrypt=encrypt)
    kill_at_each_step(rig, check, stride, after_kill=choose)


def _fill(rig: Rig, encrypt: bool, new_key: str = "") -> dict[str, bytes]:
    """Leave what a crash does: a paused lane with a credential, and a cached page. Returns the bodies by their keys."""
    rig.configure(encrypt=encrypt)
    url = rig.origin.url
    jobs = {f"{SECRET}-{number}": SECRET.encode() * (10_000 if number % 4 == 0 else number) for number in range(8)}
    rig.origin.answer(Reply(200, SECRET, {"Cache-Control": "max-age=86400"}))
    with rig.daemon_running():
        daemon = rig.daemon
        daemon.run("credential", "set", "shop", "--origin", url, "--bearer", stdin="t0ken")
        daemon.call("GET", f"/v1/fetch/{url}/page")
        daemon.run("pause", url)
        for key, body in jobs.items():
            daemon.send(f"{url}/{SECRET}", body, key=key, lane=SECRET, credential="shop")
        if new_key:
            daemon.run("key", "rotate", "-", stdin=new_key)
    return jobs


def _check(rig: Rig, daemon: Daemon, jobs: dict[str, bytes]) -> None:
    url = rig.origin.url
    assert bool(readable(daemon.state, [SECRET.encode()])) != rig.encrypts
    rig.origin.requests.clear()
    assert daemon.call("GET", f"/v1/fetch/{url}/page").text == SECRET
    assert "paused" in rig.problems()
    assert "loss" not in rig.problems()
    for key, body in jobs.items():
        assert daemon.submit(f"{url}/{SECRET}", body, key=key, credential="shop").status == 200
    daemon.call("POST", "/v1/resume")
    rig.drain()
    assert [(request.key, request.body) for request in rig.origin.requests] == list(jobs.items())
    assert {request.header("Authorization") for request in rig.origin.requests} == {"Bearer t0ken"}
