"""Measures netqueue beside other servers, on this machine, in one run."""

import argparse
import os
import platform
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from bench import (
    accepts,
    backlog,
    cache,
    client,
    collection,
    command,
    drain,
    encryption,
    file_backend,
    growth,
    idle,
    lane,
    link,
    postgres,
    written,
)
from bench.comparison import Row

TOPICS: dict[str, Callable[[float], Sequence[Row]]] = {
    "accepts": accepts.comparisons,
    "drain": drain.comparisons,
    "lane": lane.comparisons,
    "link": link.comparisons,
    "bytes": written.comparisons,
    "cache": cache.comparisons,
    "collection": collection.comparisons,
    "growth": growth.comparisons,
    "client": client.comparisons,
    "command": command.comparisons,
    "encryption": encryption.comparisons,
    "file": file_backend.comparisons,
    "postgres": postgres.comparisons,
    "idle": idle.comparisons,
    "backlog": backlog.comparisons,
    "memory": backlog.memory,
}
# `memory` takes tens of GB of disk.
USUAL_TOPICS = [topic for topic in TOPICS if topic != "memory"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)}; by default, all but memory"
    )
    parser.add_argument("--only", default="", help="run the rows whose titles contain this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count")
    # Not /tmp, which is often in memory, where a sync costs nothing.
    parser.add_argument("--folder", type=Path, default=Path("/var/tmp"), help="a folder on the disk to measure")
    options = parser.parse_args()

    if unknown := [topic for topic in options.topics if topic not in TOPICS]:
        parser.error(f"{unknown[0]!r} is not one of {', '.join(TOPICS)}")
    if options.rounds < 1 or not options.scale > 0:
        parser.error("--rounds and --scale must be more than 0")
    rows = [row for topic in options.topics or USUAL_TOPICS for row in TOPICS[topic](options.scale)]
    chosen = [row for row in rows if options.only.lower() in row.title.lower()]
    if not chosen:
        parser.error(f"no row's title contains {options.only!r}")

    # Unwinding is what stops the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    cores = len(os.sched_getaffinity(0))
    print(f"{platform.machine()}, {cores} cores, {options.folder}; medians of up to {options.rounds} rounds")
    if options.scale < 1:
        print(f"At scale {options.scale:g} the verdicts mean little: the targets are for the full counts.")
    broken = [row.title for row in chosen if not show(row, options.rounds, options.folder.absolute())]
    if broken:
        sys.exit(f"\nNot measured: {'; '.join(broken)}")


def show(row: Row, rounds: int, folder: Path) -> bool:
    """Measure and print one row. Returns whether its work was done."""
    print(f"\n{row.title}", flush=True)
    start = time.monotonic()
    try:
        lines = row.run(rounds, folder)
    except (AssertionError, OSError, RuntimeError, subprocess.SubprocessError) as error:
        print(f"  FAILED: {error}", flush=True)
        return False
    print(f"{lines}\n  (took {time.monotonic() - start:.0f} s)", flush=True)
    return True


if __name__ == "__main__":
    main()
