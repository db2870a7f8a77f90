"""A real netqueued with a folder of its own."""

import json
import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.client import Response, binary, call, clean_environment, run_netqueue
from harness.messages import HeaderLines, pairs
from harness.waiting import eventually

QUICK_RETRIES = {"backoff_min": "20ms", "backoff_max": "100ms", "probe_max": "100ms"}
"""The `[delivery]` settings that a test's daemon has unless the test says otherwise."""

Table = Mapping[str, object]


class Daemon:
    """It does not run until `start` is called, and keeps its state and log from one start to the next."""

    def __init__(self, folder: Path, backend: str = "sqlite") -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.backend = backend
        self.state = folder / "state"
        self.socket = folder / "netqueue.sock"
        self.config = folder / "netqueue.toml"
        self.env = clean_environment() | {"HOME": str(folder), "NETQUEUE_SOCKET": str(self.socket)}
        if libraries := os.environ.get("NETQUEUE_LIBRARIES"):
            self.env["LD_LIBRARY_PATH"] = libraries
        self.process: subprocess.Popen[bytes] | None = None
        self.configure()

    def configure(self, text: str = "", *, delivery: Table | None = None, storage: Table | None = None) -> "Daemon":
        """Write the configuration: `text`, and the tables `[storage]` and `[delivery]` unless it has its own."""
        tables = {
            "[storage]": {"backend": self.backend, **(storage or {})},
            "[delivery]": {**QUICK_RETRIES, **(delivery or {})},
        }
        for title, table in tables.items():
            if title not in text:
                text += f"\n{title}\n" + "".join(f"{k} = {json.dumps(v, default=str)}\n" for k, v in table.items())
        self.config.write_text(text)
        return self

    @property
    def command(self) -> list[str]:
        flags = ["--config", self.config, "--state-dir", self.state, "--socket", self.socket]
        return [str(word) for word in [binary("netqueued"), *flags]]

    @property
    def log(self) -> str:
        path = self.folder / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    @property
    def pid(self) -> int:
        assert self.process, "the daemon is not running"
        return self.process.pid

    def start(self, env: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()) -> "Daemon":
        """Start it, under a `wrapper` such as strace if one is given, and wait until it answers."""
        assert not self.process, "the daemon is already running"
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*wrapper, *self.command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**self.env, **(env or {})},
                process_group=0,
            )
        eventually(self._is_ready, lambda: f"the daemon's start; its log:\n{self.log}")
        return self

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Signal it and any wrapper, and return its exit status."""
        assert self.process, "the daemon is not running"
        if self.process.poll() is None:
            os.killpg(self.pid, how)
        status = self.process.wait(timeout=30)
        self.process = None
        return status

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def close(self) -> None:
        """Kill it if it is still running, and fail if it had ended by itself."""
        if self.process:
            status = self.process.poll()
            self.kill()
            assert status in (None, 0), f"the daemon ended by itself with status {status}; its log:\n{self.log}"

    def reload(self) -> str:
        """Send SIGHUP, and return what the daemon logs about it."""
        start = len(self.log)
        os.kill(self.pid, signal.SIGHUP)
        outcome = re.compile("reload|the old settings stay", re.IGNORECASE)
        eventually(lambda: outcome.search(self.log, start), lambda: f"a reload; the log:\n{self.log}")
        return self.log[start:]

    def run(self, *arguments: object, stdin: bytes | str = b"", check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run `netqueue` against this daemon. With `check`, it must exit 0."""
        done = run_netqueue(*arguments, env=self.env, stdin=stdin, cwd=self.folder)
        assert not check or done.returncode == 0, f"{done.args[1:]} exited {done.returncode}: {done.stderr}"
        return done

    def call(self, method: str, target: str, body: bytes | str = b"", headers: HeaderLines = ()) -> Response:
        return call(self.socket, method, target, body, headers)

    def get(self, target: str) -> Any:
        """The JSON of a GET that must succeed."""
        response = self.call("GET", target)
        assert response.status == 200, response
        return response.json()

    def submit(
        self, target: str, body: bytes | str = b"", method: str = "POST", headers: HeaderLines = (), **options: object
    ) -> Response:
        """Offer a job. Options go by their long names: `key="k"`, `lane="till"`, `at_most_once=True`."""
        lines = pairs(headers)
        for name, value in options.items():
            header = "Idempotency-Key" if name == "key" else "Netqueue-" + name.title().replace("_", "-")
            lines.append((header, str(value).lower() if isinstance(value, bool) else str(value)))
        return self.call(method, f"/v1/send/{target}", body, lines)

    def send(
        self, target: str, body: bytes | str = b"", method: str = "POST", headers: HeaderLines = (), **options: object
    ) -> str:
        """Queue a new job, as `submit` does, and return its id."""
        response = self.submit(target, body, method, headers, **options)
        assert response.status == 202, response
        return str(response.json()["id"])

    def job(self, job_id: str) -> Any:
        return self.get(f"/v1/jobs/{job_id}")

    def jobs(self, query: str = "") -> Any:
        """The first page of jobs for a query such as "state=failed"."""
        return self.get(f"/v1/jobs?{query}")["jobs"]

    def status(self) -> Any:
        return self.get("/v1/status")

    def wait(self, job_id: str) -> Any:
        """The job, once it has ended."""
        job = self.get(f"/v1/jobs/{job_id}?wait=30s")
        assert job["state"] in ("delivered", "failed", "cancelled"), f"{job} did not end; status: {self.status()}"
        return job

    def wait_for_counts(self, **counts: int) -> None:
        """Wait until status has these numbers of jobs, as in `delivered=3, waiting=0`."""
        eventually(lambda: counts.items() <= self.status()["jobs"].items(), lambda: f"{counts} in {self.status()}")

    def wait_for_destination(self, origin: str, state: str) -> None:
        def has_state() -> bool:
            return any((row["origin"], row["state"]) == (origin, state) for row in self.status()["destinations"])

        eventually(has_state, lambda: f"{origin} being {state} in {self.status()}")

    def _is_ready(self) -> bool:
        assert self.process
        if (status := self.process.poll()) is not None:
            self.process = None
            raise AssertionError(f"the daemon exited with status {status}; its log:\n{self.log}")
        try:
            self.call("GET", "/v1/status")
        except OSError:
            return False
        return True
