"""Two ways to talk to a daemon: HTTP on its socket, and the `netqueue` command."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.messages import HeaderLines, pairs

PROJECT = Path(__file__).resolve().parents[3]


def binary(name: str) -> Path:
    """The path of `netqueue` or `netqueued`, from $NETQUEUE_BIN or else the debug build."""
    path = Path(os.environ.get("NETQUEUE_BIN", PROJECT / ".build/debug")).absolute() / name
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing; build it, or set NETQUEUE_BIN to the folder that holds it")
    return path


def clean_environment() -> dict[str, str]:
    """This process's environment, less whatever would lead to a real proxy, daemon, bus or service manager."""
    prefixes = ("NETQUEUE_SOCKET", "XDG_", "LISTEN_", "NOTIFY_SOCKET", "JOURNAL_STREAM", "CREDENTIALS_DIRECTORY")
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith(prefixes)
    }
    # Without an address, the daemon would ask this machine's NetworkManager whether the link is metered.
    return kept | {"DBUS_SYSTEM_BUS_ADDRESS": "unix:path=/dev/null/no-bus"}


def run_netqueue(
    *arguments: object, env: Mapping[str, str], stdin: bytes | str = b"", cwd: Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Run the command. Its output is text in which bytes that are not UTF-8 are surrogate escapes."""
    command = [str(binary("netqueue")), *map(str, arguments)]
    data = stdin.encode() if isinstance(stdin, str) else stdin
    done = subprocess.run(command, input=data, env=env, cwd=cwd, capture_output=True, timeout=60, check=False)
    return subprocess.CompletedProcess(command, done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


def connect(address: Path | int) -> socket.socket:
    """Connect to a Unix socket's path, or to a loopback port."""
    connection = socket.socket(socket.AF_INET if isinstance(address, int) else socket.AF_UNIX)
    try:
        connection.connect(("127.0.0.1", address) if isinstance(address, int) else str(address))
    except OSError:
        connection.close()
        raise
    connection.settimeout(60)
    return connection


def is_listening(address: Path | int) -> bool:
    try:
        connect(address).close()
    except OSError:
        return False
    return True


def exchange(address: Path | int, message: bytes, method: str = "GET") -> Response:
    """Send exactly these bytes on a new connection, and read one response."""
    with connect(address) as connection:
        # A refusal may come before the whole request has been read.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            connection.sendall(message)
        with http.client.HTTPResponse(connection, method=method) as response:
            response.begin()
            return Response(response.status, response.headers, response.read())


def call(address: Path | int, method: str, target: str, body: bytes | str = b"", headers: HeaderLines = ()) -> Response:
    """Make a request with these headers in this order, adding only `Host` and `Content-Length`."""
    data = body.encode() if isinstance(body, str) else body
    lines = pairs(headers)
    names = {name.lower() for name, _ in lines}
    if "host" not in names:
        lines.insert(0, ("Host", f"127.0.0.1:{address}" if isinstance(address, int) else "netqueue"))
    if (data or method in ("POST", "PUT", "PATCH")) and not names & {"content-length", "transfer-encoding"}:
        lines.append(("Content-Length", str(len(data))))
    head = f"{method} {target} HTTP/1.1\r\n" + "".join(f"{name}: {value}\r\n" for name, value in lines) + "\r\n"
    return exchange(address, head.encode("latin-1") + data, method)
