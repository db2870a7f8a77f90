"""Clients that keep offering jobs, whatever happens to the daemon."""

import http.client
import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from chaos.checker import History, Offer, digest_of
from harness.client import connect

LANES = ["a", "b", "c", "d", None, None]
"""One client for each."""
SIZES = {0: 5, 100: 50, 3_000: 30, 20_000: 11, 300_000: 4}
"""Body sizes and their shares. The largest goes to a spool file."""
MARK = "plain-text"
"""It is in every job's path, headers, body and response, so that an encrypted store can be searched for it."""


class _Connection(http.client.HTTPConnection):
    def __init__(self, path: Path) -> None:
        super().__init__("netqueue")
        self.path = path

    def connect(self) -> None:
        self.sock = connect(self.path)


class Load:
    def __init__(self, socket: Path, target: str, history: History, seed: int) -> None:
        self._socket, self._target, self._history, self._seed = socket, target, history, seed
        self._numbers = count(1)
        self.sends_lines = False
        """Whether each body is one line that starts with its key, so that it can be found in a batch."""

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        clients = [threading.Thread(target=self._offer_jobs, args=(lane, stop), daemon=True) for lane in LANES]
        for client in clients:
            client.start()
        try:
            yield
        finally:
            stop.set()
            for client in clients:
                client.join()

    def _offer_jobs(self, lane: str | None, stop: threading.Event) -> None:
        connection = _Connection(self._socket)
        while not stop.is_set():
            try:
                if not connection.sock:
                    connection.connect()
                if self._offer_job(lane, connection) == 202:
                    continue
            except (OSError, http.client.HTTPException):
                connection.close()
            stop.wait(0.01)
        connection.close()

    def _offer_job(self, lane: str | None, connection: _Connection) -> int:
        number = next(self._numbers)
        dice = random.Random(f"{self._seed} {number}")
        body = dice.randbytes(dice.choices(list(SIZES), list(SIZES.values()))[0])
        body = (MARK.encode() + body)[: len(body)]
        key = f"{lane or 'free'}-{number}"
        if self.sends_lines:
            body = f"{key} {body[: len(body) // 4].hex()}".encode()
        offer = Offer(key, lane, number, digest_of(body), at_most_once=dice.random() < 0.05)
        headers = {"Idempotency-Key": offer.key, "Netqueue-At-Most-Once": str(offer.at_most_once).lower()}
        headers["X-Mark"] = MARK
        if lane:
            headers["Netqueue-Lane"] = lane
        self._history.offers[offer.key] = offer
        connection.request("POST", f"/v1/send/{self._target}/{MARK}", body, headers)
        response = connection.getresponse()
        offer.status = response.status
        response.read()
        return response.status
