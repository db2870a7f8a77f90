"""Builds docs/NetQueue.docc into .build/NetQueue.doccarchive. Any warning, such as a broken link, is an error."""

import json
import re
import shutil
import sys
from pathlib import Path

from library_modules import BUILD, PROJECT, Modules, run

CATALOGUE = PROJECT / "docs/NetQueue.docc"
ARCHIVE = PROJECT / ".build/NetQueue.doccarchive"


def docc_link(link: re.Match[str]) -> str:
    """Converts a link to a file, which works on a code host, to what works in the archive."""
    text, name = link.group("text", "file")
    file = (CATALOGUE / name).resolve()
    if not file.exists():
        sys.exit(f"{CATALOGUE.relative_to(PROJECT)} has a link to a missing file: {link[0]}")
    if file.parent == CATALOGUE:
        return f"[{text}](doc:{file.stem})"
    # The archive holds only the catalogue, so it names any other file.
    return f"{text} (`{file.relative_to(PROJECT)}`)"


def copy_catalogue(copy: Path) -> None:
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(CATALOGUE, copy)
    for page in copy.glob("*.md"):
        page.write_text(re.sub(r"\[(?P<text>[^][]+)\]\((?P<file>[\w./-]+)(#[\w-]+)?\)", docc_link, page.read_text()))


def extract_symbols(folder: Path) -> None:
    """Writes NetQueue's symbol graph, with the modules that it re-exports."""
    modules = Modules(PROJECT / "Sources", BUILD / "modules")
    modules.compile("NetQueue")
    target = json.loads(run("swiftc", "-print-target-info"))["target"]["triple"]
    command = ["swift-symbolgraph-extract", "-module-name", "NetQueue", "-target", target, "-skip-synthesized-members"]
    exported = ",".join(modules.exported_by("NetQueue"))
    run(
        *command, f"-experimental-allowed-reexported-modules={exported}", *modules.search_flags(), "-output-dir", folder
    )


def check_topics(graph: Path) -> None:
    """DocC would put a symbol that no topic lists under a generic heading, without a warning."""
    paths = [symbol["pathComponents"] for symbol in json.loads(graph.read_text())["symbols"]]
    listed = re.findall(r"^- ``(.+)``$", (CATALOGUE / "NetQueue.md").read_text(), re.M)
    if missing := {path[0] for path in paths} - set(listed):
        sys.exit(f"Add these to a topic in docs/NetQueue.docc/NetQueue.md: {', '.join(sorted(missing))}")


def main() -> None:
    copy = BUILD / CATALOGUE.name
    copy_catalogue(copy)
    extract_symbols(copy)
    check_topics(copy / "NetQueue.symbols.json")
    run("docc", "convert", copy, "--warnings-as-errors", "--output-path", ARCHIVE)
    print(f"Built {ARCHIVE.relative_to(PROJECT)}. To read it, serve that folder and open /documentation/netqueue/.")


if __name__ == "__main__":
    main()
