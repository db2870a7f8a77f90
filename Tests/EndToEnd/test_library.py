"""The library as an app gets it: from a git URL, in a package outside the checkout."""

import fcntl
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import ANY

import pytest

from harness import HANG, Reply, eventually, free_port
from harness.client import PROJECT, clean_environment

pytestmark = pytest.mark.timeout(900)

CATALOGUE = PROJECT / "docs/NetQueue.docc"
# The samples are one program, in the order in which the landing page lists the articles.
PAGES = ["NetQueue.md", *re.findall(r"(?m)^- \[.*\]\((\w+\.md)\)$", (CATALOGUE / "NetQueue.md").read_text())]
MANUAL = "\n".join((CATALOGUE / page).read_text() for page in PAGES)
MANIFEST, FIRST_PROGRAM, *SAMPLES = re.findall(r"```swift\n(.*?)```", MANUAL, re.S)
# The samples of any other page follow as the body of a function. These are the names that they leave to the reader.
ASSUMED = """
import NetQueueKeyring
typealias MyStorage = FileStorage
func makeEmptyFolder() -> String { "" }
struct Session { func freshToken() async throws -> String { "" } }
let (session, user, key, secrets) = (Session(), (id: "", name: ""), Data(), TransientStorage())
let (token, password, secret, apiKey, url, id, expected) = ("", "", "", "", "", "", "")
"""
MORE_TARGETS = """
for name in ["FirstProgram", "Samples", "HTTPBinCheck", "DaemonCheck", "LiveCheck", "ChurnCheck"] {
    let extras = ["NetQueueKeyring", "NetQueueTesting", "NetQueueURLSession"]
    let products = ["NetQueue"] + (name == "Samples" ? extras : [])
    package.targets.append(
        .executableTarget(name: name, dependencies: products.map { .product(name: $0, package: "netqueue") }))
}
"""


def run(*command, **options):
    options.setdefault("env", clean_environment())
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-6000:]
    return done.stdout


def all_samples():
    functions = []
    for number, page in enumerate(sorted(PROJECT.glob("docs/*.md"))):
        body = "\n".join(re.findall(r"```swift\n(.*?)```", page.read_text(), re.S))
        body = re.sub(r"(?m)^import .*", "", body)
        functions.append(f"@MainActor func page{number}() async throws {{  // {page.name}\n{body}\n}}")
    return "\n".join([FIRST_PROGRAM, *SAMPLES, ASSUMED, *functions])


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
    for name, text in {"FirstProgram": FIRST_PROGRAM, "Samples": all_samples()}.items():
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


class Running:
    """A program that is given lines while it runs, and whose output is collected as it comes."""

    def __init__(self, *command, env=None, cwd):
        self.lines = []
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env or clean_environment(), cwd=cwd
        )
        self.reader = threading.Thread(target=self.collect)

    def collect(self):
        for line in self.process.stdout:
            self.lines.append(line.rstrip("\n"))

    def __enter__(self):
        self.reader.start()
        return self

    def __exit__(self, failure, *_):
        try:
            self.process.stdin.close()
            assert failure or self.process.wait(60) == 0
        finally:
            self.process.kill()
            self.process.wait()
            self.reader.join()
            self.process.stdout.close()

    def type(self, line):
        print(line, file=self.process.stdin, flush=True)

    def wait_until(self, view, expected):
        eventually(lambda: view(list(self.lines)) == expected, lambda: f"{expected}, in {self.lines}", timeout=60)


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
        ("deadlines", ["timed out", ["timed out", 0], ["timed out", 0]]),
        ("lines", [[0, 1, 2], True, True]),
        ("outdating", ["network", "cache", "stale", "network", ["offline", 0]]),
        (
            "literals",
            ["1970-01-01T00:00:00Z", {"user": {"name": "literals", "age": 7}, "tags": ["a", 1, [True]], "note": None}],
        ),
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


def count_notes(origin):
    """Makes the server's list the number of writes that it has had, and fresh for an hour."""

    def answer(request):
        count = sum(seen.method == "POST" for seen in origin.requests)
        if request.method == "GET":
            return Reply(200, body=str(count), headers={"Cache-Control": "max-age=3600"})
        return Reply(201, body=json.dumps({"id": count}))

    origin.answer(answer)


@pytest.mark.parametrize("mode", ["cached", "uncached"])
def test_sequences_follow_the_daemon_through_its_restart(programs, daemon, origin, tmp_path, mode):
    def latest(lines):
        return dict(line.split(" ", 1) for line in lines)

    count_notes(origin)
    with Running(programs / "LiveCheck", origin.url, mode, env=daemon.env, cwd=tmp_path) as app:
        app.wait_until(latest, {"notes": "0", "edits": "[]", "status": "0 false"})
        app.type("one")
        app.wait_until(latest, {"notes": "1", "edits": "[]", "status": "0 false"})

        origin.stop()
        # Another program's job is not this app's to count.
        daemon.send(origin.url + "/other", method="PUT")
        app.type("two")
        app.wait_until(latest, {"notes": ANY, "edits": '["two"]', "status": "1 true"})
        daemon.kill()
        origin.start()
        daemon.start()
        app.wait_until(latest, {"notes": "2", "edits": "[]", "status": "0 false"})
        app.type("three")
        app.wait_until(latest, {"notes": "3", "edits": "[]", "status": "0 false"})


def test_the_daemons_deliveries_outdate_an_apps_cache(programs, daemon, origin, tmp_path):
    def app(mode):
        return run(programs / "LiveCheck", origin.url, mode, env=daemon.env, cwd=tmp_path).strip()

    count_notes(origin)
    assert app("chain") == "1"
    assert origin.targets == ["/notes", "/inbox", "/notes", "/inbox/1"]

    daemon.run("pause")
    app("enqueue")
    daemon.run("resume")
    daemon.wait_for_counts(delivered=3)
    # A read waits only so long to learn what was delivered, which on a starved machine may take a second run.
    eventually(lambda: app("read") == "2", "the copy to be outdated")
    assert app("read") == "2"
    assert origin.targets[4:] == ["/inbox", "/notes"]


def connections_to(daemon):
    """A connection that the daemon has accepted is listed with its socket's path, in state 03."""
    rows = (line.split() for line in Path("/proc/net/unix").read_text().splitlines())
    return [row for row in rows if row[5] == "03" and row[-1] == str(daemon.socket)]


def test_updates_follow_the_jobs_of_another_process_and_then_hang_up(programs, daemon, origin, tmp_path):
    count_notes(origin)
    with Running(programs / "LiveCheck", origin.url, "watch", env=daemon.env, cwd=tmp_path) as app:
        app.wait_until(lambda lines: lines[-1:], ["0"])
        eventually(lambda: connections_to(daemon), "the app to follow the daemon")
        run(programs / "LiveCheck", origin.url, "enqueue", env=daemon.env, cwd=tmp_path)
        app.wait_until(lambda lines: lines[-1:], ["1"])
        daemon.run("replay", daemon.jobs("state=delivered")[0]["id"])
        app.wait_until(lambda lines: lines[-1:], ["2"])
        eventually(lambda: not connections_to(daemon), "the app to hang up")


def test_events_resume_after_a_broken_connection(programs, origin, tmp_path):
    stream = {"Content-Type": "text/event-stream"}
    first = "retry: 10\nid: é1\ndata: one\n\nid: 2\ndata: two\n\n".encode()
    origin.script(Reply(200, first, stream, cut=len(first) - 1), Reply(200, "id: 2\ndata: two\n\n", stream), 204)
    assert run(programs / "LiveCheck", origin.url, "events", cwd=tmp_path).split() == ["one", "two"]
    sent = [request.header("Last-Event-ID") for request in origin.requests]
    assert sent == [None, "é1".encode().decode("latin-1"), "2"]


def test_the_todo_example_stays_live_through_an_outage_and_a_restart(programs, tmp_path):
    port = free_port()
    server = (port, PROJECT / "Examples/todo_server.py", port, tmp_path / "todos.json")

    def start():
        return Running(programs / "Todo", f"http://127.0.0.1:{port}", cwd=tmp_path)

    def screen(lines):
        """Each drawing ends with the list of commands."""
        ends = [-1, -1] + [number for number, line in enumerate(lines) if line.startswith("login USER")]
        return lines[ends[-2] + 1 : ends[-1]]

    edited = ["1 [ ] Coffee (not sent yet)", "2 [x] Bread (not sent yet)"]
    with ExitStack() as link:
        link.enter_context(serving(*server))
        with start() as app:
            refusal = f'No list: GET http://127.0.0.1:{port}: the server answered 401: "log in first"'
            app.wait_until(screen, [refusal])
            app.type("add Milk")
            app.wait_until(screen, ["1 [ ] Milk (not sent yet)", refusal, "1 waiting for a login."])
            app.type("login ada tea")
            app.wait_until(screen, ["1 [ ] Milk"])

        with start() as app:
            app.wait_until(screen, ["1 [ ] Milk"])
            link.close()
            app.type("add Bread")
            app.wait_until(screen, ["1 [ ] Milk", "2 [ ] Bread (not sent yet)", "1 waiting for the network."])
            app.type("done 2")
            app.type("rename 1 Coffee")
            app.wait_until(screen, [*edited, "3 waiting for the network."])

    with start() as app:
        app.wait_until(screen, [*edited, "This is a saved copy.", "3 waiting for the network."])
        with serving(*server):
            app.wait_until(screen, ["1 [ ] Coffee", "2 [x] Bread"])
    assert json.loads((tmp_path / "todos.json").read_text())["todos"] == [
        {"id": 1, "title": "Coffee", "done": False},
        {"id": 2, "title": "Bread", "done": True},
    ]


def check_source(programs, *files):
    """Compiles up to SIL, which is where isolation is checked, against the library that the outside package built."""
    folders = [programs / "Modules", *(path.parent for path in PROJECT.glob("Sources/*/module.modulemap"))]
    flags = [flag for folder in folders for flag in ("-I", folder)] + ["-module-cache-path", programs / "checks"]
    command = ["swiftc", "-emit-sil", "-wmo", "-swift-version", "6", "-o", os.devnull, *flags, *files]
    return subprocess.run(command, capture_output=True, text=True, env=clean_environment())


def test_programs_written_against_release_0_1_0_still_compile(programs, tmp_path):
    """The archive has that release's example, the samples of its manual, and the programs of its tests."""
    with tarfile.open(PROJECT / "Tests/Fixtures/0.1.0/programs.tar.gz") as archive:
        archive.extractall(tmp_path)
    folders = sorted(tmp_path.iterdir())
    assert [folder.name for folder in folders] == ["ChurnCheck", "DaemonCheck", "HTTPBinCheck", "Samples", "Todo"]
    for folder in folders:
        done = check_source(programs, *folder.glob("*.swift"))
        assert done.returncode == 0, done.stderr


def test_the_compiler_says_what_to_write_for_a_path_in_a_string(programs, tmp_path):
    requests = ["Request<Void>(path)", "Request<Int>(.put, path) { Query(path, 1) }", "Request(path, returning: .text)"]
    lines = ["import NetQueue", 'let path = "todos"', *(f"_ = {request}" for request in requests)]
    (tmp_path / "main.swift").write_text("\n".join(lines))
    errors = re.findall(r"(?m)^\S+ error: (.*)", check_source(programs, tmp_path / "main.swift").stderr)
    assert len(errors) == 3 and all("RequestPath(raw: text)" in error for error in errors)


def test_a_thousand_clients_over_tls_leave_nothing_behind(programs, nginx, origin, certificates):
    origin.answer(lambda request: HANG if request.path == "/hang" else 200)
    output = run(programs / "ChurnCheck", nginx.url, certificates.pem("ca"))
    (early_files, early_threads), (files, threads) = (map(int, line.split()) for line in output.splitlines())
    assert origin.targets.count("/ok") == 1000 and "/hang" in origin.targets
    # Pools of connections and of workers may still be filling at the first count; a leak would add hundreds.
    assert files <= early_files + 8 and threads <= early_threads + 8
