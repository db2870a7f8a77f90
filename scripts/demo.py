"""Queues sales while the shop's server is down, kills the daemon, starts both, and checks what arrives."""

import json
import shlex
import sys
import tempfile
from pathlib import Path

from harness import Daemon, Origin

SALES = [{"sale": number, "total": total} for number, total in enumerate([450, 1299, 80, 2310, 675], start=1)]


def narrate(text: str) -> None:
    print(f"\n# {text}", flush=True)


def netqueue(daemon: Daemon, *arguments: str) -> str:
    print(f"$ netqueue {shlex.join(arguments)}")
    done = daemon.run(*arguments)
    print(done.stderr + done.stdout, end="", flush=True)
    return done.stdout.strip()


def play(daemon: Daemon, shop: Origin) -> bool:
    narrate(f"The shop's server, {shop.url}, is down. The till rings up sales anyway.")
    daemon.start()
    ids = [netqueue(daemon, "send", "--lane", "till", "--json", json.dumps(s), f"{shop.url}/sales") for s in SALES]
    daemon.wait_for_destination(shop.url, "offline")
    netqueue(daemon, "status")

    narrate("The daemon is killed with SIGKILL, and started again. The sales are still there.")
    daemon.kill()
    daemon.start()
    netqueue(daemon, "list")

    narrate("The server comes back. Nobody has to do anything.")
    shop.start()
    netqueue(daemon, "wait", ids[-1], "--timeout", "30s")
    netqueue(daemon, "status")

    narrate("What the server received:")
    for request in shop.requests:
        print(f"{request.method} {request.target}  {request.body.decode()}  Idempotency-Key: {request.key}")
    return [request.json() for request in shop.requests] == SALES


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="netqueue-") as folder:
        daemon = Daemon(Path(folder)).configure(delivery={"probe_max": "1s"})
        shop = Origin()
        try:
            is_right = play(daemon, shop)
        finally:
            daemon.close()
            shop.stop()
    if not is_right:
        sys.exit("That is not what the till sent.")
    narrate(f"All {len(SALES)} sales arrived, once each and in order.")


if __name__ == "__main__":
    main()
