"""Small file systems to mistreat. They need root."""

import errno
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class CannotMount(Exception):
    pass


def run(*words: object) -> str:
    return subprocess.run([str(word) for word in words], check=True, stdout=subprocess.PIPE, text=True).stdout


def preload(name: str, folder: Path) -> dict[str, str]:
    """Build one of this package's C files in `folder`, and return the environment that loads it into a program."""
    run("cc", "-shared", "-fPIC", "-o", folder / f"{name}.so", Path(__file__).with_name(f"{name}.c"))
    return {"LD_PRELOAD": str(folder / f"{name}.so")}


@contextmanager
def mounted(place: Path, *arguments: str | Path) -> Iterator[Path]:
    place.mkdir(exist_ok=True)
    done = subprocess.run(["mount", *arguments, place], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise CannotMount(done.stderr.strip())
    try:
        yield place
    finally:
        # Lazily, so that it goes even if a failed trial has left a process on it.
        run("umount", "--lazy", place)


@contextmanager
def tmpfs(place: Path, size: str) -> Iterator[Path]:
    with mounted(place, "-t", "tmpfs", "-o", f"size={size}", "tmpfs"):
        yield place


def fill(path: Path) -> None:
    """Take every free byte of a file system."""
    with path.open("ab", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 16))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise


class Image:
    """An ext4 file system in a file. The file holds only what has reached the device, as a real disk would."""

    def __init__(self, folder: Path, has_journal: bool = True) -> None:
        self.place = folder / "disk"
        self._file = folder / "image"
        # The long commit interval keeps the journal from saving by chance what the daemon did not sync.
        # Without a journal, the file system stays writable after an error.
        self._options = "loop,commit=600" if has_journal else "loop,errors=continue"
        options = [
            "-O",
            "has_journal" if has_journal else "^has_journal",
            "-E",
            "lazy_itable_init=0,lazy_journal_init=0",
        ]
        run("mkfs.ext4", "-qF", "-b", 4096, *options, self._file, "192M")

    @contextmanager
    def mounted(self) -> Iterator[None]:
        with mounted(self.place, "-o", self._options, self._file):
            yield

    @contextmanager
    def failing(self) -> Iterator[None]:
        """The device answers every write with an I/O error, since its file is immutable."""
        if subprocess.run(["chattr", "+i", self._file], capture_output=True, check=False).returncode != 0:
            raise CannotMount("a disk image cannot be made immutable here")
        try:
            yield
        finally:
            run("chattr", "-i", self._file)

    def cut_power(self) -> None:
        """Make the next mount see the device as it is now. Whatever is written later goes to a file without a name."""
        device = Path(run("findmnt", "--noheadings", "--output", "SOURCE", self.place).strip()).name
        counters = Path("/sys/block", device, "stat")
        copy = self._file.with_suffix(".copy")
        # A copy made while the kernel was writing would be a state that the device was never in.
        before = None
        while before != (now := counters.read_text()):
            before = now
            run("cp", "--sparse=always", self._file, copy)
        copy.replace(self._file)
