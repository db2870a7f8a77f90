"""`netqueue send` and real curl, given the same options, put the same request on the wire."""

import os
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import Daemon, Origin, binary

STDIN = b"from\r\nstandard input \xff\n"
FILES = {
    "lines.txt": b"a=1\r\nb=2\n\nc=3\n",
    "binary": bytes(range(256)),
    "large": bytes(range(256)) * 9000,
    "long.txt": b"line of text\n" * 100_000,
    "empty": b"",
    "a b;c.png": b"png",
    'quo"te.HTML': b"<p>",
    "headers": b"X-One: 1\r\n\nX-Empty;\nAccept:\nX-Two: 2",
    "cookies.txt": b"# Netscape HTTP Cookie File\n127.0.0.1\tFALSE\t/\tFALSE\t0\ta\t1\n"
    b"#HttpOnly_127.0.0.1\tFALSE\t/x\tFALSE\t0\tbb\t2\n127.0.0.1\tFALSE\t/other\tFALSE\t0\tc\t3\n"
    b"127.0.0.1\tFALSE\t/\tFALSE\t1\told\t4\nshop.example\tFALSE\t/\tFALSE\t0\td\t5\n",
    "response": b"HTTP/1.1 200 OK\r\nSet-Cookie: s=1; Path=/\r\nSet-Cookie: t=2; Path=/other\r\n\r\n",
}

# HOST stands for the server's address.
CASES = r"""
http://HOST
http://HOST?a=1
'http://HOST/a%2Fb+c//d?x=%2f+&y#fragment'
http://HOST//a/./b/../../../c/%2e%2e/d/..?q=../x
--path-as-is http://HOST/a/../b/.
http://HOST/a?
http://ann:p%40ss@HOST/
http://ann@HOST/
-u bob:a:b http://ann:x@HOST/
-u bob:x -H 'Authorization: Bearer t' http://HOST/
-X DELETE http://HOST/
-XPOST http://HOST/
-X PROPFIND -d x http://HOST/
-X GET -d x http://HOST/
-d a=1 -d 'b=2 3' --data c http://HOST/
-d '' http://HOST/
-d @lines.txt -d z http://HOST/
-d @long.txt http://HOST/
-d @- http://HOST/
--data-binary @binary --data-binary @- http://HOST/
--data-binary @large -d z http://HOST/
--data-raw @lines.txt http://HOST/
--data-urlencode 'a b+é*~' --data-urlencode '=a=b' --data-urlencode 'n@me=a&b' http://HOST/
--data-urlencode @lines.txt --data-urlencode n@binary --data-urlencode e@empty --data-urlencode v= http://HOST/
--json '{"a":' --json ' 1}' http://HOST/
--json @lines.txt -H 'Content-Type: application/ld+json' http://HOST/
--json @- -H 'accept: text/*' -X PUT http://HOST/
-G -d a=1 -d b=2 http://HOST/x?q=1#f
-G --data-urlencode 'a=x y/é' http://HOST/x?
-G -X DELETE -d a http://HOST/x?b&
-G -d '' http://HOST/x
-T binary http://HOST/name
-T './a b;c.png' http://HOST/folder/
-T large http://HOST
-T empty -X POST http://HOST/
-T - http://HOST/folder/
-F a=1 -F 'b= two words ' -F =nameless -F 'c="x;\"y"' -F 'd=cut;here' http://HOST/
-F f=@lines.txt -F g=@binary -F 'h=@"a b;c.png"' -F 'i"=@quo"te.HTML' http://HOST/
-F 'f=@binary;type=a/b;filename=x y.txt' -F 'g=@empty;filename=z.pdf' -F 'h=@empty;filename=' http://HOST/
-F 'a={};type=application/json; charset=utf-8' -F 'b=x;filename=b.txt' -F 'c=x;headers=X-Part: 1' http://HOST/
-F 'a=<lines.txt' -F 'b=<binary;type=a/b' -F 'c=<"a b;c.png"' http://HOST/
-F a=@- -F b=@large -X PUT http://HOST/
-F 'a=<-' --form-string 'b=@x;type=a/b' http://HOST/
-F a=@lines.txt,binary http://HOST/
-F a=1 -H 'Content-Type: multipart/related' http://HOST/
-H 'X-A: 1' -H 'x-a:2' -H 'X-B:  é b' -H 'X-Empty;' http://HOST/
-H Accept: -H User-Agent: -H Content-Type: -d x http://HOST/
-H 'Content-Type;' -d x http://HOST/
-H 'content-type: text/plain' -H 'Transfer-Encoding: chunked' -d x http://HOST/
-H @headers http://HOST/
-A 'till/1.0 (x)' -e http://shop.example/ http://HOST/
-A '' http://HOST/
-e 'http://shop.example/;auto' http://HOST/
-e ';auto' http://HOST/
-b 'a=1; b=2' http://HOST/
-b a=1 -H 'Cookie: z=9' http://HOST/
-b cookies.txt -b e=6 http://HOST/x/y
-b response http://HOST/x
-fsSL -m 10 --retry 5 --connect-timeout 2.5 -o /dev/null -g http://HOST/{a}?b[]=1
""".strip().splitlines()


@pytest.fixture(scope="module")
def pair():
    """One daemon and one server for all the cases, with the files in the daemon's folder."""
    with tempfile.TemporaryDirectory(prefix="netqueue-") as name:
        daemon, origin = Daemon(Path(name)).start(), Origin().start()
        for file, content in FILES.items():
            (daemon.folder / file).write_bytes(content)
        yield daemon, origin
        origin.stop()
        daemon.close()


def essence(request):
    """All but the framing, the key, the client's own name and the random part of boundaries."""
    ignored = ("content-length", "transfer-encoding", "idempotency-key")
    headers = [
        (name, re.sub(r"^(curl|netqueue)/.*|(?<=boundary=).*", "", value))
        for name, value in request.headers
        if name.lower() not in ignored
    ]
    body = request.body
    for boundary in re.findall(rb"boundary=(\S+)", request.head + body):
        body = body.replace(boundary, b"BOUNDARY")
    return request.method, request.target, sorted(headers, key=lambda pair: pair[0].lower()), body


def run_in(daemon, *command):
    env = daemon.env | {"PATH": f"{binary('netqueue').parent}:{daemon.env['PATH']}"}
    subprocess.run(command, input=STDIN, cwd=daemon.folder, env=env, check=True, capture_output=True)


@pytest.mark.parametrize("case", [*CASES, "-d " + os.fsdecode(b"\xff\xfe") + " http://HOST/"], ids=ascii)
def test_send_and_curl_agree(pair, case):
    daemon, origin = pair
    arguments = shlex.split(case.replace("HOST", f"127.0.0.1:{origin.port}"))
    origin.requests.clear()
    run_in(daemon, "curl", "-H", "Expect:", *arguments)
    daemon.run("send", "--wait", *arguments, stdin=STDIN)
    by_curl, by_netqueue = origin.requests
    assert essence(by_netqueue) == essence(by_curl)


@pytest.mark.parametrize(
    "body", [b"", b"'\"\n$(touch pwned) `id` \\ \xc3\xa9", b"@\xff\x1b", FILES["binary"], FILES["large"]], ids=len
)
def test_show_curl_sends_what_the_job_sent(pair, body):
    daemon, origin = pair
    origin.requests.clear()
    origin.script(400)
    headers = {"X-Quote": "it's $HOME", "X-Empty": "", "Expect": ""}
    job = daemon.send(f"{origin.url}/a/../b?c[]=$x&d", body, "PATCH", headers)
    daemon.wait(job)
    command = daemon.run("show", job, "--curl", "--reveal").stdout
    run_in(daemon, "bash", "-c", command.replace("curl ", "curl -H Expect: ", 1))
    by_netqueue, by_curl = origin.requests
    assert (essence(by_curl), by_curl.key) == (essence(by_netqueue), by_netqueue.key)
