"""Whether a read of a collection costs more as the backlog of writes to that collection grows."""

import json
from functools import partial
from pathlib import Path

from bench.comparison import CPU, Comparison, Contender, Figures, Target, Verdict, first, scaled
from bench.processes import cost_so_far, peak_mebibytes
from bench.servers import expect, load, netqueued
from harness import Origin, Reply, free_port
from harness.client import call

JSON = {"Content-Type": "application/json"}
READS = {"a record": "/todos/1", "a list with a query": "/todos?shelf=top"}
SHORT = 100


def message(method: str, target: str, record: object = None) -> bytes:
    body = json.dumps(record) if record else ""
    head = f"{method} {target} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


def reads(folder: Path, target: str, backlog: int, total: int) -> Figures:
    record = {"id": 1, "shelf": "top"}
    server = Origin().start()
    server.answer(lambda request: Reply(200, json.dumps([record] if "?" in request.target else record), JSON))
    port = free_port()
    config = f'[upstream.shop]\nurl = "{server.url}"\nlisten = "127.0.0.1:{port}"\n'
    with netqueued(folder, config + '[[upstream.shop.route]]\npath = "/todos"\ncollection = {}\n') as daemon:
        call(port, "GET", target)
        server.stop()
        load("http", port, message("POST", "/todos", {"shelf": "bottom", "title": "x" * 200}), 32, backlog // 2)
        load("http", port, message("PATCH", "/todos/1", {"done": True}), 32, backlog // 2)
        expect("the write in the reply", '"done":true' in call(port, "GET", target).text, True)
        before = cost_so_far(daemon.pid)
        rate = first(load("http", port, message("GET", target), 1, total))
        used = cost_so_far(daemon.pid) - before
        return {"µs a read": 1e6 / rate, CPU: used.seconds * 1e6 / total, "MiB at most": peak_mebibytes(daemon.pid)}


def comparisons(scale: float) -> list[Comparison]:
    backlogs = {f"{size:,} writes": size for size in (scaled(50_000, scale, least=2 * SHORT), SHORT)}
    long, short = backlogs
    rows = []
    for title, target in READS.items():
        contenders: dict[str, Contender] = {
            name: partial(reads, target=target, backlog=size, total=scaled(2_000, scale))
            for name, size in backlogs.items()
        }
        verdict = Verdict(long, Target(2, 1.2, at_most=True), short)
        rows.append(Comparison(f"Reading {title} under a backlog", contenders, [verdict]))
    return rows
