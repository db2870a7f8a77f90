"""What a process takes from the machine."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Usage:
    memory: float
    """Resident, in MiB."""
    peak_memory: float
    threads: int
    descriptors: int
    bytes_read: int


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def usage_of(pid: int) -> Usage:
    text = Path(f"/proc/{pid}/status").read_text() + Path(f"/proc/{pid}/io").read_text()
    fields = {words[0]: words[1] for words in map(str.split, text.splitlines()) if len(words) > 1}
    return Usage(
        memory=int(fields["VmRSS:"]) / 1024,
        peak_memory=int(fields["VmHWM:"]) / 1024,
        threads=int(fields["Threads:"]),
        descriptors=len(os.listdir(f"/proc/{pid}/fd")),
        bytes_read=int(fields["rchar:"]),
    )


def thread_files(pid: int, name: str) -> list[str]:
    """The text of `/proc/PID/task/*/NAME`, without the threads that end while it is read."""
    texts = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            texts.append(Path(f"/proc/{pid}/task/{thread}/{name}").read_text())
    return texts


def open_files(pid: int) -> dict[str, Path]:
    """A process's descriptors by what they refer to, without those that are closed while they are read."""
    files = {}
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            files[str(descriptor.readlink())] = descriptor
    return files
