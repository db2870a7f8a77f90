"""Kills a daemon under load, cuts its power and starves it, then checks that it kept its promises."""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from chaos import encryption_trials, store_trials, trials
from chaos.rig import Rig

Trial = Callable[[Rig], int | None]


def attempt(name: str, trial: Trial, backend: str, seed: int, encrypt: bool) -> bool:
    started = time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="netqueue-") as folder,
        closing(Rig(Path(folder), backend, seed, encrypt)) as rig,
    ):
        try:
            lost = trial(rig)
        except AssertionError:
            print(f"FAILED {backend} {name}\n{traceback.format_exc()}{rig.daemon.log[-2000:]}", flush=True)
            return False
    history = rig.history
    print(
        f"ok {backend:6} {name:22} {history.replies(202):6} accepted {history.replies(500, 503, 507):5} refused "
        f"{history.repeats:4} repeated {lost or 0:4} lost {time.monotonic() - started:4.0f} s",
        flush=True,
    )
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="TRIAL", help="run only the trials whose names start like this")
    parser.add_argument("--backend", choices=["sqlite", "file"])
    parser.add_argument("--encrypt", action="store_true", help="encrypt the store, and search it for plain text")
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--power-cuts", type=int, default=50)
    parser.add_argument("--disk-faults", type=int, default=30, help="rounds of failed, torn or flipped writes")
    parser.add_argument("--seed", type=int, default=random.randrange(1 << 32), help="fixes the jobs, not the timing")
    options = parser.parse_args()
    every: dict[str, Trial] = {
        "kills": partial(trials.kills, rounds=options.kills),
        "power-cuts": partial(trials.power_cuts, rounds=options.power_cuts),
        "batches-and-kills": partial(trials.batches, trial=partial(trials.kills, rounds=options.kills), backlog=3000),
        "batches-and-power-cuts": partial(
            trials.batches, trial=partial(trials.power_cuts, rounds=options.power_cuts), backlog=0
        ),
        "control-without-sync": trials.power_cut_without_syncing,
        "full-by-backlog": trials.disk_filled_by_the_backlog,
        "full-by-another": trials.disk_filled_by_another,
        "full-and-kept-full": trials.disk_kept_full_by_another,
        "read-only-at-start": trials.read_only_at_start,
        "read-only-later": trials.read_only_while_running,
        "descriptors": partial(trials.exhausted_descriptors, rounds=20),
        "failed-syncs": partial(store_trials.failed_syncs, rounds=options.disk_faults),
        "failing-device": partial(store_trials.failing_device, rounds=options.disk_faults),
        "torn-writes": partial(store_trials.torn_writes, rounds=options.disk_faults),
        "flipped-bytes": partial(store_trials.flipped_bytes, rounds=options.disk_faults),
        "crash-in-recovery": store_trials.crashes_during_recovery,
        "crash-in-migration": store_trials.crashes_during_migration,
        "full-while-encrypting": encryption_trials.disk_too_full_to_encrypt,
        "crash-in-encryption": encryption_trials.crashes_while_encrypting,
        "crash-in-decryption": encryption_trials.crashes_while_decrypting,
        "crash-in-rotation": encryption_trials.crashes_while_rotating,
    }
    chosen = [name for name in every if name.startswith(tuple(options.names or [""]))]
    if not chosen:
        parser.error(f"the trials are {', '.join(every)}")
    unprivileged = [
        "kills",
        "batches-and-kills",
        "descriptors",
        "flipped-bytes",
        *(name for name in every if name.startswith("crash-in")),
    ]
    if os.geteuid() != 0 and not set(chosen) <= set(unprivileged):
        parser.error(f"mounting file systems needs root; these run without it: {', '.join(unprivileged)}")

    # Unwinding is what unmounts.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    print(f"seed {options.seed}", flush=True)
    backends = [options.backend] if options.backend else ["sqlite", "file"]
    results = [
        attempt(name, every[name], backend, options.seed, options.encrypt) for backend in backends for name in chosen
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
