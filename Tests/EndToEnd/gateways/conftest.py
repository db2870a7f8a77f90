from collections.abc import Callable

import pytest

from gateways.gateway import Gateway
from gateways.rest_app import App
from harness import Daemon, Origin


@pytest.fixture
def gateway(new_daemon: Callable[[], Daemon], origin: Origin) -> Gateway:
    """A gateway to `origin`, not yet started."""
    return Gateway(new_daemon(), origin.url)


@pytest.fixture
def app(gateway: Gateway, origin: Origin) -> App:
    """A client of `gateway`, whose server is a REST API. It is not yet started."""
    return App(gateway, origin)
