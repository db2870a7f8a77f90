"""Records this release's stored formats, which Tests/EndToEnd/test_fixtures.py has every later release open."""

import argparse
import base64
import json
import subprocess
import tarfile
import tempfile
from pathlib import Path

from harness import Daemon, Origin, Reply, Request, binary, eventually, midway
from harness.samples import LARGE, SHOP, WEBHOOK_KEY, reach_shop_through


def answer(request: Request) -> Reply:
    cacheable = {"Cache-Control": "max-age=60", "ETag": '"v1"', "Vary": "Accept-Language"}
    return {
        "/orders": Reply(201, '{"id": 1337}', {"Content-Type": "application/json"}),
        "/report": Reply(200, LARGE),
        "/rejected": Reply(400, "no such product"),
        "/login": Reply(200, headers={"Set-Cookie": "session=from-the-server"}),
        "/token": Reply(200, '{"access_token": "granted", "token_type": "Bearer", "refresh_token": "rotated"}'),
        "/products": Reply(200, f"products in {request.header('Accept-Language')}", cacheable),
        "/catalogue": Reply(200, LARGE * 8, cacheable),
    }.get(request.path.removeprefix(SHOP), Reply())


def add_credentials(daemon: Daemon) -> None:
    secrets = {
        "bearer": "test-token",
        "basic": "till:test-password",
        "header X-Api-Key": "test-key",
        "cookies": "shop.test\tFALSE\t/\tFALSE\t0\ttheme\tdark\n",
        "oauth2": json.dumps({"token_url": f"{SHOP}/token", "client_id": "till", "refresh_token": "first"}),
        "webhook-secret": "whsec_" + base64.b64encode(WEBHOOK_KEY).decode(),
    }
    for kind, secret in secrets.items():
        daemon.run("credential", "set", kind.split()[0], "--origin", SHOP, *f"--{kind}".split(), stdin=secret)
    daemon.wait(daemon.send(f"{SHOP}/login", key="login", credential="cookies"))
    daemon.wait(daemon.send(f"{SHOP}/hello", key="hello", credential="oauth2"))


def add_history(daemon: Daemon) -> str:
    """Returns the id of a delivered order."""
    for language in ("en", "fr"):
        daemon.run("fetch", "-H", f"Accept-Language: {language}", f"{SHOP}/products")
    assert daemon.call("GET", f"/v1/fetch/{SHOP}/catalogue").status == 200
    eventually(lambda: "/catalogue" in daemon.run("cache", "list").stdout)
    daemon.wait(daemon.send(f"{SHOP}/report", key="report"))
    daemon.wait(daemon.send(f"{SHOP}/rejected", "kept", key="rejected"))
    return str(daemon.wait(daemon.send(f"{SHOP}/orders", "order", key="order"))["id"])


def add_backlog(daemon: Daemon, order: str) -> None:
    daemon.run("pause")
    daemon.send("shop:/sales?n=%2F1", b"\x00\xff", "PUT", [("X-A", "1"), ("X-A", "\xe9")], key="first", lane="till")
    daemon.send("shop:/sales", LARGE, key="spooled", lane="till", strict=True)
    daemon.send("shop:/orders/{{after/id}}", key="follower", after=order)
    daemon.send("shop:/level", "old", key="replaced", replace="level")
    daemon.send("shop:/level", "new", key="replacement", replace="level", at_most_once=True)
    daemon.send("shop:/tenant", key="options", group="g", priority=5, max_attempts=3, retry_on=404, expire="30000d")
    daemon.send("shop:/later", key="later", at="2100-01-01T00:00:00Z")
    daemon.run("hold", daemon.send("shop:/held", key="held"))
    for name in ("bearer", "basic", "header", "cookies", "oauth2", "webhook-secret"):
        daemon.send("shop:/as", key=name, credential=name)


def record(backend: str, folder: Path, scratch: Path) -> None:
    origin = Origin().start()
    origin.answer(answer)
    daemon = reach_shop_through(origin, Daemon(scratch, backend))
    try:
        add_credentials(daemon.start())
        order = add_history(daemon)
        # A clean stop and then a crash leave jobs both in the store and in its log.
        daemon.stop()
        add_backlog(daemon.start(), order)
        (folder / f"{backend}.json").write_text("[\n" + ",\n".join(map(json.dumps, daemon.jobs())) + "\n]\n")
        (scratch / "export.jsonl").write_text(daemon.run("export").stdout)
    finally:
        daemon.close()
        origin.stop()
    archive(folder / f"{backend}.tar.xz", daemon.state, scratch / "export.jsonl")


def record_midway(backend: str, folder: Path, scratch: Path) -> None:
    """The SQLite store is an encrypted one, so that the sealed formats are recorded too."""
    shop = midway.Shop(Origin().start(), is_well=False)
    daemon = shop.serve(Daemon(scratch, backend), encrypt=backend == "sqlite")
    try:
        (scratch / "server.json").write_text(json.dumps(midway.begin(daemon.start(), shop)))
    finally:
        daemon.close()
        shop.origin.stop()
    archive(folder / f"midway-{backend}.tar.xz", daemon.state, scratch / "server.json")


def archive(file: Path, *paths: Path) -> None:
    def without_reserve(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        member.uname = member.gname = ""
        return None if member.name.endswith(("/reserve", "lock")) else member

    with tarfile.open(file, "w:xz") as tar:
        for path in paths:
            tar.add(path, path.name, filter=without_reserve)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="record a version again that is not yet released")
    parser.add_argument("--name", help="the folder's name, for a format that no release has yet")
    options = parser.parse_args()
    version = subprocess.run([binary("netqueued"), "--version"], capture_output=True, text=True, check=True).stdout
    folder = Path(__file__).with_name(options.name or version.split()[-1])
    if folder.exists() and not options.replace:
        parser.error(f"{folder} exists; raise the version, or give --replace if it was never released")
    folder.mkdir(exist_ok=True)
    for backend in ("sqlite", "file"):
        for recorder in (record, record_midway):
            with tempfile.TemporaryDirectory(prefix="netqueue-") as scratch:
                recorder(backend, folder, Path(scratch))
    print(f"recorded {folder}")


if __name__ == "__main__":
    main()
