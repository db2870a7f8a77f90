"""A queue on PostgreSQL: how delivery grows with the number of daemons, and accepts beside pgbench."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Figures, Target, Verdict, scaled
from bench.processes import cost_so_far
from bench.servers import BODY, control, expect, job_request, load, wait_until
from harness import Daemon, Origin, Reply, free_port
from harness.postgres import Database, Postgres


@contextmanager
def cluster(folder: Path, size: int) -> Iterator[tuple[Database, list[Daemon]]]:
    """A new server and `size` daemons on it, all with default settings."""
    with ExitStack() as cleanup:
        database = cleanup.enter_context(closing(Postgres(folder.parent))).new_database()
        daemons = [cleanup.enter_context(closing(Daemon(folder / str(number)))) for number in range(size)]
        yield database, [database.join(daemon, "[delivery]\n").start() for daemon in daemons]


def processes(database: Database, daemons: list[Daemon]) -> list[int]:
    """Those whose CPU time counts: the database's server and the daemons."""
    return [int(database.query("SELECT pg_read_file('postmaster.pid')").split()[0]), *(d.pid for d in daemons)]


def deliveries(folder: Path, size: int, each: int) -> Figures:
    total = size * each
    origin = Origin().start()
    origin.answer(Reply(200, delay=0.05))
    try:
        with cluster(folder, size) as (database, daemons):
            control(daemons[0], "pause")
            load("http", daemons[0].socket, job_request(origin.url), 32, total)
            pids = processes(database, daemons)
            before = cost_so_far(*pids)
            start = time.monotonic()
            control(daemons[0], "resume")
            wait_until(lambda: len(origin.requests) >= total, "the deliveries", 60 + total / 10)
            daemons[0].wait_for_counts(delivered=total)
            seconds = time.monotonic() - start
            cost = cost_so_far(*pids) - before
    finally:
        origin.stop()
    expect("requests", len(origin.requests), total)
    return {"a second": total / seconds} | cost.cpu_for_each(total)


def accepts(folder: Path, clients: int, total: int) -> Figures:
    with cluster(folder, 1) as (database, daemons):
        pids = processes(database, daemons)
        before = cost_so_far(*pids)
        # Nothing listens at the destination, so the jobs stay queued.
        figures = load("http", daemons[0].socket, job_request(f"http://127.0.0.1:{free_port()}"), clients, total)
        figures |= (cost_so_far(*pids) - before).cpu_for_each(total)
        daemons[0].kill()
        expect("jobs after a crash", int(database.query("SELECT count(*) FROM netqueue.jobs")), total)
    return figures


def pgbench(folder: Path, clients: int, total: int) -> Figures:
    with cluster(folder, 0) as (database, _):
        database.query("CREATE TABLE jobs (id bigserial PRIMARY KEY, body bytea NOT NULL)")
        command = ["pgbench", "--no-vacuum", "--protocol=prepared", "--file=-", f"--client={clients}"]
        command += [f"--jobs={min(2, clients)}", f"--transactions={total // clients}"]
        command += [f"--define=body={BODY.decode()}", database.url]
        script = "INSERT INTO jobs (body) VALUES (:body)"
        pids = processes(database, [])
        before = cost_so_far(*pids)
        output = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True).stdout
        cost = cost_so_far(*pids) - before
    return {"a second": float(re.findall(r"tps = ([\d.]+)", output)[-1])} | cost.cpu_for_each(total)


def comparisons(scale: float) -> list[Comparison]:
    each = scaled(1_500, scale)
    sizes = {"4 daemons": 4, "2 daemons": 2, "1 daemon": 1}
    return [
        Comparison(
            "PostgreSQL: deliveries to a server that takes 50 ms",
            {name: partial(deliveries, size=size, each=each) for name, size in sizes.items()},
            [Verdict("4 daemons", Target(must=3, goal=3.5), "1 daemon")],
            most_rounds=3,
        ),
        *(
            Comparison(
                f"PostgreSQL: accepts, {title}",
                {
                    name: partial(measure, clients=clients, total=scaled(total, scale))
                    for name, measure in {"netqueue": accepts, "pgbench": pgbench}.items()
                },
                [Verdict("netqueue", Target(must=0.8, goal=1), "pgbench")],
                most_rounds=3,
            )
            for title, clients, total in [("1 client", 1, 3_000), ("64 clients", 64, 40_000)]
        ),
    ]
