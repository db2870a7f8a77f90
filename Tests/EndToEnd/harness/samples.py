"""What the recorded state folders in Tests/Fixtures and their test agree on."""

from harness.daemon import Daemon
from harness.origin import Origin

SHOP = "http://shop.test"
LARGE = bytes(range(256)) * 1200
WEBHOOK_KEY = b"a webhook key for tests only"


def reach_shop_through(origin: Origin, daemon: Daemon) -> Daemon:
    """Stored credentials and copies name their origin. Through a proxy it can stay the same on any port."""
    daemon.env["http_proxy"] = origin.url
    return daemon.configure(f'[upstream.shop]\nurl = "{SHOP}"\n', storage={"keep_delivered": "36500d"})
