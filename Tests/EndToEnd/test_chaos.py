"""The trials of `make chaos`, at a size that suits every run."""

import os
from contextlib import closing
from functools import partial

import pytest

from chaos import encryption_trials, store_trials, trials
from chaos.checker import Arrival, History, Offer
from chaos.disks import CannotMount
from chaos.rig import Rig

TRIALS = {
    "kills": partial(trials.kills, rounds=5),
    "batches": partial(trials.batches, trial=partial(trials.kills, rounds=5), backlog=100),
    "descriptors": partial(trials.exhausted_descriptors, rounds=4),
    "power cuts": partial(trials.power_cuts, rounds=2),
    "full by the backlog": trials.disk_filled_by_the_backlog,
    "full by another": trials.disk_filled_by_another,
    "too full to encrypt": encryption_trials.disk_too_full_to_encrypt,
    "read-only at start": trials.read_only_at_start,
    "failed syncs": partial(store_trials.failed_syncs, rounds=2),
    "torn writes": partial(store_trials.torn_writes, rounds=2),
    "flipped bytes": partial(store_trials.flipped_bytes, rounds=2),
}


@pytest.mark.parametrize("backend", ["sqlite", "file"])
@pytest.mark.parametrize("name", TRIALS)
def test_nothing_is_lost(folder, backend, name):
    if name not in ("kills", "batches", "descriptors", "flipped bytes") and os.geteuid() != 0:
        pytest.skip("mounting a file system needs root")
    with closing(Rig(folder, backend, seed=1)) as rig:
        try:
            TRIALS[name](rig)
        except CannotMount as error:
            pytest.skip(f"a file system cannot be mounted here: {error}")
    assert rig.history.replies(202) > 0


@pytest.mark.parametrize(("backend", "stride"), [("sqlite", 2), ("file", 9)])
def test_a_migration_can_be_interrupted(folder, backend, stride):
    with closing(Rig(folder, backend, seed=1)) as rig:
        store_trials.crashes_during_migration(rig, stride)


@pytest.mark.parametrize("backend", ["sqlite", "file"])
def test_an_encrypted_store_loses_nothing_and_shows_nothing(folder, backend):
    with closing(Rig(folder, backend, seed=1, encrypt=True)) as rig:
        trials.kills(rig, rounds=3)
    assert rig.history.replies(202) > 0


@pytest.mark.parametrize(
    ("trial", "backend", "stride"),
    [
        (encryption_trials.crashes_while_encrypting, "sqlite", 11),
        (encryption_trials.crashes_while_encrypting, "file", 17),
        (encryption_trials.crashes_while_decrypting, "sqlite", 11),
        (encryption_trials.crashes_while_rotating, "sqlite", 7),
    ],
)
def test_a_change_of_encryption_can_be_interrupted(folder, trial, backend, stride):
    with closing(Rig(folder, backend, seed=1)) as rig:
        trial(rig, stride)


@pytest.mark.parametrize(
    ("arrivals", "failures", "violation"),
    [
        ("aab", {}, None),
        ("a", {"b": "uncertain"}, None),
        ("a", {}, "lost"),
        ("aba", {}, "out of order"),
        ("abb", {}, "sent more than once"),
        ("abc", {}, "refused and yet sent"),
        ("abd", {}, "altered"),
        ("abx", {}, "invented"),
        ("b", {"a": "damaged"}, "failed as damaged"),
    ],
)
def test_the_checker_notices(arrivals, failures, violation):
    offers = [
        Offer("a", "till", 1, b"", status=202),
        Offer("b", "till", 2, b"", at_most_once=True, status=202),
        Offer("c", None, 3, b"", status=507),
        Offer("d", None, 4, b"other"),
    ]
    history = History({offer.key: offer for offer in offers}, [Arrival(key, b"", 200, 1) for key in arrivals])
    assert [found.partition(":")[0] for found in history.violations(failures)] == ([violation] if violation else [])


@pytest.mark.parametrize(
    ("requests", "violation"),
    [
        (["1:ab", "1:ab", "2:c"], None),
        (["1:ba", "2:c"], "out of order"),
        (["1:ac", "2:b"], "out of order"),
        (["1:ab", "2:c", "1:ab"], "out of order"),
        (["1:ab", "1:abc"], "one key for two bodies"),
        (["1:ab", "2:bc"], "sent under two keys"),
    ],
)
def test_the_checker_notices_in_batches(requests, violation):
    history = History({key: Offer(key, "till", number, b"", status=202) for number, key in enumerate("abc")})
    for batch, keys in (request.split(":") for request in requests):
        history.bodies.add((batch, keys.encode()))
        history.arrivals += [Arrival(key, b"", 200, 1, batch) for key in keys]
    assert [found.partition(":")[0] for found in history.violations({})] == ([violation] if violation else [])
