"""What an `Origin` receives, and what it can be told to answer."""

import json
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import Any

HeaderLines = Mapping[str, str] | Sequence[tuple[str, str]]


def pairs(headers: HeaderLines) -> list[tuple[str, str]]:
    return list(headers.items() if isinstance(headers, Mapping) else headers)


@dataclass
class Request:
    """A request as it arrived. Text is decoded as Latin-1, so that no byte is lost."""

    method: str
    target: str
    headers: list[tuple[str, str]]
    head: bytes = field(repr=False)
    body: bytes = field(repr=False)
    connection: int
    """Which of the server's connections it came on, counting from 1."""
    peer: socket.socket = field(repr=False)
    at: float = field(default_factory=time.monotonic)

    def values(self, name: str) -> list[str]:
        return [value for key, value in self.headers if key.lower() == name.lower()]

    def header(self, name: str) -> str | None:
        return ", ".join(self.values(name)) if self.values(name) else None

    @property
    def key(self) -> str | None:
        return self.header("Idempotency-Key")

    @property
    def path(self) -> str:
        return self.target.partition("?")[0]

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Reply:
    """What to answer, and how badly."""

    status: int = 200
    body: bytes | str = b""
    headers: HeaderLines = ()
    hold: threading.Event | None = None
    """Wait for this before answering."""
    delay: float = 0
    cut: int | None = None
    """Promise the whole body, send this many bytes of it, and hang up."""
    raw: bytes | None = None
    """Send exactly these bytes instead."""
    close: bool = False

    def encode(self, method: str) -> bytes:
        if self.raw is not None:
            return self.raw
        body = self.body.encode() if isinstance(self.body, str) else self.body
        lines = pairs(self.headers)
        is_framed = any(name.lower() in ("content-length", "transfer-encoding") for name, _ in lines)
        if not is_framed and self.status not in (204, 304):
            lines.append(("Content-Length", str(len(body))))
        head = f"HTTP/1.1 {self.status} Status\r\n" + "".join(f"{name}: {value}\r\n" for name, value in lines)
        return (head + "\r\n").encode("latin-1") + (b"" if method == "HEAD" else body[: self.cut])


DROP = Reply(raw=b"", close=True)
"""Read the request, then hang up without a word."""

HANG = Reply(raw=b"")
"""Read the request, and never answer."""


def read_request(stream: BufferedIOBase, connection: int, peer: socket.socket) -> Request:
    """Read one request. Raises EOFError if the connection ends before it is complete."""
    lines = [_read_line(stream)]
    while lines[-1] != b"\r\n":
        lines.append(_read_line(stream))
    method, target, _ = lines[0].decode("latin-1").split(" ")
    fields = [line.decode("latin-1").partition(":") for line in lines[1:-1]]
    headers = [(name, value.strip(" \t\r\n")) for name, _, value in fields]
    request = Request(method, target, headers, b"".join(lines), b"", connection, peer)
    if request.header("Transfer-Encoding"):
        request.body = _read_chunks(stream)
    else:
        request.body = _read_exactly(stream, int(request.header("Content-Length") or 0))
    return request


def _read_chunks(stream: BufferedIOBase) -> bytes:
    chunks = []
    while size := int(_read_line(stream), 16):
        chunks.append(_read_exactly(stream, size + 2)[:-2])
    _read_line(stream)
    return b"".join(chunks)


def _read_line(stream: BufferedIOBase) -> bytes:
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    return line


def _read_exactly(stream: BufferedIOBase, count: int) -> bytes:
    data = stream.read(count)
    if len(data) < count:
        raise EOFError
    return data
