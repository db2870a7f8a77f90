"""Large uploads and downloads: the bytes that a breaking link carries, and the speed on a clean one.

Each protocol is a `Kind`, and gets every row.
"""

import random
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.comparison import Comparison, Figures, Row, Target, Verdict, scaled
from bench.origin import nginx_command
from bench.processes import cost_of_ended_children, cost_so_far, peak_mebibytes
from bench.servers import OURS, control, expect, netqueued, peer
from harness import Daemon, Relay, free_port
from harness.s3 import REGION, S3Server, set_aws_credential
from harness.transfers import finish_despite_a_kill, sha256_of
from harness.tus import TusServer

MIB = 1 << 20
MEMORY = "MiB of memory at most"
GIGABIT = 125_000_000
CURL = "curl"
CURL_IN_PARTS = "curl, in the same parts"
CURL_SYNCED = "curl, then a sync"


@dataclass
class Service:
    """A running server, and how to move one file with it. Each `url` is the server's, or that of a relay before it."""

    port: int
    queue: Callable[[Daemon, str], str]
    """Queues the transfer at a `url`, and returns the job's id."""
    arrived: Callable[[Daemon, str], Path]
    """The file that a delivered job has produced."""
    peers: dict[str, Callable[[str], Callable[[], Path]]]
    """Ways to move the file with curl. What each returns finds the file that has arrived, and is not timed."""


@dataclass
class Kind:
    name: str
    serve: Callable[[Path, Path], AbstractContextManager[Service]]
    """Starts the server in an empty folder, for the given file."""
    most_bytes: float
    """What a breaking link may carry, against the file's size."""
    peers: tuple[str, ...] = (CURL,)


def curl(*arguments: str | Path) -> str:
    command = ["curl", "--silent", "--show-error", "--fail", "--noproxy", "*", *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@contextmanager
def tus(folder: Path, file: Path) -> Iterator[Service]:
    def queue(daemon: Daemon, url: str) -> str:
        return daemon.run("send", "--upload", "tus", "-T", file, url + "/files/").stdout.strip()

    def with_curl(url: str) -> Callable[[], Path]:
        version = ["-H", "Tus-Resumable: 1.0.0"]
        creation = ["-H", f"Upload-Length: {file.stat().st_size}", "-H", "Upload-Metadata: filename YQ==,filetype YQ=="]
        head = curl("-i", "-X", "POST", *version, *creation, url + "/files/")
        upload = next(line.split()[1] for line in head.splitlines() if line.lower().startswith("location:"))
        patch = ["-H", "Upload-Offset: 0", "-H", "Content-Type: application/offset+octet-stream", "-H", "Expect:"]
        curl("-X", "PATCH", *version, *patch, "-T", file, upload)
        return lambda: server.file(upload)

    with closing(TusServer(folder)) as server:
        yield Service(
            server.port, queue, lambda daemon, job: server.file(daemon.run("response", job).stdout), {CURL: with_curl}
        )


@contextmanager
def s3(folder: Path, file: Path) -> Iterator[Service]:
    """Left to itself curl sends one PUT. That spares the server the joining of parts, which is most of moto's work."""
    copy = folder / "copy"
    subprocess.run(["split", "--bytes=5M", "--suffix-length=5", file, folder / "part-"], check=True)
    parts = sorted(folder.glob("part-*"))
    subprocess.run(["sync", *parts], check=True)

    def queue(daemon: Daemon, url: str) -> str:
        set_aws_credential(daemon, url, **server.key)
        flags = ["--upload", "s3", "--credential", "bucket", "-T", file]
        return daemon.run("send", *flags, f"{url}/{bucket}/clip").stdout.strip()

    def signed(*arguments: str | Path) -> str:
        key = "{access_key_id}:{secret_access_key}".format(**server.key)
        signing = ["--aws-sigv4", f"aws:amz:{REGION}:s3", "-u", key, "-H", "X-Amz-Content-Sha256: UNSIGNED-PAYLOAD"]
        return curl(*signing, *arguments)

    def with_curl(url: str) -> Callable[[], Path]:
        signed("-T", file, f"{url}/{bucket}/clip")
        return stored

    def in_parts(url: str) -> Callable[[], Path]:
        place = {"Bucket": bucket, "Key": "clip"}
        upload = server.client.create_multipart_upload(**place)["UploadId"]
        puts: list[str | Path] = []
        for number, part in enumerate(parts, 1):
            puts += ["-T", part, f"{url}/{bucket}/clip?partNumber={number}&uploadId={upload}"]
        tags = signed("--write-out", "%header{etag}\n", *puts).split()
        listed = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
        server.client.complete_multipart_upload(**place, UploadId=upload, MultipartUpload={"Parts": listed})
        return stored

    def stored() -> Path:
        with copy.open("wb") as output:
            shutil.copyfileobj(server.client.get_object(Bucket=bucket, Key="clip")["Body"], output)
        return copy

    with closing(S3Server(folder)) as server:
        bucket = server.new_bucket()
        yield Service(server.port, queue, lambda daemon, job: stored(), {CURL: with_curl, CURL_IN_PARTS: in_parts})


@contextmanager
def download(folder: Path, file: Path, rate: int = 0) -> Iterator[Service]:
    copy = folder / "copy"

    def queue(daemon: Daemon, url: str) -> str:
        return daemon.run("send", "--download", f"{url}/{file.name}").stdout.strip()

    def arrived(daemon: Daemon, job_id: str) -> Path:
        daemon.run("response", job_id, "-o", copy)
        return copy

    def with_curl(url: str) -> Callable[[], Path]:
        curl("-o", copy, f"{url}/{file.name}")
        return lambda: copy

    def synced(url: str) -> Callable[[], Path]:
        found = with_curl(url)
        subprocess.run(["sync", copy], check=True)
        return found

    port = free_port()
    http = f"sendfile on; limit_rate {rate}; server {{ listen 127.0.0.1:{port}; root {file.parent}; }}"
    with peer(nginx_command(folder, http, workers="1"), port):
        yield Service(port, queue, arrived, {CURL: with_curl, CURL_SYNCED: synced})


@contextmanager
def served(kind: Kind, folder: Path, size: int) -> Iterator[tuple[Service, str]]:
    """The server, and the SHA-256 of a new file of `size` random bytes."""
    file = folder / "file.bin"
    source = random.Random(size)
    with file.open("wb") as output:
        for start in range(0, size, MIB):
            output.write(source.randbytes(min(MIB, size - start)))
    subprocess.run(["sync", file], check=True)
    (folder / "server").mkdir()
    with kind.serve(folder / "server", file) as service:
        yield service, sha256_of(file)


def over_a_breaking_link(folder: Path, kind: Kind, size: int, cut_every: int) -> Figures:
    with (
        served(kind, folder, size) as (service, digest),
        Relay(service.port, cut_every=cut_every) as relay,
        netqueued(folder / "daemon") as daemon,
    ):
        job_id = service.queue(daemon, relay.url)
        job = finish_despite_a_kill(daemon, job_id, relay, size)
        figures: Figures = {"times the file's size": relay.total / size, "cuts": relay.cuts}
        expect("the SHA-256", sha256_of(service.arrived(daemon, job_id)), digest)
        return figures | {"attempts spent": job["attempts"]}


def speed(size: int, seconds: float) -> Figures:
    return {"MiB/s": size / MIB / seconds}


def with_netqueue(folder: Path, kind: Kind, size: int) -> Figures:
    """Times the transfer alone. Copying an upload into the queue comes before it, and is timed apart."""
    with served(kind, folder, size) as (service, digest), netqueued(folder / "daemon") as daemon:
        control(daemon, "pause")
        start = time.perf_counter()
        job_id = service.queue(daemon, f"http://127.0.0.1:{service.port}")
        queued = time.perf_counter()
        before = cost_so_far(daemon.pid)
        control(daemon, "resume")
        while (state := daemon.get(f"/v1/jobs/{job_id}?wait=30s")["state"]) in ("waiting", "running"):
            expect("the attempts that got nowhere", daemon.job(job_id)["attempts"] <= 1, True)
        figures = speed(size, time.perf_counter() - queued) | (cost_so_far(daemon.pid) - before).cpu_for_each(
            size / MIB
        )
        expect("the job's state", state, "delivered")
        expect("the SHA-256", sha256_of(service.arrived(daemon, job_id)), digest)
        return figures | {MEMORY: peak_mebibytes(daemon.pid), "s to queue": queued - start}


def with_peer(folder: Path, kind: Kind, size: int, name: str) -> Figures:
    with served(kind, folder, size) as (service, digest):
        before = cost_of_ended_children()
        start = time.perf_counter()
        arrived = service.peers[name](f"http://127.0.0.1:{service.port}")
        figures = speed(size, time.perf_counter() - start) | (cost_of_ended_children() - before).cpu_for_each(
            size / MIB
        )
        expect("the SHA-256", sha256_of(arrived()), digest)
        return figures


class MemoryVerdict(Verdict):
    def judge(self, results: dict[str, Figures]) -> str:
        return f"{self.of}'s memory: {self.target.judge(results[self.of][MEMORY])}"


def breaking_link(kind: Kind, scale: float, link: str = "loopback") -> Row:
    # The size does not shrink with the scale, since what a cut loses in socket buffers does not either.
    measure = partial(over_a_breaking_link, kind=kind, size=50_000_000, cut_every=12_000_000)
    return Comparison(
        f"{kind.name}: 50 MB, a cut every 12 MB and one SIGKILL, {link}",
        {OURS: measure},
        [Verdict(OURS, Target(kind.most_bytes, None, at_most=True))],
        most_rounds=None if scale >= 1 else 1,
    )


def clean_link(kind: Kind, scale: float, link: str = "loopback") -> Row:
    size = scaled(1024, scale) * MIB
    peers = {name: partial(with_peer, kind=kind, size=size, name=name) for name in kind.peers}
    verdicts = [Verdict(OURS, Target(0.8, None), name) for name in peers]
    return Comparison(
        f"{kind.name}: {size // MIB:,} MiB on a clean link, {link}",
        {OURS: partial(with_netqueue, kind=kind, size=size), **peers},
        [*verdicts, MemoryVerdict(OURS, Target(64, None, at_most=True, unit=" MiB"))],
        most_rounds=3,
    )


KINDS = [
    Kind("Upload by tus", tus, 1.2),
    Kind("Upload to S3", s3, 1.4, (CURL, CURL_IN_PARTS)),
    Kind("Download", download, 1.2, (CURL, CURL_SYNCED)),
]


def comparisons(scale: float) -> list[Row]:
    def limited(rate: int) -> Kind:
        return Kind("Download", partial(download, rate=rate), 1.2)

    rows = [row(kind, scale) for row in (breaking_link, clean_link) for kind in KINDS]
    # Loopback can be faster than the disk, and then measures that. These two rows have the rates of real links.
    return [
        *rows,
        breaking_link(limited(GIGABIT // 10), scale, "100 Mbit/s"),
        clean_link(limited(GIGABIT), scale, "1 Gbit/s"),
    ]
