"""The library as an app gets it: from a git URL, in a package outside the checkout."""

import fcntl
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from harness import HANG, Reply, eventually, free_port
from harness.client import PROJECT, clean_environment

pytestmark = pytest.mark.timeout(900)

CATALOGUE = PROJECT / "docs/NetQueue.docc"
# The samples are one program, in the order in which the landing page lists the articles.
PAGES = ["NetQueue.md", *re.findall(r"(?m)^- \[.*\]\((\w+\.md)\)$", (CATALOGUE / "NetQueue.md").read_text())]
MANUAL = "\n".join((CATALOGUE / page).read_text() for page in PAGES)
MANIFEST, FIRST_PROGRAM, *SAMPLES = re.findall(r"```swift\n(.*?)```", MANUAL, re.S)
MORE_TARGETS = """
for name in ["FirstProgram", "Samples", "HTTPBinCheck", "DaemonCheck", "ChurnCheck"] {
    let products = ["NetQueue"] + (name == "Samples" ? ["NetQueueTesting", "NetQueueURLSession"] : [])
    package.targets.append(
        .executableTarget(name: name, dependencies: products.map { .product(name: $0, package: "netqueue") }))
}
"""


def run(*command, **options):
    options.setdefault("env", clean_environment())
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


def build_outside(root):
    """Builds the examples, the manual's samples and the checks in one package, since each builds the library anew."""
    library, app = root / "netqueue", root / "app"
    for name in ("Sources", "Tests"):
        shutil.copytree(PROJECT / name, library / name)
    shutil.copy(PROJECT / "Package.swift", library)
    run("git", "init", "--initial-branch=main", cwd=library)
    run("git", "add", ".", cwd=library)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Snapshot", cwd=library)

    shutil.copytree(PROJECT / "Examples/Sources", app / "Sources")
    shutil.copytree(PROJECT / "Tests/EndToEnd/Programs", app / "Sources", dirs_exist_ok=True)
    for name, text in {"FirstProgram": FIRST_PROGRAM, "Samples": "\n".join([FIRST_PROGRAM, *SAMPLES])}.items():
        (app / "Sources" / name).mkdir()
        (app / "Sources" / name / "main.swift").write_text(text)
    by_url = f'.package(url: "{library.as_uri()}", branch: "main")'
    manifest, count = re.subn(r"\.package\(.*?\)", by_url, (PROJECT / "Examples/Package.swift").read_text())
    assert count == 1
    (app / "Package.swift").write_text(manifest + MORE_TARGETS)
    whole_modules = "-Xswiftc -wmo -Xswiftc -disable-batch-mode -Xswiftc -num-threads -Xswiftc 2"
    log = run("sh", "-c", f"swift build --disable-index-store -debug-info-format none {whole_modules} 2>&1", cwd=app)
    # SwiftPM also warns an app about the products that it does not use.
    assert not re.findall(r"(?m)^warning: .*", log)


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "outside"
    with root.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not root.exists():
            build_outside(root)
    return root / "app/.build/debug"


@contextmanager
def serving(port, *arguments):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, *map(str, arguments)], env=clean_environment()) as server:
        try:
            eventually(is_listening, "the server to listen")
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture(scope="module")
def httpbin():
    port = free_port()
    with serving(port, "-m", "flask", "--app", "httpbin:app", "run", "--host", "127.0.0.1", "--port", port) as url:
        yield url


def test_the_samples_of_every_article_are_compiled():
    assert sorted(PAGES) == sorted(page.name for page in CATALOGUE.rglob("*.md"))


def test_the_manifests_that_people_copy_are_valid(tmp_path):
    (tmp_path / "Package.swift").write_text(MANIFEST)
    for folder in (tmp_path, PROJECT / "Examples"):
        dump = run("swift", "package", "--scratch-path", tmp_path / "build", "dump-package", cwd=folder)
        assert json.loads(dump)["targets"][0]["dependencies"][0]["product"][:2] == ["NetQueue", "netqueue"]


def test_the_first_program_runs(programs, origin, tmp_path):
    origin.script(503, Reply(200, body="[]", headers={"Set-Cookie": "sid=1"}))
    origin.answer(Reply(200, body='{"id":7,"title":"x"}'))
    run(programs / "FirstProgram", origin.url, cwd=tmp_path)
    assert origin.targets == ["/todos?done=false"] * 2 + ["/todos/7"] * 2
    assert origin.bodies[2:] == [b'{"title":"Tea"}', b'{"title":"Coffee"}']
    queued = origin.wait_for(4)[3]
    assert (queued.method, queued.header("X-App"), queued.header("Cookie")) == ("PATCH", "todo/1.0", "sid=1")
    assert queued.header("Idempotency-Key")


def test_an_app_links_neither_icu_nor_the_daemons_libraries(programs):
    linked = run("ldd", programs / "FirstProgram")
    assert "libcurl" in linked
    assert not re.findall(r"(?i)\S*(?:icu|libFoundation\.|microhttpd|systemd|toml|libsecret|libpq)\S* =>", linked)


@pytest.mark.parametrize(
    ("check", "expected"),
    [
        (
            "methods",
            [
                ["GET", "é &+", None],
                ["POST", None, "é &+"],
                ["PUT", None, "é &+"],
                ["PATCH", None, "é &+"],
                ["DELETE", "é &+", None],
            ],
        ),
        ("bodiless", ["", ""]),
        ("form", {"a": ["1 +&=", "2"], "é": ""}),
        ("multipart", ["Café", 300_000, "a\r\n--b"]),
        ("compression", [True, True]),
        ("redirects", ["/get", "kept", "GET", ["too many redirects", 0]]),
        ("cookies", [{"a": "1", "b": "2"}, {"b": "2"}]),
        ("auth", [["unexpected response", 401], "ada", "fresh"]),
        ("etags", ["network", "revalidated", "network", "cache"]),
        ("streaming", [20, 100_000, True]),
        ("delays", [["timed out", 0], None]),
    ],
)
def test_against_httpbin(programs, httpbin, tmp_path, check, expected):
    assert json.loads(run(programs / "HTTPBinCheck", httpbin, check, cwd=tmp_path)) == expected


def test_the_daemon_delivers_after_the_app_has_exited(programs, daemon, origin):
    origin.stop()
    pending = run(programs / "DaemonCheck", origin.url, "enqueue", env=daemon.env, timeout=60)
    assert pending == '3 ["é\\n", "bad"]\n'

    origin.script(Reply(201, body='{"id":1337}', headers={"X-Trace": "t"}), Reply(422, body='{"message":"no"}'))
    origin.start()
    first, _, last = origin.wait_for(3)
    assert (first.header("Idempotency-Key"), first.header("Cookie")) == ("k1", "sid=1")
    assert (last.target, last.header("Authorization")) == ("/notes/1337", "Bearer token")
    results = run(programs / "DaemonCheck", origin.url, "read", env=daemon.env)
    assert results.splitlines() == ["true", '201 t {"id":1337}', "no", "undelivered"]


def test_the_todo_example_works_offline(programs, tmp_path):
    port = free_port()
    server = (port, PROJECT / "Examples/todo_server.py", port, tmp_path / "todos.json")

    def todo(*arguments, stdin=""):
        return run(programs / "Todo", f"http://127.0.0.1:{port}", *arguments, cwd=tmp_path, input=stdin).splitlines()

    with serving(*server):
        assert todo("login", "ada", stdin="tea\n") == []
        assert todo("add", "Milk") == ["1 Milk"]

    todo("rename", "9", "Nothing")
    todo("rename", "1", "Coffee")
    offline = ["1 Coffee (not sent yet)", "+ Bread (not sent yet)", "Offline: this is a saved copy."]
    assert todo("add", "Bread") == offline

    with serving(*server):
        assert todo("list") == ["1 Coffee", "2 Bread", "Refused: no such to-do"]


def test_a_thousand_clients_over_tls_leave_nothing_behind(programs, nginx, origin, certificates):
    origin.answer(lambda request: HANG if request.path == "/hang" else 200)
    output = run(programs / "ChurnCheck", nginx.url, certificates.pem("ca"))
    (early_files, early_threads), (files, threads) = (map(int, line.split()) for line in output.splitlines())
    assert origin.targets.count("/ok") == 1000 and "/hang" in origin.targets
    # Pools of connections and of workers may still be filling at the first count; a leak would add hundreds.
    assert files <= early_files + 8 and threads <= early_threads + 8
