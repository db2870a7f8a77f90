"""HTTP/2 servers that refuse, go away, answer early or stall."""

import contextlib
import subprocess
import threading
import time
from contextlib import closing

import pytest
from h2.errors import ErrorCodes

from gateways.gateway import Gateway
from harness import Reply, eventually, stays
from harness.tls_servers import HTTP2Server
from harness.usage import cpu_seconds

LARGE = b"x" * 500_000
bodies = pytest.mark.parametrize("body", [b"sale", LARGE], ids=["small", "large"])


def refuse(stream):
    stream.reset(ErrorCodes.REFUSED_STREAM)


def go_away(stream):
    stream.go_away(max(0, stream.id - 2))


def go_away_and_hang_up(stream):
    go_away(stream)
    raise EOFError


def require_http1(stream):
    stream.reset(ErrorCodes.HTTP_1_1_REQUIRED)


def go_away_for_http1(stream):
    stream.go_away(0, ErrorCodes.HTTP_1_1_REQUIRED)


def outcome(job):
    return job["state"], job["attempts"]


@pytest.mark.parametrize(
    ("status", "text", "has_length"), [(204, b"", True), (200, b"ok", True), (200, b"ok", False), (413, b"no", True)]
)
def test_full_answer_before_the_upload_ends_is_the_answer(trusting, http2, status, text, has_length):
    def answer_early(stream):
        stream.answer(status, text, has_length=has_length)
        stream.reset(ErrorCodes.NO_ERROR)

    http2.handler = answer_early
    daemon = trusting()
    job = daemon.wait(daemon.send(http2.url, LARGE))
    assert outcome(job) == ("delivered" if status < 300 else "failed", 1)
    assert (job["response"]["status"], len(http2.streams)) == (status, 1)
    assert daemon.call("GET", f"/v1/jobs/{job['id']}/response").body == text


def loses_what_comes_with_a_reset(daemon):
    version = subprocess.run(["curl", "--version"], env=daemon.env, capture_output=True, text=True, check=True)
    return "libcurl/7." in version.stdout


@pytest.mark.parametrize("window", [0, 65535, 1 << 20])
@pytest.mark.parametrize("connection", ["new", "reused"])
@pytest.mark.parametrize(("status", "text"), [(204, b""), (200, b"ok"), (413, b"no")])
def test_answer_and_reset_in_one_write(trusting, certificates, status, text, connection, window):
    with closing(HTTP2Server(certificates, window)) as server:
        daemon = trusting()
        if connection == "reused":
            assert daemon.call("GET", f"/v1/fetch/{server.url}/").status == 200
            server.streams.clear()
        server.handler = lambda stream: stream.finish_and_reset(status, text)
        server.reply = Reply(status, text)
        job = daemon.wait(daemon.send(server.url, LARGE))
        resends = 1 if loses_what_comes_with_a_reset(daemon) else 0
        assert outcome(job) == ("delivered" if status < 300 else "failed", 1 + resends)
        assert (job["response"]["status"], len(server.streams), len(server.requests)) == (status, 1, resends)
        assert daemon.call("GET", f"/v1/jobs/{job['id']}/response").body == text


def test_body_that_comes_with_the_reset_is_never_cut(trusting, http2):
    def answer_in_two_writes(stream):
        stream.answer(200, b"o", has_length=False, ends=False)
        stream.finish_and_reset(None, b"k")

    http2.handler = answer_in_two_writes
    http2.reply = Reply(200, b"ok")
    daemon = trusting()
    job = daemon.wait(daemon.send(http2.url, LARGE))
    assert daemon.call("GET", f"/v1/jobs/{job['id']}/response").body == b"ok"
    assert outcome(job) == ("delivered", 2 if loses_what_comes_with_a_reset(daemon) else 1)


def test_lost_answer_is_not_sent_again_at_most_once(trusting, http2):
    http2.handler = lambda stream: stream.finish_and_reset(204, b"")
    daemon = trusting()
    job = daemon.wait(daemon.send(http2.url, LARGE, at_most_once=True))
    assert job.get("reason") == ("uncertain" if loses_what_comes_with_a_reset(daemon) else None)
    assert (len(http2.streams), http2.requests) == (1, [])


def test_server_without_http1_stays_in_reach_after_a_lost_answer(trusting, certificates):
    with closing(HTTP2Server(certificates, protocols=("h2",))) as server:
        server.script = [lambda stream: stream.finish_and_reset(204, b"")]
        daemon = trusting()
        assert daemon.wait(daemon.send(server.url, LARGE))["state"] == "delivered"


@pytest.mark.parametrize(("status", "text"), [(204, b""), (200, b"ok")])
def test_full_answer_needs_no_reset_to_end_a_stalled_upload(trusting, http2, status, text):
    http2.handler = lambda stream: stream.answer(status, text)
    daemon = trusting()
    assert (outcome(daemon.wait(daemon.send(http2.url, LARGE))), len(http2.streams)) == (("delivered", 1), 1)


def test_nginx_answers_before_the_upload_ends(trusting, nginx, origin):
    daemon = trusting()
    job = daemon.wait(daemon.send(f"{nginx.url}/unread", LARGE * 4))
    assert (outcome(job), job["response"]["status"], origin.requests) == (("delivered", 1), 204, [])


@pytest.mark.parametrize("window", [0, 65535])
def test_waiting_for_a_window_costs_no_cpu(trusting, certificates, window):
    with closing(HTTP2Server(certificates, window)) as server:
        server.handler = lambda stream: None
        daemon = trusting()
        daemon.send(server.url, LARGE)
        eventually(lambda: server.streams)
        before = cpu_seconds(daemon.pid)
        stays(lambda: len(server.streams) == 1, seconds=2)
        assert cpu_seconds(daemon.pid) - before < 0.1


def test_upload_goes_on_when_the_window_opens(trusting, certificates):
    with closing(HTTP2Server(certificates, window=70_000)) as server:
        daemon = trusting()
        assert outcome(daemon.wait(daemon.send(server.url, LARGE * 4))) == ("delivered", 1)
        assert server.streams[0].body == LARGE * 4


@bodies
@pytest.mark.parametrize("connection", ["new", "reused", "at_most_once"])
@pytest.mark.parametrize("refusal", [refuse, go_away, go_away_and_hang_up])
def test_refusals_spend_nothing(trusting, http2, refusal, connection, body):
    daemon = trusting()
    if connection == "reused":
        daemon.wait(daemon.send(http2.url))
        http2.streams.clear()
    http2.script = [refusal] * 4
    job = daemon.wait(daemon.send(http2.url, body, at_most_once=connection == "at_most_once"))
    assert outcome(job) == ("delivered", 1)
    assert [stream.body for stream in http2.streams] == [b""] * 4 + [body]


def test_endless_refusals_end_the_call(trusting, http2):
    http2.handler = refuse
    response = trusting().call("GET", f"/v1/fetch/{http2.url}/")
    assert (response.status, len(http2.streams)) == (504, 3)
    assert "refused the HTTP/2 stream" in response.text


def go_away_above(stream):
    stream.go_away(stream.id)
    stream.hang_up()


def go_away_above_for_http1(stream):
    stream.go_away(stream.id, ErrorCodes.HTTP_1_1_REQUIRED)
    stream.hang_up()


DOUBTFUL = {
    "cancel": lambda stream: stream.reset(ErrorCodes.CANCEL),
    "internal_error": lambda stream: stream.reset(ErrorCodes.INTERNAL_ERROR),
    "no_error": lambda stream: stream.reset(ErrorCodes.NO_ERROR),
    "hang_up": lambda stream: stream.hang_up(),
    "go_away_above": go_away_above,
    "go_away_above_for_http1": go_away_above_for_http1,
}


@pytest.mark.parametrize("ending", DOUBTFUL)
def test_other_endings_prove_nothing(trusting, http2, ending):
    daemon = trusting()
    daemon.wait(daemon.send(http2.url))
    http2.script = [DOUBTFUL[ending]]
    assert outcome(daemon.wait(daemon.send(http2.url, "on a reused connection"))) == ("delivered", 2)
    if not http2.requests:
        http2.script = [DOUBTFUL[ending]]
        assert daemon.wait(daemon.send(http2.url, "sale", at_most_once=True))["reason"] == "uncertain"
        assert len(http2.streams) == 4


@bodies
@pytest.mark.parametrize("at_most_once", [False, True])
@pytest.mark.parametrize("demand", [require_http1, go_away_for_http1])
def test_falls_back_to_http1_and_remembers(trusting, http2, demand, at_most_once, body):
    http2.handler = demand
    daemon = trusting()
    for _ in range(2):
        assert outcome(daemon.wait(daemon.send(http2.url, body, at_most_once=at_most_once))) == ("delivered", 1)
    assert ([request.body for request in http2.requests], len(http2.streams)) == ([body] * 2, 1)


def test_gateway_falls_back_within_the_call(new_daemon, http2, certificates):
    http2.handler = require_http1
    gateway = Gateway(new_daemon(), http2.url).start(ca_file=str(certificates.pem("ca")))
    assert gateway.call("POST", "/orders", "sale").status == 200
    assert [request.body for request in http2.requests] == [b"sale"]


def test_pings_are_no_answer(trusting, http2):
    def ping_for_ever(stream):
        with contextlib.suppress(OSError, ValueError):
            while True:
                stream.ping()
                time.sleep(0.1)

    http2.handler = ping_for_ever
    daemon = trusting(timeout="500ms")
    assert daemon.wait(daemon.send(http2.url, b"x" * 20_000, at_most_once=True))["reason"] == "uncertain"


def test_first_timeout_retires_idle_connections(trusting, http2):
    everyone = threading.Barrier(4, timeout=30)
    http2.handler = lambda stream: (everyone.wait(), stream.accept())
    daemon = trusting(timeout="3s")
    callers = [threading.Thread(target=daemon.call, args=("GET", f"/v1/fetch/{http2.url}/{n}")) for n in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert http2.connection_count == 4
    http2.handler = lambda stream: stream.connection > 4 and stream.accept()
    assert outcome(daemon.wait(daemon.send(http2.url, "sale"))) == ("delivered", 2)
