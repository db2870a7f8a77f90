"""Loopback ports that parallel tests cannot take from each other."""

import socket
from collections import deque

_MOST_RESERVED = 200
_reserved: deque[socket.socket] = deque()


def free_port() -> int:
    """Reserve a port. It refuses connections until a server binds it, which needs SO_REUSEADDR."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    _reserved.append(holder)
    if len(_reserved) > _MOST_RESERVED:
        _reserved.popleft().close()
    return int(holder.getsockname()[1])
