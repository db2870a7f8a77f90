"""What `[storage] encrypt` costs accepts and the drain, beside the same daemon without it."""

from collections.abc import Callable
from functools import partial

from bench import accepts, drain
from bench.comparison import Comparison, Contender, Figures, Target, Verdict, scaled
from bench.servers import RANDOM_KEY


def comparisons(scale: float) -> list[Comparison]:
    def row(title: str, measure: Callable[..., Figures], count: int) -> Comparison:
        plain = partial(measure, total=scaled(count, scale))
        contenders: dict[str, Contender] = {
            "encrypted": partial(plain, config="[storage]\nencrypt = true\n"),
            "plain": plain,
        }
        return Comparison(f"Encryption: {title}", contenders, [Verdict("encrypted", Target(0.85, None), "plain")])

    return [
        row("accepts, 64 clients", partial(accepts.netqueue, clients=64), 50_000),
        row("accepts, 64 clients, random keys", partial(accepts.netqueue, clients=64, headers=RANDOM_KEY), 50_000),
        row("accepts, 1 client", partial(accepts.netqueue, clients=1), 2_000),
        row(f"draining, concurrency {drain.CONCURRENCY}", drain.netqueue, 40_000),
    ]
