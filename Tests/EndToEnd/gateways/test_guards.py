"""What a gateway refuses, and what it does for browsers."""

import subprocess

from gateways.gateway import Gateway
from harness import Reply
from harness.client import exchange

PAGE = "http://localhost:3000"


def test_it_listens_only_on_loopback(gateway):
    gateway.configure(listen="0.0.0.0:8080")
    done = subprocess.run([*gateway.daemon.command, "--check-config"], capture_output=True, text=True, check=False)
    assert done.returncode != 0 and "loopback" in done.stderr


def test_it_listens_on_a_unix_socket(new_daemon, origin, folder):
    gateway = Gateway(new_daemon(), origin.url, listen=folder / "shop.sock").start()
    assert gateway.get("/a").status == 200
    assert origin.requests[0].header("Host") == f"127.0.0.1:{origin.port}"


def test_foreign_hosts_and_pages_are_refused_even_for_a_cached_reply(gateway, origin):
    gateway.start(allow_origins=[PAGE])
    origin.answer(Reply(200, "mine", {"Cache-Control": "max-age=600"}))
    for headers in [
        {},
        {"Host": f"localhost:{gateway.address}"},
        {"Origin": gateway.url, "Sec-Fetch-Site": "same-origin"},
        {"Sec-Fetch-Site": "none"},
        {"Origin": PAGE, "Sec-Fetch-Site": "cross-site"},
        {"Referer": f"{PAGE}/", "Sec-Fetch-Site": "cross-site"},
    ]:
        assert gateway.get("/a", headers).text == "mine", headers
    for headers in [
        {"Host": "other.test"},
        {"Host": f"localhost.other.test:{gateway.address}"},
        {"Origin": "http://other.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Referer": f"{PAGE}0/"},
    ]:
        for method, path in [("GET", "/a"), ("POST", "/a"), ("GET", "/.netqueue/jobs")]:
            response = gateway.call(method, path, headers=headers)
            assert response.status == 403 and "Access-Control-Allow-Origin" not in response.headers, headers
    assert len(origin.requests) == 1 and gateway.daemon.jobs() == []


def test_it_never_leaves_the_base_path_or_shows_a_credential(gateway, origin):
    gateway.start(url=f"{origin.url}/api")
    for target in ["/../x", "/a/../../x", "/%2e%2E/x", "/..%2fx", "/..\\x", "/..;/x", "/..#", f"{origin.url}/x", "*"]:
        assert [gateway.call(method, target).status for method in ("GET", "POST")] == [400, 400], target
    assert gateway.call("TRACE", "/a").status == 405
    assert gateway.call("POST", "/a", headers={"Netqueue-Credential": "admin"}).status == 400
    gateway.get("//other.test/x?a=../b")
    assert origin.targets == ["/api//other.test/x?a=../b"]


def test_conflicting_framing_is_refused(gateway, origin):
    gateway.start()
    for framing in [b"Content-Length: 5\r\nTransfer-Encoding: chunked", b"Content-Length: 5\r\nContent-Length: 0"]:
        message = b"POST /a HTTP/1.1\r\nHost: localhost\r\n" + framing + b"\r\n\r\n0\r\n\r\n"
        assert exchange(gateway.address, message).status == 400
    assert origin.requests == [] and gateway.daemon.jobs() == []


def test_an_allowed_page_works_offline(gateway, origin):
    gateway.start(allow_origins=[PAGE])
    origin.stop()
    asks = {"Access-Control-Request-Method": "PUT", "Access-Control-Request-Headers": "netqueue-identity"}
    preflight = gateway.call("OPTIONS", "/a", headers={"Origin": PAGE, **asks})
    assert preflight.headers["Access-Control-Allow-Methods"] == "PUT"
    assert preflight.headers["Access-Control-Allow-Headers"] == "netqueue-identity"
    replies = [preflight, *(gateway.call(method, "/a", headers={"Origin": PAGE}) for method in ("PUT", "GET"))]
    assert [reply.status for reply in replies] == [204, 202, 504]
    assert {reply.headers["Access-Control-Allow-Origin"] for reply in replies} == {PAGE}
    assert "Netqueue-Job" in replies[1].headers["Access-Control-Expose-Headers"]


def test_locations_and_cookies_point_at_the_gateway(gateway, origin):
    gateway.start(url=f"{origin.url}/api")
    locations = {
        f"{origin.url}/api/a?b#c": f"{gateway.url}/a?b#c",
        "/api/a": "/a",
        "/api": "/",
        "next": "next",
        "/apis": f"{origin.url}/apis",
        "/api//other.test": f"{gateway.url}//other.test",
        "https://other.test/api/a": "https://other.test/api/a",
    }
    for sent, seen in locations.items():
        origin.answer(Reply(201, "", {"Location": sent}))
        assert gateway.call("POST", "/x").headers["Location"] == seen
    cookies = {
        "a=1; Domain=127.0.0.1; Path=/api/cart; HttpOnly": "a=1; Path=/cart; HttpOnly",
        "b=2; Path=/api": "b=2; Path=/",
        "c=3; Domain=other.test; Path=/apis": "c=3; Domain=other.test; Path=/apis",
    }
    origin.answer(Reply(200, "", [("Set-Cookie", line) for line in cookies]))
    assert gateway.get("/x").headers.get_all("Set-Cookie") == list(cookies.values())


def test_the_gateways_own_page_looks_like_the_servers(gateway, origin):
    gateway.start(url=f"{origin.url}/api")
    gateway.call("POST", "/a", headers={"Origin": gateway.url, "Referer": f"{gateway.url}/form"})
    (request,) = origin.requests
    assert (request.header("Origin"), request.header("Referer")) == (origin.url, f"{origin.url}/api/form")


def test_an_https_upstream_is_out_of_reach_until_it_is_trusted(gateway, origin, nginx, certificates):
    gateway.start(url=nginx.url)
    assert gateway.get("/a").status == 504
    job = gateway.queue("/sales")
    origin.answer(Reply(200, "", [("Set-Cookie", "a=1; Secure"), ("Set-Cookie", "__Host-b=2; Secure; Path=/")]))
    gateway.configure(url=nginx.url, ca_file=str(certificates.pem("ca"))).daemon.reload()
    assert gateway.daemon.wait(job)["state"] == "delivered"
    assert gateway.get("/a").headers.get_all("Set-Cookie") == ["a=1", "__Host-b=2; Secure; Path=/"]
