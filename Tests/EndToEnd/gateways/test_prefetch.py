"""`prefetch` keeps paths ready for an outage."""

import base64

from harness import Reply, eventually, stays

ADA = {"Authorization": "Basic " + base64.b64encode(b"ada:tea").decode()}
BROWSER = {"Accept": "text/html,*/*", "Accept-Encoding": "gzip, br", "Accept-Language": "de"}


class Catalogue:
    """Answers with its version and the caller's login, and asks for validation each time."""

    def __init__(self, origin):
        self.version = 1
        origin.answer(self.answer)

    def answer(self, request):
        login = request.header("Authorization") or request.header("Cookie")
        if (request.path == "/me" and not login) or login == "Bearer wrong":
            return Reply(401)
        headers = {"ETag": f'"{self.version}"', "Cache-Control": "no-cache", "Vary": "Accept-Encoding, Accept"}
        if request.header("If-None-Match") == headers["ETag"]:
            return Reply(304, headers=headers)
        return Reply(200, f"{self.version} for {login}".ljust(200_000 if request.path == "/app.js" else 0), headers)


def prefetched(gateway):
    (status,) = gateway.daemon.status()["cache"]["prefetch"]
    return status


def wait_for_copies(gateway, count):
    eventually(lambda: prefetched(gateway)["copies"] == count, lambda: prefetched(gateway))


def test_paths_are_ready_for_no_login_and_for_each_identity_seen(gateway, origin):
    Catalogue(origin)
    gateway.start(prefetch=["/products?all=1", "/app.js"], identity_from="basic", identity_check="/me")
    wait_for_copies(gateway, 2)
    gateway.get("/other", ADA)
    wait_for_copies(gateway, 4)
    origin.stop()
    gateway.daemon.stop()
    gateway.daemon.start()

    wait_for_copies(gateway, 4)
    assert prefetched(gateway)["missing"] == 0
    assert prefetched(gateway)["oldest_at"] < gateway.daemon.status()["started_at"]
    assert "4 ready" in gateway.daemon.run("status").stdout
    assert "oldest" in gateway.daemon.run("status").stdout
    for target in ["/products?all=1", "/app.js"]:
        assert gateway.get(target, BROWSER).text.strip() == "1 for None"
        assert gateway.get(target, BROWSER | {"Cookie": "theme=dark"}).text.strip() == "1 for None"
        assert gateway.get(target, BROWSER | ADA).text.strip() == f"1 for {ADA['Authorization']}"
        assert gateway.get(target, {"Authorization": "Basic Ym9iOng="}).status == 504


def test_it_asks_conditionally_and_its_newer_copy_wins(gateway, origin):
    catalogue = Catalogue(origin)
    gateway.start(prefetch=["/products"], prefetch_every="50ms")
    assert {request.header("If-None-Match") for request in origin.wait_for(3)[1:]} == {'"1"'}
    assert gateway.get("/products", BROWSER).text == "1 for None"
    catalogue.version = 2
    eventually(lambda: origin.requests[-1].header("If-None-Match") == '"2"')
    origin.stop()
    assert gateway.get("/products", BROWSER).text == "2 for None"


def test_it_starts_when_the_server_comes_back_and_does_not_repeat_a_refused_login(gateway, origin):
    Catalogue(origin)
    origin.stop()
    gateway.start(prefetch=["/a", "/b"], prefetch_every="50ms")
    assert prefetched(gateway) == {"upstream": "shop", "copies": 0, "missing": 2, "oldest_at": None}
    origin.start()
    wait_for_copies(gateway, 2)

    def refused():
        return [request.target for request in origin.requests if request.header("Authorization")]

    gateway.get("/other", {"Authorization": "Bearer wrong"})
    eventually(lambda: len(refused()) == 2)
    origin.wait_for(len(origin.requests) + 6)
    assert sorted(refused()) == ["/a", "/other"]


def test_it_waits_while_the_link_is_metered(gateway, origin):
    Catalogue(origin)
    gateway.start()
    gateway.daemon.run("link", "metered")
    gateway.configure(prefetch=["/products"]).daemon.reload()
    stays(lambda: not origin.requests)
    gateway.daemon.run("link", "unmetered")
    wait_for_copies(gateway, 1)
