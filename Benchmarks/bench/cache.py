"""How fast the gateway serves fresh 1 KiB responses from its cache."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Contender, Figures, Target, Verdict, first, medians, scaled
from bench.drain import DELIVERY, fill_paused
from bench.origin import Origin, nginx_command, origin
from bench.processes import cost_so_far
from bench.servers import BODY, BUILDS, OURS, RELEASE, control, expect, load, netqueued, peer, unfinished, wait_until
from harness import free_port
from harness.client import exchange

CLIENTS = 64
MEMORY_TIER = 16 << 20
NGINX = "nginx proxy_cache"

BROWSER = {
    "Connection": "keep-alive",
    "sec-ch-ua-platform": '"Linux"',
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36",
    "sec-ch-ua": '"Chromium";v="140", "Not=A?Brand";v="24"',
    "sec-ch-ua-mobile": "?0",
    "Accept": "*/*",
    "Sec-Fetch-Site": "same-origin",
    "Sec-Fetch-Mode": "cors",
    "Sec-Fetch-Dest": "empty",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-GB,en;q=0.9",
    "Cookie": "session=5f0c1d7e9a2b4c68b3e1f4a7d90c2e56; theme=dark",
}
"""What a browser sends when a page with a login fetches from its own origin, less `Host` and `Referer`."""

Cache = Callable[[Path, int, Origin], AbstractContextManager[int]]
"""Runs a cache, in a folder and on a port, in front of an origin. Gives its process id."""


def upstream(port: int, server: Origin) -> str:
    return f'[upstream.origin]\nurl = "{server.url}"\nlisten = "127.0.0.1:{port}"\n'


@contextmanager
def gateway(folder: Path, port: int, server: Origin, build: str) -> Iterator[int]:
    with netqueued(folder, upstream(port, server), build) as daemon:
        yield daemon.pid


def nginx(folder: Path, port: int, server: Origin) -> AbstractContextManager[int]:
    http = f"""
        proxy_cache_path cache levels=1:2 keys_zone=responses:32m;
        open_file_cache max=2000;
        upstream origin {{ server 127.0.0.1:{server.port}; keepalive {CLIENTS}; }}
        server {{
            listen 127.0.0.1:{port} reuseport;
            location / {{
                proxy_pass http://origin; proxy_http_version 1.1; proxy_set_header Connection "";
                proxy_cache responses; proxy_cache_key $request_uri$http_cookie;
            }}
        }}"""
    return peer(nginx_command(folder, http, workers="auto"), port)


@contextmanager
def varnish(folder: Path, port: int, server: Origin) -> Iterator[int]:
    # By default it caches nothing for a request with a cookie. Here it keeps a copy for each, as the others do.
    (folder / "cache.vcl").write_text(f"""vcl 4.1;
        backend origin {{ .host = "127.0.0.1"; .port = "{server.port}"; }}
        sub vcl_recv {{ return (hash); }}
        sub vcl_hash {{ hash_data(req.http.Cookie); }}""")
    # Its manual asks for a working folder in memory, as it logs there. It also loads code from there.
    in_memory = not os.statvfs("/dev/shm").f_flag & os.ST_NOEXEC
    with tempfile.TemporaryDirectory(dir="/dev/shm" if in_memory else folder) as work:
        program = ["env", f"PATH={os.environ['PATH']}:/usr/sbin", "varnishd", "-F", "-j", "none", "-T", "none"]
        site = ["-a", f"127.0.0.1:{port}", "-f", str(folder / "cache.vcl")]
        with peer([*program, *site, "-n", work, "-s", "malloc,256m"], port, is_chatty=True) as pid:
            yield pid


def browser_request(port: int) -> bytes:
    headers = {"Host": f"127.0.0.1:{port}", **BROWSER, "Referer": f"http://127.0.0.1:{port}/shop"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"GET /cached/{{n}} HTTP/1.1\r\n{lines}\r\n".encode()


def get(port: int, total: int, distinct: int) -> Figures:
    return load("http", port, browser_request(port), CLIENTS, total, distinct)


def warm(port: int, distinct: int) -> None:
    request = browser_request(port).replace(b"{n}", b"0")
    expect("the body", exchange(port, request).body, BODY)
    get(port, distinct, distinct)
    expect("the cached body", exchange(port, request).body, BODY)


@dataclass
class Hits:
    """Fills each cache once, since that takes longer than a round, and then measures them in turn."""

    title: str
    total: int
    distinct: int
    verdicts: list[Verdict]

    def run(self, rounds: int, parent: Path) -> str:
        caches: dict[str, Cache] = {build: partial(gateway, build=build) for build in BUILDS}
        caches |= {NGINX: nginx, "Varnish": varnish}
        contenders: dict[str, Contender] = {}
        with ExitStack() as cleanup:
            server = cleanup.enter_context(origin(parent))
            for name, cache in caches.items():
                folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir=parent)))
                port = free_port()
                pid = cleanup.enter_context(cache(folder, port, server))
                warm(port, self.distinct)
                contenders[name] = partial(self.measure, pid, port, server)
            # Otherwise the kernel would write the caches back during someone's round.
            os.sync()
            return Comparison(self.title, contenders, self.verdicts).run(rounds, parent)

    def measure(self, pid: int, port: int, server: Origin, _: Path) -> Figures:
        misses = server.arrivals()
        before = cost_so_far(pid)
        figures = get(port, self.total, self.distinct)
        cost = cost_so_far(pid) - before
        expect("requests that missed the cache", server.arrivals() - misses, 0)
        return figures | cost.cpu_for_each(self.total)


def hits_while_draining(folder: Path, total: int, distinct: int, backlog: int) -> Figures:
    port = free_port()
    with (
        origin(folder) as server,
        origin(folder) as sink,
        netqueued(folder, DELIVERY + upstream(port, server)) as daemon,
    ):
        warm(port, distinct)
        misses = server.arrivals()
        fill_paused(daemon, sink.url, backlog)
        control(daemon, "resume")
        wait_until(lambda: sink.arrivals() > 0, "the drain to start")
        # In slices, so that only those that ended before the backlog did are counted.
        slices = []
        for _ in range(10):
            before = sink.arrivals()
            figures = get(port, total // 10, distinct)
            if (after := sink.arrivals()) >= backlog:
                break
            slices.append(figures | {"deliveries a second": (after - before) * first(figures) / (total // 10)})
        if not slices:
            raise RuntimeError("the backlog drained before any hits were measured; use a larger --scale")
        expect("requests that missed the cache", server.arrivals() - misses, 0)
        wait_until(lambda: unfinished(daemon) == 0, "the backlog to drain")
        expect("arrivals", sink.arrivals(), backlog)
    return medians(slices)


def comparisons(scale: float) -> list[Hits | Comparison]:
    total = scaled(64_000, scale, least=10 * CLIENTS)
    few = scaled(1_000, min(scale, 1))
    # The bodies alone are twice the tier in memory, and asking for them in turn defeats it altogether.
    many = scaled(32_768, scale)
    caveat = "" if many * len(BODY) > MEMORY_TIER else " (at this scale, they may fit in memory)"
    from_memory = [Verdict(OURS, Target(1, None), RELEASE), Verdict(OURS, Target(None, 2), NGINX)]
    draining = partial(hits_while_draining, total=total, distinct=few, backlog=scaled(15_000, scale, least=2_000))
    return [
        Hits(f"Cache hits from memory, {few:,} URLs", total, few, from_memory),
        Hits(f"Cache hits from disk, {many:,} URLs{caveat}", many, many, [Verdict(OURS, Target(0.4, 1), NGINX)]),
        Comparison("Cache hits while a backlog drains", {OURS: draining}, most_rounds=3),
    ]
