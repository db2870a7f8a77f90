"""What each earlier release stored opens whole. `make fixtures` records a release."""

import base64
import hmac
import json
import tarfile
from datetime import datetime
from pathlib import Path

import pytest

from harness import Reply, midway
from harness.client import PROJECT
from harness.samples import LARGE, SHOP, WEBHOOK_KEY, reach_shop_through

FIXTURES = PROJECT / "Tests/Fixtures"
CREDENTIALS = ["bearer", "basic", "header", "cookies", "oauth2", "webhook-secret"]


@pytest.fixture(params=["sqlite", "file"])
def backend(request):
    return request.param


@pytest.fixture(params=sorted({"0.1.0"} | {path.parent.name for path in FIXTURES.glob("*/*.tar.xz")}))
def release(request) -> Path:
    return FIXTURES / request.param


def restore(daemon, release, prefix=""):
    with tarfile.open(release / f"{prefix}{daemon.backend}.tar.xz") as archive:
        # The stricter `data_filter` would drop the folders' modes, and leave them open to others.
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(daemon.folder)
    return daemon


@pytest.fixture
def restored(new_daemon, origin, release, backend):
    return restore(reach_shop_through(origin, new_daemon()), release).start()


def deliver(daemon, origin):
    daemon.run("resume")
    daemon.wait_for_counts(waiting=1, running=0, held=1)
    return {request.key: request for request in origin.requests}


def assert_backlog_arrived(sent):
    first = sent["first"]
    assert (first.method, first.target, first.body) == ("PUT", f"{SHOP}/sales?n=%2F1", b"\x00\xff")
    assert first.values("X-A") == ["1", "\xe9"]
    assert first.at < sent["spooled"].at
    assert sent["spooled"].body == LARGE
    assert sent["follower"].target == f"{SHOP}/orders/1337"
    assert sent["replacement"].body == b"new"
    assert not {"replaced", "later", "held", "rejected", "order"} & set(sent)


def test_jobs_keep_their_state_options_and_responses(restored, origin, release, backend):
    jobs = {job["key"]: job for job in restored.jobs()}
    recorded = json.loads((release / f"{backend}.json").read_text())
    assert len(recorded) == len(jobs) == 19
    for job in recorded:
        # These two follow the clock, which starts again after a reboot.
        lasting = {name: value for name, value in job.items() if name not in ("next_attempt_at", "expires_at")}
        found = {name: jobs[job["key"]][name] for name in lasting}
        if lasting["ended_at"]:
            # It is worked out from two clocks that are stored in whole milliseconds.
            drift = datetime.fromisoformat(found.pop("ended_at")) - datetime.fromisoformat(lasting.pop("ended_at"))
            assert abs(drift.total_seconds()) < 0.005
        assert found == lasting
    for key, body in [("order", b'{"id": 1337}'), ("report", LARGE), ("rejected", b"no such product")]:
        assert restored.call("GET", f"/v1/jobs/{jobs[key]['id']}/response").body == body
    assert {problem["kind"] for problem in restored.status()["problems"]} - {"low_disk"} == {"paused", "failed"}
    assert restored.submit(f"{SHOP}/orders", "order", key="order").json()["id"] == jobs["order"]["id"]

    assert_backlog_arrived(deliver(restored, origin))
    restored.run("retry", jobs["rejected"]["id"])
    restored.wait(jobs["rejected"]["id"])
    assert origin.bodies[-1] == b"kept"


def test_the_doctor_finds_no_fault_in_what_was_stored(restored):
    checks = {check["name"]: check for check in restored.get("/v1/doctor")["checks"]}
    assert [checks[name] for name in ("state", "store") if not checks[name]["ok"]] == []


def test_credentials_and_cookies_still_work(restored, origin):
    sent = deliver(restored, origin)
    assert sent["bearer"].header("Authorization") == "Bearer test-token"
    assert sent["basic"].header("Authorization") == "Basic " + base64.b64encode(b"till:test-password").decode()
    assert sent["header"].header("X-Api-Key") == "test-key"
    assert sent["cookies"].header("Cookie") == "theme=dark; session=from-the-server"
    assert sent["oauth2"].header("Authorization") == "Bearer granted"
    signed = f"webhook-secret.{sent['webhook-secret'].header('webhook-timestamp')}.".encode()
    signature = base64.b64encode(hmac.digest(WEBHOOK_KEY, signed, "sha256")).decode()
    assert sent["webhook-secret"].header("webhook-signature") == f"v1,{signature}"

    origin.script(401, Reply(200, '{"access_token": "next", "token_type": "Bearer"}'))
    restored.wait(restored.send("shop:/as", credential="oauth2"))
    assert b"refresh_token=rotated" in origin.bodies[-2]


def test_the_cache_still_serves(restored, origin):
    origin.stop()
    for language in ("en", "fr"):
        copy = restored.call("GET", f"/v1/fetch/{SHOP}/products", headers={"Accept-Language": language})
        assert (copy.text, copy.headers["ETag"]) == (f"products in {language}", '"v1"')
    assert restored.call("GET", f"/v1/fetch/{SHOP}/catalogue").body == LARGE * 8


def test_the_export_imports(restored, new_daemon, origin):
    daemon = reach_shop_through(origin, new_daemon()).start()
    daemon.run("pause")
    for name in CREDENTIALS:
        daemon.run("credential", "set", name, "--origin", SHOP, "--bearer", stdin="new")
    daemon.run("import", restored.folder / "export.jsonl")
    originals = {job["key"]: job for job in restored.jobs()}
    for job in daemon.jobs():
        for name in ("state", "reason", "method", "lane", "attempts", "created_at"):
            assert job[name] == originals[job["key"]][name]
    sent = deliver(daemon, origin)
    assert_backlog_arrived(sent)
    assert set(CREDENTIALS) < set(sent)


@pytest.mark.parametrize("since", sorted({"0.2.0"} | {path.parent.name for path in FIXTURES.glob("*/midway-*")}))
def test_work_that_was_under_way_carries_on(new_daemon, origin, backend, since):
    shop = midway.Shop(origin, is_well=True)
    daemon = restore(shop.serve(new_daemon(), encrypt=backend == "sqlite"), FIXTURES / since, "midway-")
    server = json.loads((daemon.folder / "server.json").read_text())
    shop.tus.uploads["/files/1"] = LARGE[: server["uploaded"]]
    daemon.start().wait_for_counts(delivered=6, waiting=1)

    (batch,) = shop.seen("/write")
    assert (batch.key, batch.body.decode().split()) == (server["batch_key"], midway.POINTS)
    assert (shop.tus.uploads, shop.seen("/files/")) == ({"/files/1": LARGE}, [])
    assert [request.header("Range") for request in shop.seen("/firmware")] == [f"bytes={len(LARGE) // 2}-"]
    (download,) = daemon.jobs("key=download")
    assert daemon.call("GET", f"/v1/jobs/{download['id']}/response").body == LARGE
    assert "Credential=AKID/" in shop.seen("/both")[0].header("Authorization")
    assert not shop.seen("/cheap")
    daemon.run("link", "unmetered")
    daemon.wait_for_counts(delivered=7)


def test_the_format_is_raised_before_a_job_is_logged(new_daemon, backend):
    """Release 0.1.0 knows of no log, and must refuse the store, even after a crash."""
    daemon = restore(new_daemon(), FIXTURES / "0.1.0").start()
    daemon.kill()
    if backend == "sqlite":
        assert int.from_bytes((daemon.state / "queue/jobs.db").read_bytes()[60:64]) == 2
        # Beside this folder, that release would rebuild a database that is not in WAL mode.
        assert not (daemon.state / "queue/spool").exists()
    else:
        assert (daemon.state / "queue-files/format").read_bytes()[0] == 2 * 2


def test_a_backup_of_the_first_release_restores_over_a_migrated_queue(new_daemon, origin):
    daemon = restore(reach_shop_through(origin, new_daemon()), FIXTURES / "0.1.0").start()
    assert daemon.stop() == 0
    assert_backlog_arrived(deliver(restore(daemon, FIXTURES / "0.1.0").start(), origin))


def test_damage_in_the_log_of_the_first_release_is_kept_and_reported(new_daemon, backend):
    daemon = restore(new_daemon(), FIXTURES / "0.1.0")
    (path,) = daemon.state.glob("queue/jobs.db-wal" if backend == "sqlite" else "queue-files/log-*")
    damaged = bytearray(path.read_bytes())
    damaged[damaged.index(b"/level")] ^= 1
    path.write_bytes(damaged)
    assert "loss" in {problem["kind"] for problem in daemon.start().status()["problems"]}
    assert {"order", "first", "spooled"} <= {job["key"] for job in daemon.jobs()}
    assert damaged in [kept.read_bytes() for kept in path.parent.glob("damaged/**/*") if kept.is_file()]
