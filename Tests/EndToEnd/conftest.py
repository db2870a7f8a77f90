"""Fixtures for tests that drive the real binaries."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import pytest

from harness import Certificates, Daemon, Nginx, Origin
from harness.postgres import Database, Postgres
from harness.proxy import Proxy
from harness.tls_servers import HTTP2Server


@pytest.fixture
def folder() -> Iterator[Path]:
    """A temporary folder whose path, unlike `tmp_path`, is short enough for a Unix socket."""
    with tempfile.TemporaryDirectory(prefix="netqueue-") as name:
        yield Path(name)


@pytest.fixture
def backend() -> str:
    """The daemon's job store. A test chooses others with `@pytest.mark.parametrize("backend", [...])`."""
    return "sqlite"


@pytest.fixture
def new_daemon(folder: Path, backend: str) -> Iterator[Callable[[], Daemon]]:
    """Makes daemons that are not yet started. Their logs are shown when the test fails."""
    numbers = count(1)
    with ExitStack() as cleanup:

        def make() -> Daemon:
            daemon = Daemon(folder / f"daemon{next(numbers)}", backend)
            cleanup.callback(lambda: print(daemon.log[-4000:]))
            cleanup.callback(daemon.close)
            return daemon

        yield make


@pytest.fixture
def daemon(new_daemon: Callable[[], Daemon]) -> Daemon:
    """A running daemon with quick retries."""
    return new_daemon().start()


@pytest.fixture
def new_origin() -> Iterator[Callable[[], Origin]]:
    """Makes running servers that answer 200."""
    with ExitStack() as cleanup:

        def make() -> Origin:
            origin = Origin().start()
            cleanup.callback(origin.stop)
            return origin

        yield make


@pytest.fixture
def origin(new_origin: Callable[[], Origin]) -> Origin:
    return new_origin()


@pytest.fixture(scope="session")
def certificates(tmp_path_factory: pytest.TempPathFactory) -> Certificates:
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def nginx(folder: Path, certificates: Certificates, origin: Origin) -> Iterator[Nginx]:
    """TLS and HTTP/2 in front of `origin`."""
    server = Nginx(folder / "nginx", certificates, origin)
    yield server
    server.stop()


@pytest.fixture
def http2(certificates: Certificates) -> Iterator[HTTP2Server]:
    """An HTTP/2 server that does as its script says."""
    with closing(HTTP2Server(certificates)) as server:
        yield server


@pytest.fixture
def proxy(folder: Path) -> Iterator[Proxy]:
    with closing(Proxy(folder)) as proxy:
        yield proxy


@pytest.fixture
def trusting(new_daemon: Callable[[], Daemon], certificates: Certificates) -> Callable[..., Daemon]:
    """Starts a daemon that trusts the tests' authority. Keyword arguments are keys of `[delivery]`."""
    return lambda **more: new_daemon().configure(delivery={"ca_file": certificates.pem("ca"), **more}).start()


@pytest.fixture(scope="module")
def server() -> Iterator[Postgres]:
    """A throwaway PostgreSQL for the tests of one file."""
    server = Postgres(syncs=False)
    yield server
    server.close()


@pytest.fixture
def database(server: Postgres) -> Database:
    return server.new_database()
