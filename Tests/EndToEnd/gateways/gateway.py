"""A daemon's gateway in front of one server."""

import json
from pathlib import Path

from harness.client import Response, call
from harness.daemon import Daemon
from harness.messages import HeaderLines
from harness.ports import free_port


class Gateway:
    """The upstream `shop`. Keyword arguments are the keys of its table."""

    def __init__(self, daemon: Daemon, url: str, listen: Path | None = None) -> None:
        self.daemon = daemon
        self.upstream_url = url
        self.address = listen or free_port()
        self.url = f"http://127.0.0.1:{self.address}"

    def configure(self, more: str = "", **settings: object) -> "Gateway":
        """Write the configuration. `more` is TOML that follows the table's keys."""
        listen = str(self.address) if isinstance(self.address, Path) else f"127.0.0.1:{self.address}"
        table = {"url": self.upstream_url, "listen": listen, **settings}
        self.daemon.configure(
            "[upstream.shop]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in table.items()) + more
        )
        return self

    def start(self, more: str = "", **settings: object) -> "Gateway":
        self.configure(more, **settings).daemon.start()
        return self

    def call(self, method: str, target: str, body: bytes | str = b"", headers: HeaderLines = ()) -> Response:
        return call(self.address, method, target, body, headers)

    def get(self, target: str, headers: HeaderLines = ()) -> Response:
        return self.call("GET", target, headers=headers)

    def queue(self, target: str, body: bytes | str = b"", headers: HeaderLines = (), method: str = "POST") -> str:
        """Make a write that must be queued, and return its job's id."""
        response = self.call(method, target, body, headers)
        assert response.status == 202, response
        return str(response.json()["job"])
