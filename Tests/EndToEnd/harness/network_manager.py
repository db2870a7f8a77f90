"""python3-dbusmock's NetworkManager, on a private bus that stands in for the system's."""

import os
import subprocess
from pathlib import Path

from harness.client import is_listening
from harness.waiting import eventually

UNKNOWN, YES, NO, GUESS_YES, GUESS_NO = range(5)
"""The values of NetworkManager's `Metered` property."""

_NAME = "org.freedesktop.NetworkManager"
_PATH = "/org/freedesktop/NetworkManager"
_CONFIGURATION = """<busconfig>
  <type>system</type>
  <listen>{address}</listen>
  <policy context="default">
    <allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
  </policy>
</busconfig>
"""


class NetworkManager:
    """Neither the bus nor the mock runs until it is started. A daemon finds them through `env`."""

    def __init__(self, folder: Path) -> None:
        self._socket = folder / "bus"
        self._address = f"unix:path={self._socket}"
        self._configuration = folder / "bus.conf"
        self._configuration.write_text(_CONFIGURATION.format(address=self._address))
        self.env = {"DBUS_SYSTEM_BUS_ADDRESS": self._address}
        self._bus: subprocess.Popen[bytes] | None = None
        self._mock: subprocess.Popen[bytes] | None = None

    def start_bus(self) -> None:
        self._bus = subprocess.Popen(["dbus-daemon", "--nofork", f"--config-file={self._configuration}"])
        eventually(lambda: is_listening(self._socket), "the bus's start")

    def start(self, metered: int) -> None:
        # The mock is a Debian package, and so belongs to Debian's Python.
        command = ["/usr/bin/python3", "-m", "dbusmock", "--system", "--template", "networkmanager"]
        self._mock = subprocess.Popen(command, env=os.environ | self.env, stdout=subprocess.DEVNULL)
        # The template does not have this property.
        add = ["org.freedesktop.DBus.Mock.AddProperty", f"string:{_NAME}", "string:Metered", "variant:uint32:0"]
        eventually(lambda: self._call(*add), "the mock's start")
        self.set(metered)

    def set(self, metered: int) -> None:
        """Change the property, which sends its signal."""
        value = f"variant:uint32:{metered}"
        assert self._call("org.freedesktop.DBus.Properties.Set", f"string:{_NAME}", "string:Metered", value)

    def stop(self) -> None:
        _end(self._mock)

    def close(self) -> None:
        _end(self._mock)
        _end(self._bus)

    def _call(self, method: str, *arguments: str) -> bool:
        command = ["dbus-send", f"--bus={self._address}", "--print-reply", f"--dest={_NAME}", _PATH, method, *arguments]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _end(process: "subprocess.Popen[bytes] | None") -> None:
    if process:
        process.terminate()
        process.wait()
