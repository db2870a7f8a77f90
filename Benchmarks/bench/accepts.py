"""How fast 1 KiB jobs are accepted, when each is on disk before its reply."""

from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Contender, Figures, Target, Verdict, scaled
from bench.processes import Cost, cost_so_far
from bench.servers import BODY, BUILDS, OURS, RANDOM_KEY, expect, job_request, load, netqueued, peer, unfinished
from harness import free_port

REDIS = "Redis, appendfsync always"
REDIS_PUSH = b"*3\r\n$5\r\nRPUSH\r\n$4\r\njobs\r\n$%d\r\n%s\r\n" % (len(BODY), BODY)


def figures_for(cost: Cost, clients: int, total: int) -> Figures:
    # One client's run is too short to reach the writes that a server puts off. The topic `bytes` counts those.
    return cost.for_each(total) if clients > 1 else cost.cpu_for_each(total)


def netqueue(folder: Path, clients: int, total: int, build: str = OURS, headers: str = "", config: str = "") -> Figures:
    # Nothing listens at the destination, so the jobs stay queued, as they do in the peers.
    request = job_request(f"http://127.0.0.1:{free_port()}", headers)
    with netqueued(folder, config, build) as daemon:
        before = cost_so_far(daemon.pid)
        figures = load("http", daemon.socket, request, clients, total)
        # A listing needs the index to be up to date, so the time spent on that is counted.
        expect("listed jobs", len(daemon.jobs("limit=1")), 1)
        cost = cost_so_far(daemon.pid) - before
        daemon.kill()
        expect("jobs after a crash", unfinished(daemon.start()), total)
    return figures | figures_for(cost, clients, total)


def other(command: list[str | Path], socket: Path, request: bytes, clients: int, total: int) -> Figures:
    with peer(command, socket) as pid:
        before = cost_so_far(pid)
        figures = load("line", socket, request, clients, total)
        return figures | figures_for(cost_so_far(pid) - before, clients, total)


def redis_command(folder: Path) -> list[str | Path]:
    durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]
    return ["redis-server", "--port", "0", "--unixsocket", folder / "socket", "--dir", folder, *durable]


def redis(folder: Path, clients: int, total: int) -> Figures:
    return other(redis_command(folder), folder / "socket", REDIS_PUSH, clients, total)


def beanstalkd(folder: Path, clients: int, total: int) -> Figures:
    socket = folder / "socket"
    request = b"put 0 0 60 %d\r\n%s\r\n" % (len(BODY), BODY)
    return other(["beanstalkd", "-l", f"unix:{socket}", "-b", folder, "-f0"], socket, request, clients, total)


def comparisons(scale: float) -> list[Comparison]:
    def row(title: str, clients: int, count: int, target: Target) -> Comparison:
        total = scaled(count, scale)
        keys = {"": "", ", random keys": RANDOM_KEY}
        contenders: dict[str, Contender] = {
            build + suffix: partial(netqueue, clients=clients, total=total, build=build, headers=headers)
            for build in BUILDS
            for suffix, headers in keys.items()
        }
        contenders[REDIS] = partial(redis, clients=clients, total=total)
        # It syncs each job by itself, so the full count would take most of the run.
        contenders["beanstalkd -f0"] = partial(beanstalkd, clients=clients, total=scaled(2_000, scale))
        return Comparison(title, contenders, [Verdict(OURS + suffix, target, REDIS) for suffix in keys])

    return [
        row("Durable accepts, 64 clients", 64, 50_000, Target(0.6, 1.2)),
        row("Durable accepts, 1 client", 1, 2_000, Target(0.85, 1.1)),
    ]
