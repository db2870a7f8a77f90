"""How fast, and in how many bytes, a backlog of one-line writes crosses a slow link."""

import gzip
import http.client
import os
import random
import re
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Figures, Row, Target, Verdict, scaled
from bench.processes import peak_mebibytes
from bench.servers import OURS, control, expect, load, netqueued, peer, restart, unfinished, wait_until
from bench.situation import Situation, Trial, flat
from harness import Origin, Relay, Request, free_port
from harness.client import call

DELAY = 0.3
SHARE = "of the payload on the link"


@dataclass
class ShareVerdict(Verdict):
    """A target for the bytes on the link, in place of the first figure."""

    def judge(self, results: dict[str, Figures]) -> str:
        return f"{self.of}: {self.target.judge(results[self.of][SHARE])} {SHARE}"


def points(total: int) -> list[bytes]:
    """InfluxDB's line protocol: a noisy reading for each of the last `total` seconds."""
    dice = random.Random(1)
    start = int(time.time()) - total
    return [
        f"engine,vehicle=truck-17,sensor=coolant celsius={dice.gauss(88, 3):.2f} {start + second}000000000\n".encode()
        for second in range(total)
    ]


def config(url: str, listen: int) -> str:
    return f"""
        [upstream.metrics]
        url = "{url}"
        listen = "127.0.0.1:{listen}"
        [[upstream.metrics.route]]
        path = "/write"
        batch = {{ format = "lines" }}
        compress = "gzip"
        queued = {{ status = 204 }}
    """


def write_each(port: int, lines: list[bytes]) -> None:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        for line in lines:
            connection.request("POST", "/write?db=field", line)
            response = connection.getresponse()
            response.read()
            expect("the status of a write", response.status, 204)


@contextmanager
def server(on_lines: Callable[[bytes], object]) -> Iterator[Origin]:
    origin = Origin()

    def answer(request: Request) -> int:
        origin.requests.clear()
        on_lines(gzip.decompress(request.body) if request.header("Content-Encoding") else request.body)
        return 204

    origin.answer(answer)
    try:
        yield origin.start()
    finally:
        origin.stop()


def time_from_first_connection(link: Relay, is_done: Callable[[], bool]) -> float:
    """How long each sender waits between tries during an outage is a setting, and so is left out."""
    wait_until(lambda: link.connection_count > 0, "a connection")
    start = time.perf_counter()
    wait_until(is_done, "the backlog to drain")
    return time.perf_counter() - start


def figures(seconds: float, link: Relay, lines: list[bytes]) -> Figures:
    return {"s": seconds, SHARE: link.total / sum(map(len, lines)), "kB": link.total / 1000}


def netqueue(folder: Path, total: int) -> Figures:
    lines = points(total)
    bodies: list[bytes] = []
    port = free_port()
    with server(bodies.append) as origin:
        link = Relay(origin.port, DELAY)
        with netqueued(folder, config(link.url, port)) as daemon:
            write_each(port, lines)
            with link:
                control(daemon, "flush")
                seconds = time_from_first_connection(link, lambda: bool(bodies) and unfinished(daemon) == 0)
    expect("whether the server has every line, in order", b"".join(bodies) == b"".join(lines), True)
    # The relay accepts at once, so the connection by which netqueue tests the link costs nothing here. On a real link
    # it takes a round trip.
    return figures(seconds + 2 * DELAY * (link.connection_count - 1), link, lines)


def vmagent(folder: Path, total: int) -> Figures:
    lines = points(total)
    agent_port, database_port = free_port(), free_port()
    link = Relay(database_port, DELAY)
    database: list[str | Path] = [
        "victoria-metrics",
        f"-httpListenAddr=127.0.0.1:{database_port}",
        f"-storageDataPath={folder}/data",
    ]
    agent: list[str | Path] = [
        "vmagent",
        f"-httpListenAddr=127.0.0.1:{agent_port}",
        f"-remoteWrite.url={link.url}/api/v1/write",
        f"-remoteWrite.tmpDataPath={folder}/agent",
    ]

    def stored() -> int:
        counts = re.findall(r"^vm_rows_inserted_total\S* (\d+)", call(database_port, "GET", "/metrics").text, re.M)
        return sum(map(int, counts))

    with peer(database, database_port, is_chatty=True):
        with peer(agent, agent_port, is_chatty=True) as pid:
            write_each(agent_port, lines)
            # Each of its queues backs off on its own. A clean restart has them all start together, at their best.
            os.kill(pid, signal.SIGINT)
            os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with link, ThreadPoolExecutor() as pool:
            timing = pool.submit(time_from_first_connection, link, lambda: stored() >= total)
            with peer(agent, agent_port, is_chatty=True):
                seconds = timing.result()
                time.sleep(2 * DELAY)
        expect("stored points", stored(), total)
    # The last answer has still to come back.
    return figures(seconds + DELAY, link, lines)


def long_backlog(trial: Trial, total: int) -> None:
    [line] = points(1)
    counts: list[int] = []
    origin = trial.cleanup.enter_context(server(lambda body: counts.append(body.count(b"\n"))))
    daemon = trial.daemon(config(origin.url, free_port()))
    head = f"POST /v1/send/metrics:/write HTTP/1.1\r\nHost: netqueue\r\nContent-Length: {len(line)}\r\n"
    control(daemon, "pause")
    load("http", daemon.socket, f"{head}Netqueue-Lane: metrics\r\n\r\n".encode() + line, 64, total)
    restart(daemon)
    with trial.steady_client(daemon):
        start = time.perf_counter()
        control(daemon, "resume")
        wait_until(lambda: sum(counts) >= total, "the lines to arrive", seconds=1800)
        wait_until(lambda: daemon.status()["jobs"]["delivered"] == total, "the outcomes to be recorded")
        trial.record("µs a job", (time.perf_counter() - start) * 1e6 / total, flat())
    expect("lines", sum(counts), total)
    trial.record("peak memory of the drain, MiB", peak_mebibytes(daemon.pid), flat())


def comparisons(scale: float) -> list[Row]:
    total = scaled(5_000, scale)
    slow_link = Comparison(
        f"{total:,} one-line writes in one lane, with {DELAY * 1000:g} ms each way",
        {OURS: partial(netqueue, total=total), "vmagent": partial(vmagent, total=total)},
        [Verdict(OURS, Target(5, 2, at_most=True, unit=" s")), ShareVerdict(OURS, Target(0.5, None, at_most=True))],
        most_rounds=3,
    )
    return [slow_link, Situation("Draining a long lane in batches", long_backlog, scaled(1_000_000, scale, 640))]
