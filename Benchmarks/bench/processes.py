"""What the kernel has counted about a process."""

import os
import resource
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.comparison import CPU, WRITTEN, Figures


@dataclass
class Cost:
    seconds: float
    """Of CPU time, in the process and in the kernel."""
    written: int
    """Bytes that it has caused to be written to disk, in whole pages, less the file system's own journal."""

    def __sub__(self, earlier: "Cost") -> "Cost":
        return Cost(self.seconds - earlier.seconds, self.written - earlier.written)

    def cpu_for_each(self, count: float) -> Figures:
        return {CPU: self.seconds * 1e6 / count}

    def for_each(self, count: int) -> Figures:
        return self.cpu_for_each(count) | {WRITTEN: self.written / count}


def cost_so_far(*pids: int) -> Cost:
    """Of these processes, with all their threads and descendants, living or ended."""
    statistics = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            statistics[int(folder.name)] = (folder / "stat").read_text().rpartition(")")[2].split()
    cost = Cost(0, 0)
    family = list(pids)
    for pid in family:
        family += [child for child, fields in statistics.items() if int(fields[1]) == pid]
        with suppress(FileNotFoundError, ProcessLookupError):
            cost.written += _field(Path(f"/proc/{pid}/io"), "write_bytes")
            # This is the clock that clock_getcpuclockid(3) names. It counts nanoseconds, where /proc counts 10 ms.
            cost.seconds += time.clock_gettime(~pid << 3 | 2)
        cost.seconds += sum(map(int, statistics[pid][13:15])) / os.sysconf("SC_CLK_TCK")
    return cost


def cost_of_ended_children() -> Cost:
    """Of every process that this one has waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_oublock * 512)


def _field(path: Path, name: str) -> int:
    fields = dict(line.split(":", 1) for line in path.read_text().splitlines())
    return int(fields[name].split()[0])


def peak_mebibytes(pid: int) -> float:
    return _field(Path(f"/proc/{pid}/status"), "VmHWM") / 1024


def sleeps(pid: int) -> dict[str, int]:
    """How often each of its threads has gone to sleep, which it does once for each time it is woken."""
    counts = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            counts[thread.name] = _field(thread / "status", "voluntary_ctxt_switches")
    return counts
