"""What gateways, transfers, batches and the link store is sealed too, whether `encrypt` came before them or after."""

import base64
import json
import os

import pytest

from gateways.gateway import Gateway
from gateways.rest_server import JSON
from harness import HANG, Reply, eventually
from harness.searching import readable
from harness.tus import ScriptedTus
from test_downloads import stuck_halfway
from test_s3_uploads import PART, ScriptedS3

PARTS = ["collection", "title", "id", "tag", "password", "prefetch", "page", "batch", "tus", "s3", "download"]
# Each is there twice, since the end of one of the log's sectors can cut a word in two.
SECRET = {part: f"secret{part}x" * 2 for part in PARTS}
LOGIN = {"Authorization": "Basic " + base64.b64encode(f"ada:{SECRET['password']}".encode()).decode()}
TODOS = "/" + SECRET["collection"]
TABLES = f"""
[[upstream.shop.route]]
path = "{TODOS}"
collection = {{}}
[[upstream.shop.route]]
path = "/{SECRET["batch"]}"
batch = {{ format = "lines" }}
[link]
budget = "1GB/30d"
"""


def shop(request):
    if not request.header("Authorization") and request.path == "/me":
        return 401
    if request.path == "/" + SECRET["batch"]:
        return 413 if b"\n" in request.body else 200
    if request.path != TODOS:
        return Reply(200, SECRET["page"])
    created = {"id": SECRET["id"], "title": SECRET["title"]}
    return Reply(200, json.dumps(created if request.body else []), {**JSON, "ETag": f'"{SECRET["tag"]}"'})


def use_the_gateway(gateway, origin):
    """Leaves prefetched copies, a learned size of batch, a settled id and a queued write. Returns the list."""
    daemon = gateway.daemon

    def create():
        return gateway.call("POST", TODOS, json.dumps({"title": SECRET["title"]}), LOGIN | JSON)

    gateway.get(TODOS, LOGIN)
    eventually(lambda: daemon.status()["cache"]["prefetch"][0]["copies"] == 2)
    daemon.run("link", "metered")
    origin.stop()
    create()
    daemon.call("POST", "/v1/pause")
    for line in "ab":
        daemon.send("shop:/" + SECRET["batch"], line)
    origin.start()
    daemon.call("POST", "/v1/resume")
    daemon.wait_for_counts(delivered=3)
    origin.stop()
    create()
    return gateway.get(TODOS, LOGIN).json()


def start_transfers(daemon, new_origin):
    tus = ScriptedTus(new_origin(), location="/" + SECRET["tus"])
    tus.instead["PATCH"] = tus.instead["HEAD"] = [HANG] * 9
    daemon.send(tus.url, "clip", "PUT", upload="tus")
    s3 = ScriptedS3(new_origin())
    s3.faults["create"] = [Reply(200, f"<R><UploadId>{SECRET['s3']}</UploadId></R>")]
    s3.faults["part 1"] = s3.faults["part 2"] = [HANG] * 9
    daemon.send(s3.url, bytes(PART + 1), "PUT", upload="s3")
    stuck_halfway(daemon, new_origin(), SECRET["download"].encode() * 10_000)
    eventually(lambda: tus.seen("PATCH") and "part 1" in s3.steps, "both uploads to begin")


@pytest.mark.parametrize("backend", ["sqlite", "file"])
@pytest.mark.parametrize("is_on_at_first", [True, False], ids=["from the start", "turned on"])
def test_a_search_after_a_crash_finds_nothing(new_daemon, new_origin, origin, folder, backend, is_on_at_first):
    origin.answer(shop)
    gateway = Gateway(new_daemon(), origin.url)
    daemon = gateway.daemon
    (folder / "key").write_bytes(os.urandom(32))
    hidden = [f"secret{part}x".encode() for part in PARTS if part != "password"] + [b"127.0.0.1"]
    login = [SECRET["password"].encode(), LOGIN["Authorization"].encode()]

    def start(encrypt):
        storage = f'[storage]\nbackend = "{backend}"\nencrypt = {json.dumps(encrypt)}\nkey_file = "{folder}/key"\n'
        prefetch = ["/" + SECRET["prefetch"]]
        gateway.start(TABLES + storage, identity_from="basic", identity_check="/me", prefetch=prefetch)

    start(is_on_at_first)
    todos = use_the_gateway(gateway, origin)
    assert [todo["id"] == SECRET["id"] for todo in todos] == [True, False]
    start_transfers(daemon, new_origin)
    daemon.kill()
    assert set(readable(daemon.state, hidden + login)) == set([] if is_on_at_first else hidden)

    start(True)
    assert gateway.get(TODOS, LOGIN).json() == todos
    assert gateway.get("/" + SECRET["prefetch"], LOGIN).text == SECRET["page"]
    assert daemon.get("/v1/link")["metered"]
    daemon.kill()
    assert readable(daemon.state, hidden + login) == {}
