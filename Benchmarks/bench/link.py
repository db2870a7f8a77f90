"""What crosses a slow or breaking link, and how long that takes. `harness.Relay` plays the link."""

from bench import batches, transfers
from bench.comparison import Row


def comparisons(scale: float) -> list[Row]:
    rows: list[Row] = []
    rows += batches.comparisons(scale)
    rows += transfers.comparisons(scale)
    return rows
