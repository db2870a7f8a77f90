"""`identity_from`: one person's queued writes never go with another's login, nor their copies to another."""

import base64
import json
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateways.gateway import Gateway
from gateways.rest_server import JSON, RESTServer
from harness import Reply, eventually


def encode(data):
    return base64.urlsafe_b64encode(data.encode()).decode().rstrip("=")


def token(subject, serial=1, issuer="shop"):
    payload = encode(json.dumps({"sub": subject, "iss": issuer, "jti": serial}))
    return {"Authorization": f"Bearer {encode('{}')}.{payload}.signature"}


def basic(user, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


class Shop:
    """A server that knows some logins. `/public` answers anybody, and `/mine` says who asked."""

    def __init__(self, origin):
        self.logins = {}
        self.sales = []
        origin.answer(self.answer)

    def accept(self, person, *logins):
        """From now on these are the person's only good logins."""
        kept = {value: name for value, name in self.logins.items() if name != person}
        self.logins = kept | {value: person for login in logins for value in login.values()}

    def answer(self, request):
        sent = [request.header("Authorization"), request.header("X-Session")]
        sent += (request.header("Cookie") or "").split("; ")
        person = next((self.logins[value] for value in sent if value in self.logins), None)
        if request.path == "/public":
            return Reply(200, "for all")
        if not person:
            return Reply(401)
        if request.method == "POST":
            self.sales.append((person, request.body.decode()))
        return Reply(200, person)


@pytest.fixture
def shop(origin):
    return Shop(origin)


def start(gateway, source="jwt:sub", **settings):
    gateway.start(**{"identity_from": source, "identity_check": "/me", "offline_paths": ["/"], **settings})


def job_ids(gateway, login):
    return [job["id"] for job in gateway.get("/.netqueue/jobs", login).json()["jobs"]]


def wait_for_login_needed(gateway, count=1):
    def kinds():
        return [problem["kind"] for problem in gateway.daemon.status()["problems"]]

    eventually(lambda: kinds().count("login_needed") == count, kinds)


@pytest.mark.parametrize(
    ("source", "ada", "bob"),
    [
        ("basic", basic("ada", "tea"), basic("bob", "cake")),
        ("jwt:sub", token("ada"), token("bob")),
        ("cookie:sid", {"Cookie": "sid=adas-secret"}, {"Cookie": "sid=bobs-secret"}),
        ("header:X-Session", {"X-Session": "adas-secret"}, {"X-Session": "bobs-secret"}),
    ],
)
def test_each_person_has_their_own_writes_copies_lane_and_jobs(gateway, origin, shop, source, ada, bob):
    shop.accept("ada", ada)
    shop.accept("bob", bob)
    start(gateway, source)
    assert gateway.get("/mine", ada).text == "ada"
    origin.stop()
    first = gateway.queue("/sales", "tea", ada)
    second = gateway.queue("/sales", "cake", bob | {"Netqueue-Identity": "ada"})
    gateway.daemon.stop()
    gateway.daemon.start()

    assert gateway.get("/mine", ada).text == "ada"
    for other in [bob, {}, {"Netqueue-Identity": "ada"}]:
        assert gateway.get("/mine", other).status == 504
        for method, rest in [("GET", ""), ("GET", "/response"), ("POST", "/retry"), ("POST", "/cancel")]:
            assert gateway.call(method, f"/.netqueue/jobs/{first}{rest}", headers=other).status == 404
        assert first not in gateway.get("/.netqueue/", other).text
        assert gateway.call("POST", "/sales", "x", other | {"Netqueue-After": first}).status == 400
    assert [job_ids(gateway, login) for login in [ada, bob, {}]] == [[first], [second], []]
    jobs = gateway.daemon.jobs()
    assert jobs[0]["lane"] != jobs[1]["lane"]
    assert gateway.get(f"/.netqueue/jobs?identity={jobs[0]['credential']}", bob).json()["jobs"] == []
    assert "secret" not in json.dumps([jobs, gateway.daemon.get(f"/v1/jobs/{first}?reveal=true")]) + gateway.daemon.log

    origin.start()
    gateway.daemon.wait_for_counts(delivered=2)
    assert sorted(shop.sales) == [("ada", "tea"), ("bob", "cake")]


@pytest.mark.parametrize("backend", ["sqlite", "file", "transient"])
def test_a_new_token_takes_over_the_writes_and_the_copies(gateway, origin, shop):
    shop.accept("ada", token("ada"))
    shop.accept("bob", token("bob"))
    start(gateway)
    gateway.get("/mine", token("ada"))
    origin.stop()
    job = gateway.queue("/sales", "tea", token("ada"))
    shop.accept("ada", token("ada", 2))
    origin.start()
    wait_for_login_needed(gateway)
    assert gateway.call("POST", "/sales", "cake", token("bob")).status == 200

    gateway.get("/public", token("ada", 2))
    assert gateway.daemon.wait(job)["credential"] == "ada"
    assert shop.sales == [("bob", "cake"), ("ada", "tea")]
    origin.stop()
    assert gateway.get("/mine", token("ada", 2)).text == "ada"
    assert job_ids(gateway, token("ada", 2)) == [job]


@pytest.mark.parametrize(
    ("check", "impostor"),
    [
        ("/me", token("ada", 666)),
        ("/me", token("ada", 666) | {"Cookie": "sid=mallory"}),
        ("/me", token("ada", issuer="elsewhere")),
        ("/public", token("ada", 666)),
    ],
    ids=["forged", "forged beside a good cookie", "good but from another issuer", "the check is public"],
)
def test_claiming_a_name_gives_nothing(gateway, origin, shop, check, impostor):
    shop.accept("ada", token("ada"))
    shop.accept("mallory", {"Cookie": "sid=mallory"}, token("ada", issuer="elsewhere"))
    start(gateway, identity_check=check)
    gateway.get("/mine", token("ada"))
    job = gateway.queue("/sales", "tea", token("ada") | {"Netqueue-Delay": "1h"})
    assert gateway.get("/public", impostor).status == 200
    origin.stop()
    assert gateway.get("/mine", impostor).status == 504
    own = gateway.queue("/sales", "gold", impostor)
    assert job_ids(gateway, impostor) == [own]
    assert job_ids(gateway, token("ada")) == [job]

    assert gateway.call("POST", f"/.netqueue/jobs/{job}/cancel", headers=token("ada")).status == 200
    later = gateway.queue("/sales", "coffee", token("ada"))
    origin.start()
    assert gateway.daemon.wait(later)["state"] == "delivered"
    eventually(lambda: b"gold" in origin.bodies)
    sent = {(request.body, request.header("Authorization")) for request in origin.requests if request.body}
    assert sent == {(b"coffee", token("ada")["Authorization"]), (b"gold", impostor["Authorization"])}
    assert ("proves nothing" in gateway.daemon.log) == (check == "/public")


def test_a_token_that_came_offline_joins_with_no_further_request(gateway, origin, shop):
    shop.accept("ada", token("ada"))
    start(gateway)
    gateway.get("/mine", token("ada"))
    origin.stop()
    first = gateway.queue("/sales", "tea", token("ada"))
    second = gateway.queue("/sales", "cake", token("ada", 2))
    assert job_ids(gateway, token("ada", 2)) == [second]
    gateway.daemon.stop()
    shop.accept("ada", token("ada", 2))
    origin.start()
    gateway.daemon.start()

    gateway.daemon.wait_for_counts(delivered=2)
    assert sorted(shop.sales) == [("ada", "cake"), ("ada", "tea")]
    assert job_ids(gateway, token("ada", 2)) == [first, second]


def test_a_person_who_first_appears_offline_keeps_their_order_and_their_jobs(gateway, origin, shop):
    start(gateway)
    origin.stop()
    first = gateway.queue("/sales", "tea", token("ada"))
    gateway.daemon.run("hold", first)
    shop.accept("ada", token("ada"))
    origin.start()
    second = gateway.queue("/sales", "cake", token("ada"))
    shop.accept("ada", token("ada", 2))
    third = gateway.queue("/sales", "coffee", token("ada", 2))
    assert job_ids(gateway, token("ada", 2)) == [first, second, third]
    gateway.daemon.run("release", first)
    gateway.daemon.wait_for_counts(delivered=3)
    assert shop.sales == [("ada", "tea"), ("ada", "cake"), ("ada", "coffee")]


def test_an_earlier_token_does_not_displace_the_newest_and_leaves_when_refused(gateway, origin, shop):
    shop.accept("ada", token("ada"), token("ada", 2))
    start(gateway)
    for serial in [1, 2, 1]:
        gateway.get("/mine", token("ada", serial))
    job = gateway.queue("/sales", "tea", token("ada") | {"Prefer": "respond-async"})
    gateway.daemon.wait(job)
    assert origin.requests[-1].header("Authorization") == token("ada", 2)["Authorization"]

    shop.accept("ada", token("ada", 2))
    eventually(lambda: job_ids(gateway, token("ada")) == [])
    assert job_ids(gateway, token("ada", 2)) == [job]


def test_an_earlier_token_is_used_again_when_the_newest_is_refused(gateway, origin, shop):
    shop.accept("ada", token("ada"), token("ada", 2))
    start(gateway)
    for serial in [1, 2]:
        gateway.get("/mine", token("ada", serial))
    shop.accept("ada", token("ada"))
    job = gateway.queue("/sales", "tea", token("ada") | {"Prefer": "respond-async"})
    wait_for_login_needed(gateway)
    gateway.get("/mine", token("ada"))
    assert gateway.daemon.wait(job)["state"] == "delivered"


def test_without_a_check_each_login_is_an_identity_of_its_own(gateway, origin, shop):
    shop.accept("ada", basic("ada", "old"), basic("ada", "new"))
    gateway.start(identity_from="basic")
    job = gateway.queue("/sales", "tea", basic("ada", "old") | {"Prefer": "respond-async"})
    gateway.daemon.wait(job)
    assert job_ids(gateway, basic("ada", "old")) == [job]
    assert job_ids(gateway, basic("ada", "new")) == []
    assert origin.targets == ["/sales"]


def test_other_cookies_may_change_and_reading_stores_no_credential(gateway, origin, shop):
    shop.accept("ada", {"Cookie": "sid=1"})
    start(gateway, "cookie:sid")
    gateway.get("/mine", {"Cookie": "theme=dark; sid=1"})
    assert gateway.daemon.get("/v1/credentials")["credentials"] == []
    origin.stop()
    gateway.queue("/sales", "tea", {"Cookie": "sid=1; csrf=a"})
    assert gateway.get("/mine", {"Cookie": "sid=1; csrf=b"}).text == "ada"
    for cookie in ["sid=2", "xsid=1", "sid=1; sid=2"]:
        assert gateway.get("/mine", {"Cookie": cookie}).status == 504
    origin.start()
    gateway.daemon.wait_for_counts(delivered=1)
    assert origin.requests[-1].header("Cookie") == "sid=1; csrf=b"


def test_the_writes_of_an_ended_session_wait_until_they_are_handed_over(gateway, origin, shop):
    old, new = {"Cookie": "sid=1"}, {"Cookie": "sid=2"}
    shop.accept("ada", new)
    start(gateway, "cookie:sid")
    stuck = gateway.queue("/sales", "tea", old | {"Prefer": "respond-async"})
    wait_for_login_needed(gateway)
    current = gateway.daemon.wait(gateway.queue("/sales", "cake", new | {"Prefer": "respond-async"}))["credential"]
    assert shop.sales == [("ada", "cake")]

    (problem,) = gateway.daemon.status()["problems"]
    gateway.daemon.run(*shlex.split(problem["command"].replace("NAME", current))[1:])
    assert gateway.daemon.wait(stuck)["state"] == "delivered"
    assert stuck in job_ids(gateway, new)


@pytest.mark.parametrize("is_known", [True, False], ids=["a new token", "a new person"])
def test_temporary_ids_follow_a_login_into_its_name_and_serve_nobody_else(gateway, origin, shop, is_known):
    todos = RESTServer()
    origin.answer(lambda r: shop.answer(r) if r.path == "/me" or shop.answer(r).status == 401 else todos(r))
    route = '[[upstream.shop.route]]\npath = "/todos"\ncollection = { id_type = "integer" }\n'
    gateway.start(route, identity_from="jwt:sub", identity_check="/me")
    shop.accept("ada", token("ada"), token("ada", 2))
    shop.accept("bob", token("bob"))
    if is_known:
        gateway.get("/todos", token("ada"))
    origin.stop()
    created = gateway.call("POST", "/todos", '{"title": "tea"}', token("ada", 2) | JSON)
    path, job = created.headers["Location"], created.headers["Netqueue-Job"]
    assert gateway.get(path, token("ada", 2)).json()["title"] == "tea"
    gateway.daemon.run("hold", job)
    for other in [token("ada", 666), token("bob"), {}]:
        assert gateway.get(path, other).status == 504

    origin.start()
    gateway.get("/me", token("ada", 2))
    shop.accept("ada", token("ada", 3))
    assert gateway.call("PATCH", path, '{"done": true}', token("ada", 3) | JSON).status == 200
    assert [(todo["title"], todo["done"]) for todo in gateway.get("/todos", token("ada", 3)).json()] == [("tea", True)]
    assert gateway.get("/todos", token("bob")).json() == []
    gateway.daemon.run("release", job)
    gateway.daemon.wait_for_counts(delivered=2)
    gateway.daemon.stop()
    gateway.daemon.start()
    assert gateway.get(path, token("ada", 3)).json() == {"id": 1, "title": "tea", "done": True}
    assert gateway.get(path, token("bob")).status == 404


def test_a_login_that_joins_while_its_write_is_tried_keeps_its_order_and_its_record(gateway, origin, shop):
    offline = '[[upstream.shop.answer]]\nstatus = 503\nmeans = "offline"\n'
    route = '[[upstream.shop.route]]\npath = "/todos"\ncollection = {}\n'
    gateway.start(offline + route, identity_from="jwt:sub", identity_check="/me")
    shop.accept("ada", token("ada"))
    origin.answer(lambda request: shop.answer(request) if request.path == "/me" else 503)
    release = threading.Event()
    origin.script(503, Reply(503, hold=release))
    with ThreadPoolExecutor() as pool:
        first = pool.submit(gateway.call, "PUT", "/todos/1", '{"title": "tea"}', token("ada") | JSON)
        origin.wait_for(2)
        gateway.get("/me", token("ada"))
        release.set()
        assert first.result().status == 200
    assert gateway.get("/todos/1", token("ada")).json() == {"id": "1", "title": "tea"}
    gateway.queue("/sales", "cake", token("ada"))
    assert [job["lane"] for job in gateway.daemon.jobs()] == ["shop:ada", "shop:ada"]


def test_a_copy_does_not_hand_one_session_to_two_people(gateway, origin):
    origin.answer(Reply(200, "sign in", {"Cache-Control": "private, max-age=600", "Set-Cookie": "sid=1"}))
    start(gateway, "cookie:sid")
    assert [gateway.get("/login").headers["Set-Cookie"] for _ in range(3)] == ["sid=1", None, None]
    assert len(origin.requests) == 1


def test_another_gateway_to_the_same_server_cannot_use_a_name(gateway, origin, shop, folder):
    other = Gateway(gateway.daemon, origin.url, folder / "other.sock")
    shop.accept("ada", token("ada"))
    table = f'[upstream.other]\nurl = "{origin.url}/v2"\nlisten = "{other.address}"\n'
    gateway.start(table, identity_from="jwt:sub", identity_check="/me")
    gateway.get("/mine", token("ada"))
    other.queue("/sales", "gold", {"Netqueue-Identity": "ada", "Prefer": "respond-async"})
    wait_for_login_needed(gateway)
    assert shop.sales == []
