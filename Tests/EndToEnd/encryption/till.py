"""A store that holds a secret in every part, for the tests to search for."""

import secrets
import subprocess
from pathlib import Path
from typing import Any

import pytest

from harness import Daemon, Origin, Reply, Request
from harness.postgres import Database
from harness.searching import readable

PARTS = [
    "path",
    "query",
    "header",
    "cookie",
    "body",
    "spooled",
    "response",
    "location",
    "key",
    "lane",
    "tag",
    "label",
    "group",
    "info",
    "page",
    "url",
]
SECRETS = [f"secret{part}x".encode() for part in PARTS]
# Each is there twice, since the end of one of the log's sectors can cut a word in two.
SECRET = {part: f"secret{part}x" * 2 for part in PARTS}
SPOOLED = SECRET["spooled"].encode() * 10_000
RESPONSE = SECRET["response"].encode() * 5_000
PAGE = SECRET["page"].encode() * 15_000
on_disk = pytest.mark.parametrize("backend", ["sqlite", "file"])
on_every_store = pytest.mark.parametrize("backend", ["sqlite", "file", "postgres"])


class Till:
    """A daemon whose key lies outside its state folder, and a backlog with a secret in every part."""

    def __init__(self, daemon: Daemon, origin: Origin, database: Database | None) -> None:
        self.daemon, self.origin, self.database = daemon, origin, database
        self.key = self.new_key()
        self.jobs: dict[str, str] = {}
        origin.answer(self.answer)

    def answer(self, request: Request) -> Reply:
        if request.method == "GET":
            return Reply(200, PAGE, {"Cache-Control": "max-age=3600"})
        body = RESPONSE if request.path == "/large" else SECRET["response"]
        return Reply(200, body, {"X-Location": SECRET["location"]})

    def new_key(self) -> Path:
        path = self.daemon.folder / f"{secrets.token_hex(4)}.key"
        path.write_text(secrets.token_hex(32))
        return path

    def configure(self, encrypt: bool, key: Path | None = None) -> Daemon:
        shared = {"url": self.database.url} if self.database else {}
        return self.daemon.configure(storage={"encrypt": encrypt, "key_file": key or self.key, **shared})

    def start(self, encrypt: bool, key: Path | None = None) -> Daemon:
        return self.configure(encrypt, key).start()

    def refusal(self, encrypt: bool, key: Path | None = None) -> str:
        daemon = self.configure(encrypt, key)
        done = subprocess.run(daemon.command, env=daemon.env, capture_output=True, text=True, timeout=60, check=False)
        assert done.returncode == 1, done.stderr
        return done.stderr

    def send_sale(self, **more: Any) -> Any:
        return self.daemon.submit(
            f"{self.origin.url}/{SECRET['path']}?q={SECRET['query']}",
            SECRET["body"],
            headers={"X-Note": SECRET["header"], "Cookie": SECRET["cookie"]},
            key=SECRET["key"],
            lane=SECRET["lane"],
            label=SECRET["label"],
            group=SECRET["group"],
            user_info=SECRET["info"],
            **more,
        ).json()["id"]

    def fill(self) -> None:
        daemon, url = self.daemon, self.origin.url
        daemon.run("credential", "set", "shop", "--origin", url, "--bearer", stdin="t0ken")
        assert daemon.call("GET", f"/v1/fetch/{url}/{SECRET['url']}").body == PAGE
        for name in ("small", "large", "removed"):
            self.jobs[name] = daemon.wait(daemon.send(f"{url}/{name}", SECRET["body"] * 1_000))["id"]
        daemon.run("remove", self.jobs["removed"])
        daemon.run("pause", url, "--group", SECRET["group"])
        self.jobs["sale"] = self.send_sale()
        self.jobs["spooled"] = daemon.send(f"{url}/spooled", SPOOLED, lane=SECRET["lane"], credential="shop")
        self.jobs["tagged"] = daemon.send(f"{url}/old", replace=SECRET["tag"], delay="1h")

    def found(self) -> dict[bytes, list[str]]:
        """The secrets that can be read in the state folder, or in the database's rows."""
        found = readable(self.daemon.state, SECRETS)
        if self.database:
            tables = self.database.query("SELECT tablename FROM pg_tables WHERE schemaname = 'netqueue'").split()
            rows = self.database.query(" UNION ALL ".join(f"SELECT t::text FROM netqueue.{name} t" for name in tables))
            found |= {secret: ["rows"] for secret in SECRETS if secret.hex() in rows or secret.decode() in rows}
        return found

    def assert_nothing_is_lost(self) -> None:
        daemon, origin, url = self.daemon, self.origin, self.origin.url
        origin.requests.clear()
        assert daemon.call("GET", f"/v1/fetch/{url}/{SECRET['url']}").body == PAGE
        assert daemon.call("GET", f"/v1/jobs/{self.jobs['large']}/response").body == RESPONSE
        assert daemon.call("GET", f"/v1/jobs/{self.jobs['small']}/response").text == SECRET["response"]
        # The key, the tag and the lane are each found through an index.
        assert self.send_sale() == self.jobs["sale"]
        daemon.send(f"{url}/new", replace=SECRET["tag"], delay="1h")
        assert daemon.job(self.jobs["tagged"])["reason"] == "replaced"
        last = daemon.send(f"{url}/last", lane=SECRET["lane"])
        assert "paused" in {problem["kind"] for problem in daemon.status()["problems"]}
        assert origin.requests == []

        daemon.run("resume")
        assert daemon.wait(last)["state"] == "delivered"
        sale, spooled, _ = origin.requests
        assert sale.target == f"/{SECRET['path']}?q={SECRET['query']}"
        assert (sale.body.decode(), sale.header("X-Note"), sale.key) == (
            SECRET["body"],
            SECRET["header"],
            SECRET["key"],
        )
        assert (spooled.body, spooled.header("Authorization")) == (SPOOLED, "Bearer t0ken")
        assert {check["name"] for check in daemon.get("/v1/doctor")["checks"] if not check["ok"]} <= {"disk"}


def contents(folder: Path) -> dict[Path, bytes]:
    """Every file but the locks, which hold the id of the last process, and SQLite's shared memory."""
    files = [path for path in folder.rglob("*") if path.is_file() and not path.name.endswith(("lock", "-shm", "-wal"))]
    return {path: path.read_bytes() for path in files}
