"""Reads through a gateway, and `netqueue fetch` and `cache`, which share its cache."""

import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import DROP, HANG, Reply, eventually

FRESH = {"Cache-Control": "max-age=600"}
BACKENDS = pytest.mark.parametrize("backend", ["sqlite", "file", "transient"])


@BACKENDS
def test_copies_are_served_fresh_and_then_offline(gateway, origin, backend):
    gateway.start(offline_paths=["/products"])
    rules = {"/fresh": "max-age=600", "/old": "max-age=0", "/strict": "max-age=0, must-revalidate"}
    origin.answer(lambda request: Reply(200, request.path, {"Cache-Control": rules.get(request.path, "no-store")}))
    for path in [*rules, "/products/1", "/products1"]:
        assert "fwd=uri-miss" in gateway.get(path).headers["Cache-Status"]
    assert "; hit; ttl=" in gateway.get("/fresh").headers["Cache-Status"]
    assert gateway.call("HEAD", "/fresh").headers["Content-Length"] == "6"
    assert len(origin.requests) == 5

    origin.stop()
    if backend != "transient":
        gateway.daemon.stop()
        gateway.daemon.start()
    for path in ["/fresh", "/old", "/products/1"]:
        response = gateway.get(path)
        assert (response.status, response.text) == (200, path) and "Age" in response.headers
    for path in ["/strict", "/products1", "/never-seen"]:
        response = gateway.get(path)
        assert response.status == 504 and "detail=offline" in response.headers["Cache-Status"]


@BACKENDS
def test_callers_never_see_each_others_copies(gateway, origin):
    gateway.start()
    origin.answer(lambda request: Reply(200, (request.header("Authorization") or "nobody")[-3:], FRESH))
    for _ in range(3):
        for name in ["ada", "bob"]:
            assert gateway.get("/me?key=s3cret", {"Authorization": f"Bearer s3cret-{name}"}).text == name
    assert len(origin.requests) == 2
    origin.stop()
    assert gateway.get("/me?key=s3cret").status == 504
    assert not [path for path in gateway.daemon.state.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()]


def test_headers_that_differ_only_in_case_or_unicode_form_are_passed_on_as_sent(gateway, origin):
    gateway.start()
    composed, decomposed = (text.encode().decode("latin-1") for text in ("caf\u00e9", "cafe\u0301"))
    lines = [("X-File", composed), ("X-File", decomposed), ("x-file", decomposed)]
    for line in lines:
        gateway.call("POST", "/files", headers=[line])
    assert [line for request in origin.requests for line in request.headers if line[0].lower() == "x-file"] == lines

    origin.answer(lambda request: Reply(200, request.header("X-API-Key").encode("latin-1"), FRESH))
    # The second read of each is a hit, whose response the gateway keeps ready for a repeat.
    for key in (composed, composed, decomposed, decomposed):
        assert gateway.get("/me", {"X-API-Key": key}).body == key.encode("latin-1")


def test_a_hit_ages_and_ends_with_a_write(gateway, origin):
    gateway.start()
    origin.answer(lambda _: Reply(200, str(len(origin.requests)), FRESH))
    start = time.monotonic()
    assert gateway.get("/a").text == "1"
    age = eventually(lambda: int(gateway.get("/a").headers["Age"]))
    assert 1 <= age <= time.monotonic() - start + 1
    gateway.call("PUT", "/a")
    assert [gateway.get("/a").text for _ in range(3)] == ["3"] * 3
    gateway.daemon.wait(gateway.daemon.send("shop:/a"))
    assert gateway.get("/a").text == "5"


def test_concurrent_misses_share_one_fetch(gateway, origin):
    gateway.start()
    release = threading.Event()
    origin.answer(Reply(200, "a", FRESH, hold=release))
    with ThreadPoolExecutor(20) as pool:
        readers = [pool.submit(gateway.get, "/a") for _ in range(20)]
        origin.wait_for(1)
        release.set()
        assert {reader.result().text for reader in readers} == {"a"}
    assert len(origin.requests) == 1


@pytest.mark.parametrize(
    "trouble",
    [
        HANG,
        DROP,
        Reply(200, "new and cut short", cut=3),
        Reply(511),
        Reply(302, "", {"Location": "http://portal.test/"}),
    ],
    ids=["hang", "drop", "cut", "511", "redirect"],
)
def test_the_copy_stands_in_for_any_incomplete_answer(gateway, origin, trouble):
    gateway.start()
    origin.script(Reply(200, "old"))
    origin.answer(trouble)
    assert [gateway.get("/a").text for _ in range(3)] == ["old"] * 3
    if trouble is not HANG:
        assert gateway.get("/b").status == 504


def test_a_failed_probe_keeps_a_portals_page_from_reads_and_writes(gateway, origin):
    gateway.start(f'probe = {{ url = "{origin.url}/ping", status = 204 }}\n')
    origin.answer(lambda request: Reply(204) if request.path == "/ping" else Reply(200, "real"))
    assert gateway.get("/a").text == "real"
    origin.answer(Reply(200, "welcome to the hotel", FRESH))
    assert gateway.get("/a").text == "real"
    assert gateway.get("/b").status == 504
    job = gateway.queue("/sales")
    gateway.daemon.wait_for_destination(origin.url, "portal")
    origin.answer(lambda request: 204 if request.path == "/ping" else 201)
    assert gateway.daemon.wait(job)["response"]["status"] == 201


def test_a_redirect_to_another_host_is_passed_on_unless_everything_is_redirected(gateway, origin, new_origin):
    cdn = new_origin()
    cdn.answer(Reply(200, "tea"))
    away = Reply(302, "", {"Location": f"{cdn.url}/tea", **FRESH})
    gateway.start(url=f"{origin.url}/api", never_queue=["/login"])
    origin.answer(lambda request: 404 if request.path == "/api/" else away)
    assert gateway.get("/file", {"Authorization": "mine"}).headers["Location"] == f"{cdn.url}/tea"
    assert origin.targets == ["/api/file", "/api/"] and origin.requests[1].header("Authorization") is None
    assert gateway.daemon.run("fetch", "-L", "shop:/file").stdout == "tea"
    assert gateway.call("POST", "/login").status == 302

    origin.answer(away)
    assert [gateway.get("/file").status, gateway.call("POST", "/login").status] == [504, 504]
    assert gateway.daemon.run("fetch", "-L", "shop:/file", check=False).returncode == 75
    page = gateway.get("/file", {"Sec-Fetch-Mode": "navigate"})
    assert (page.status, page.headers["Cache-Control"]) == (302, "no-store")
    gateway.queue("/sales")


def test_behind_a_probe_every_redirect_is_the_servers_own(gateway, origin):
    gateway.start(f'probe = {{ url = "{origin.url}/ping", status = 204 }}\n')
    origin.answer(lambda request: 204 if request.path == "/ping" else 200)
    gateway.get("/a")
    away = Reply(303, "", {"Location": "http://login.test/"})
    origin.answer(lambda request: 204 if request.path == "/ping" else away)
    assert [gateway.get("/a").status, gateway.call("POST", "/pay").status] == [303, 303]
    assert gateway.daemon.jobs() == []


@pytest.mark.parametrize("base", ["", "/api", "/api/"])
def test_fetch_counts_pending_writes_and_follows_a_relative_redirect(gateway, origin, base):
    daemon = gateway.start(url=origin.url + base).daemon
    origin.answer(lambda request: Reply(302, "", {"Location": "new"}) if "old" in request.path else Reply(200, "a"))
    assert daemon.run("fetch", "-L", "shop:/old").stdout == "a"
    origin.stop()
    gateway.queue("/new")
    for target in ["shop:/new", f"{origin.url}{base.rstrip('/')}/new"]:
        assert daemon.call("GET", f"/v1/fetch/{target}").headers["Netqueue-Pending"] == "1"


def test_the_cache_can_be_off(gateway, origin):
    gateway.start(cache="off")
    origin.answer(Reply(200, "a", FRESH))
    assert [gateway.get("/a").headers["Cache-Status"] for _ in range(2)] == ["netqueue; fwd=bypass"] * 2
    assert len(origin.requests) == 2


def test_gateways_appear_change_and_go_on_reload(gateway, origin, new_origin):
    gateway.daemon.start()
    other = new_origin()
    gateway.configure().daemon.reload()
    assert gateway.get("/a").status == 200
    gateway.configure(url=f"{other.url}/v2").daemon.reload()
    assert gateway.get("/a").status == 200
    assert "listen" in gateway.configure(listen=f"127.0.0.1:{other.port}").daemon.reload()
    assert gateway.get("/b").status == 200
    assert (origin.targets, other.targets) == (["/a"], ["/v2/a", "/v2/b"])
    gateway.daemon.configure().reload()
    with pytest.raises(ConnectionRefusedError):
        gateway.get("/a")


@BACKENDS
def test_fetch_and_the_cache_commands(gateway, origin):
    daemon = gateway.start().daemon
    origin.answer(lambda request: Reply(200, request.path) if request.path != "/gone" else Reply(404, "", FRESH))
    gateway.get("/a")
    assert daemon.run("fetch", f"{origin.url}/b?token=s3cret").stdout == "/b"
    assert daemon.run("fetch", "shop:/gone", check=False).returncode == 1
    stale = daemon.run("fetch", "--offline", "shop:/a")
    assert stale.stdout == "/a" and "stale" in stale.stderr
    assert daemon.run("fetch", "--offline", "shop:/c", check=False).returncode == 75
    assert len(origin.requests) == 3

    first = daemon.get("/v1/cache?limit=2")
    entries = first["entries"] + daemon.get(f"/v1/cache?limit=2&cursor={first['next']}")["entries"]
    assert sorted(entry["url"].removeprefix(origin.url) for entry in entries) == ["/a", "/b?token=***", "/gone"]
    assert all(entry["usable_offline"] for entry in entries) and daemon.status()["cache"]["entries"] == 3
    daemon.run("cache", "clear", "shop:/a")
    assert len(daemon.get("/v1/cache")["entries"]) == 2
    daemon.run("cache", "clear")
    origin.stop()
    assert daemon.run("fetch", f"{origin.url}/b?token=s3cret", check=False).returncode == 75


def test_a_credential_keeps_its_cache_until_it_is_removed(daemon, origin):
    def fetch():
        return daemon.run("fetch", "--credential", "till", f"{origin.url}/me").stdout

    origin.answer(lambda request: Reply(200, request.header("Authorization"), FRESH))
    for token in ["one", "two"]:
        daemon.run("credential", "set", "till", "--origin", origin.url, "--bearer", stdin=token)
        assert fetch() == "Bearer one"
    daemon.run("credential", "remove", "till")
    eventually(lambda: not daemon.get("/v1/cache")["entries"])
    daemon.run("credential", "set", "till", "--origin", origin.url, "--bearer", stdin="three")
    assert fetch() == "Bearer three"


@pytest.mark.parametrize("start", [0, 8192])
def test_a_corrupt_database_costs_only_its_copies(gateway, origin, start):
    daemon = gateway.start().daemon
    origin.answer(Reply(200, "a", FRESH))
    gateway.get("/a")
    daemon.stop()
    with sqlite3.connect(daemon.state / "cache.db") as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    database.close()
    with (daemon.state / "cache.db").open("r+b") as file:
        file.seek(start)
        file.write(b"x" * 30_000)
    daemon.start()
    eventually(lambda: "hit" in gateway.get("/a").headers["Cache-Status"])
    assert "the cache starts empty" in daemon.log
    daemon.kill()
    origin.stop()
    daemon.start()
    assert gateway.get("/a").text == "a"


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_copies_on_disk_answer_a_crowd_like_those_in_memory(gateway, origin):
    gateway.start()
    bodies = {f"/{number}": str(number) for number in range(40)} | {"/large": "x" * 300_000, "/stale": "old"}
    origin.answer(lambda request: Reply(200, bodies[request.path], {} if request.path == "/stale" else FRESH))
    for path in bodies:
        gateway.get(path)
    gateway.daemon.stop()
    gateway.daemon.start()
    # A miss waits until the cache is open, and lets the gateway find that it has no queued writes.
    bodies |= {"/miss": "", "/stale": "new"}
    gateway.get("/miss")
    origin.requests.clear()

    with ThreadPoolExecutor(20) as pool:
        responses = dict(zip(bodies, pool.map(gateway.get, bodies), strict=True))
    assert {path: response.text for path, response in responses.items()} == bodies
    assert [request.path for request in origin.requests] == ["/stale"]
    assert "; hit; ttl=" in responses["/7"].headers["Cache-Status"] and "Age" in responses["/7"].headers


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_corrupt_cache_is_replaced_even_if_the_first_try_fails(gateway, origin):
    gateway.start()
    origin.answer(Reply(200, "page", FRESH))
    gateway.get("/a")
    gateway.daemon.stop()
    path = gateway.daemon.state / "cache.db"
    gateway.daemon.start()
    gateway.get("/opens-the-cache")
    # Overwritten in place while it is open. The log cannot be removed while a full folder has its name.
    for file in (path, path.with_name("cache.db-wal")):
        with file.open("r+b") as contents:
            contents.write(b"x" * file.stat().st_size)
    with path.with_name("cache.db-shm").open("r+b") as contents:
        contents.write(bytes(136))
    obstacle = path.with_name("cache.db-wal")
    obstacle.unlink()
    (obstacle / "inside").mkdir(parents=True)
    assert gateway.get("/b").text == "page"
    assert "the cache starts empty" in gateway.daemon.log and obstacle.is_dir()

    shutil.rmtree(obstacle)
    gateway.get("/c")
    gateway.daemon.stop()
    gateway.daemon.start()
    assert "; hit;" in gateway.get("/c").headers["Cache-Status"]
