"""Accepted means on disk, and waiting costs the disk nothing."""

import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from chaos.disks import preload
from harness import eventually, stays

BODIES = {"inline": b"sale", "spooled": os.urandom(2 << 20)}


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


@pytest.mark.parametrize("backlog", [0, 50])
def test_idle_or_offline_daemon_writes_nothing(daemon, origin, backlog):
    daemon.wait(daemon.send(origin.url))
    origin.stop()
    for number in range(backlog):
        daemon.send(origin.url, "sale", at_most_once=number % 2 == 0)
    if backlog:
        daemon.wait_for_destination(origin.url, "offline")
    before = snapshot(daemon.state)
    stays(lambda: daemon.status() and snapshot(daemon.state) == before, "the state folder", seconds=1.5)


def test_offline_daemon_does_not_log_each_probe(daemon, origin):
    origin.stop()
    daemon.send(origin.url)
    eventually(lambda: "offline" in daemon.log)
    before = daemon.log
    stays(lambda: daemon.log == before, "the log", seconds=1)


def completed_calls(trace):
    """The calls in strace's output in the order in which they returned, with interrupted lines put together."""
    started = {}
    for line in trace.read_text().splitlines():
        thread, call = line.split(maxsplit=1)
        if call.endswith("<unfinished ...>"):
            started[thread] = call
        else:
            yield started.pop(thread, "") + call


@pytest.mark.parametrize("kind", BODIES)
def test_everything_written_for_a_job_is_synced_before_its_reply(new_daemon, origin, folder, kind):
    origin.stop()
    daemon, trace = new_daemon(), folder / "trace"
    calls = "trace=fsync,fdatasync,write,pwrite64,writev,pwritev,sendto,sendmsg"
    daemon.start(wrapper=["strace", "-f", "-y", "-o", str(trace), "-e", calls])
    for _ in range(3):
        daemon.send(origin.url, BODIES[kind])
        daemon.status()
    daemon.stop()

    written, unsynced, replies = set(), set(), 0
    for call in completed_calls(trace):
        if "HTTP/1.1 202" in call:
            assert written and not unsynced
            replies += 1
        if "HTTP/1.1 2" in call:
            written, unsynced = set(), set()
        elif match := re.match(rf"(\w+)\(\d+<({re.escape(str(daemon.state))}[^>]*)>", call):
            name, path = match.groups()
            if name.endswith("sync"):
                unsynced.discard(path)
            # SQLite's journal takes only pages as they were before the job, and is synced by the checkpoint.
            elif not path.endswith("jobs.db-journal"):
                written.add(path)
                unsynced.add(path)
    assert replies == 3


@pytest.mark.parametrize("backend", ["sqlite", "file"])
@pytest.mark.parametrize("accepted", [[b"accepted"], []], ids=["then one is accepted", "killed at once"])
def test_jobs_refused_for_failed_syncs_stay_away_and_harm_no_other(new_daemon, origin, folder, accepted):
    """Scenario R1."""
    failing = folder / "failing"
    daemon = new_daemon().start(env=preload("faulty_disk", folder) | {"FAIL_SYNCS_IF": str(failing)})
    daemon.run("pause")
    daemon.send(origin.url, "earlier", lane="till")
    failing.write_bytes(bytes(1))
    for size in (20_000, 10):
        assert daemon.submit(origin.url, b"r" * size, lane="till").status == 503
    failing.unlink()
    for body in accepted:
        daemon.send(origin.url, body, lane="till")
    daemon.kill()

    daemon.start().run("resume")
    daemon.wait_for_counts(waiting=0, running=0, failed=0)
    assert origin.bodies == [b"earlier", *accepted]
    assert not [problem for problem in daemon.status()["problems"] if problem["kind"] == "loss"]


@contextmanager
def mounted(image, place):
    place.mkdir()
    # The long commit interval keeps the journal from saving by chance what the daemon did not sync.
    done = subprocess.run(["mount", "-o", "loop,commit=600", image, place], capture_output=True, text=True)
    if done.returncode != 0:
        pytest.skip(f"a disk image cannot be mounted here: {done.stderr.strip()}")
    try:
        yield place
    finally:
        subprocess.run(["umount", place], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a disk image needs root")
@pytest.mark.parametrize("kind", BODIES)
def test_job_survives_a_power_cut_just_after_its_reply(new_daemon, origin, folder, kind):
    image, copy = folder / "disk", folder / "disk-after-the-cut"
    subprocess.run(["mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=0", image, "128M"], check=True)
    origin.stop()
    with mounted(image, folder / "before") as disk:
        daemon = new_daemon()
        daemon.state = disk / "state"
        try:
            job_id = daemon.start().send(origin.url, BODIES[kind])
        finally:
            daemon.close()
        # The image holds only what reached the device, and so does this copy.
        shutil.copyfile(image, copy)

    origin.start()
    with mounted(copy, folder / "after") as disk:
        daemon.state = disk / "state"
        try:
            assert daemon.start().wait(job_id)["state"] == "delivered"
        finally:
            daemon.close()
    assert origin.bodies == [BODIES[kind]]
