"""A throwaway PostgreSQL server, and daemons that share a queue on it."""

import secrets
import subprocess
from pathlib import Path

from harness.client import PROJECT
from harness.daemon import Daemon, Table


class Postgres:
    """A server on a loopback port, with its files under `parent`, which its unprivileged user must be able to reach."""

    def __init__(self, parent: Path = Path("/tmp"), syncs: bool = True) -> None:
        command: list[Path | str] = [PROJECT / "scripts/throwaway-postgres.sh", parent, f"fsync={syncs}"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.url = self._answer()
        self.password = self.url.split(":")[2].split("@")[0]

    def new_database(self) -> "Database":
        name = "test_" + secrets.token_hex(6)
        Database(f"{self.url}/postgres").query(f"CREATE DATABASE {name}")
        return Database(f"{self.url}/{name}")

    def crash(self) -> None:
        """Stop it at once, without a checkpoint."""
        self._tell("crash")

    def start(self) -> None:
        self._tell("start")

    def close(self) -> None:
        self._process.communicate()

    def _tell(self, command: str) -> None:
        print(command, file=self._process.stdin, flush=True)
        self._answer()

    def _answer(self) -> str:
        assert self._process.stdout
        line = self._process.stdout.readline().strip()
        assert line, "the PostgreSQL server's script has failed"
        return line


class Database:
    def __init__(self, url: str) -> None:
        self.url = url
        self.key = secrets.token_hex(32)

    def query(self, sql: str) -> str:
        command = ["psql", "--no-psqlrc", "--no-align", "--tuples-only", "--command", sql, self.url]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()

    def join(self, daemon: Daemon, text: str = "", delivery: Table | None = None, **storage: object) -> Daemon:
        """Configure a daemon to use this database."""
        key_file = daemon.folder / "netqueue.key"
        key_file.write_text(self.key)
        table = {"backend": "postgres", "url": self.url, "key_file": key_file, **storage}
        return daemon.configure(text, delivery=delivery, storage=table)
