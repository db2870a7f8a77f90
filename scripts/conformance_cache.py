#!/usr/bin/env python3
"""Run the public HTTP cache cases against a real gateway, in shared and in private mode.

FOLDER holds cache-cases.json and its runner, run_cache_cases.py. The exit status is 1 if a
required or optimal case fails that docs/cache.md does not list, or if a listed one passes.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(PROJECT / "Tests/EndToEnd"))

from harness import Daemon, free_port  # noqa: E402

MODES = ("shared", "private")


def documented_failures(mode: str) -> set[str]:
    """The cases in the manual's table whose rows read: | `case` | mode | reason |."""
    rows = re.findall(r"^\| `([\w=-]+)` \| (shared|private|both) \|", (PROJECT / "docs/cache.md").read_text(), re.M)
    return {case for case, where in rows if where in (mode, "both")}


def surprises(folder: Path, mode: str) -> list[str]:
    """Run every case in one mode, print the score, and return what differs from the manual."""
    origin, gateway = free_port(), free_port()
    with tempfile.TemporaryDirectory(prefix="netqueue-") as scratch:
        daemon = Daemon(Path(scratch))
        daemon.configure(
            f'[upstream.cases]\nurl = "http://127.0.0.1:{origin}"\nlisten = "127.0.0.1:{gateway}"\ncache = "{mode}"\n'
        )
        report = Path(scratch) / "results.json"
        command = [sys.executable, str(folder / "run_cache_cases.py"), "--cases", str(folder / "cache-cases.json")]
        command += ["--strict", "--origin-port", str(origin), "--proxy", f"http://127.0.0.1:{gateway}"]
        command += ["--json", str(report), *(["--private"] if mode == "private" else [])]
        try:
            daemon.start()
            done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        finally:
            daemon.close()
        if not report.exists():
            return [f"{mode}: the runner failed: {done.stderr}"]
        results = json.loads(report.read_text())

    print(f"{mode}: {done.stdout.splitlines()[-1]}")
    documented = documented_failures(mode)
    return [
        f"{mode}: {case} passes; take it out of docs/cache.md"
        if result["passed"]
        else f"{mode}: {result['kind']} case {case} fails: {result['reason'] or result['failed_dependencies']}"
        for case, result in results.items()
        if result["kind"] != "check" and result["passed"] == (case in documented)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    with ThreadPoolExecutor() as pool:
        found = [line for lines in pool.map(lambda mode: surprises(folder, mode), MODES) for line in lines]
    for line in found:
        print(line, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
