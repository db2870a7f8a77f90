"""Daemons whose upstream `m` has a route `/write`."""

from collections.abc import Callable

import pytest

from harness import Daemon, Origin
from harness.postgres import Database


@pytest.fixture
def configure(request: pytest.FixtureRequest, backend: str, origin: Origin) -> Callable[..., Daemon]:
    """Gives a daemon the upstream `m`, with these keys on its route `/write`."""

    def write(daemon: Daemon, keys: str, encrypt: bool = False, **delivery: object) -> Daemon:
        text = f'[upstream.m]\nurl = "{origin.url}"\n[[upstream.m.route]]\npath = "/write"\n{keys}\n'
        if backend == "postgres":
            database: Database = request.getfixturevalue("database")
            return database.join(daemon, text, delivery, encrypt=encrypt)
        return daemon.configure(text, delivery=delivery, storage={"encrypt": encrypt})

    return write


@pytest.fixture
def paused(new_daemon: Callable[[], Daemon], configure: Callable[..., Daemon]) -> Callable[..., Daemon]:
    """Starts a daemon that sends nothing until `drain` or `resume`."""

    def start(keys: str, **settings: object) -> Daemon:
        daemon = configure(new_daemon(), keys, **settings).start()
        daemon.call("POST", "/v1/pause")
        return daemon

    return start
