"""Fails where the compiler would drop an error that is thrown on the right of `&&`, `||` or `??`.

Swift 6.3.1 takes such an operand for one that cannot throw if its throwing call is given an enum case with several
labelled values, as in the sample below. It gives no warning and compiles the error's path as unreachable, so a failing
store would corrupt memory. This finds each such place in the compiler's own intermediate code.
"""

import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from library_modules import BUILD, PROJECT, Modules, run

SAMPLE = """
enum Query { case dependents(of: Int, after: Int) }
func find(_ query: Query) throws -> Bool { throw CancellationError() }
func check(_ isNew: Bool) throws -> Bool { try isNew && find(.dependents(of: 1, after: 0)) }
if (try? check(true)) == nil { print("caught") }
"""


def dropped_errors(sil: str) -> Iterator[str]:
    """The source location of each call that is given an autoclosure that throws, and has no path for the error."""
    functions = dict(re.findall(r"(?ms)^sil [^\n@]*@(\S+) : [^\n]*\{$(.*?)^\}", sil))
    throwing = {name for name, body in functions.items() if re.search(r"fu\d*_$", name) and "\n  throw" in body}
    for body in functions.values():
        # A closure is followed from its reference through each conversion, to the call that it is passed to.
        closures: set[str] = set()
        for line in body.splitlines() if "fu" in body else []:
            if found := re.match(r"  (%\d+) = function_ref @(\S+)", line):
                closures |= {found[1]} if found[2] in throwing else set()
            elif not closures & set(re.findall(r"%\d+", line.partition("//")[0])):
                continue
            elif found := re.match(r"  (%\d+) = (partial_apply|convert_|thin_to_thick|copy_value|begin_borrow)", line):
                closures.add(found[1])
            elif (found := re.match(r'  try_apply .*error (bb\d+), loc \*? ?"([^"]+)":(\d+)', line)) and re.search(
                rf"(?m)^{found[1]}\b.*\n  unreachable", body
            ):
                yield f"{found[2]}:{found[3]}"


def check(*arguments: str | Path) -> list[str]:
    return list(dropped_errors(run("swiftc", "-emit-silgen", "-wmo", "-Xllvm", "-sil-print-debuginfo", *arguments)))


def compiler_has_the_fault() -> bool:
    """Runs the sample. If it loses its error, the search must find that too."""
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(folder, "sample.swift"), Path(folder, "sample")
        source.write_text(SAMPLE)
        if check(source):
            return True
        run("swiftc", source, "-o", program)
        if run(program) != "caught\n":
            sys.exit("The sample loses its error, but this script does not find that.")
    return False


def main() -> None:
    if not compiler_has_the_fault():
        return print("This compiler does not have the fault, so the sources are not searched for it.")
    modules = Modules(PROJECT / "Sources", BUILD / "modules")
    places = []
    for folder in sorted(PROJECT.glob("Sources/NetQueue*")):
        if not folder.name.endswith("Main"):
            places += check(*modules.arguments(folder.name))
    if places:
        advice = "an error thrown right of this operator would be lost; move that call into a statement of its own"
        sys.exit("\n".join(f"{place}: error: {advice}" for place in sorted(set(places))))


if __name__ == "__main__":
    main()
