"""How fast the File backend accepts and drains, beside the default."""

from collections.abc import Callable
from functools import partial

from bench import accepts, drain
from bench.comparison import Comparison, Figures, scaled


def comparisons(scale: float) -> list[Comparison]:
    def row(title: str, measure: Callable[..., Figures], count: int) -> Comparison:
        sqlite = partial(measure, total=scaled(count, scale))
        contenders = {"File": partial(sqlite, config='[storage]\nbackend = "file"\n'), "SQLite": sqlite}
        return Comparison(f"File backend: {title}", dict(contenders), most_rounds=3)

    return [
        row("accepts, 64 clients", partial(accepts.netqueue, clients=64), 5_000),
        row("accepts, 1 client", partial(accepts.netqueue, clients=1), 500),
        row(f"draining, concurrency {drain.CONCURRENCY}", drain.netqueue, 5_000),
    ]
