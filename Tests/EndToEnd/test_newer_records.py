"""Records that another release wrote: newer ones are refused untouched, and older rules of intake still count."""

import hashlib
import sqlite3
import subprocess
from contextlib import closing

import pytest

from harness import eventually, stays

NEWER = bytes([50 * 2])
"""Format 50, as the first byte of a record."""


def checked(content):
    return content + hashlib.blake2b(content, digest_size=16).digest()


def newer(record):
    return checked(NEWER + record[1:-16])


def replacing(old, new):
    def edit(record):
        assert old in record[:-16]
        return checked(record[:-16].replace(old, new))

    return edit


def rewrite(daemon, table, column, edit, where="true"):
    with closing(sqlite3.connect(daemon.state / "queue/jobs.db")) as database, database:
        database.create_function("edit", 1, edit)
        assert database.execute(f"UPDATE {table} SET {column} = edit({column}) WHERE {where}").rowcount


def contents(daemon):
    paths = [*daemon.state.glob("queue*/**/*"), *daemon.state.glob("credentials/*/*")]
    files = (path for path in paths if path.is_file() and not path.name.endswith("lock"))
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files if path.stat().st_size}


def assert_refused_untouched(daemon):
    before = contents(daemon)
    refused = subprocess.run(daemon.command, env=daemon.env, capture_output=True, text=True, timeout=30)
    assert (refused.returncode, "newer" in refused.stderr) == (1, True), refused.stderr
    after = contents(daemon)
    assert [path for path in before if after.get(path) != before[path]] == []
    assert not list(daemon.state.rglob("damaged"))


@pytest.fixture
def stopped(daemon, origin):
    """A daemon that has stopped with one job."""
    daemon.run("pause")
    daemon.send(origin.url, "sale", lane="till", priority=1000000, expire="1000d", retry_on=404)
    assert daemon.stop() == 0
    return daemon


def damage_the_header(daemon):
    with (daemon.state / "queue/jobs.db").open("r+b") as file:
        file.write(b"\xff")


@pytest.mark.parametrize(
    ("table", "column", "edit", "where"),
    [
        ("jobs", "record", newer, "true"),
        ("requests", "headers", newer, "true"),
        ("tallies", "scope", newer, "scope IS NOT NULL"),
        ("notes", "value", newer, "name = 'session'"),
    ],
)
def test_a_newer_record_in_sqlite_is_refused(stopped, table, column, edit, where):
    rewrite(stopped, table, column, edit, where)
    assert_refused_untouched(stopped)


@pytest.mark.parametrize("what", ["record", "option", "database"])
def test_a_salvage_refuses_what_is_newer(stopped, what):
    if what == "database":
        with closing(sqlite3.connect(stopped.state / "queue/jobs.db")) as database:
            database.execute("PRAGMA user_version = 50")
    else:
        rewrite(stopped, "jobs", "record", newer if what == "record" else replacing(b"priority", b"whatever"))
    damage_the_header(stopped)
    assert_refused_untouched(stopped)


def test_newer_pauses_are_not_taken_for_damaged_ones(stopped):
    rewrite(stopped, "notes", "value", newer, "name = 'restraints'")
    refused = subprocess.run(stopped.command, env=stopped.env, capture_output=True, text=True, timeout=30)
    assert (refused.returncode, "newer" in refused.stderr) == (1, True)


@pytest.mark.parametrize("backend", ["file"])
def test_a_newer_job_file_is_refused(stopped):
    (path,) = (stopped.state / "queue-files/jobs").iterdir()
    data = path.read_bytes()
    head = data[4 : 4 + int.from_bytes(data[:4])]
    path.write_bytes(data.replace(head, newer(head)))
    assert_refused_untouched(stopped)


@pytest.mark.parametrize("backend", ["file"])
@pytest.mark.parametrize("folder_name", ["files", "names"])
def test_a_newer_credential_is_refused(daemon, origin, folder_name):
    daemon.run("credential", "set", "shop", "--origin", origin.url, "--bearer", stdin="s3cret")
    assert daemon.stop() == 0
    if folder_name == "names":
        for path in (daemon.state / "credentials/files").glob("[!.]*"):
            path.unlink()
    (path,) = (daemon.state / "credentials" / folder_name).glob("[!.]*")
    path.write_bytes(newer(path.read_bytes()))
    assert_refused_untouched(daemon)


@pytest.mark.parametrize(("table", "column"), [("jobs", "record"), ("payloads", "headers")])
def test_a_newer_record_in_postgres_waits_for_a_daemon_that_can_read_it(database, new_daemon, origin, table, column):
    def stored():
        return bytes.fromhex(database.query(f"SELECT encode({column}, 'hex') FROM netqueue.{table}"))

    def store(record):
        database.query(f"UPDATE netqueue.{table} SET {column} = decode('{record.hex()}', 'hex')")

    daemon = database.join(new_daemon()).start()
    daemon.run("pause")
    job = daemon.send(origin.url, "sale")
    original = stored()
    store(newer(original))
    daemon.run("resume")
    eventually(lambda: "newer" in daemon.call("GET", "/v1/status").text, "a word about the newer record")
    stays(lambda: stored() == newer(original) and not origin.requests)
    store(original)
    assert {"state": "delivered", "attempts": 1}.items() <= daemon.wait(job).items()


@pytest.mark.parametrize(
    ("options", "format"),
    [({"lane": "a", "priority": 1}, 1), ({"metered": "allow"}, 2), ({"download": True}, 2), ({"upload": "tus"}, 2)],
)
def test_a_job_has_format_1_only_if_release_0_1_0_knows_its_options(database, new_daemon, origin, options, format):
    """On a shared database, that release fails a job of format 1 as damaged if it cannot read it."""
    daemon = database.join(new_daemon()).start()
    job = daemon.send(origin.url, "x", "PUT", delay="1h", **options)
    assert int(database.query("SELECT get_byte(record, 0) FROM netqueue.jobs")) == format * 2
    assert options.keys() - {"lane"} <= daemon.job(job)["options"].keys()


@pytest.mark.parametrize(
    ("old", "new"),
    [(b"till", b"t\x01l "), (b"1000000", b"9000000"), (b"\x0a1000d", b"\x0e900000d"), (b"\x06404", b"\x06999")],
    ids=["name", "priority", "duration", "status"],
)
def test_a_stored_job_is_not_held_to_the_rules_of_intake(stopped, origin, old, new):
    rewrite(stopped, "jobs", "record", replacing(old, new))
    stopped.start().run("resume")
    stopped.wait_for_counts(delivered=1)
    assert origin.bodies == [b"sale"]
