"""Ordinary loads under which a cost could grow with the backlog, or hold up accepts."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from bench.cache import upstream
from bench.comparison import scaled
from bench.origin import Origin, loopback_listener
from bench.processes import cost_so_far
from bench.servers import (
    BODY,
    background_load,
    control,
    cost_through_stop,
    deliver_one,
    expect,
    job_request,
    load,
    post,
    restart,
    wait_until,
)
from bench.situation import Situation, Trial, flat, linear, within
from harness import Daemon, free_port
from harness.client import call, connect

GROUPS = "Netqueue-Group: tenant-{n}\r\n"
FILLERS = 64
PATIENCE_SECONDS = 3
"""How long a delivery that should start within a second is waited for."""


def fill(daemon: Daemon, request: bytes, count: int) -> None:
    """Queue `count` jobs, each with its own value for the request's {n} or {ip}."""
    is_varied = b"{n}" in request or b"{ip}" in request
    load("http", daemon.socket, request, FILLERS, count, distinct=count if is_varied else 0)


def delivered(daemon: Daemon) -> int:
    return int(daemon.status()["jobs"]["delivered"])


def wait_for_deliveries(daemon: Daemon, count: int) -> None:
    wait_until(lambda: delivered(daemon) >= count, "the outcomes to be recorded")
    expect("delivered jobs", delivered(daemon), count)


def cpu_milliseconds(daemon: Daemon, work: Callable[[], object], times: int = 1) -> float:
    """The daemon's CPU time for each of `times` runs of `work`."""
    before = cost_so_far(daemon.pid)
    for _ in range(times):
        work()
    return (cost_so_far(daemon.pid) - before).seconds * 1000 / times


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def await_arrivals(server: Origin, count: int) -> None:
    """Wait until the server has had `count` requests, or patience ends."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    wait_until(lambda: server.arrivals() >= count or time.monotonic() > deadline, "arrivals")


def pending_writes(trial: Trial, size: int) -> None:
    server = trial.origin()
    port = free_port()
    daemon = trial.daemon(upstream(port, server))
    host = f"127.0.0.1:{port}"
    control(daemon, "pause")
    load("http", port, post("/cached/sales", host=host), FILLERS, size)
    expect("Netqueue-Pending", call(port, "GET", "/cached/sales").headers["Netqueue-Pending"], str(min(size, 10_000)))
    read = f"GET /cached/sales HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()
    with trial.steady_client(daemon), background_load("http", port, read, 32) as reads:
        start = time.perf_counter()
        control(daemon, "resume")
        # The small backlog must not run out while the clock runs.
        wait_until(lambda: delivered(daemon) >= size // 2 or time.perf_counter() > start + 1.5, "the drain")
        wait_until(lambda: delivered(daemon) > 0, "a delivery")
        count = delivered(daemon)
        trial.record("a delivery meanwhile, ms", (time.perf_counter() - start) * 1000 / count, flat())
    trial.record("a read meanwhile, µs", 1e6 / reads["per_second"], flat())


def throttled_groups(trial: Trial, size: int) -> None:
    def prepare() -> tuple[Daemon, Callable[[], None]]:
        server = trial.origin(locations="location = /busy { add_header Retry-After 3600 always; return 429; }")
        daemon = trial.daemon()
        control(daemon, "pause")
        fill(daemon, job_request(server.url, GROUPS, "/busy"), size)
        restart(daemon)

        def work() -> None:
            control(daemon, "resume")
            wait_until(lambda: server.arrivals() >= size, "every group to be tried")
            wait_until(lambda: daemon.status()["jobs"]["running"] == 0, "the outcomes to be recorded")
            expect("arrivals", server.arrivals(), size)
            daemon.wait_for_destination(server.url, "throttled")

        return daemon, work

    cost = cost_through_stop(*prepare())
    trial.record("a group, µs of CPU", cost.seconds * 1e6 / size, flat())
    trial.record("a group, B written", cost.written / size, flat())
    daemon, work = prepare()
    with trial.steady_client(daemon):
        work()


def hanging_servers(trial: Trial, size: int, host: str, headers: str) -> None:
    server = trial.origin()
    port = free_port()
    # The kernel completes each connection, and nothing ever reads from it.
    listener = trial.cleanup.enter_context(loopback_listener(port))
    daemon = trial.daemon()
    deliver_one(daemon, f"{server.url}/jobs")
    control(daemon, "pause")
    load("http", daemon.socket, job_request(f"http://{host}:{port}", headers), FILLERS, 2 * size, distinct=size)

    def start_one() -> None:
        expected = server.arrivals() + 1
        daemon.send(f"{server.url}/jobs", BODY)
        await_arrivals(server, expected)

    with trial.steady_client(daemon):
        control(daemon, "resume")
        wait_until(lambda: daemon.status()["jobs"]["running"] > 0, "attempts to hang")
        waits = [0.0]
        while len(waits) <= 5 and max(waits) < PATIENCE_SECONDS * 1000:
            time.sleep(0.2)
            waits.append(milliseconds(start_one))
    trial.record(f"time to start, ms, up to {PATIENCE_SECONDS} s", max(waits), within(1000))
    with listener.accept()[0] as hung:
        expect("the start of a hung request", hung.recv(10), b"POST /jobs")


def placeholders(trial: Trial, size: int) -> None:
    lines = [{"sku": number, "name": f"article {number:07}", "price": 19.99} for number in range(175_000)]
    (trial.folder / "order").write_text(json.dumps({"lines": lines, "id": 4711}))
    # Any other value in the path gets a 404, which fails the job.
    locations = f"location = /order {{ root {trial.folder}; }} location = /orders/4711 {{ return 200; }}"
    server = trial.origin(locations=locations)
    daemon = trial.daemon()

    def prepare() -> None:
        control(daemon, "pause")
        after = daemon.send(f"{server.url}/order", method="GET")
        fill(daemon, job_request(server.url, f"Netqueue-After: {after}\r\n", "/orders/{{after/id}}"), size)

    def work(passes: int) -> None:
        control(daemon, "resume")
        wait_until(lambda: server.arrivals() >= passes * (size + 1), "the jobs to arrive", 600)
        wait_for_deliveries(daemon, passes * (size + 1))

    prepare()
    # With one parse for them all, the rest of the jobs add little.
    trial.record("all of them, ms of CPU", cpu_milliseconds(daemon, partial(work, 1)), flat())
    prepare()
    with trial.steady_client(daemon):
        work(2)


def offline_groups(trial: Trial, size: int) -> None:
    port = free_port()
    daemon = trial.daemon()
    fill(daemon, job_request(f"http://127.0.0.1:{port}", GROUPS), size)
    daemon.wait_for_destination(f"http://127.0.0.1:{port}", "offline")
    time.sleep(1)
    trial.record("waiting, ms of CPU a second", cpu_milliseconds(daemon, partial(time.sleep, 1), times=3), flat(5))
    with trial.steady_client(daemon):
        time.sleep(1)
        server = trial.origin(port)
        control(daemon, "flush")
        wait_until(lambda: server.arrivals() >= size, "the jobs to arrive")
    wait_for_deliveries(daemon, size)


def identities(trial: Trial, size: int) -> None:
    server = trial.origin()
    port = free_port()
    daemon = trial.daemon(upstream(port, server))
    read = f"GET /cached/news HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {{n}}\r\n\r\n".encode()
    load("http", port, read, FILLERS, size, distinct=size)
    expect("fetches", server.arrivals(), size)
    sample = min(size, 100)

    def misses() -> int:
        before = server.arrivals()
        load("http", port, read, 1, sample, distinct=size, first=size - sample // 2)
        return server.arrivals() - before

    expect("misses before the write", misses(), 0)
    with trial.steady_client(daemon):
        reply = milliseconds(lambda: expect("the write's status", call(port, "POST", "/cached/news").status, 200))
        expect("misses after the write", misses(), sample)
    trial.record("the write's reply, ms", reply, linear)


def reports(trial: Trial, size: int) -> None:
    daemon = trial.daemon()
    url = f"http://127.0.0.1:{free_port()}"
    # Paused, so that the figures leave out the cost of probing, which has a row of its own.
    control(daemon, "pause")
    fill(daemon, job_request(url, GROUPS), size)
    expect("jobs of the last group", len(daemon.jobs(f"group=tenant-{size - 1}")), 1)

    def status() -> None:
        expect("whether status counts every job", daemon.status()["jobs"]["waiting"] >= size, True)

    def metrics() -> None:
        expect("whether the metrics name the server", url in daemon.call("GET", "/metrics").text, True)

    def reload() -> None:
        expect("whether the reload failed", "the old settings stay" in daemon.reload(), False)
        # What a reload sets off can outlast its line in the log.
        time.sleep(0.1)

    works = {"status": status, "metrics": metrics, "a reload": reload}
    for name, work in works.items():
        trial.record(f"{name}, ms of CPU", cpu_milliseconds(daemon, work, times=2), linear)
    with trial.steady_client(daemon):
        for work in works.values():
            work()


def priorities(trial: Trial, size: int) -> None:
    server = trial.origin()
    daemon = trial.daemon()
    fill(daemon, job_request(server.url, "Netqueue-Delay: 1h\r\nNetqueue-Priority: {n}\r\n"), size)
    restart(daemon)
    count = 50
    deliver = partial(deliver_one, daemon, f"{server.url}/jobs")
    deliver()
    trial.record("a job that is due, ms of CPU", cpu_milliseconds(daemon, deliver, times=count), flat())
    with trial.steady_client(daemon):
        for _ in range(count):
            deliver()
    expect("arrivals", server.arrivals(), 2 * count + 1)


@contextmanager
def stalled_readers(daemon: Daemon, count: int) -> Iterator[None]:
    with ExitStack() as cleanup:
        readers = [cleanup.enter_context(connect(daemon.socket)) for _ in range(count)]
        for reader in readers:
            reader.sendall(b"GET /v1/events HTTP/1.1\r\nHost: netqueue\r\n\r\n")
            expect("the reply to a reader", reader.recv(12), b"HTTP/1.1 200")
        yield
        for reader in readers:
            expect("whether a reader was sent events", b'"waiting"' in reader.recv(65536), True)


def event_readers(trial: Trial, size: int) -> None:
    daemon = trial.daemon()
    # More events than a reader may fall behind by, from too few clients to make the steady one wait its turn.
    count = 5_000
    accept = partial(load, "http", daemon.socket, job_request(f"http://127.0.0.1:{free_port()}"), 8, count)
    with stalled_readers(daemon, size):
        trial.record("an accept, µs of CPU", cpu_milliseconds(daemon, accept) * 1000 / count, flat())
    with stalled_readers(daemon, size), trial.steady_client(daemon):
        accept()


def idle_clients(trial: Trial, size: int) -> None:
    server = trial.origin()
    daemon = trial.daemon(wrapper=["prlimit", "--nofile=256:256"])
    count = 20
    with trial.steady_client(daemon), ExitStack() as clients:
        # Delayed, since a client that came after the idle ones might find no room.
        fill(daemon, job_request(server.url, "Netqueue-Delay: 1s\r\n"), count)
        due = time.monotonic() + 1
        for _ in range(size):
            clients.enter_context(connect(daemon.socket))
        expect("arrivals before the clients were idle", server.arrivals(), 0)
        time.sleep(max(0, due - time.monotonic()))
        wait = milliseconds(partial(await_arrivals, server, count))
    trial.record(f"time to deliver, ms, up to {PATIENCE_SECONDS} s", wait, within(1000))
    control(daemon, "flush")
    wait_for_deliveries(daemon, count)


def empty_lists(trial: Trial, size: int) -> None:
    daemon = trial.daemon()
    url = f"http://127.0.0.1:{free_port()}"
    fill(daemon, job_request(url), size)
    last = daemon.send(f"{url}/jobs", BODY, label="last")

    def search(query: str) -> list[str]:
        page = daemon.get(f"/v1/jobs?{query}")
        found = page["jobs"]
        while page["next"]:
            page = daemon.get(f"/v1/jobs?{query}&cursor={page['next']}")
            found += page["jobs"]
        return [job["id"] for job in found]

    filters = ["label=none", "status=404", "reason=expired", "identity=none", "lane=none", "group=none", "state=held"]

    def work() -> None:
        for query in filters:
            expect(f"jobs with {query}", search(query), [])

    expect("jobs with the last one's label", search("label=last"), [last])
    trial.record("a list, ms of CPU", cpu_milliseconds(daemon, work) / len(filters), linear)
    with trial.steady_client(daemon):
        work()


def cache_prefixes(trial: Trial, size: int) -> None:
    server = trial.origin()
    port = free_port()
    daemon = trial.daemon(upstream(port, server))
    folders = {"few": 10, "half": size // 2, "rest": size // 2 - 10}
    for name, count in folders.items():
        read = f"GET /cached/{name}/{{n}} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n\r\n".encode()
        load("http", port, read, FILLERS, count, distinct=count)

    def clear(name: str) -> None:
        reply = daemon.call("DELETE", f"/v1/cache/origin:/cached/{name}")
        expect("the reply to clearing", reply.json(), {"changed": folders[name]})

    # Keys are hashes, so clearing reads every record. After a restart both sizes read them from disk.
    restart(daemon)
    with trial.steady_client(daemon):
        trial.record("clearing 10 of them, ms", milliseconds(partial(clear, "few")), linear)
        trial.record("clearing half of them, ms", milliseconds(partial(clear, "half")), linear)
    for name in folders:
        is_hit = "; hit" in call(port, "GET", f"/cached/{name}/0").headers["Cache-Status"]
        expect(f"whether /cached/{name} is still stored", is_hit, name == "rest")


def comparisons(scale: float) -> list[Situation]:
    rows: list[tuple[str, Callable[[Trial, int], None], int]] = [
        ("{} writes are queued on a gateway's path, and 32 callers read it", pending_writes, 10_000),
        ("{} groups each get 429 with Retry-After", throttled_groups, 5_000),
        ("{} servers hang", partial(hanging_servers, host="{ip}", headers=""), 1_000),
        ("one server with {} groups hangs", partial(hanging_servers, host="127.0.0.1", headers=GROUPS), 300),
        ("{} jobs take a value from one 10 MB response", placeholders, 200),
        ("{} groups wait for one server that is offline", offline_groups, 10_000),
        ("{} identities have a copy of a URL, and a write to it succeeds", identities, 16_000),
        ("status, metrics and a reload with {} groups", reports, 50_000),
        ("{} delayed jobs each have their own priority", priorities, 20_000),
        ("{} readers of /v1/events stop reading", event_readers, 200),
        ("with 256 descriptors, {} clients sit idle", idle_clients, 300),
        ("a list whose filter matches none of {} jobs", empty_lists, 200_000),
        ("clearing one prefix of a cache of {} responses", cache_prefixes, 20_000),
    ]
    # No row is made smaller than 300, or than its own size, so that a tenth of it still has something to measure.
    sizes = [scaled(count, scale, least=min(count, 300)) for _, _, count in rows]
    return [
        Situation(f"Growth: {title.format(f'{size:,}')}", play, size)
        for (title, play, _), size in zip(rows, sizes, strict=True)
    ]
