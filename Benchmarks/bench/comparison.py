"""Runs contenders in alternating rounds, and reports their medians as ratios."""

import statistics
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

Figures = dict[str, float]
"""One round's results by their units. The first is the one that is compared."""

CPU = "µs of CPU each"
WRITTEN = "B written each"

Contender = Callable[[Path], Figures]
"""Measures once, starting from nothing in the given empty folder."""


class Row(Protocol):
    title: str

    def run(self, rounds: int, parent: Path) -> str:
        """Measure in new folders under `parent`, and return the lines to print."""


@dataclass
class Target:
    """What a figure must reach, and should. With `at_most` it is a cost, so less is better."""

    must: float | None
    goal: float | None
    at_most: bool = False
    unit: str = "x"

    def judge(self, value: float) -> str:
        verdicts = [f"{number(value)}{self.unit}"]
        for kind, bound in {"must": self.must, "goal": self.goal}.items():
            if bound is not None:
                is_met = value <= bound if self.at_most else value >= bound
                relation = "<=" if self.at_most else ">="
                verdicts.append(f"{kind} {relation} {round(bound, 2):,g}{self.unit} {'met' if is_met else 'MISSED'}")
        return "; ".join(verdicts)


@dataclass
class Verdict:
    """A target for one contender's first figure."""

    of: str
    target: Target
    beside: str | None = None
    """The contender whose figure it is divided by, if the target is a ratio."""

    def judge(self, results: dict[str, Figures]) -> str:
        ours = results[self.of]
        if not self.beside:
            return f"{self.of}: {self.target.judge(first(ours))}"
        theirs = results[self.beside]
        cpu = f"{number(ours[CPU])} beside {number(theirs[CPU])} {CPU}"
        return f"{self.of} beside {self.beside}: {self.target.judge(first(ours) / first(theirs))} ({cpu})"


@dataclass
class Comparison:
    title: str
    contenders: dict[str, Contender]
    """netqueue comes first."""
    verdicts: Sequence[Verdict] = ()
    most_rounds: int | None = None

    def run(self, rounds: int, parent: Path) -> str:
        results = self.measure(min(rounds, self.most_rounds or rounds), parent)
        middles = {name: medians(figures) for name, figures in results.items()}
        return "\n".join([report(results), *(f"  => {verdict.judge(middles)}" for verdict in self.verdicts)])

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


def first(figures: Figures) -> float:
    return next(iter(figures.values()))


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
        lines.append(f"  {name:<30}" + "  ".join(cells).rstrip())
    return "\n".join(lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"
