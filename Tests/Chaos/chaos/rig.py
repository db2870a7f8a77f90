"""One daemon, its clients and its server, with everything that they see on record."""

import gzip
import os
import random
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from chaos.checker import Arrival, History, digest_of
from chaos.load import MARK, Load
from harness import Daemon, Origin, Reply, Request, eventually
from harness.client import call
from harness.searching import readable


class BrokenPromise(AssertionError):
    def __init__(self, violations: list[str]) -> None:
        super().__init__(f"{len(violations)} violations, such as {violations[:5]}")
        self.violations = violations


class Rig:
    def __init__(self, folder: Path, backend: str, seed: int, encrypt: bool = False) -> None:
        self.folder = folder
        self.dice = random.Random(seed)
        self.history = History()
        self.origin = Origin().start()
        self.origin.answer(self._answer)
        self.daemon = Daemon(folder / "daemon", backend)
        self.encrypts = encrypt
        self.configure()
        self.load = Load(self.daemon.socket, self.origin.url, self.history, seed)
        self.allows_reports_of_loss = False
        self._false_reports: set[str] = set()

    def configure(self, encrypt: bool | None = None, keep_delivered: str = "1s") -> None:
        """Retention is short by default, so that pruning is under way when the blow falls."""
        self.encrypts = self.encrypts if encrypt is None else encrypt
        self.daemon.configure(
            storage={"keep_delivered": keep_delivered, "encrypt": self.encrypts},
            delivery={"backoff_min": "1ms", "max_attempts": 1000},
        )

    def use_batches(self) -> None:
        """Have the daemon batch and compress the load. Call it before the daemon starts."""
        self.load.sends_lines = True
        route = 'path = "/"\nbatch = { format = "lines", max_size = "8MiB" }\ncompress = "gzip"\n'
        with self.daemon.config.open("a") as config:
            config.write(f'\n[upstream.origin]\nurl = "{self.origin.url}"\n[[upstream.origin.route]]\n{route}')

    def close(self) -> None:
        self.origin.stop()
        self.daemon.close()

    @contextmanager
    def daemon_running(self) -> Iterator[None]:
        """The daemon is killed at the end, and must not have ended before."""
        try:
            self.daemon.start()
            self._note_reports_of_loss()
            yield
        finally:
            self.daemon.close()
        self.note_restart()

    def note_restart(self) -> None:
        try:
            call(self.origin.port, "GET", "/restart")
        except ConnectionRefusedError:
            self.history.restarts.append(self.origin.connection_count + 1)

    def run_until(self, count: int, *statuses: int) -> None:
        """Let the load run until `count` more offers have had one of these replies."""
        goal = self.history.replies(*statuses) + count
        eventually(lambda: self.history.replies(*statuses) >= goal, f"{count} replies of {statuses}", timeout=90)

    def run_briefly(self) -> None:
        self.run_until(1, 202)
        time.sleep(self.dice.uniform(0, 0.08))

    def build_backlog(self) -> None:
        """Queue some hundreds of jobs, and leave the server down."""
        self.origin.stop()
        with self.load.running():
            self.run_until(200, 202)

    def freeze(self) -> None:
        os.kill(self.daemon.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.daemon.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def problems(self) -> list[str]:
        return [problem["kind"] for problem in self.daemon.status()["problems"]]

    def refusal_to_start(self, *wrapper: str) -> str:
        """What the daemon says as it declines to run."""
        command = [*wrapper, *self.daemon.command]
        done = subprocess.run(command, env=self.daemon.env, capture_output=True, text=True, timeout=30, check=False)
        assert done.returncode in (1, 2), f"it ended with status {done.returncode}: {done.stderr[:2000]}"
        return done.stderr

    def drain(self) -> None:
        def is_drained() -> bool:
            counts = self.daemon.status()["jobs"]
            return bool(counts["waiting"] == counts["running"] == 0)

        eventually(is_drained, lambda: f"the backlog's end: {self.daemon.status()}", timeout=600)

    def check(self) -> None:
        """Let the queue drain, and raise BrokenPromise unless all is as the clients were told."""
        if self.encrypts and (found := readable(self.daemon.state, [MARK.encode()], self.daemon.pid)):
            raise BrokenPromise([f"readable in {name}" for name in found[MARK.encode()]])
        self.drain()
        self._note_reports_of_loss()
        failures: dict[str, str] = {}
        cursor = ""
        while cursor is not None:
            page = self.daemon.get("/v1/jobs?state=failed" + (cursor and f"&cursor={cursor}"))
            failures |= {job["key"]: job["reason"] for job in page["jobs"]}
            cursor = page["next"]
        if violations := self.history.violations(failures) + sorted(self._false_reports):
            raise BrokenPromise(violations)

    def _note_reports_of_loss(self) -> None:
        problems = [] if self.allows_reports_of_loss else self.daemon.status()["problems"]
        self._false_reports |= {f"reported loss: {each['cause']}" for each in problems if each["kind"] == "loss"}

    def _answer(self, request: Request) -> Reply:
        self.origin.requests.clear()
        if request.path == "/restart":
            self.history.restarts.append(request.connection)
            return Reply()
        roll = self.dice.random()
        status = 503 if roll < 0.02 else 200
        self.history.bodies.add((request.key or "", digest_of(request.body)))
        self.history.arrivals += self._arrivals(request, status)
        return Reply(status, MARK * (10_000 if roll > 0.99 else 2))

    def _arrivals(self, request: Request, status: int) -> list[Arrival]:
        if not self.load.sends_lines or request.key in self.history.offers:
            return [Arrival(request.key or "", digest_of(request.body), status, request.connection)]
        body = gzip.decompress(request.body) if request.header("Content-Encoding") else request.body
        return [
            Arrival(line.partition(b" ")[0].decode(), digest_of(line), status, request.connection, request.key)
            for line in body.split(b"\n")
        ]
