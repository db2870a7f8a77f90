"""How fast the library's `Client` gets 1 KiB from nginx."""

from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Figures, Target, Verdict, scaled
from bench.origin import origin
from bench.processes import cost_of_ended_children
from bench.servers import expect, figures_of
from harness import binary


def requests(folder: Path, stack: str, in_flight: int, each: int) -> Figures:
    with origin(folder) as server:
        before = cost_of_ended_children()
        figures = figures_of([str(binary("ClientLoad")), stack, server.url, str(in_flight), str(each)])
        cost = cost_of_ended_children() - before
        # Each task makes one more request, before the clock starts.
        expect("arrivals", server.arrivals(), in_flight * (each + 1))
    return figures | cost.cpu_for_each(in_flight * (each + 1))


def comparisons(scale: float) -> list[Comparison]:
    return [
        Comparison(
            f"Client requests, {in_flight} in flight",
            {
                name: partial(requests, stack=name.lower(), in_flight=in_flight, each=scaled(each, scale, least=2))
                for name in ["Client", "URLSession"]
            },
            [Verdict("Client", target, "URLSession")],
        )
        for in_flight, each, target in [(1, 8_000, Target(3, 4.5)), (32, 500, Target(8, 18))]
    ]
