"""Checks that memory grows neither with a body, nor with the backlog, nor with the jobs that have passed through."""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from bench.servers import BODY, load, peer
from harness import Daemon, binary, eventually, free_port
from harness.usage import usage_of

MEMORY_LIMIT = 64
FILE_BACKEND_JOBS = 100_000
STEPS = 10


@contextmanager
def nginx(folder: Path) -> Iterator[str]:
    """Answers 204, and stores what is PUT under /files/."""
    port = free_port()
    spools = "".join(f"{kind}_temp_path {folder};" for kind in ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"])
    (folder / "nginx.conf").write_text(
        f"""
        daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{
            {spools} access_log off; client_max_body_size 0;
            server {{
                listen 127.0.0.1:{port};
                location / {{ return 204; }}
                location /files/ {{ alias {folder}/; dav_methods PUT; }}
            }}
        }}"""
    )
    with peer([shutil.which("nginx") or "/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", "log"], port):
        yield f"http://127.0.0.1:{port}"


def submit(daemon: Daemon, url: str, count: int) -> None:
    head = f"POST /v1/send/{url}/jobs HTTP/1.1\r\nHost: netqueue\r\nContent-Length: {len(BODY)}\r\n\r\n"
    load("http", daemon.socket, head.encode() + BODY, 64, count)


def upload(daemon: Daemon, url: str, _: int) -> None:
    source = daemon.folder / "source"
    with source.open("wb") as file:
        for mebibyte in range(1024):
            file.seek(mebibyte << 20)
            file.write(b"%d" % mebibyte)
        file.truncate(1 << 30)
    send = [str(binary("netqueue")), "send", "--wait", "-T", str(source), f"{url}/files/arrived"]
    subprocess.run(send, env=daemon.start().env, check=True)
    subprocess.run(["cmp", source, daemon.folder / "arrived"], check=True)
    peak = usage_of(daemon.pid).peak_memory
    print(f"1 GiB arrived intact; the daemon's peak was {peak:.0f} MiB")
    assert peak < MEMORY_LIMIT


def backlog(daemon: Daemon, _: str, jobs: int) -> None:
    submit(daemon.start(), f"http://127.0.0.1:{free_port()}", jobs // 2)
    filling = usage_of(daemon.pid).peak_memory
    daemon.kill()
    started = time.monotonic()
    counts = daemon.start().status()["jobs"]
    seconds, peak = time.monotonic() - started, usage_of(daemon.pid).peak_memory
    print(f"{jobs // 2} jobs waiting: peak {filling:.0f} MiB; after SIGKILL, ready in {seconds:.2f} s, {peak:.0f} MiB")
    assert counts["waiting"] + counts["running"] == jobs // 2
    assert max(filling, peak) < MEMORY_LIMIT


def file_limit(daemon: Daemon, _: str, __: int) -> None:
    url = f"http://127.0.0.1:{free_port()}"
    submit(daemon.configure(storage={"backend": "file"}).start(), url, FILE_BACKEND_JOBS)
    refusal = daemon.submit(url)
    assert refusal.status == 507 and str(FILE_BACKEND_JOBS) in refusal.text.replace(",", ""), refusal
    daemon.kill()
    started = time.monotonic()
    counts = daemon.start().status()["jobs"]
    seconds, peak = time.monotonic() - started, usage_of(daemon.pid).peak_memory
    print(f"the File backend took {FILE_BACKEND_JOBS} jobs and no more; ready again in {seconds:.1f} s, {peak:.0f} MiB")
    assert counts["waiting"] + counts["running"] == FILE_BACKEND_JOBS


def throughput(daemon: Daemon, url: str, jobs: int) -> None:
    daemon.configure(storage={"keep_delivered": "1s"}, delivery={"concurrency": 64}).start()
    samples = []
    for step in range(1, STEPS + 1):
        submit(daemon, url, jobs // STEPS)
        eventually(lambda: not any(daemon.status()["jobs"].values()), daemon.status, timeout=600)
        samples.append(now := usage_of(daemon.pid))
        done = jobs // STEPS * step
        print(f"{done:9} jobs: {now.memory:5.1f} MiB, {now.threads} threads, {now.descriptors} descriptors", flush=True)
    early, late = samples[: STEPS // 2], samples[STEPS // 2 :]
    assert max(each.memory for each in late) <= max(each.memory for each in early) + 2
    assert max(each.threads for each in late) <= max(each.threads for each in early)
    # Up to `concurrency` idle connections come and go.
    assert max(each.descriptors for each in late) <= min(each.descriptors for each in early) + 64


def main() -> None:
    checks = {check.__name__: check for check in (upload, backlog, file_limit, throughput)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=checks)
    parser.add_argument("--jobs", type=int, default=2_000_000, help="how many pass through; the backlog is half")
    options = parser.parse_args()
    # Unwinding is what stops the servers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    for name in [options.only] if options.only else checks:
        with (
            tempfile.TemporaryDirectory(prefix="netqueue-") as folder,
            nginx(Path(folder)) as url,
            closing(Daemon(Path(folder))) as daemon,
        ):
            checks[name](daemon, url, options.jobs)


if __name__ == "__main__":
    main()
