"""The commands with which an operator inspects and changes things."""

import json
import stat
import subprocess

from harness import Reply, binary, eventually


def test_a_failed_job_is_explained_and_mended(daemon, origin, new_origin):
    assert "No problems" in daemon.run("status", "--check").stdout
    origin.answer(Reply(400, "bad sku"))
    job = daemon.send(origin.url + "/sales?token=hunter2", "{}", headers={"X-Key": "hunter2", "X-Old": "1"})
    assert daemon.run("wait", job, check=False).returncode == 1
    assert daemon.run("response", job).stdout == "bad sku"
    assert daemon.run("show", job, "--body").stdout == "{}"
    assert daemon.run("status", "--check", check=False).returncode == 1
    assert "netqueue retry" in daemon.run("status").stdout
    for view in ["list"], ["list", "--json"], ["show", job], ["show", job, "--json"], ["show", job, "--curl"]:
        assert "hunter2" not in daemon.run(*view).stdout
        assert "hunter2" in daemon.run(*view, "--reveal").stdout
    assert json.loads(daemon.run("--json", "show", job).stdout) == daemon.job(job)

    other = new_origin()
    daemon.run("retry", job, "--url", other.url, "-H", "X-Key: new", "-H", "X-Old:")
    assert daemon.run("wait", job).stdout == f"{job} delivered\n"
    request = other.requests[0]
    assert (request.target, request.header("X-Key"), request.header("X-Old")) == ("/sales?token=hunter2", "new", None)


def test_jobs_are_changed_by_id_and_by_filter(daemon, origin):
    daemon.run("pause")
    a, b, c = (daemon.send(origin.url, lane=lane) for lane in ["a & b", "a & b", "c"])
    assert daemon.run("hold", "--lane", "a & b").stdout == "Held 2 jobs.\n"
    assert daemon.run("wait", a, "--timeout", "50ms", check=False).returncode == 75
    done = daemon.run("cancel", "nonsense", a, check=False)
    assert (done.returncode, done.stdout) == (1, f"Cancelled {a}.\n")
    assert json.loads(daemon.run("release", "--all", "--json").stdout) == {"changed": 1}
    for careless in [], ["--lane", ""], [b, "--all"], ["--state", "faild"]:
        assert daemon.run("remove", *careless, check=False).returncode == 2
    daemon.run("remove", c)
    assert daemon.run("show", c, check=False).returncode == 1
    daemon.run("resume")
    daemon.run("flush")
    daemon.run("wait", b)
    assert [row.split()[:2] for row in daemon.run("list").stdout.splitlines()[1:]] == [
        [a, "cancelled"],
        [b, "delivered"],
    ]


def test_a_backlog_is_imported_listed_and_moved(daemon, new_daemon, origin):
    daemon.run("pause", origin.url)
    lines = "".join(json.dumps({"url": f"{origin.url}/{n}", "key": str(n)}) + "\n" for n in range(1100))
    refused = daemon.run("import", "-", stdin=lines + "{\n", check=False)
    assert refused.returncode == 2
    assert "1101" in refused.stderr
    assert daemon.run("import", "-", stdin=lines).stdout == "Imported 1,100 jobs.\n"
    listed = [json.loads(line)["key"] for line in daemon.run("list", "--json").stdout.splitlines()]
    assert listed == [str(n) for n in range(1100)]
    assert len(daemon.run("list", "--limit", "1001").stdout.splitlines()) == 1002

    pipeline = ["bash", "-o", "pipefail", "-c", '"$0" list | head -1', binary("netqueue")]
    cut_short = subprocess.run(pipeline, env=daemon.env, capture_output=True, check=True)
    assert (cut_short.stdout[:2], cut_short.stderr) == (b"ID", b"")

    backlog = daemon.folder / "backlog"
    daemon.run("export", "-o", backlog)
    assert stat.S_IMODE(backlog.stat().st_mode) == 0o600
    assert daemon.run("import", backlog).stdout == "Imported 0 jobs; skipped 1,100 already known.\n"
    other = new_daemon().start()
    other.run("pause")
    assert json.loads(other.run("import", backlog, "--json").stdout) == {"imported": 1100, "skipped": 0}


def test_events_are_printed_as_they_happen(daemon, origin):
    log = daemon.folder / "events"
    with log.open("w") as file:
        following = subprocess.Popen([binary("netqueue"), "events", "--json"], env=daemon.env, stdout=file)
    eventually(lambda: daemon.wait(daemon.send(origin.url)) and "delivered" in log.read_text())
    daemon.stop()
    assert following.wait(timeout=30) == 69
    assert origin.url in {json.loads(line).get("origin") for line in log.read_text().splitlines()}


def test_fetch_says_when_a_copy_is_stale(daemon, origin):
    origin.script(Reply(200, "prices", {"Cache-Control": "max-age=0", "ETag": '"1"'}), Reply(404, "gone"))
    fetched = daemon.run("fetch", "-i", "-G", "-d", "a=1", origin.url)
    assert fetched.stdout.startswith("HTTP/1.1 200")
    assert fetched.stdout.endswith("\r\n\r\nprices")
    assert fetched.stderr == ""
    missing = daemon.run("fetch", origin.url + "/missing", check=False)
    assert (missing.returncode, missing.stdout) == (1, "gone")
    origin.script(Reply(302, headers={"Location": "/there"}), Reply(200, "there"))
    assert daemon.run("fetch", "-L", origin.url + "/here").stdout == "there"
    assert daemon.run("fetch", "-d", "a", origin.url, check=False).returncode == 2

    origin.stop()
    for flags in [], ["--offline"]:
        stale = daemon.run("fetch", *flags, origin.url + "/?a=1")
        assert stale.stdout == "prices"
        assert "stale" in stale.stderr
    assert "usable" in daemon.run("cache", "list").stdout
    assert daemon.run("cache", "clear", origin.url + "/?a=1").stdout == "Dropped 1 cached response.\n"
    (daemon.folder / "kept").write_text("old")
    assert daemon.run("fetch", "-o", "kept", origin.url + "/?a=1", check=False).returncode == 75
    assert (daemon.folder / "kept").read_text() == "old"


def test_a_secret_goes_in_by_standard_input_and_never_comes_out(daemon, origin):
    setting = ["credential", "set", "shop", "--origin", origin.url]
    for saved in b"hunter2", b"hunter2\n", b"\xef\xbb\xbfhunter2\r\n", "hunter2\r\n".encode("utf-16"):
        daemon.run(*setting, "--header", "X-Key", stdin=saved)
        daemon.run("send", "--wait", "--credential", "shop", origin.url)
        assert origin.requests.pop().header("X-Key") == "hunter2"
    listing = daemon.run("credential", "list").stdout
    assert origin.url in listing
    assert "hunter2" not in listing
    assert daemon.run(*setting, "--bearer", "--basic", check=False).returncode == 2

    daemon.run(*setting, "--cookies", stdin="127.0.0.1\tFALSE\t/\tFALSE\t0\tsession\thunter2\n")
    cookies = daemon.run("credential", "cookies", "shop").stdout
    assert "session" in cookies
    assert "hunter2" not in cookies
    daemon.run("credential", "remove", "shop")
    assert json.loads(daemon.run("credential", "list", "--json").stdout) == {"credentials": []}


def test_doctor_finds_an_upstream_that_is_down(new_daemon, origin):
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\n').start()

    def failures():
        checks = json.loads(daemon.run("doctor", "--json", check=False).stdout)["checks"]
        return [check for check in checks if not check["ok"] and "shop" in check["name"] + check["detail"]]

    assert failures() == []
    origin.stop()
    assert failures()[0]["cure"]
    done = daemon.run("doctor", check=False)
    assert done.returncode == 1
    assert "FAIL" in done.stdout


def test_an_export_over_an_older_file_is_private_too(daemon, origin):
    daemon.send(origin.url, "secret", delay="1h")
    file = daemon.folder / "jobs.jsonl"
    file.write_text("older\n" * 1000)
    file.chmod(0o644)
    daemon.run("export", "-o", file)
    assert (file.stat().st_mode & 0o777, json.loads(file.read_text())["body"]) == (0o600, "secret")
    assert daemon.run("export", "-o", "/dev/null").stderr == ""


def test_fetch_keeps_a_request_to_public_addresses_when_asked(daemon, origin):
    done = daemon.run("fetch", "-H", "Netqueue-Public-Only: true", origin.url, check=False)
    assert (done.returncode != 0, "public" in done.stderr, origin.requests) == (True, True, [])


def test_doctor_prints_each_command_whole_and_for_its_own_daemon(new_daemon, origin):
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\ncredential = "till"').start()
    daemon.env["NETQUEUE_SOCKET"] = str(daemon.folder / "another.sock")
    shown = daemon.run("doctor", "--socket", daemon.socket, check=False).stdout
    command = f"netqueue --socket {daemon.socket} credential set till --origin {origin.url} --bearer"
    assert command in map(str.strip, shown.splitlines())
