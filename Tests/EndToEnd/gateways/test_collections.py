"""A route's `collection`: a caller reads its own writes, whether they are queued or not."""

import base64
import gzip
import random
from contextlib import closing

import pytest

from gateways.gateway import Gateway
from gateways.rest_app import ROUTES, job, send
from gateways.rest_server import JSON, RESTServer
from harness import Relay, Reply, eventually
from harness.kinto import Kinto


@pytest.mark.parametrize(("backend", "settings"), [("sqlite", {}), ("file", {"queue_after": "300ms"})])
def test_queued_writes_are_answered_and_read_back_through_a_restart(app, origin, settings):
    app.start(**settings)
    origin.stop()
    created = app("POST", "/todos", {"title": "tea"})
    new = created.json()["id"]
    assert (created.status, created.headers["Location"]) == (201, f"/todos/{new}") and new < 2**53
    patched = app("PATCH", "/todos/1", {"done": None, "tags": {"a": 1}})
    assert (patched.status, patched.json()) == (200, {"id": 1, "title": "milk", "tags": {"a": 1}})
    replaced = app("PUT", f"/todos/{new}", {"title": "green tea"})
    assert (replaced.status, replaced.json()) == (200, {"id": new, "title": "green tea"})
    deleted = app("DELETE", "/todos/2")
    assert (deleted.status, deleted.body) == (204, b"") and job(deleted)

    for _ in range(2):
        listed = app("GET", "/todos")
        assert listed.json() == [patched.json(), replaced.json()]
        assert (listed.headers["Netqueue-Pending"], listed.headers["Cache-Control"]) == ("4", "no-store")
        assert app("GET", f"/todos/{new}").json() == replaced.json()
        assert app("HEAD", "/todos").headers["Content-Length"] == str(len(listed.body))
        assert [app("GET", f"/todos/{key}").status for key in (1, 2, 9)] == [200, 404, 504]
        app.daemon.kill()
        app.daemon.start()

    origin.start()
    app.drain()
    app.daemon.kill()
    origin.stop()
    app.daemon.start()
    expected = [patched.json(), {"id": 3, "title": "green tea"}]
    assert app("GET", "/todos").json() == app.server.records("/todos") == expected
    assert app("GET", f"/todos/{new}").json() == expected[1]


def test_an_accepted_write_is_applied_only_until_a_newer_copy(app, origin):
    app.start()
    assert "Netqueue-Job" not in app("PATCH", "/todos/1", {"title": "mine"}).headers
    app("POST", "/todos", {"title": "tea"})
    app.server.is_down = True
    assert app.titles() == ["mine", "eggs", "tea"]
    app.server.is_down = False
    send(origin.port, "PATCH", "/todos/1", {"title": "theirs"})
    send(origin.port, "DELETE", "/todos/3")
    fresh = app("GET", "/todos")
    assert not [name for name in fresh.headers if name.startswith("Netqueue")]
    app.server.is_down = True
    app.daemon.stop()
    app.daemon.start()
    assert app.titles() == ["theirs", "eggs"]
    app.daemon.run("cache", "clear")
    assert app("GET", "/todos/1").status == 503


@pytest.mark.parametrize("blank", [None, "", 0])
def test_a_blank_id_is_left_to_the_server(app, blank):
    app.start().server.is_down = True
    ids = [app("POST", "/todos", {"id": blank, "title": title}).json()["id"] for title in ("tea", "jam")]
    app("PATCH", f"/todos/{ids[1]}", {"title": "honey"})
    assert app.titles() == ["milk", "eggs", "tea", "honey"]
    app.drain()
    assert app.titles() == ["milk", "eggs", "tea", "honey"]


def test_failed_and_cancelled_writes_drop_out_with_those_that_need_them(app):
    app.start().server.is_down = True
    good, bad = (app("POST", "/todos", {"title": title}) for title in ("tea", "bad"))
    both = app("POST", "/todos", {"title": "both", "needs": [good.json()["id"], bad.json()["id"]]})
    cancelled = app("PATCH", "/todos/1", {"title": "gone"})
    assert app.titles() == ["gone", "eggs", "tea", "bad", "both"]
    app.daemon.run("cancel", job(cancelled))
    assert app.titles() == ["milk", "eggs", "tea", "bad", "both"]
    app.drain()
    app.server.is_down = True
    assert app.daemon.job(job(both))["reason"] == "dependency"
    assert app.titles() == ["milk", "eggs", "tea"]
    assert app("GET", f"/todos/{bad.json()['id']}").status == 404
    app.daemon.run("retry", job(bad))
    assert app.titles() == ["milk", "eggs", "tea", "bad", "both"]


def test_temporary_ids_become_real_anywhere_and_other_text_is_untouched(app, origin, new_daemon):
    app.start().server.is_down = True
    shop, todo = (app("POST", path, {"title": "new"}).json()["id"] for path in ("/lists", "/todos"))
    assert app("GET", f"/lists/{shop}/items").json() == []
    body = '{"title": "see %s {{after/id}}",  "todo": %s, "text": "%s", "n": 1.50, "near": %s}'
    item = app.gateway.call("POST", f"/lists/{shop}/items", body % (todo, todo, todo, todo + 1), JSON)
    assert app("GET", f"/lists/{shop}/items?todo={todo}").json() == [item.json()]
    assert app("POST", f"/audit?todo={todo}", {"list": shop}).status == 202

    exported = app.daemon.run("export").stdout
    app.daemon.stop()
    app.gateway = Gateway(new_daemon(), origin.url).start(ROUTES)
    app.daemon = app.gateway.daemon
    app.daemon.run("import", "-", stdin=exported)
    app.drain()
    sent = {request.target: request.body.decode() for request in origin.requests if request.method == "POST"}
    assert sent["/lists/3/items"] == body % (todo, 4, 4, todo + 1)
    assert sent["/audit?todo=4"] == '{"list": 3}'


def test_a_temporary_id_outlasts_its_job_and_can_come_from_a_location(app, origin):
    app.start()
    origin.stop()
    key = {"Idempotency-Key": "k"}
    created = app("POST", "/todos", {"title": "x" * 5000})
    new = created.json()["id"]
    edit = app("PATCH", f"/todos/{new}", {"done": True}, key)
    origin.answer(lambda request: Reply(201, headers={"Location": "/todos/77"}) if request.method == "POST" else 204)
    origin.start()
    app.drain()
    origin.stop()
    assert origin.targets[-1] == "/todos/77"
    assert job(app("PATCH", f"/todos/{new}", {"done": True}, key)) == job(edit)
    app.daemon.run("remove", job(created), job(edit))
    assert app("GET", f"/todos/{new}").json() == {"id": 77, "title": "x" * 5000, "done": True}
    origin.start()
    app("DELETE", f"/todos/{new}")
    app.drain()
    assert (origin.requests[-1].method, origin.targets[-1]) == ("DELETE", "/todos/77")


def test_if_match_follows_our_own_writes_only(app, origin):
    app.start()
    first, second = ({"If-Match": app("GET", f"/todos/{key}").headers["ETag"]} for key in (1, 2))
    send(origin.port, "PATCH", "/todos/2", {"title": "theirs"})
    app.server.is_down = True
    app("PATCH", "/todos/1", {"a": 1}, first)
    refused = app("PATCH", "/todos/1", {"title": "bad"}, first)
    app("PATCH", "/todos/1", {"b": 2}, {"If-Match": refused.headers["ETag"]})
    app("PATCH", "/todos/1", {"stale": 1}, {"If-Match": '"other"'})
    app("PATCH", "/todos/2", {"a": 1}, second)
    app("PATCH", "/todos/2", {"b": 2}, second)
    app.drain()
    assert [job["response"]["status"] for job in app.daemon.jobs()] == [200, 422, 200, 412, 412, 412]
    assert app("PATCH", "/todos/1", {"c": 3}, first).status == 200
    # The caller has now seen the server's tag, so the old one is as stale as it would be without the gateway.
    assert app("PATCH", "/todos/1", {"d": 4}, first).status == 412

    current = {"If-Match": app("GET", "/todos/1").headers["ETag"], "Netqueue-Delay": "1h"}
    cancelled = app("PATCH", "/todos/1", {"e": 5}, current)
    app.daemon.run("cancel", job(cancelled))
    assert app("PATCH", "/todos/1", {"f": 6}, {"If-Match": cancelled.headers["ETag"]}).json().keys() >= set("abcf")


def test_each_identity_sees_only_its_own_writes(app, origin):
    app.start()
    callers = [{"Netqueue-Identity": "ann", "Authorization": "1"}, {"Authorization": "2"}, {"Authorization": "3"}]
    for caller in callers:
        app("GET", "/todos", headers=caller)
    app.server.is_down = True
    ids = [app("POST", "/todos", {"title": str(n)}, caller).json()["id"] for n, caller in enumerate(callers)]
    assert [app.titles(headers=caller)[2:] for caller in [*callers, {}]] == [["0"], ["1"], ["2"], []]
    app.drain()
    assert [app("GET", f"/todos/{ids[0]}", headers=caller).status for caller in callers] == [200, 404, 404]


def test_writes_made_before_a_login_was_checked_stay_with_its_person(app, origin):
    old, new, wrong = (
        {"Authorization": "Basic " + base64.b64encode(login).decode()} for login in (b"ann:1", b"ann:2", b"ann:x")
    )

    def answer(request):
        if app.server.is_down:
            return 503
        return app.server(request) if {"Authorization": request.header("Authorization")} in (old, new) else 401

    origin.answer(answer)
    app.gateway.start(ROUTES, identity_from="basic", identity_check="/me")
    assert app.titles(headers=old) == []
    app.server.is_down = True
    record = f"/todos/{app('POST', '/todos', {'title': 'tea'}, {**new, 'Netqueue-Delay': '1h'}).json()['id']}"
    assert [app("GET", record, headers=login).status for login in (new, old, wrong)] == [200, 503, 503]
    app.server.is_down = False
    eventually(lambda: app("GET", "/todos", headers=new).status == 200 and app.titles(headers=old) == ["tea"])
    assert app.titles(headers=new) == ["tea"] and app("GET", record, headers=wrong).status == 401


def test_a_compressed_conditional_read_from_the_server_is_overlaid_and_not_stored(gateway, origin):
    gateway.start('[[upstream.shop.route]]\npath = "/todos"\ncollection = {}\n')
    headers = {**JSON, "ETag": '"1"', "Content-Encoding": "gzip", "Cache-Control": "max-age=600"}
    origin.answer(Reply(200, gzip.compress(b'[{"id": 1, "title": "milk"}]'), headers))
    later = {"Netqueue-Delay": "1h"}
    writes = [send(gateway.address, "PUT", "/todos/1", {"title": "oat"}, later)]
    writes.append(send(gateway.address, "POST", "/todos", {"id": "own"}, later))
    conditional = {"If-None-Match": '"1"', "Accept-Encoding": "br, gzip"}
    for _ in range(2):
        response = gateway.get("/todos", conditional)
        assert (response.json(), response.headers["ETag"]) == ([{"id": 1, "title": "oat"}, {"id": "own"}], None)
    assert [request.header("Accept-Encoding") for request in origin.requests] == ["gzip"]
    gateway.daemon.run("cancel", *map(job, writes))
    assert gateway.get("/todos", conditional).status == 304
    for path, body, kind in ("/todos", "a=1", "text/plain"), ("/todos/1/star", "{}", "application/json"):
        assert gateway.call("POST", path, body, {**later, "Content-Type": kind}).status == 202


def test_a_record_that_is_being_delivered_is_listed_once(app, origin):
    app.start()
    origin.script(lambda request: Reply(201, app.server(request).body, JSON, delay=0.1))
    app("POST", "/todos", {"title": "tea"}, {"Prefer": "respond-async"})
    eventually(lambda: len(app.server.records("/todos")) == 3)
    assert app.titles() == ["milk", "eggs", "tea"]


def test_another_daemons_deliveries_are_noticed(app, origin, new_daemon, database, folder):
    key_file = folder / "key"
    key_file.write_text(database.key)
    storage = f'[storage]\nbackend = "postgres"\nurl = "{database.url}"\nkey_file = "{key_file}"\n'
    unreachable = Relay(origin.port)
    with unreachable:
        gateway = Gateway(new_daemon(), unreachable.url).start(ROUTES + storage)
        assert gateway.get("/todos").json() == []
    new = send(gateway.address, "POST", "/todos", {"title": "tea"}).json()["id"]
    send(gateway.address, "PATCH", f"/todos/{new}", {"done": True})
    new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\n{storage}').start().wait_for_counts(delivered=2)
    response = gateway.get("/todos")
    assert (response.json(), response.headers["Netqueue-Pending"]) == (app.server.records("/todos"), None)


def test_kinto(new_daemon, folder):
    login = {"Authorization": "Basic YW5uOnB3"}
    records = "/v1/buckets/b/collections/c/records"
    route = '[[upstream.shop.route]]\npath = "/v1/buckets/*/collections/*/records"\n'
    with closing(Kinto(folder)) as kinto, Relay(kinto.port) as link:
        gateway = Gateway(new_daemon(), link.url).start(route + 'collection = { items = "/data", record = "/data" }\n')

        def data(method, target, record=None, tag=None):
            headers = {**login, **({"If-Match": tag} if tag else {})}
            response = send(gateway.address, method, target, record and {"data": record}, headers)
            assert response.status < 300, response
            return response.json()["data"] if response.body else None

        def shown(target):
            return sorted((record["title"], record.get("n")) for record in data("GET", target))

        data("PUT", "/v1/buckets/b")
        data("PUT", "/v1/buckets/b/collections/c")
        kept, doomed = (data("POST", records, {"title": title, "n": 0}) for title in ("kept", "doomed"))
        lists = [records + "?_sort=title", records + "?n=2", records + "?_since=0"]
        assert [len(shown(target)) for target in lists] == [2, 0, 2]
        link.stop()
        for n in 1, 2:
            edited = data("PATCH", f"{records}/{kept['id']}", {"n": n}, f'"{kept["last_modified"]}"')
            assert edited == {**kept, "n": n}
        data("DELETE", f"{records}/{doomed['id']}")
        new = data("POST", records, {"title": "new", "n": 2})
        data("PATCH", f"{records}/{kept['id']}", {"friend": new["id"]}, f'"{kept["last_modified"]}"')
        data("PUT", f"{records}/{new['id']}", {**new, "title": "newer"}, '"undefined"')
        assert [shown(target) for target in lists] == [[("kept", 2)], [("kept", 2), ("newer", 2)], [("kept", 2)]]
        link.start()
        gateway.daemon.wait_for_counts(delivered=6)
        stored = {record["title"]: record for record in send(kinto.port, "GET", records, None, login).json()["data"]}
        assert stored.keys() == {"kept", "newer"} and stored["kept"]["friend"] == stored["newer"]["id"]
        assert data("GET", f"{records}/{new['id']}") == stored["newer"]
        link.stop()
        assert data("GET", lists[0]) == [stored["kept"]]


@pytest.mark.parametrize(("seed", "settings"), [(1, {}), (2, {"queue_after": "20s"}), (3, {"identity": "till"})])
def test_random_reads_writes_and_outages_agree_with_a_server_used_directly(app, new_origin, seed, settings):
    dice = random.Random(seed)
    app.gateway.start(ROUTES, **settings)
    direct, reference = new_origin(), RESTServer(first_id=1000)
    direct.answer(reference)
    sides = [app.gateway.address, direct.port]
    # A record is known by its name. Each side has its own id and its own latest ETag for it.
    ids, tags, names, live, deleted = [{}, {}], [{}, {}], {}, [], []

    def comparable(value):
        if isinstance(value, list):
            return sorted(map(comparable, value), key=lambda record: record["id"])
        known = {**names, **{key: record["name"] for key, record in app.server.created.items()}}
        return {member: known[item] if member in ("id", "friend") else item for member, item in value.items()}

    def on_both(method, target, name=None, body=None, friend=None, is_conditional=False):
        results = []
        for side, address in enumerate(sides):
            path = target + (f"/{ids[side][name]}" if name and method != "POST" else "")
            record = body and {**body, **({"friend": ids[side][friend]} if friend else {})}
            headers = {"If-Match": tags[side][name]} if is_conditional else {}
            response = send(address, method, path, record, headers)
            if method == "POST":
                ids[side][name] = response.json()["id"]
                names[ids[side][name]] = name
            if name and response.headers["ETag"]:
                tags[side][name] = response.headers["ETag"]
            has_record = response.status < 300 and response.body
            results.append((response.status, comparable(response.json()) if has_record else None))
        assert results[0] == results[1], f"{method} {target} {name} {body}"

    lists = ["/todos", "/todos?colour=red", "/todos?colour=blue&size=1"]
    for target in lists:
        on_both("GET", target)
    for step in range(200):
        fields = {"colour": dice.choice(["red", "blue"]), "size": dice.randrange(2), "more": {dice.choice("ab"): step}}
        name = dice.choice(live) if live else None
        friend = dice.choice([None, *live[-2:]])
        is_conditional = dice.random() < 0.6
        match dice.choices(
            ["POST", "PUT", "PATCH", "DELETE", "GET", "list", "link", "kill"], [8, 3, 8, 3, 8, 10, 5, 1]
        )[0]:
            case "link":
                app.server.writes_until_down = dice.choice([None, 1, 3])
                app.server.is_down = not app.server.is_down
            case "kill" if app.server.is_down:
                app.daemon.stop()
                app.daemon.start()
            case "list" | "kill":
                # A list waits only so long for a POST that is being delivered, which a starved machine could outlast.
                eventually(lambda: app.server.is_down or not app.daemon.jobs("state=waiting,running"))
                on_both("GET", dice.choice(lists))
            case method if method == "POST" or not name:
                live.append(f"r{step}")
                on_both("POST", "/todos", live[-1], {"name": live[-1], **fields}, friend)
            case "PUT":
                on_both("PUT", "/todos", name, fields, friend, is_conditional)
            case "PATCH":
                member = dice.choice(sorted(fields))
                on_both(
                    "PATCH",
                    "/todos",
                    name,
                    {member: dice.choice([fields[member]] * 3 + [None])},
                    friend,
                    is_conditional,
                )
            case "DELETE":
                on_both("DELETE", "/todos", name, is_conditional=is_conditional)
                live.remove(name)
                deleted.append(name)
            case _:
                on_both("GET", "/todos", dice.choice(live + deleted[-2:]))
    app.drain()
    assert app.daemon.status()["jobs"]["failed"] == 0 and app.daemon.status()["jobs"]["delivered"] > 20
    assert comparable(app.server.records("/todos")) == comparable(reference.records("/todos"))
