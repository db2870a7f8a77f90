"""A job is acknowledged only once PostgreSQL's synchronous standby has it."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import eventually, stays
from harness.postgres import Database


class Standby:
    """pg_receivewal, which confirms commits as a standby server does."""

    def __init__(self, database: Database, folder: Path) -> None:
        self.database = database
        self.folder = folder
        self.process = None

    def start(self):
        command = ["pg_receivewal", "--synchronous", "--directory", self.folder, "--dbname", self.database.url]
        self.process = subprocess.Popen(command)
        eventually(lambda: self.database.query("SELECT sync_state FROM pg_stat_replication") == "sync", "the standby")

    def stop(self):
        self.process.kill()
        self.process.wait()
        eventually(lambda: not self.database.query("SELECT pid FROM pg_stat_replication"), "the standby's absence")


@pytest.fixture
def standby(database, tmp_path):
    database.query("ALTER SYSTEM SET synchronous_standby_names = 'pg_receivewal'")
    database.query("SELECT pg_reload_conf()")
    standby = Standby(database, tmp_path)
    standby.start()
    yield standby
    standby.stop()
    database.query("ALTER SYSTEM RESET synchronous_standby_names")
    database.query("SELECT pg_reload_conf()")


WAITERS = "FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND datname = current_database()"


def submit_and_cut_the_wait(database, daemon, origin, how):
    """Leaves a job that is visible on the primary, and that the standby lacks."""
    with ThreadPoolExecutor() as pool:
        first = pool.submit(daemon.submit, origin.url, "sale", key="sale-7", delay="1h")
        eventually(lambda: database.query(f"SELECT {how}(pid) {WAITERS}"), "a commit that waits")
        assert first.result().status == 503
    assert database.query("SELECT count(*) FROM netqueue.jobs") == "1"


@pytest.mark.parametrize(
    ("how", "through"),
    [("pg_cancel_backend", "the same daemon"), ("pg_terminate_backend", "another"), ("pg_cancel_backend", "import")],
)
def test_a_repeat_is_acknowledged_only_once_the_standby_is_back(database, standby, new_daemon, origin, how, through):
    first, second = (database.join(new_daemon()).start() for _ in range(2))
    standby.stop()
    submit_and_cut_the_wait(database, first, origin, how)

    def repeat():
        if through == "import":
            line = json.dumps({"url": origin.url, "body": "sale", "key": "sale-7"})
            return second.run("import", "-", stdin=line, check=False).returncode == 0
        daemon = first if through == "the same daemon" else second
        return daemon.submit(origin.url, "sale", key="sale-7", delay="1h").status == 200

    with ThreadPoolExecutor() as pool:
        acknowledgement = pool.submit(eventually, repeat)
        eventually(lambda: acknowledgement.done() or database.query(f"SELECT pid {WAITERS}"), "the repeat's wait")
        stays(lambda: not acknowledgement.done(), "the lack of an acknowledgement")
        standby.start()
        assert acknowledgement.result()
    assert len(first.jobs()) == 1


def test_idle_daemons_do_not_wait_for_the_standby(database, standby, new_daemon, origin):
    daemon = database.join(new_daemon()).start()
    daemon.run("pause")
    daemon.send(origin.url, key="sale-7")
    standby.stop()
    stays(lambda: not database.query(f"SELECT pid {WAITERS}") and daemon.status(), seconds=2)
