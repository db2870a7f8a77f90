"""What a collection remembers of the writes that its server has answered, and of their temporary ids."""

import secrets

import pytest

from gateways.rest_app import ROUTES, job, send
from gateways.rest_server import JSON, RESTServer
from harness import Reply
from harness.searching import readable

RULES = """
[[upstream.shop.answer]]
headers = { Location = "/login" }
means = "login"

[[upstream.shop.answer]]
json = { "/ok" = false }
means = "rejected"
"""


def test_a_later_write_does_not_bring_back_one_that_a_copy_has_outdated(app, origin):
    def tersely(request):
        reply = app.server(request)
        return Reply(204) if request.method == "PATCH" and reply.status == 200 else reply

    app.start()
    origin.answer(tersely)
    app("GET", "/todos/1")
    app("PATCH", "/todos/1", {"title": "mine"})
    send(origin.port, "PATCH", "/todos/1", {"title": "theirs"})
    assert app.titles() == ["theirs", "eggs"]
    app("PATCH", "/todos/1", {"done": True})
    app.server.is_down = True
    assert app("GET", "/todos").json()[0] == {"id": 1, "title": "theirs", "done": True}

    # The record's own copy is older than all the writes, however many they are.
    app.server.is_down = False
    members = {f"m{number}": number for number in range(12)}
    for name, value in members.items():
        app("PATCH", "/todos/1", {name: value})
    app.server.is_down = True
    assert app("GET", "/todos/1").json() == {"id": 1, "title": "mine", "done": True, **members}


@pytest.mark.parametrize("settings", [{}, {"queue_after": "20s"}])
def test_a_write_that_was_refused_with_a_redirect_or_a_200_is_not_applied(app, origin, settings):
    app.gateway.start(RULES + ROUTES, **settings)
    assert app.titles() == []
    for refusal in Reply(303, headers={"Location": "/login"}), Reply(200, '{"ok": false}', JSON):
        origin.script(refusal)
        assert app("PUT", "/todos/1", {"title": "tea"}).status == refusal.status
    app.server.is_down = True
    assert app.titles() == []


def test_the_servers_id_replaces_one_that_it_ignored(app):
    app.start().server.is_down = True
    app("POST", "/todos", {"id": 99, "title": "tea"})
    app.drain()
    app.server.is_down = True
    assert app("GET", "/todos").json() == app.server.records("/todos")


def test_a_temporary_id_follows_a_replay_to_the_restored_servers_id(app, origin):
    app.start().server.is_down = True
    created = app("POST", "/todos", {"title": "tea"})
    path = created.headers["Location"]
    edit = app("PATCH", path, {"done": True})
    app.drain()
    assert app("GET", path).json()["id"] == 3

    app.server = RESTServer(first_id=3)
    origin.answer(app.server)
    send(origin.port, "POST", "/todos", {"title": "theirs"})
    app.daemon.run("replay", job(created), job(edit))
    app.drain()
    assert app("PATCH", path, {"title": "green tea"}).json()["id"] == 4
    app.daemon.run("remove", job(created), job(edit))
    assert app("GET", path).json()["id"] == 4
    assert app.server.records("/todos") == [{"id": 3, "title": "theirs"}, {"id": 4, "title": "green tea", "done": True}]


@pytest.mark.parametrize("cache", ["private", "off"])
def test_a_temporary_id_outlasts_its_job_and_a_restart(app, cache):
    app.start(cache=cache).server.is_down = True
    created = app("POST", "/lists", {"title": "shop"})
    path = created.headers["Location"]
    app.drain()
    assert app("GET", path).status == 200
    app.daemon.run("remove", job(created))
    app.daemon.stop()
    app.daemon.start()
    assert app("GET", path).json() == {"id": 3, "title": "shop"}
    app.server.is_down = True
    assert app("GET", f"{path}/items").json() == []


def test_records_are_encrypted_with_the_rest_and_stay_readable(app, folder):
    key = folder / "key"
    key.write_text(secrets.token_hex(32))
    app.gateway.start(f'{ROUTES}[storage]\nencrypt = true\nkey_file = "{key}"\n')
    assert app.titles() == []
    delivered, queued = "deliveredx" * 2, "queuedxxxx" * 2
    app.server.is_down = True
    path = app("POST", "/todos", {"title": delivered}).headers["Location"]
    app.drain()
    app.server.is_down = True
    app("POST", "/todos", {"title": queued})
    assert app.titles() == [delivered, queued]
    app.daemon.kill()
    assert readable(app.daemon.state, [b"deliveredx", b"queuedxxxx", b"/todos"]) == {}
    app.daemon.start()
    assert app.titles() == [delivered, queued]
    assert app("GET", path).json() == {"id": 1, "title": delivered}
