"""Measures netqueue beside other servers, on this machine, in one run."""

import argparse
import os
import platform
from pathlib import Path

from bench import accepts
from bench.comparison import report

TOPICS = [accepts.comparisons]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="run the comparisons whose titles contain this")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count")
    # Not /tmp, which is often in memory, where a sync costs nothing.
    parser.add_argument("--folder", type=Path, default=Path("/var/tmp"), help="a folder on the disk to measure")
    options = parser.parse_args()

    chosen = [row for topic in TOPICS for row in topic(options.scale) if options.only.lower() in row.title.lower()]
    if not chosen:
        parser.error(f"no comparison's title contains {options.only!r}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    print(f"{platform.machine()}, {len(os.sched_getaffinity(0))} cores, {options.folder}; medians of {options.rounds}")
    for comparison in chosen:
        print(f"\n{comparison.title}", flush=True)
        print(report(comparison.measure(options.rounds, options.folder.absolute())), flush=True)


if __name__ == "__main__":
    main()
