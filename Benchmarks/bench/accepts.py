"""How fast 1 KiB jobs are accepted, when each is on disk before its reply."""

from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Figures
from bench.servers import BODY, load, netqueued, peer
from harness import free_port


def netqueue(folder: Path, clients: int, total: int) -> Figures:
    # Nothing listens at the destination, so the jobs stay queued, as they do in the peers.
    head = f"POST /v1/send/http://127.0.0.1:{free_port()}/jobs HTTP/1.1\r\nHost: netqueue\r\n"
    request = f"{head}Content-Length: {len(BODY)}\r\n\r\n".encode() + BODY
    with netqueued(folder) as daemon:
        figures = load("http", daemon.socket, request, clients, total)
        daemon.kill()
        counts = daemon.start().status()["jobs"]
        if counts["waiting"] + counts["running"] != total:
            raise RuntimeError(f"{total} jobs were accepted, but after a crash there are {counts}")
    return figures


def redis(folder: Path, clients: int, total: int) -> Figures:
    socket = folder / "socket"
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    request = b"*3\r\n$5\r\nRPUSH\r\n$4\r\njobs\r\n$%d\r\n%s\r\n" % (len(BODY), BODY)
    with peer(["redis-server", "--port", "0", "--unixsocket", socket, "--dir", folder, *durable], socket):
        return load("line", socket, request, clients, total)


def beanstalkd(folder: Path, clients: int, total: int) -> Figures:
    socket = folder / "socket"
    with peer(["beanstalkd", "-l", f"unix:{socket}", "-b", folder, "-f0"], socket):
        return load("line", socket, b"put 0 0 60 %d\r\n%s\r\n" % (len(BODY), BODY), clients, total)


def comparisons(scale: float) -> list[Comparison]:
    servers = {"netqueue": netqueue, "Redis, appendfsync always": redis, "beanstalkd -f0": beanstalkd}
    return [
        Comparison(
            f"Durable accepts, {title}",
            {
                name: partial(measure, clients=clients, total=max(clients, round(total * scale)))
                for name, measure in servers.items()
            },
        )
        for title, clients, total in [("1 client", 1, 3_000), ("64 clients", 64, 40_000)]
    ]
