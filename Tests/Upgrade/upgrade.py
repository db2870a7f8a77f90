"""Upgrades a running service that has a backlog, from one package to another. `make test-upgrade` runs it as root."""

import json
import subprocess
import sys
import threading
from pathlib import Path

from harness import Origin, eventually

SETTINGS = Path("/etc/netqueue/netqueue.toml")
BACKLOG = 2000
LARGE_BODY = "x" * 1_000_000


def run(*command: str, stdin: str = "") -> str:
    return subprocess.run(command, input=stdin, text=True, stdout=subprocess.PIPE, check=True).stdout


def install(package: str) -> None:
    """Installs as an unattended upgrade does, and checks that the package's own daemon then answers."""
    run("dpkg", "--force-confold", "--install", package)
    version = run("dpkg-deb", "--field", package, "Version").strip()
    running = json.loads(run("netqueue", "status", "--json"))["version"]
    assert running == version, f"{running} is running after the installation of {version}"
    print(f"netqueued {running} is running")


def sell(number: int) -> None:
    run("netqueue", "send", "--lane", "till", "--data-binary", "@-", f"shop:/sales/{number}", stdin=body_of(number))


def body_of(number: int) -> str:
    return LARGE_BODY if number == BACKLOG else f"sale {number}"


def sell_until(stop: threading.Event, sold: list[int]) -> None:
    """A till that goes on selling. It records only the sales that were acknowledged, and stops at the first error."""
    while not stop.is_set():
        sell(len(sold))
        sold.append(len(sold))


def main(old: str, new: str) -> None:
    shop = Origin()
    install(old)
    SETTINGS.write_text(f'[upstream.shop]\nurl = "{shop.url}"\ncredential = "till"\nprobe_max = "1h"\n')
    run("systemctl", "restart", "netqueued")
    run("netqueue", "credential", "set", "till", "--origin", shop.url, "--bearer", stdin="a-token")
    sold = list(range(BACKLOG))
    lines = [json.dumps({"url": f"shop:/sales/{n}", "lane": "till", "body": body_of(n)}) for n in sold]
    run("netqueue", "import", "-", stdin="\n".join(lines))

    stop = threading.Event()
    till = threading.Thread(target=sell_until, args=(stop, sold), daemon=True)
    till.start()
    eventually(lambda: len(sold) > BACKLOG + 5)
    before = len(sold)
    install(new)
    during = len(sold) - before
    eventually(lambda: len(sold) > before + during + 5 or not till.is_alive())
    assert till.is_alive(), "a sale was refused during the upgrade"
    stop.set()
    till.join()
    print(f"{len(sold)} sales wait; {during} were accepted during the upgrade")

    # The stop itself must deliver them, through the sandbox and within the unit's time.
    SETTINGS.write_text(SETTINGS.read_text() + '[delivery]\ndrain_on_stop = "2m"\n')
    run("systemctl", "reload", "netqueued")
    eventually(lambda: "reloaded" in run("journalctl", "--unit", "netqueued"))
    shop.start()
    run("systemctl", "stop", "netqueued.socket", "netqueued")
    assert run("systemctl", "show", "--value", "--property", "Result", "netqueued").strip() == "success"
    arrived = [(request.target, request.body.decode(), request.header("Authorization")) for request in shop.requests]
    assert arrived == [(f"/sales/{n}", body_of(n), "Bearer a-token") for n in sold], f"{len(arrived)} arrived"
    print(f"All {len(sold)} arrived while the service stopped: once each, in order, and with the stored credential")


if __name__ == "__main__":
    main(*sys.argv[1:])
