from collections.abc import Callable

import pytest

from gateways.gateway import Gateway
from harness import Daemon, Origin


@pytest.fixture
def gateway(new_daemon: Callable[[], Daemon], origin: Origin) -> Gateway:
    """A gateway to `origin`, not yet started."""
    return Gateway(new_daemon(), origin.url)
