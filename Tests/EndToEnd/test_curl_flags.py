"""curl's options for configuration and output, on `send --wait` and `fetch`, against real curl."""

import gzip
import json
import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import Daemon, Origin, Reply, free_port

COMMANDS = pytest.mark.parametrize("command", ["send --wait", "fetch"])
CONFIG = r"""# A comment
url = "URL/page?a=1"
  -H "X-Quote: a \"b\" \\ \q"
--header X-Bare:1
header: "X-Colon: 2"  # why
user-agent=till/1
/ another comment

-sS
--user "ann:p w"
write-out = "\t%{http_code}\n"
"""
CASES = r"""
--url URL/page
-K config
-K -
-K outer
--compressed URL/page
--compressed -H 'Accept-Encoding: gzip' URL/page
--compressed --no-compressed URL/page
-4 --http1.1 --no-progress-meter URL/page
--retry 2 --retry-delay 1 --retry-all-errors --retry-connrefused --retry-max-time 9 URL/page
-q -N -# -g --no-keepalive --tcp-nodelay --max-redirs 3 --tlsv1.2 --proto =http,https --no-silent --buffer URL/page
--fail-with-body URL/missing
-f URL/missing
-f --no-fail -w '%{http_code}' URL/missing
-f -w '%{http_code} %{onerror}failed' URL/missing
-w 'a%{onerror}b' URL/page
-w '%{response_code} %{content_type} %{size_download} %{method} %{url} %{url_effective} %{scheme}\n' URL/page
-w '%header{x-answer}|%header{none}|%{exitcode}|%{errormsg}|%{num_redirects}|%{redirect_url}|%{urlnum}' URL/page
-w '100%% %x \q \t %{nonsense} %{stderr}hidden%{stdout}shown %{open' URL/page
-w @format URL/page
-o /dev/null -w '%{filename_effective}' URL/page
-I -o /dev/null -w '%{http_code} %{method} %{size_download}' URL/page
-I -G -d a=1 -o /dev/null URL/page
--url-query 'a=b c' --url-query +d=%2F --url-query n@format URL/page?z
--oauth2-bearer token URL/page
-r 0-3 URL/page
-G --data-ascii @format URL/page
""".strip().splitlines()


def answer(request):
    headers = {"Content-Type": "text/plain", "X-Answer": "42", "Cache-Control": "no-store"}
    if request.path == "/moved":
        return Reply(302, headers={"Location": "/page"})
    if request.path == "/missing":
        return Reply(404, "no such page", headers)
    if "gzip" in (request.header("Accept-Encoding") or ""):
        return Reply(200, gzip.compress(b"the page"), headers | {"Content-Encoding": "gzip"})
    return Reply(200, "the page", headers)


@pytest.fixture(scope="module")
def shared():
    with tempfile.TemporaryDirectory(prefix="netqueue-") as name:
        daemon, origin = Daemon(Path(name)).start(), Origin().start()
        origin.answer(answer)
        (daemon.folder / "config").write_text(CONFIG.replace("URL", origin.url))
        (daemon.folder / "outer").write_text("config = config\nreferer = http://shop.example/\n")
        (daemon.folder / "format").write_text("one\ntwo\n")
        yield daemon, origin
        origin.stop()
        daemon.close()


@pytest.fixture
def pair(shared):
    shared[1].requests.clear()
    return shared


def essence(request):
    """All but the key, the client's own name and the codings that only curl knows."""
    headers = {
        name.lower(): re.sub(r"^(curl|netqueue)/.*|, (br|zstd)", "", value)
        for name, value in request.headers
        if name != "Idempotency-Key"
    }
    return request.method, request.target, headers


@COMMANDS
@pytest.mark.parametrize("case", CASES)
def test_the_request_and_the_output_are_curls(pair, command, case):
    daemon, origin = pair
    arguments = shlex.split(case.replace("URL", origin.url))
    stdin = (daemon.folder / "config").read_bytes()
    curl = subprocess.run(["curl", *arguments], input=stdin, cwd=daemon.folder, env=daemon.env, capture_output=True)
    done = daemon.run(*command.split(), *arguments, stdin=stdin, check=False)
    assert (done.stdout, done.returncode) == (os.fsdecode(curl.stdout), int("missing" in case)), done.stderr
    by_curl, by_netqueue = origin.requests
    assert essence(by_netqueue) == essence(by_curl)


@COMMANDS
def test_heads_and_files(pair, command):
    daemon, origin = pair
    run, page = lambda *words: daemon.run(*command.split(), *words).stdout, origin.url + "/page"
    for flags, body in (["-I"], ""), (["-i"], "the page"), (["-D", "-"], "the page"):
        head, _, rest = run(*flags, page).partition("\r\n\r\n")
        assert head.startswith("HTTP/1.1 200")
        assert {"X-Answer: 42", "Content-Length: 8"} < set(head.split("\r\n"))
        assert rest == body
    assert [request.method for request in origin.requests] == ["HEAD", "GET", "GET"]

    folder = daemon.folder / command / "new"
    assert run("-O", "--output-dir", folder, "--create-dirs", "-D", folder / "head", page + "?a=/b") == ""
    assert (folder / "page").read_text() == "the page"
    assert "X-Answer: 42" in (folder / "head").read_text()

    facts = json.loads(run("-6", "-o", "/dev/null", "-w", "[%{json},%{header_json},%{time_total}]", page))
    assert (facts[0]["http_code"], facts[1]["x-answer"]) == (200, ["42"])
    assert facts[2] > 0


@COMMANDS
def test_a_browsers_codings_are_narrowed_and_its_secrets_not_shown(pair, command):
    daemon, origin = pair
    flags = ["-H", "Accept-Encoding: gzip, deflate, br, zstd", "--compressed", "-v", "-b", "id=secret"]
    done = daemon.run(*command.split(), *flags, origin.url + "/page?token=secret")
    assert (done.stdout, origin.requests[0].header("Accept-Encoding")) == ("the page", "gzip, deflate")
    assert "< HTTP/1.1 200" in done.stderr
    assert "secret" not in done.stderr


def test_fetch_counts_and_limits_redirects(pair):
    daemon, origin = pair
    moved, flags = origin.url + "/moved", ["-w", "|%{num_redirects} %{url_effective} %{redirect_url}"]
    assert daemon.run("fetch", *flags, moved).stdout == f"|0 {moved} {origin.url}/page"
    assert daemon.run("fetch", "-L", *flags, moved).stdout == f"the page|1 {origin.url}/page "
    assert re.findall(r"HTTP/1.1 (\d+)", daemon.run("fetch", "-IL", moved).stdout) == ["302", "200"]
    for limit in ["--max-redirs", "0"], ["--proto-redir", "=https"]:
        origin.requests.clear()
        assert daemon.run("fetch", "-L", *limit, moved, check=False).returncode == 1
        assert origin.targets == ["/moved"]


def test_without_a_response_the_code_is_000(daemon):
    nowhere = f"http://127.0.0.1:{free_port()}"
    done = daemon.run("fetch", "-I", "-w", "%{http_code} %{exitcode}", nowhere, check=False)
    assert (done.stdout, done.returncode) == ("000 75", 75)
    assert nowhere in done.stderr
    done = daemon.run("send", "-o", "/dev/null", "-w", "%{http_code}", nowhere)
    assert done.stdout == "000"
    assert "--wait" in done.stderr
    assert "nobody" in daemon.run("send", "-I", "--credential", "nobody", nowhere, check=False).stderr


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_a_config_reads_the_same_however_it_was_saved(pair, encoding, newline):
    daemon, origin = pair
    text = (daemon.folder / "config").read_text().removeprefix("# A comment\n") + "\n\n"
    (daemon.folder / "saved").write_text(text, encoding=encoding, newline=newline)
    assert daemon.run("fetch", "-K", "saved").stdout == daemon.run("fetch", "-K", "config").stdout
    assert essence(origin.requests[0]) == essence(origin.requests[1])


@COMMANDS
def test_refusals_name_the_setting_or_the_line(pair, command):
    daemon, origin = pair
    (daemon.folder / "client.pem").write_text("-----BEGIN PRIVATE KEY-----\n")
    (daemon.folder / "loop").write_text("-K loop")
    for flags, stdin, named in [
        ("--cacert a", "", "ca_file"),
        ("--capath a", "", "ca_file"),
        ("-sk", "", "ca_file"),
        ("--pinnedpubkey a", "", "ca_file"),
        ("--cert a", "", "client_cert"),
        ("--key client.pem", "", "client_key"),
        ("-x a", "", "set proxy"),
        ("--proxy-user a:secret", "", "set proxy"),
        ("--noproxy *", "", "set proxy"),
        ("--resolve a:1:b", "", "upstream"),
        ("--location-trusted", "", "redirect_origins"),
        ("--proto =https", "", "--proto"),
        ("--retry-delay soon", "", "--retry-delay"),
        ("-I -d a", "", "-I"),
        ("--url http://127.0.0.1/", "", "only TARGET"),
        ("-K missing", "", "missing"),
        ("-K loop", "", "without end"),
        ("-K -", "silent\ninsecure", "line 2: curl's --insecure"),
        ("-K -", "header = Authorization: secret", "line 1: text follows"),
        ("-K -", 'user = "a:secret', "not closed"),
        ("-K -", "silent = secret", "no value"),
        ("-K -", "header", "needs a value"),
    ]:
        done = daemon.run(*command.split(), *flags.split(), origin.url, stdin=stdin, check=False)
        assert (done.returncode, done.stdout) == (2, ""), (flags, done.stderr)
        assert named in done.stderr
        assert "secret" not in done.stderr
    assert origin.requests == []
