"""Which writes a gateway queues, in which order they arrive, and as whom."""

import os

import pytest

from harness import DROP, HANG, Reply, eventually, stays
from harness.client import connect


def as_caller(name, token):
    return {"Netqueue-Identity": name, "Authorization": token}


@pytest.mark.parametrize("status", [201, 400, 401, 429, 500, 503])
def test_an_answer_is_relayed_and_never_queued(gateway, origin, status):
    gateway.start(identity="till")
    origin.answer(Reply(status, "said the server", {"X-Kept": "1"}))
    response = gateway.call("POST", "/sales?a=%2F+", "body", {"Netqueue-Lane": "x", "X-Mine": "2"})
    assert (response.status, response.text, response.headers["X-Kept"]) == (status, "said the server", "1")
    (request,) = origin.requests
    assert (request.target, request.body, request.header("X-Mine")) == ("/sales?a=%2F+", b"body", "2")
    assert request.key and b"netqueue-" not in request.head.lower()
    assert gateway.daemon.jobs() == []


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_a_202_survives_a_kill_and_later_writes_stay_behind_it(gateway, origin):
    gateway.start(never_queue=["/login"])
    origin.stop()
    large = os.urandom(3_000_000)
    response = gateway.call("POST", "/sales", large)
    gateway.daemon.kill()
    job = response.headers["Netqueue-Job"]
    assert (response.status, response.json()) == (202, {"queued": True, "job": job})
    assert response.headers["Location"] == f"/.netqueue/jobs/{job}"

    gateway.daemon.start()
    release = origin.hold()
    origin.start()
    origin.wait_for(1)
    origin.answer(200)
    last = gateway.queue("/sales?second", "2")
    assert gateway.get("/sales?page=1").headers["Netqueue-Pending"] == "2"
    assert "Netqueue-Pending" not in gateway.get("/other").headers
    assert gateway.call("POST", "/login", "past").status == 200
    assert gateway.call("POST", "/notes", "beside", {"Netqueue-Lane": "notes"}).status == 200
    release.set()
    gateway.daemon.wait(last)
    assert [body for body in origin.bodies if body] == [large, b"past", b"beside", b"2"]
    assert "Netqueue-Pending" not in gateway.get("/sales").headers


def test_only_the_listed_paths_queue(gateway, origin):
    gateway.start(queue=["/api"], never_queue=["/api/login"])
    origin.stop()
    expected = {"/api": 202, "/api/login2": 202, "/apis": 504, "/api/login/x": 504, "/api//%6Cogin?a": 504}
    assert {path: gateway.call("POST", path).status for path in expected} == expected


def test_a_caller_can_ask_for_the_queue(gateway, origin):
    gateway.start()
    origin.answer(Reply(201, '{"id": 7}'))
    first = gateway.queue("/orders", headers={"Prefer": "respond-async, return=minimal"})
    second = gateway.queue("/orders/{{after/id}}", headers={"Netqueue-After": first})
    assert gateway.daemon.wait(second)["state"] == "delivered"
    assert origin.targets == ["/orders", "/orders/7"] and origin.requests[0].header("Prefer") == "return=minimal"


@pytest.mark.parametrize(
    ("method", "headers", "settings", "is_queued"),
    [
        ("POST", {}, {}, False),
        ("PUT", {}, {}, True),
        ("POST", {"Idempotency-Key": "k"}, {}, True),
        ("POST", {}, {"resend_unanswered": True}, True),
        ("PUT", {"Netqueue-At-Most-Once": "true"}, {}, False),
    ],
)
def test_sent_but_not_answered(gateway, origin, method, headers, settings, is_queued):
    gateway.start(**settings)
    origin.script(DROP)
    body = os.urandom(1_000_000)
    response = gateway.call(method, "/sales", body, headers)
    assert response.status == (202 if is_queued else 504)
    if is_queued:
        first, second = origin.wait_for(2)
        assert first.key == second.key and first.body == second.body == body
    else:
        assert gateway.daemon.jobs() == [] and len(origin.requests) == 1


@pytest.mark.parametrize("is_online", [True, False])
def test_a_caller_that_leaves_halfway_leaves_nothing(gateway, origin, is_online):
    gateway.start()
    if not is_online:
        origin.stop()
    with connect(gateway.address) as connection:
        connection.sendall(b"PUT /a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2000000\r\n\r\n" + bytes(1_000_000))
    stays(lambda: not gateway.daemon.jobs() and not origin.requests)
    eventually(
        lambda: not [p for p in gateway.daemon.state.rglob("*") if "upload" in p.name or p.parent.name == "bodies"]
    )


def test_nothing_is_queued_once_the_caller_has_left(gateway, origin):
    gateway.start()
    origin.answer(HANG)
    with connect(gateway.address) as connection:
        connection.sendall(b"PUT /a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1\r\n\r\nx")
        origin.wait_for(1)
    origin.stop()
    stays(lambda: not gateway.daemon.jobs())


def test_queued_writes_go_with_their_own_names_newest_login(gateway, origin):
    gateway.start()
    origin.answer(lambda request: Reply(200, request.header("Authorization")))
    gateway.get("/me", as_caller("ada", "ada-1"))
    origin.stop()
    assert gateway.get("/me", as_caller("ada", "ada-2")).text == "ada-1"
    assert gateway.get("/me", as_caller("bob", "bob-1")).status == 504
    first = gateway.queue("/sales", "a", as_caller("ada", "ada-2"))
    last = gateway.queue("/sales", "b", as_caller("bob", "bob-1"))
    assert "ada-2" not in str(gateway.daemon.get(f"/v1/jobs/{first}?reveal=true"))

    origin.answer(lambda request: 401 if request.header("Authorization") == "ada-2" else 200)
    origin.start()
    eventually(lambda: "login" in str(gateway.daemon.status()["problems"]))
    gateway.get("/me", as_caller("ada", "ada-3"))
    gateway.daemon.wait(last)
    sales = [(request.body, request.header("Authorization")) for request in origin.requests if request.body]
    assert sales == [(b"a", "ada-2"), (b"a", "ada-3"), (b"b", "bob-1")]

    gateway.get("/out", {"Netqueue-Identity": "ada"})
    assert origin.requests[-1].header("Authorization") is None


def test_a_request_with_only_cookies_keeps_the_token_even_after_a_restart(gateway, origin, new_origin):
    daemon = gateway.start(identity="ada").daemon
    gateway.get("/me", {"Authorization": "token", "Cookie": "s=1"})
    daemon.stop()
    daemon.start()
    daemon.wait(gateway.queue("/sales", headers={"Cookie": "s=2", "Prefer": "respond-async"}))
    assert [origin.requests[-1].header(name) for name in ["Authorization", "Cookie"]] == ["token", "s=2"]

    other = new_origin()
    gateway.configure(identity="ada", url=other.url).daemon.reload()
    daemon.wait(gateway.queue("/sales", headers={"Cookie": "s=2", "Prefer": "respond-async"}))
    assert [other.requests[-1].header(name) for name in ["Authorization", "Cookie"]] == [None, "s=2"]


def test_an_operators_credential_is_neither_taught_nor_lent(gateway, origin):
    daemon = gateway.start(credential="device").daemon
    for name in ["device", "admin"]:
        daemon.run("credential", "set", name, "--origin", origin.url, "--bearer", stdin=f"{name}-token")
    for headers in [{}, {"Authorization": "mine"}, as_caller("device", "mine"), {"Netqueue-Identity": "admin"}]:
        gateway.get("/a", headers)
        daemon.wait(gateway.queue("/a", headers={**headers, "Prefer": "respond-async"}))
    assert {request.header("Authorization") for request in origin.requests} == {"Bearer device-token"}
    gateway.get("/a", as_caller("admin", "mine"))
    daemon.wait(daemon.send("shop:/a", credential="admin"))
    assert origin.requests[-1].header("Authorization") == "Bearer admin-token"


def test_a_gateway_manages_its_own_jobs_and_no_others(gateway, origin):
    daemon = gateway.start().daemon
    origin.stop()
    own, foreign = gateway.queue("/sales"), daemon.send("shop:/sales")
    assert [job["id"] for job in gateway.get("/.netqueue/jobs").json()["jobs"]] == [own]
    for method, action in [("GET", ""), ("GET", "/response"), ("POST", "/cancel"), ("POST", "/retry")]:
        assert gateway.call(method, f"/.netqueue/jobs/{foreign}{action}").status == 404
    assert gateway.call("POST", "/a", headers={"Netqueue-After": foreign}).status == 400
    assert gateway.get("/.netqueue/status").status == 404

    assert gateway.call("DELETE", f"/.netqueue/jobs/{own}").status == 405
    assert [job["id"] for job in gateway.get("/.netqueue/jobs?label=").json()["jobs"]] == [own]

    daemon.run("cancel", foreign)
    unwanted = gateway.queue("/sales")
    assert gateway.call("POST", f"/.netqueue/jobs/{unwanted}/cancel").json()["state"] == "cancelled"
    origin.script(400, Reply(201, "made"))
    origin.start()
    assert gateway.get(f"/.netqueue/jobs/{own}?wait=30s").json()["state"] == "failed"
    assert gateway.call("POST", f"/.netqueue/jobs/{own}/retry", '{"url": "shop:/elsewhere"}').status == 200
    assert gateway.get(f"/.netqueue/jobs/{own}?wait=30s").json()["state"] == "delivered"
    assert gateway.get(f"/.netqueue/jobs/{own}/response").text == "made"
    assert origin.targets == ["/sales", "/sales"]


def test_a_pause_holds_writes_back(gateway, origin):
    gateway.start().daemon.run("pause")
    job = gateway.queue("/sales")
    assert origin.requests == []
    gateway.daemon.run("resume")
    assert gateway.daemon.wait(job)["state"] == "delivered"


def test_a_full_queue_refuses_instead_of_answering_202(gateway, origin):
    gateway.start('[storage]\nmax_size = "100KB"\n')
    origin.stop()
    assert gateway.call("POST", "/sales", bytes(200_000)).status == 507
    assert gateway.daemon.jobs() == []
