"""A TCP relay that stands in for a slow or breaking link, and counts what crosses it."""

import contextlib
import queue
import socket
import struct
import threading
import time

from harness.ports import free_port

_CHUNK = 64 << 10
_CHUNKS_IN_FLIGHT = 64
"""For each direction of a connection. It plays the part of TCP's window, and bounds the relay's memory."""


class Relay:
    """Passes connections on to a loopback port. It keeps its own port, and its counts, while it is stopped.

    `delay` is the seconds that bytes take each way. A new connection first waits one round trip, as for a handshake.
    With `cut_every`, each time that many more bytes have crossed, the connection that carries the last one is reset.
    """

    def __init__(self, to_port: int, delay: float = 0, cut_every: int | None = None) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.to_port = to_port
        self.delay = delay
        self.cut_every = cut_every
        self.sent = 0
        """Bytes towards the server."""
        self.received = 0
        self.cuts = 0
        self.connection_count = 0
        self._since_cut = 0
        self._lock = threading.Lock()
        self._connections: set[tuple[socket.socket, socket.socket]] = set()
        self._listening: tuple[socket.socket, threading.Thread] | None = None

    def __enter__(self) -> "Relay":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def total(self) -> int:
        return self.sent + self.received

    def start(self) -> "Relay":
        listener = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        acceptor = threading.Thread(target=self._accept, args=(listener,), daemon=True)
        self._listening = listener, acceptor
        acceptor.start()
        return self

    def stop(self) -> None:
        """Cut every connection, and refuse new ones until the next `start`."""
        if self._listening:
            listener, acceptor = self._listening
            self._listening = None
            listener.shutdown(socket.SHUT_RDWR)
            acceptor.join()
        self.cut()

    def cut(self) -> None:
        """Reset the connections that are open now."""
        with self._lock:
            for connection in self._connections:
                _reset(*connection)

    def _accept(self, listener: socket.socket) -> None:
        with listener, contextlib.suppress(OSError):
            while True:
                connection = listener.accept()[0], socket.socket()
                with self._lock:
                    self._connections.add(connection)
                    self.connection_count += 1
                threading.Thread(target=self._serve, args=connection, daemon=True).start()

    def _serve(self, client: socket.socket, server: socket.socket) -> None:
        with client, server:
            with contextlib.suppress(OSError):
                time.sleep(2 * self.delay)
                server.connect(("127.0.0.1", self.to_port))
                for end in client, server:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                back = threading.Thread(target=self._carry, args=(server, client, False), daemon=True)
                back.start()
                self._carry(client, server, True)
                back.join()
            with self._lock:
                self._connections.discard((client, server))

    def _carry(self, source: socket.socket, sink: socket.socket, is_outbound: bool) -> None:
        """Carry one direction. A thread reads ahead, so that the delay does not limit the rate."""
        in_flight: queue.Queue[tuple[float, bytes]] = queue.Queue(_CHUNKS_IN_FLIGHT)
        reader = threading.Thread(target=self._read, args=(source, in_flight), daemon=True)
        reader.start()
        is_broken = False
        while True:
            due, chunk = in_flight.get()
            if not is_broken:
                time.sleep(max(0, due - time.monotonic()))
                is_broken = not self._deliver(chunk, sink, is_outbound)
                if is_broken:
                    _reset(source, sink)
            if not chunk:
                return reader.join()

    def _read(self, source: socket.socket, in_flight: "queue.Queue[tuple[float, bytes]]") -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(_CHUNK):
                in_flight.put((time.monotonic() + self.delay, chunk))
        in_flight.put((time.monotonic() + self.delay, b""))

    def _deliver(self, chunk: bytes, sink: socket.socket, is_outbound: bool) -> bool:
        """Pass a chunk on, or with an empty one the end of the stream. Returns whether the connection goes on."""
        with self._lock:
            room = len(chunk) + 1 if self.cut_every is None else max(0, self.cut_every - self._since_cut)
            count = min(len(chunk), room)
            is_cut = bool(chunk) and count == room
            self._since_cut = 0 if is_cut else self._since_cut + count
            self.cuts += is_cut
            self.sent += count if is_outbound else 0
            self.received += 0 if is_outbound else count
        try:
            if chunk:
                sink.sendall(chunk[:count])
            else:
                sink.shutdown(socket.SHUT_WR)
        except OSError:
            return False
        return not is_cut


def _reset(*ends: socket.socket) -> None:
    """Wake the threads that use these sockets. Closing them then sends a reset, which also stops a blocked sender."""
    for end in ends:
        with contextlib.suppress(OSError):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            end.shutdown(socket.SHUT_RDWR)
