"""Fails if the public Swift API of a library product would break a program that was written against the release.

swift-api-digester dumps each product's declarations, now and at the release, and compares the two. The check first
tests itself, on a copy of one of the release's modules with known breaks.
"""

import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

from library_modules import BUILD, PROJECT, Modules, run

RELEASE = "0.1.0"
RELEASE_COMMIT = "c6810dca6194265251c5a9c7bea4b43f9944db71"
PRODUCTS = ["NetQueue", "NetQueueKeyring", "NetQueueTesting", "NetQueueURLSession"]

# Edits to the release's NetQueueStorage: the old text, the new text, and what the check must then report.
SELF_TEST = [
    ("public func remove(_ key: String) async throws", "func remove(_ key: String) async throws", "Storage.remove(_:)"),
    ("public init(capacity: Int =", "public init(capacity: Int32 =", "TransientStorage.init(capacity:)"),
    ("case expendable", "case expendable, added", "Durability.added"),
    ("var label: String { get }", "var label: String { get }\nvar added: Int { get }", "Storable.added"),
    ("package static let keyPrefix", "package static let renamedPrefix", None),
]

Node = dict[str, Any]


def keep_public(node: Node) -> bool:
    """Removes `package` declarations beneath a node of the dump, and returns whether the node itself is public API."""
    if node.get("isInternal") or node["kind"] == "Import":
        return False
    if "children" in node:
        node["children"] = [child for child in node["children"] if keep_public(child)]
    # The dump also lists another module's type, such as String, if it is extended. It counts only for what was added.
    return not node.get("isExternal") or bool(node.get("children"))


def dump(modules: Modules, product: str) -> Path:
    """Writes the public API that `import product` gives, and returns the file."""
    modules.compile(product)
    exported = list(modules.exported_by(product))
    path = modules.output / f"{product}.json"
    selection = [flag for name in exported for flag in ("-module", name)]
    run("swift-api-digester", "-dump-sdk", "-abort-on-module-fail", *selection, *modules.search_flags(), "-o", path)
    root = json.loads(path.read_text())["ABIRoot"]
    keep_public(root)
    if not root.get("children"):
        sys.exit(f"swift-api-digester found no public API in {product}")
    # Re-exported modules take the product's name, since a type can move between them without breaking a program.
    path.write_text(re.sub(rf"\b({'|'.join(exported)})\b", product, json.dumps({"ABIRoot": root})))
    return path


def breaks(old: Modules, new: Modules, product: str) -> list[str]:
    """The digester's report, which has a line for each break under headings in comments."""
    report = new.output / f"{product}.txt"
    inputs = ["-input-paths", str(dump(old, product)), "-input-paths", str(dump(new, product))]
    report.unlink(missing_ok=True)
    run("swift-api-digester", "-diagnose-sdk", *inputs, "-o", report)
    return [line for line in report.read_text().splitlines() if line and not line.startswith("/*")]


def check_out_release(folder: Path) -> Path:
    """Writes the release's Sources folder under `folder`, and returns it."""
    shutil.rmtree(folder / "Sources", ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    archive = folder / "sources.tar"
    run("git", "-C", PROJECT, "archive", "--output", archive, RELEASE_COMMIT, "Sources")
    run("tar", "--extract", "--file", archive, "--directory", folder)
    return folder / "Sources"


def self_test(release: Modules) -> None:
    sources = check_out_release(BUILD / "self-test")
    files = list((sources / "NetQueueStorage").rglob("*.swift"))
    for old, new, _ in SELF_TEST:
        [file] = [file for file in files if old in file.read_text()]
        file.write_text(file.read_text().replace(old, new))
    found = breaks(release, Modules(sources, BUILD / "self-test/modules"), "NetQueueStorage")
    expected = {symbol for _, _, symbol in SELF_TEST if symbol}
    if {line.split()[1] for line in found} != expected:
        sys.exit("\n".join([f"The self-test expected breaks of {sorted(expected)}, but the check found:", *found]))
    print(f"Self-test: {len(expected)} deliberate breaks were refused.")


def main() -> None:
    release = Modules(check_out_release(BUILD / "release"), BUILD / "release/modules")
    self_test(release)
    current = Modules(PROJECT / "Sources", BUILD / "modules")
    found = [f"{product}: {line}" for product in PRODUCTS for line in breaks(release, current, product)]
    if found:
        sys.exit("\n".join([f"These changes break the public API of release {RELEASE}:", *found]))
    print(f"The public API of {', '.join(PRODUCTS)} is compatible with release {RELEASE}.")


if __name__ == "__main__":
    main()
