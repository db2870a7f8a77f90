"""What crosses a slow or breaking link, and how long that takes. `harness.Relay` plays the link."""

from bench import transfers
from bench.comparison import Row


def comparisons(scale: float) -> list[Row]:
    rows: list[Row] = []
    rows += transfers.comparisons(scale)
    return rows
