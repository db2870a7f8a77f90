"""A scriptable HTTP/1.1 server that records what arrives, byte for byte."""

import contextlib
import socket
import threading
from collections.abc import Callable

from harness.messages import Reply, Request, read_request
from harness.ports import free_port
from harness.waiting import eventually

Answer = Reply | int
Handler = Callable[[Request], Answer]


class Origin:
    """A server on a loopback port, which it keeps while it is stopped.

    origin.script(503, DROP)                     # the next two requests
    origin.answer(lambda request: Reply(201))    # all that follow; at first, 200
    """

    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests: list[Request] = []
        self.connection_count = 0
        self._script: list[Answer | Handler] = []
        self._default: Answer | Handler = 200
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._acceptor: threading.Thread | None = None
        self._stopping = threading.Event()

    @property
    def targets(self) -> list[str]:
        return [request.target for request in self.requests]

    @property
    def bodies(self) -> list[bytes]:
        return [request.body for request in self.requests]

    def script(self, *answers: Answer | Handler) -> None:
        """Give the next requests these answers, one each."""
        self._script.extend(answers)

    def answer(self, answer: Answer | Handler) -> None:
        """Answer this way whenever the script has run out. A handler runs on its connection's thread."""
        self._default = answer

    def hold(self, status: int = 200) -> threading.Event:
        """Keep requests waiting until the returned event is set."""
        release = threading.Event()
        self.answer(Reply(status, hold=release))
        return release

    def wait_for(self, count: int) -> list[Request]:
        """Return the requests once there are at least `count`."""
        eventually(lambda: len(self.requests) >= count, lambda: f"{count} requests; saw {self.targets[-20:]}")
        return list(self.requests)

    def start(self) -> "Origin":
        listener = socket.create_server(("127.0.0.1", self.port), backlog=1024)
        self._stopping = threading.Event()
        self._sockets.add(listener)
        self._acceptor = threading.Thread(target=self._accept, args=(listener, self._stopping), daemon=True)
        self._acceptor.start()
        return self

    def stop(self) -> None:
        """Hang up on everyone, and refuse connections until the next `start`."""
        with self._lock:
            self._stopping.set()
            for open_socket in self._sockets:
                with contextlib.suppress(OSError):
                    open_socket.shutdown(socket.SHUT_RDWR)
            self._sockets.clear()
        if self._acceptor:
            self._acceptor.join()

    def _accept(self, listener: socket.socket, stopping: threading.Event) -> None:
        with listener, contextlib.suppress(OSError):
            while True:
                peer, _ = listener.accept()
                with self._lock:
                    if stopping.is_set():
                        return peer.close()
                    self._sockets.add(peer)
                    self.connection_count += 1
                threading.Thread(target=self._serve, args=(peer, self.connection_count, stopping), daemon=True).start()

    def _serve(self, peer: socket.socket, number: int, stopping: threading.Event) -> None:
        with peer, peer.makefile("rb") as stream, contextlib.suppress(OSError, EOFError):
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                request = read_request(stream, number, peer)
                reply = self._reply_to(request)
                while reply.hold and not reply.hold.wait(0.1) and not stopping.is_set():
                    pass
                if stopping.wait(reply.delay):
                    break
                peer.sendall(reply.encode(request.method))
                if reply.close or reply.cut is not None:
                    break
        with self._lock:
            self._sockets.discard(peer)

    def _reply_to(self, request: Request) -> Reply:
        with self._lock:
            choice = self._script.pop(0) if self._script else self._default
            self.requests.append(request)
        answer = choice(request) if callable(choice) else choice
        return Reply(answer) if isinstance(answer, int) else answer
