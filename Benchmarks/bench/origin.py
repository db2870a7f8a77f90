"""nginx, as the server that jobs and requests go to."""

import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.servers import BODY, peer
from harness import free_port
from harness.client import call


def nginx_command(folder: Path, http: str, workers: str) -> list[str | Path]:
    """Write a configuration around `http`, and return the command that runs it."""
    kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
    (folder / "nginx.conf").write_text(f"""
        daemon off; pid nginx.pid; worker_processes {workers}; {"user root;" if os.geteuid() == 0 else ""}
        worker_rlimit_nofile 4096;
        events {{ worker_connections 2048; }}
        http {{
            access_log off; keepalive_requests 100000000;
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            {http}
        }}""")
    # Debian keeps it in /usr/sbin, which is not on an ordinary user's path.
    path = f"PATH={os.environ['PATH']}:/usr/sbin"
    return ["env", path, "nginx", "-p", folder, "-c", "nginx.conf", "-e", "error.log"]


class Origin:
    """Takes 1 KiB POSTs at /jobs. Serves 1 KiB at /plain, and the same, fresh for an hour, under /cached.

    Other paths have what its `locations` say.
    """

    def __init__(self, port: int) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self._looks = 0

    def arrivals(self) -> int:
        """The requests that it has had, other than these."""
        self._looks += 1
        return int(call(self.port, "GET", "/count").text.splitlines()[2].split()[2]) - self._looks


@contextmanager
def loopback_listener(port: int) -> Iterator[socket.socket]:
    """It takes connections to every address in 127.0.0.0/8, and none from another machine."""
    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(("", port))
        listener.listen(4096)
        listener.setblocking(False)
        yield listener


@contextmanager
def origin(parent: Path, port: int | None = None, locations: str = "") -> Iterator[Origin]:
    port = port or free_port()
    server = f"""server {{
        listen {port} backlog=4096;
        location = /count {{ stub_status; }}
        location = /jobs {{ if ($content_length != {len(BODY)}) {{ return 400; }} return 200 ok; }}
        location = /plain {{ return 200 {BODY.decode()}; }}
        location /cached {{ add_header Cache-Control max-age=3600; return 200 {BODY.decode()}; }}
        {locations}
    }}"""
    with tempfile.TemporaryDirectory(dir=parent) as folder, loopback_listener(port) as listener:
        # nginx cannot tie a socket to the loopback device, but it adopts those named in $NGINX.
        command = nginx_command(Path(folder), server, workers="1")
        with peer(["env", f"NGINX={listener.fileno()};", *command], port, inherits=(listener.fileno(),)):
            listener.close()
            running = Origin(port)
            running.arrivals()
            yield running
