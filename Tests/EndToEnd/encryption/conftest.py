from collections.abc import Callable

import pytest

from encryption.till import Till
from harness import Daemon, Origin


@pytest.fixture
def till(new_daemon: Callable[[], Daemon], origin: Origin, backend: str, request: pytest.FixtureRequest) -> Till:
    return Till(new_daemon(), origin, request.getfixturevalue("database") if backend == "postgres" else None)
