"""Real daemons and scripted loopback servers, for the end-to-end tests, the demo and the benchmarks."""

from harness.certificates import Certificates
from harness.client import Response, binary, run_netqueue
from harness.daemon import QUICK_RETRIES, Daemon
from harness.messages import DROP, HANG, Reply, Request
from harness.nginx import Nginx
from harness.origin import Origin
from harness.ports import free_port
from harness.relay import Relay
from harness.waiting import eventually, stays

__all__ = [
    "DROP",
    "HANG",
    "QUICK_RETRIES",
    "Certificates",
    "Daemon",
    "Nginx",
    "Origin",
    "Relay",
    "Reply",
    "Request",
    "Response",
    "binary",
    "eventually",
    "free_port",
    "run_netqueue",
    "stays",
]
