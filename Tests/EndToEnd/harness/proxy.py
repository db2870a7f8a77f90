"""A real HTTP proxy: tinyproxy."""

import subprocess
from pathlib import Path

from harness.client import is_listening
from harness.ports import free_port
from harness.waiting import eventually


class Proxy:
    """Answers 407 without a login. `url` holds the login, and `anonymous_url` does not. `more` is configuration."""

    PASSWORD = "hunter2"

    def __init__(self, folder: Path, more: str = "") -> None:
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://till:{self.PASSWORD}@{self.address}"
        self.anonymous_url = f"http://{self.address}"
        config = folder / f"proxy{self.port}.conf"
        config.write_text(f"Listen 127.0.0.1\nPort {self.port}\nTimeout 60\nBasicAuth till {self.PASSWORD}\n{more}\n")
        self._process = subprocess.Popen(["tinyproxy", "-d", "-c", config], stdout=subprocess.DEVNULL)
        eventually(lambda: is_listening(self.port), "the proxy's start")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
