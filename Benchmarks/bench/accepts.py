"""How fast 1 KiB jobs are accepted, when each is on disk before its reply."""

from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Contender, Figures, Target, scaled
from bench.processes import bytes_written
from bench.servers import BODY, expect, job_request, load, netqueued, peer, unfinished
from harness import free_port

REDIS = "Redis, appendfsync always"
FILE_BACKEND = '[storage]\nbackend = "file"\n'


def accept(pid: int, protocol: str, socket: Path, request: bytes, clients: int, total: int) -> Figures:
    before = bytes_written(pid)
    figures = load(protocol, socket, request, clients, total)
    return figures | {"B written a job": (bytes_written(pid) - before) / total}


def netqueue(folder: Path, clients: int, total: int, config: str = "") -> Figures:
    # Nothing listens at the destination, so the jobs stay queued, as they do in the peers.
    request = job_request(f"http://127.0.0.1:{free_port()}")
    with netqueued(folder, config) as daemon:
        figures = accept(daemon.pid, "http", daemon.socket, request, clients, total)
        daemon.kill()
        expect("jobs after a crash", unfinished(daemon.start()), total)
    return figures


def redis(folder: Path, clients: int, total: int) -> Figures:
    socket = folder / "socket"
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    request = b"*3\r\n$5\r\nRPUSH\r\n$4\r\njobs\r\n$%d\r\n%s\r\n" % (len(BODY), BODY)
    with peer(["redis-server", "--port", "0", "--unixsocket", socket, "--dir", folder, *durable], socket) as pid:
        return accept(pid, "line", socket, request, clients, total)


def beanstalkd(folder: Path, clients: int, total: int) -> Figures:
    socket = folder / "socket"
    with peer(["beanstalkd", "-l", f"unix:{socket}", "-b", folder, "-f0"], socket) as pid:
        return accept(pid, "line", socket, b"put 0 0 60 %d\r\n%s\r\n" % (len(BODY), BODY), clients, total)


def comparisons(scale: float) -> list[Comparison]:
    def row(clients: int, total: int) -> dict[str, Contender]:
        servers = {"netqueue": netqueue, REDIS: redis, "beanstalkd -f0": beanstalkd}
        total = scaled(total, scale)
        return {name: partial(measure, clients=clients, total=total) for name, measure in servers.items()}

    def backends(clients: int, total: int) -> dict[str, Contender]:
        sqlite = partial(netqueue, clients=clients, total=scaled(total, scale))
        return {"File": partial(sqlite, config=FILE_BACKEND), "SQLite": sqlite}

    many = row(64, 60_000)
    # It syncs each job by itself, so the full count would take most of the run.
    many["beanstalkd -f0"] = row(64, 3_000)["beanstalkd -f0"]
    return [
        Comparison("Durable accepts, 64 clients", many, Target(0.6, 1.2), beside=(REDIS,)),
        Comparison("Durable accepts, 1 client", row(1, 4_000), Target(0.7, 1.0), beside=(REDIS,)),
        Comparison("File backend: accepts, 64 clients", backends(64, 5_000), most_rounds=3),
        Comparison("File backend: accepts, 1 client", backends(1, 500), most_rounds=3),
    ]
