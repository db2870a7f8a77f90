"""Runs contenders in alternating rounds, and reports their medians as ratios."""

import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

Figures = dict[str, float]
"""One round's results by their units. The first is the one that is compared."""

Contender = Callable[[Path], Figures]
"""Measures once, starting from nothing in the given empty folder."""


class Row(Protocol):
    title: str

    def run(self, rounds: int, parent: Path) -> str:
        """Measure in new folders under `parent`, and return the lines to print."""


@dataclass
class Target:
    """What a ratio must reach, and should. With `at_most` it is a ratio of costs, so less is better."""

    must: float
    goal: float
    at_most: bool = False

    def judge(self, ratio: float) -> str:
        def mark(bound: float) -> str:
            is_met = ratio <= bound if self.at_most else ratio >= bound
            return f"{'<=' if self.at_most else '>='} {bound:g}x {'met' if is_met else 'MISSED'}"

        return f"{ratio:.2f}x; must {mark(self.must)}; goal {mark(self.goal)}"


@dataclass
class Comparison:
    title: str
    contenders: dict[str, Contender]
    """netqueue comes first."""
    target: Target | None = None
    beside: tuple[str, ...] = ()
    """The target applies beside the best of these; by default, of all the others."""
    most_rounds: int | None = None

    def run(self, rounds: int, parent: Path) -> str:
        results = self.measure(min(rounds, self.most_rounds or rounds), parent)
        if not self.target:
            return report(results)
        firsts = {name: next(iter(medians(figures).values())) for name, figures in results.items()}
        ours, *others = firsts
        best = (min if self.target.at_most else max)(self.beside or others, key=firsts.__getitem__)
        return f"{report(results)}\n  => beside {best}: {self.target.judge(firsts[ours] / firsts[best])}"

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


def scaled(count: int, scale: float, least: int = 64) -> int:
    return max(least, round(count * scale))


def medians(rounds: list[Figures]) -> Figures:
    return {unit: statistics.median(figures[unit] for figures in rounds) for unit in rounds[0]}


def report(results: dict[str, list[Figures]]) -> str:
    """A line for each contender: its medians, the range of its first figure, and the first one's ratio to it."""
    lines = []
    ours = None
    for name, rounds in results.items():
        middle = medians(rounds)
        unit, median = next(iter(middle.items()))
        values = [figures[unit] for figures in rounds]
        cells = [f"{number(value):>9} {label}" for label, value in middle.items()]
        cells.insert(1, f"({number(min(values))} to {number(max(values))})".ljust(22))
        if ours is None:
            ours = median
        elif ours and median:
            cells.append(f"the first is {ours / median:.2f}x")
        lines.append(f"  {name:<26}" + "  ".join(cells).rstrip())
    return "\n".join(lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
