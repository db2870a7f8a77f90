"""How fast the gateway serves fresh 1 KiB responses from its cache."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Contender, Figures, Target, medians, scaled
from bench.drain import DELIVERY, fill_paused
from bench.origin import Origin, nginx_command, origin
from bench.servers import BODY, control, expect, load, netqueued, peer, unfinished, wait_until
from harness import free_port
from harness.client import call

CLIENTS = 64

Cache = Callable[[Path, int, Origin], AbstractContextManager[object]]
"""Runs a cache, in a folder and on a port, in front of an origin."""


def upstream(port: int, server: Origin) -> str:
    return f'[upstream.origin]\nurl = "{server.url}"\nlisten = "127.0.0.1:{port}"\n'


def gateway(folder: Path, port: int, server: Origin) -> AbstractContextManager[object]:
    return netqueued(folder, upstream(port, server))


def nginx(folder: Path, port: int, server: Origin) -> AbstractContextManager[object]:
    http = f"""
        proxy_cache_path cache levels=1:2 keys_zone=responses:32m;
        open_file_cache max=1000;
        upstream origin {{ server 127.0.0.1:{server.port}; keepalive {CLIENTS}; }}
        server {{
            listen 127.0.0.1:{port} reuseport;
            location / {{
                proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection "";
                proxy_cache responses;
            }}
        }}"""
    return peer(nginx_command(folder, http, workers="auto"), port)


@contextmanager
def varnish(folder: Path, port: int, server: Origin) -> Iterator[object]:
    # Its manual asks for a working folder in memory, as it logs there. It also loads code from there.
    in_memory = not os.statvfs("/dev/shm").f_flag & os.ST_NOEXEC
    with tempfile.TemporaryDirectory(dir="/dev/shm" if in_memory else folder) as work:
        program = ["env", f"PATH={os.environ['PATH']}:/usr/sbin", "varnishd", "-F", "-j", "none", "-T", "none"]
        addresses = ["-a", f"127.0.0.1:{port}", "-b", f"127.0.0.1:{server.port}"]
        with peer([*program, *addresses, "-n", work, "-s", "malloc,256m"], port, is_chatty=True) as pid:
            yield pid


def get(port: int, total: int, distinct: int) -> Figures:
    request = f"GET /cached/{{n}} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\r\n".encode()
    return load("http", port, request, CLIENTS, total, distinct)


def warm(port: int, distinct: int) -> None:
    expect("the body", call(port, "GET", "/cached/0").body, BODY)
    get(port, distinct, distinct)
    get(port, 10 * CLIENTS, distinct)
    expect("the cached body", call(port, "GET", "/cached/0").body, BODY)


def hits(folder: Path, cache: Cache, total: int, distinct: int) -> Figures:
    port = free_port()
    with origin(folder) as server, cache(folder, port, server):
        warm(port, distinct)
        misses = server.arrivals()
        figures = get(port, total, distinct)
        expect("requests that missed the cache", server.arrivals() - misses, 0)
    return figures


def hits_while_draining(folder: Path, total: int, backlog: int) -> Figures:
    port = free_port()
    with (
        origin(folder) as server,
        origin(folder) as sink,
        netqueued(folder, DELIVERY + upstream(port, server)) as daemon,
    ):
        warm(port, 1)
        misses = server.arrivals()
        fill_paused(daemon, sink.url, backlog)
        control(daemon, "resume")
        wait_until(lambda: sink.arrivals() > 0, "the drain to start")
        # In slices, so that only those that ended before the backlog did are counted.
        slices = []
        for _ in range(10):
            before = sink.arrivals()
            figures = get(port, total // 10, 1)
            if (after := sink.arrivals()) >= backlog:
                break
            slices.append(figures | {"deliveries a second": (after - before) * figures["a second"] / (total // 10)})
        if not slices:
            raise RuntimeError("the backlog drained before any hits were measured; use a larger --scale")
        expect("requests that missed the cache", server.arrivals() - misses, 0)
        wait_until(lambda: unfinished(daemon) == 0, "the backlog to drain")
        expect("arrivals", sink.arrivals(), backlog)
    return medians(slices)


def comparisons(scale: float) -> list[Comparison]:
    def row(total: int, distinct: int) -> dict[str, Contender]:
        caches: dict[str, Cache] = {"netqueue": gateway, "nginx proxy_cache": nginx, "Varnish": varnish}
        return {name: partial(hits, cache=cache, total=total, distinct=distinct) for name, cache in caches.items()}

    total = scaled(150_000, scale, least=10 * CLIENTS)
    # The bodies alone are twice the tier in memory, and asking for them in turn defeats it altogether.
    distinct = scaled(32_768, scale)
    return [
        Comparison(f"Cache hits, {CLIENTS} clients", row(total, 1), Target(1.0, 1.5)),
        Comparison(f"Cache hits beyond the memory tier, {distinct:,} responses", row(total, distinct), most_rounds=1),
        Comparison(
            "Cache hits while a backlog drains",
            {
                "draining": partial(hits_while_draining, total=total, backlog=scaled(40_000, scale, least=1_000)),
                "at rest": row(total, 1)["netqueue"],
            },
            most_rounds=3,
        ),
    ]
