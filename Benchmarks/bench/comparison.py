"""Runs contenders in alternating rounds, and reports their medians as ratios."""

import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

Figures = dict[str, float]
"""One round's results by their units. The first is the one that is compared."""

Contender = Callable[[Path], Figures]
"""Measures once, starting from nothing in the given empty folder."""


@dataclass
class Comparison:
    title: str
    contenders: dict[str, Contender]
    """netqueue comes first."""

    def measure(self, rounds: int, parent: Path) -> dict[str, list[Figures]]:
        results: dict[str, list[Figures]] = {name: [] for name in self.contenders}
        names = list(self.contenders)
        for _ in range(rounds):
            for name in names:
                with tempfile.TemporaryDirectory(prefix="", dir=parent) as folder:
                    results[name].append(self.contenders[name](Path(folder)))
            # Whoever runs first meets a different disk from whoever runs last, so they take turns.
            names.append(names.pop(0))
        return results


def report(results: dict[str, list[Figures]]) -> str:
    """A line for each contender: its medians, the range of its first figure, and netqueue's ratio to it."""
    lines = []
    ours = None
    for name, rounds in results.items():
        medians = {unit: statistics.median(figures[unit] for figures in rounds) for unit in rounds[0]}
        unit, median = next(iter(medians.items()))
        values = [figures[unit] for figures in rounds]
        cells = [f"{_number(value):>9} {label}" for label, value in medians.items()]
        cells.insert(1, f"({_number(min(values))} to {_number(max(values))})".ljust(22))
        if ours is None:
            ours = median
        else:
            cells.append(f"netqueue is {ours / median:.2f}x")
        lines.append(f"  {name:<26}" + "  ".join(cells))
    return "\n".join(lines)


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
