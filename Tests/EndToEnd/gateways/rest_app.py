"""A client of a gateway that has collections."""

import json
from pathlib import Path

from gateways.gateway import Gateway
from gateways.rest_server import JSON, RESTServer
from harness import Origin
from harness.client import Response, call
from harness.messages import HeaderLines

ROUTES = """
[[upstream.shop.answer]]
status = 503
means = "offline"
""" + "".join(
    f'[[upstream.shop.route]]\npath = "{path}"\ncollection = {{ id_type = "integer" }}\n'
    for path in ("/todos", "/lists", "/lists/*/items")
)


def send(address: Path | int, method: str, target: str, body: object = None, headers: HeaderLines = ()) -> Response:
    text = "" if body is None else json.dumps(body)
    return call(address, method, target, text, {**(JSON if text else {}), **dict(headers)})


class App:
    """A client of the gateway, in front of a `RESTServer` that has two records, both in the cache's list."""

    def __init__(self, gateway: Gateway, origin: Origin) -> None:
        self.gateway, self.origin, self.daemon, self.server = gateway, origin, gateway.daemon, RESTServer()
        origin.answer(self.server)

    def start(self, **settings: object) -> "App":
        self.gateway.start(ROUTES, **settings)
        for title in "milk", "eggs":
            send(self.origin.port, "POST", "/todos", {"title": title, "done": False})
        assert self.titles() == ["milk", "eggs"]
        return self

    def __call__(self, method: str, target: str, body: object = None, headers: HeaderLines = ()) -> Response:
        return send(self.gateway.address, method, target, body, headers)

    def titles(self, target: str = "/todos", headers: HeaderLines = ()) -> list[str]:
        return [record["title"] for record in self("GET", target, headers=headers).json()]

    def drain(self) -> None:
        self.server.is_down, self.server.writes_until_down = False, None
        self.daemon.wait_for_counts(waiting=0, running=0)


def job(response: Response) -> str:
    return response.headers["Netqueue-Job"]
