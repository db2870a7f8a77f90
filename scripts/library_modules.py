"""Compiles the library's Swift modules for the tools that read only declarations: DocC and the API digester.

Function bodies are skipped and no code is generated, so this takes seconds where a build takes minutes.
"""

import hashlib
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
BUILD = PROJECT / ".build/api"


def run(*command: str | Path) -> str:
    """Returns the command's output, or exits with its errors."""
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        sys.exit(f"{done.stdout}{done.stderr}{command[0]} failed with status {done.returncode}")
    return done.stdout


class Modules:
    """The modules of one Sources folder, compiled into `output` on demand."""

    def __init__(self, sources: Path, output: Path) -> None:
        self.sources = sources
        self.output = output
        self.compiler = run("swiftc", "--version")
        self.fingerprints: dict[str, str] = {}
        output.mkdir(parents=True, exist_ok=True)

    def search_flags(self) -> list[str]:
        """The flags with which a Swift tool finds these modules and the C libraries that they import."""
        folders = [self.output, *sorted(path.parent for path in self.sources.rglob("module.modulemap"))]
        includes = [flag for folder in folders for flag in ("-I", str(folder))]
        return [*includes, "-swift-version", "6", "-module-cache-path", str(BUILD / "module-cache")]

    def exported_by(self, name: str) -> Iterator[str]:
        """The modules whose public API `import name` gives: that one, and those that it re-exports."""
        yield name
        for other in self._imports(name, prefix="@_exported "):
            yield from self.exported_by(other)

    def arguments(self, name: str) -> list[str]:
        """What swiftc needs to read a module's sources. The modules that it imports are compiled first."""
        for other in self._imports(name):
            self.compile(other)
        flags = ["-module-name", name, "-package-name", "netqueue", "-parse-as-library", "-suppress-warnings"]
        return [*flags, *self.search_flags(), *map(str, self._files(name))]

    def compile(self, name: str) -> str:
        """Compiles a module after those that it imports, unless it is up to date. Returns a hash of its inputs."""
        if name in self.fingerprints:
            return self.fingerprints[name]
        files = self._files(name)
        command = ["swiftc", "-emit-module", "-wmo", "-Xfrontend", "-experimental-skip-non-inlinable-function-bodies"]
        command += ["-o", str(self.output / f"{name}.swiftmodule"), *self.arguments(name)]
        inputs = [self.compiler, *command, *map(self.compile, self._imports(name)), *map(Path.read_text, files)]
        fingerprint = hashlib.sha256("\0".join(inputs).encode()).hexdigest()
        stamp = self.output / f"{name}.fingerprint"
        if not stamp.exists() or stamp.read_text() != fingerprint:
            stamp.unlink(missing_ok=True)
            run(*command)
            stamp.write_text(fingerprint)
        self.fingerprints[name] = fingerprint
        return fingerprint

    def _files(self, name: str) -> list[Path]:
        return sorted((self.sources / name).rglob("*.swift"))

    def _imports(self, name: str, prefix: str = r"(?:@?\w+ )*") -> list[str]:
        """The Swift modules of this package that a module imports."""
        text = "\n".join(map(Path.read_text, self._files(name)))
        return sorted(filter(self._files, set(re.findall(rf"^{prefix}import (\w+)", text, re.M))))
