"""A queue on PostgreSQL: how delivery grows with the number of daemons, and accepts beside pgbench."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Figures
from bench.servers import BODY, load
from harness import Daemon, Origin, Reply, eventually, free_port
from harness.postgres import Database, Postgres


@contextmanager
def cluster(folder: Path, size: int) -> Iterator[tuple[Database, list[Daemon]]]:
    """A new server and `size` daemons on it, all with default settings."""
    with ExitStack() as cleanup:
        database = cleanup.enter_context(closing(Postgres(folder.parent))).new_database()
        daemons = [cleanup.enter_context(closing(Daemon(folder / str(number)))) for number in range(size)]
        yield database, [database.join(daemon, "[delivery]\n").start() for daemon in daemons]


def offer(daemon: Daemon, url: str, clients: int, total: int) -> Figures:
    head = f"POST /v1/send/{url}/jobs HTTP/1.1\r\nHost: netqueue\r\nContent-Length: {len(BODY)}\r\n\r\n"
    return load("http", daemon.socket, head.encode() + BODY, clients, total)


def deliveries(folder: Path, size: int, each: int) -> Figures:
    total = size * each
    origin = Origin().start()
    origin.answer(Reply(200, delay=0.05))
    try:
        with cluster(folder, size) as (_, daemons):
            daemons[0].run("pause")
            offer(daemons[0], origin.url, min(32, total), total)
            start = time.monotonic()
            daemons[0].call("POST", "/v1/resume")
            eventually(lambda: len(origin.requests) >= total, "the deliveries", timeout=60 + total / 10)
            daemons[0].wait_for_counts(delivered=total)
            seconds = time.monotonic() - start
    finally:
        origin.stop()
    if len(origin.requests) != total:
        raise RuntimeError(f"{total} jobs were delivered with {len(origin.requests)} requests")
    return {"a second": total / seconds}


def accepts(folder: Path, clients: int, total: int) -> Figures:
    with cluster(folder, 1) as (database, daemons):
        # Nothing listens at the destination, so the jobs stay queued.
        figures = offer(daemons[0], f"http://127.0.0.1:{free_port()}", clients, total)
        daemons[0].kill()
        if (stored := database.query("SELECT count(*) FROM netqueue.jobs")) != str(total):
            raise RuntimeError(f"{total} jobs were accepted, but after a crash there are {stored}")
    return figures


def pgbench(folder: Path, clients: int, total: int) -> Figures:
    with cluster(folder, 0) as (database, _):
        database.query("CREATE TABLE jobs (id bigserial PRIMARY KEY, body bytea NOT NULL)")
        command = ["pgbench", "--no-vacuum", "--protocol=prepared", "--file=-", f"--client={clients}"]
        command += [f"--jobs={min(2, clients)}", f"--transactions={total // clients}"]
        command += [f"--define=body={BODY.decode()}", database.url]
        script = "INSERT INTO jobs (body) VALUES (:body)"
        output = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True).stdout
    return {"a second": float(re.findall(r"tps = ([\d.]+)", output)[-1])}


def comparisons(scale: float) -> list[Comparison]:
    each = max(1, round(1_500 * scale))
    sizes = {"4 daemons": 4, "2 daemons": 2, "1 daemon": 1}
    return [
        Comparison(
            "PostgreSQL: deliveries to a server that takes 50 ms",
            {name: partial(deliveries, size=size, each=each) for name, size in sizes.items()},
        ),
        *(
            Comparison(
                f"PostgreSQL: accepts, {title}",
                {
                    name: partial(measure, clients=clients, total=max(clients, round(total * scale)))
                    for name, measure in {"netqueue": accepts, "pgbench": pgbench}.items()
                },
            )
            for title, clients, total in [("1 client", 1, 3_000), ("64 clients", 64, 40_000)]
        ),
    ]
