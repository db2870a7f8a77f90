"""A real InfluxDB 1.x, on loopback and with its usage reports turned off."""

import json
import subprocess
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from harness.client import call, is_listening
from harness.ports import free_port
from harness.waiting import eventually


class InfluxDB:
    """It has one database, `field`."""

    DATABASE = "field"

    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        config = folder / "influxdb.conf"
        config.write_text(f"""
            reporting-disabled = true
            reporting-enabled = false
            bind-address = "127.0.0.1:{free_port()}"
            [meta]
            dir = "{folder}/influxdb/meta"
            [data]
            dir = "{folder}/influxdb/data"
            wal-dir = "{folder}/influxdb/wal"
            [monitor]
            store-enabled = false
            [http]
            bind-address = "127.0.0.1:{self.port}"
        """)
        with (folder / "influxdb.log").open("wb") as log:
            self._process = subprocess.Popen(["influxd", "run", "-config", config], stdout=log, stderr=log)
        try:
            eventually(lambda: is_listening(self.port), "InfluxDB's start", timeout=90)
            self.query(f'CREATE DATABASE "{self.DATABASE}"')
        except BaseException:
            self.close()
            raise

    def query(self, statement: str) -> list[list[Any]]:
        """The rows of the first series, with times in seconds."""
        response = call(self.port, "POST", "/query?" + urlencode({"db": self.DATABASE, "epoch": "s", "q": statement}))
        result = json.loads(response.text)["results"][0]
        assert "error" not in result, result
        return list(result["series"][0]["values"]) if "series" in result else []

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
