"""A real Kinto server, with its data in memory."""

import subprocess
import sys
from pathlib import Path

from harness.client import clean_environment, is_listening
from harness.ports import free_port
from harness.waiting import eventually

_SETTINGS = """
[server:main]
use = egg:waitress#main
host = 127.0.0.1
port = {port}

[app:main]
use = egg:kinto
kinto.storage_backend = kinto.core.storage.memory
kinto.cache_backend = kinto.core.cache.memory
kinto.permission_backend = kinto.core.permission.memory
kinto.userid_hmac_secret = only-for-tests
kinto.bucket_create_principals = system.Authenticated
{more}
"""


class Kinto:
    """Listens on a loopback port until it is closed.

    Any name and password are an account, unless the settings in `more` say otherwise. A plugin that they name may be a
    module of these tests.
    """

    def __init__(self, folder: Path, more: str = "multiauth.policies = basicauth") -> None:
        self.port = free_port()
        settings = folder / "kinto.ini"
        settings.write_text(_SETTINGS.format(port=self.port, more=more))
        log = folder / "kinto.log"
        with log.open("wb") as output:
            command = [str(Path(sys.executable).with_name("kinto")), "start", "--ini", str(settings)]
            environment = clean_environment() | {"PYTHONPATH": str(Path(__file__).parents[1])}
            self._process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            eventually(lambda: is_listening(self.port), lambda: f"Kinto to start: {log.read_text()}", timeout=120)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
