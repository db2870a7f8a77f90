"""What the kernel has counted about a process."""

import os
from contextlib import suppress
from pathlib import Path


def _field(path: Path, name: str) -> int:
    fields = dict(line.split(":", 1) for line in path.read_text().splitlines())
    return int(fields[name].split()[0])


def bytes_written(pid: int) -> int:
    """What it has caused to be written to disk, in whole pages, less the file system's own journal."""
    return _field(Path(f"/proc/{pid}/io"), "write_bytes")


def peak_mebibytes(pid: int) -> float:
    return _field(Path(f"/proc/{pid}/status"), "VmHWM") / 1024


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def sleeps(pid: int) -> dict[str, int]:
    """How often each of its threads has gone to sleep, which it does once for each time it is woken."""
    counts = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            counts[thread.name] = _field(thread / "status", "voluntary_ctxt_switches")
    return counts
