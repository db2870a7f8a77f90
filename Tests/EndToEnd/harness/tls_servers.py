"""TLS servers that misbehave on request: one for any script of bytes, and one that speaks HTTP/2."""

import contextlib
import socket
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import DataReceived, RequestReceived, StreamEnded
from h2.exceptions import ProtocolError
from h2.settings import SettingCodes

from harness.certificates import Certificates
from harness.messages import Reply, Request, read_request


class TLSServer:
    """Answers each HTTP/1.1 request with `reply`, and ends a connection without TLS's `close_notify`.

    With `demands_certificate`, it refuses in the handshake any client whose certificate is not from `ca`.
    """

    def __init__(
        self,
        certificates: Certificates,
        *,
        version: ssl.TLSVersion = ssl.TLSVersion.TLSv1_3,
        demands_certificate: bool = False,
        protocols: tuple[str, ...] = ("http/1.1",),
    ) -> None:
        self.reply = Reply()
        self.requests: list[Request] = []
        """The HTTP/1.1 requests that arrived whole."""
        self.connection_count = 0
        self.closed: list[int] = []
        """The numbers of the connections that have ended."""
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.maximum_version = version
        self._context.load_cert_chain(certificates.pem("server"), certificates.key("server"))
        self._context.set_alpn_protocols(protocols)
        if demands_certificate:
            self._context.verify_mode = ssl.CERT_REQUIRED
            self._context.load_verify_locations(certificates.pem("ca"))
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.url = f"https://localhost:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)

    def serve(self, peer: ssl.SSLSocket, number: int) -> None:
        with peer.makefile("rb") as stream:
            while True:
                request = read_request(stream, number, peer)
                self.requests.append(request)
                peer.sendall(self.reply.encode(request.method))
                if self.reply.close:
                    return

    def _accept(self) -> None:
        with self._listener, contextlib.suppress(OSError):
            while True:
                peer, _ = self._listener.accept()
                peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connection_count += 1
                threading.Thread(target=self._shake_hands, args=(peer, self.connection_count), daemon=True).start()

    def _shake_hands(self, peer: socket.socket, number: int) -> None:
        with (
            contextlib.suppress(OSError, EOFError, ProtocolError),
            self._context.wrap_socket(peer, server_side=True) as secured,
        ):
            self.serve(secured, number)
        self.closed.append(number)


@dataclass
class Stream:
    """One HTTP/2 request, from the moment that its head arrives."""

    id: int
    headers: dict[bytes, bytes]
    connection: int
    session: H2Connection
    peer: ssl.SSLSocket
    body: bytes = b""
    is_whole: bool = False
    is_read: bool = False

    def accept(self) -> None:
        """Read the whole body, and then answer 200."""
        self.is_read = True

    def answer(self, status: int, body: bytes = b"", *, has_length: bool = True, ends: bool = True) -> None:
        length = [("content-length", str(len(body)))] if has_length and status != 204 else []
        self.session.send_headers(self.id, [(":status", str(status)), *length], end_stream=ends and not body)
        if body:
            self.session.send_data(self.id, body, end_stream=ends)
        self.flush()

    def finish_and_reset(self, status: int | None, body: bytes) -> None:
        """Send the answer and `RST_STREAM(NO_ERROR)` in one write. With no status, the head has gone already."""
        if status:
            self.session.send_headers(self.id, [(":status", str(status))], end_stream=not body)
        if body:
            self.session.send_data(self.id, body, end_stream=True)
        self.session.reset_stream(self.id)
        self.flush()

    def reset(self, code: ErrorCodes) -> None:
        self._send_frame(3, self.id, code.to_bytes(4))

    def go_away(self, last_stream: int, code: ErrorCodes = ErrorCodes.NO_ERROR) -> None:
        self._send_frame(7, 0, last_stream.to_bytes(4) + code.to_bytes(4))

    def ping(self) -> None:
        self._send_frame(6, 0, bytes(8))

    def hang_up(self) -> None:
        self.peer.shutdown(socket.SHUT_WR)

    def flush(self) -> None:
        self.peer.sendall(self.session.data_to_send())

    def _send_frame(self, kind: int, stream: int, payload: bytes) -> None:
        """Goes around h2, which would refuse some of these frames, and stop reading after others."""
        self.flush()
        self.peer.sendall(len(payload).to_bytes(3) + bytes([kind, 0]) + stream.to_bytes(4) + payload)


class HTTP2Server(TLSServer):
    """Offers HTTP/2 and HTTP/1.1. Each HTTP/2 request goes to the next of `script`, and after those to `handler`.

    A handler is called when the head arrives. The stream gets no more window unless the handler accepts it.
    """

    def __init__(
        self,
        certificates: Certificates,
        window: int = 65535,
        protocols: tuple[str, ...] = ("h2", "http/1.1"),
        **options: Any,
    ) -> None:
        self.script: list[Callable[[Stream], object]] = []
        self.handler: Callable[[Stream], object] = Stream.accept
        self.streams: list[Stream] = []
        self._window = window
        self._speaks_http1 = "http/1.1" in protocols
        super().__init__(certificates, protocols=protocols, **options)

    def serve(self, peer: ssl.SSLSocket, number: int) -> None:
        if peer.selected_alpn_protocol() != "h2" and self._speaks_http1:
            return super().serve(peer, number)
        session = H2Connection(H2Configuration(client_side=False))
        session.initiate_connection()
        if self._window != 65535:
            session.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: self._window})
        peer.sendall(session.data_to_send())
        streams: dict[int, Stream] = {}
        while data := peer.recv(65536):
            for event in session.receive_data(data):
                if isinstance(event, RequestReceived):
                    stream = Stream(event.stream_id, dict(event.headers), number, session, peer)
                    streams[stream.id] = stream
                    self.streams.append(stream)
                    (self.script.pop(0) if self.script else self.handler)(stream)
                elif isinstance(event, DataReceived) and streams[event.stream_id].is_read:
                    streams[event.stream_id].body += event.data
                    session.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                elif isinstance(event, StreamEnded) and streams[event.stream_id].is_read:
                    streams[event.stream_id].is_whole = True
                    streams[event.stream_id].answer(200)
            peer.sendall(session.data_to_send())
