"""A shared database that is partly away: stalled, or refusing some connections or some writes."""

import json
import os
import signal
from collections.abc import Callable

from harness import Daemon, Origin, Reply, eventually, stays
from harness.postgres import Database, Postgres

NewDaemon = Callable[[], Daemon]


def test_a_response_that_was_lost_in_an_outage_does_not_hold_its_job(
    database: Database, new_daemon: NewDaemon, origin: Origin
) -> None:
    daemon = database.join(new_daemon()).start()
    database.query(
        """
        CREATE FUNCTION public.be_away() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE cannot_connect_now; END $$;
        CREATE TRIGGER away BEFORE INSERT ON netqueue.payloads
        FOR EACH ROW WHEN (new.is_response) EXECUTE FUNCTION public.be_away()
        """
    )
    origin.answer(Reply(201, "x" * 100_000))
    job = daemon.send(origin.url)
    eventually(lambda: "cannot record the outcome" in daemon.log)
    # After an hour, any daemon takes a body without a job for an orphan.
    assert database.query("UPDATE netqueue.bodies SET state = 'dropped' WHERE state = 'loose'") == "UPDATE 1"
    database.query("DROP TRIGGER away ON netqueue.payloads")

    eventually(lambda: daemon.call("GET", f"/v1/jobs/{job}").json().get("state") == "delivered", "the job's end")
    assert {"status": 201, "size": 0, "truncated": True}.items() <= daemon.job(job)["response"].items()
    assert len(origin.requests) == 1


def test_after_a_stall_the_others_get_time_to_renew_their_leases(database: Database, new_daemon: NewDaemon) -> None:
    database.join(new_daemon(), lease="3s").start()
    database.query(
        """
        CREATE TABLE public.evictions (grace interval);
        CREATE FUNCTION public.note_eviction() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN INSERT INTO public.evictions VALUES (clock_timestamp() - old.expires_at); RETURN old; END $$;
        CREATE TRIGGER evicted AFTER DELETE ON netqueue.daemons FOR EACH ROW EXECUTE FUNCTION public.note_eviction()
        """
    )
    # The lock stalls renewals and breaks no connection. Another daemon's lease runs out just as it ends.
    database.query(
        """
        LOCK netqueue.daemons;
        SELECT pg_sleep(2.5);
        INSERT INTO netqueue.daemons VALUES (1, 'other', 1, '0', now(), clock_timestamp())
        """
    )
    grace = eventually(lambda: database.query("SELECT extract(epoch FROM grace) FROM public.evictions"), "an eviction")
    assert float(grace) >= 1


def test_credentials_are_caught_up_with_when_their_connection_comes_back_last(
    server: Postgres, database: Database, new_daemon: NewDaemon, origin: Origin
) -> None:
    setter, late = (database.join(new_daemon()).start() for _ in range(2))
    operator, name = Database(f"{server.url}/postgres"), database.url.rpartition("/")[2]
    sessions = f"FROM pg_stat_activity WHERE datname = '{name}' AND backend_type = 'client backend'"
    # A connection that only listens for credentials has run nothing since it checked that it was up.
    eventually(lambda: operator.query(f"SELECT count(*) {sessions} AND query = 'SELECT'") == "2")
    stays(lambda: late.call("GET", "/v1/credentials/shop").status == 404)

    os.kill(late.pid, signal.SIGSTOP)
    os.waitid(os.P_PID, late.pid, os.WSTOPPED | os.WNOWAIT)
    setter.run("credential", "set", "shop", "--origin", origin.url, "--bearer", stdin="token")
    setter.kill()
    operator.query(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    operator.query(f"SELECT pg_terminate_backend(pid, 10000) {sessions} AND query <> 'SELECT'")
    os.kill(late.pid, signal.SIGCONT)
    stays(lambda: late.call("GET", "/v1/credentials/shop").status == 404, seconds=1.5)

    operator.query(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    eventually(lambda: late.call("GET", "/v1/credentials/shop").status == 200, "the credential")


def test_the_doctor_says_that_the_database_is_away(server: Postgres, database: Database, new_daemon: NewDaemon) -> None:
    daemon = database.join(new_daemon()).start()
    server.crash()
    try:
        done = daemon.run("doctor", "--json", check=False)
    finally:
        server.start()
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert (done.returncode, [name for name in checks if not checks[name]["ok"]]) == (1, ["store"])
    assert "database server" in checks["store"]["cure"]
    assert "configuration" in checks
