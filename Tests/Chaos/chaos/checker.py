"""What the clients were told and what the server saw, and whether the two keep the promises."""

import hashlib
from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field


@dataclass
class Offer:
    """One job as its client knows it."""

    key: str
    lane: str | None
    number: int
    """Rises with each offer in a lane."""
    digest: bytes
    at_most_once: bool = False
    status: int | None = None
    """The daemon's reply. Without one, the job may or may not have been stored."""


@dataclass
class Arrival:
    key: str
    digest: bytes
    status: int
    connection: int
    batch: str | None = None
    """The key of the request that brought it, if that was not its own."""


def digest_of(body: bytes) -> bytes:
    return hashlib.sha256(body).digest()


@dataclass
class History:
    offers: dict[str, Offer] = field(default_factory=dict)
    arrivals: list[Arrival] = field(default_factory=list)
    restarts: list[int] = field(default_factory=list)
    """For each restart, how many connections the server had accepted by then."""
    refusals: set[int] = field(default_factory=lambda: {507})
    """The replies after which a job must never be sent."""
    bodies: set[tuple[str, bytes]] = field(default_factory=set)
    """The key and the digest of each request."""

    def replies(self, *statuses: int) -> int:
        return sum(offer.status in statuses for offer in list(self.offers.values()))

    @property
    def repeats(self) -> int:
        """How often a job arrived again after the server had taken it."""
        taken = [arrival.key for arrival in self.arrivals if arrival.status == 200]
        return len(taken) - len(set(taken))

    def violations(self, failures: dict[str, str]) -> list[str]:
        """Every broken promise, once the queue has drained. `failures` has the reason of each failed job, by key."""
        if strangers := [arrival.key for arrival in self.arrivals if arrival.key not in self.offers]:
            return [f"invented: {key}" for key in strangers]
        return self._fates(failures) + self._contents() + self._keys() + self._order()

    def _fates(self, failures: dict[str, str]) -> list[str]:
        seen = Counter(arrival.key for arrival in self.arrivals)
        taken = {arrival.key for arrival in self.arrivals if arrival.status == 200}
        found = []
        for key, offer in self.offers.items():
            if key in failures and not (offer.at_most_once and failures[key] == "uncertain"):
                found.append(f"failed as {failures[key]}: {key}")
            if offer.status == 202 and key not in taken and key not in failures:
                found.append(f"lost: {key}")
            if offer.status in self.refusals and seen[key]:
                found.append(f"refused and yet sent: {key}")
            if offer.at_most_once and seen[key] > 1:
                found.append(f"sent more than once: {key}")
        return found

    def _contents(self) -> list[str]:
        return [f"altered: {each.key}" for each in self.arrivals if each.digest != self.offers[each.key].digest]

    def _keys(self) -> list[str]:
        """A server can recognise a repeat only if a key always has the same body, and a job always the same key."""
        bodies = Counter(key for key, _ in self.bodies)
        keys = Counter(key for key, _ in {(arrival.key, arrival.batch) for arrival in self.arrivals})
        found = [f"one key for two bodies: {key}" for key, count in bodies.items() if count > 1]
        return found + [f"sent under two keys: {key}" for key, count in keys.items() if count > 1]

    def _order(self) -> list[str]:
        latest: dict[str, int] = defaultdict(int)
        latest_batch: dict[str, str | None] = {}
        seen = set()
        found = []
        # The server may get round to a dead daemon's last request after its successor's first.
        for arrival in sorted(self.arrivals, key=lambda each: bisect(self.restarts, each.connection)):
            offer = self.offers[arrival.key]
            if offer.lane:
                repeats_batch = arrival.batch and arrival.batch == latest_batch.get(offer.lane) and offer.key in seen
                latest_batch[offer.lane] = arrival.batch
                seen.add(offer.key)
                if offer.number < latest[offer.lane] and not repeats_batch:
                    found.append(f"out of order: {offer.key} after number {latest[offer.lane]}")
                latest[offer.lane] = max(latest[offer.lane], offer.number)
        return found
