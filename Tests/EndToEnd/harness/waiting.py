"""Waiting on conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(condition: Callable[[], T | None], what: object = "the condition", timeout: float = 30) -> T:
    """Return the first true value of `condition`. The timeout only keeps a broken test from hanging.

    If `what` is callable, it is called on failure to describe how things stand.
    """
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout} s on {what() if callable(what) else what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def stays(condition: Callable[[], object], what: str = "the condition", seconds: float = 0.5) -> None:
    """Check that `condition` holds for a while: the only way to see that something does not happen."""
    deadline = time.monotonic() + seconds
    while condition():
        if time.monotonic() > deadline:
            return
        time.sleep(0.02)
    raise AssertionError(f"{what} stopped holding")
