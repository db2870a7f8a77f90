"""Connections that end early, oddly or in the handshake, and heads that are too large."""

import contextlib
import json
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gateways.gateway import Gateway
from harness import Reply, eventually
from harness.messages import read_request
from harness.tls_servers import HTTP2Server, TLSServer


@pytest.mark.parametrize("kind", [TLSServer, HTTP2Server])
@pytest.mark.parametrize(("name", "size"), [(None, 4), (None, 500_000), ("expired", 4), ("other_ca", 500_000)])
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3], ids=["1.2", "1.3"])
def test_refused_client_certificate_spends_nothing(new_daemon, certificates, version, name, kind, size):
    with closing(kind(certificates, version=version, demands_certificate=True)) as server:

        def configure(name):
            upstream = f'[upstream.bank]\nurl = "{server.url}"\n'
            if name:
                upstream += f'client_cert = "{certificates.pem(name)}"\nclient_key = "{certificates.key(name)}"\n'
            return daemon.configure(upstream, delivery={"ca_file": certificates.pem("ca")})

        daemon = new_daemon()
        configure(name).start()
        job_id = daemon.send("bank:/pay", b"x" * size, at_most_once=True)
        eventually(lambda: server.connection_count >= 10, lambda: daemon.job(job_id))
        eventually(lambda: "refused the client's certificate" in json.dumps(daemon.status()), daemon.status)
        assert "client_cert" in daemon.status()["problems"][0]["cure"]
        arrivals = server.streams if kind is HTTP2Server else server.requests
        assert arrivals == []
        configure("client").reload()
        job = daemon.wait(job_id)
        assert (job["state"], job["attempts"], len(arrivals)) == ("delivered", 1, 1)


@pytest.mark.parametrize("kind", [TLSServer, HTTP2Server])
def test_refused_client_certificate_is_named_when_the_first_write_fails(new_daemon, certificates, kind):
    """strace holds back each write, so that the server has sent its alert and reset the connection by then."""
    with closing(kind(certificates, demands_certificate=True)) as server:
        daemon = new_daemon().configure(delivery={"ca_file": certificates.pem("ca")})
        delay = ["--trace=sendto", "--inject=sendto:delay_enter=30ms"]
        daemon.start(wrapper=["strace", "--follow-forks", "--seccomp-bpf", "--output=/dev/null", *delay])
        daemon.send(server.url, "sale", at_most_once=True)
        first_report = eventually(lambda: re.search(r"is offline: (.*)\n", daemon.log), lambda: daemon.log)
        assert first_report[1] == "the server refused the client's certificate: none is set"


def test_hang_up_after_an_accepted_certificate_leaves_doubt(new_daemon, certificates):
    with closing(TLSServer(certificates, demands_certificate=True)) as server:
        server.reply = Reply(raw=b"", close=True)
        files = {"client_cert": certificates.pem("client"), "client_key": certificates.key("client")}
        settings = {key: str(path) for key, path in {**files, "ca_file": certificates.pem("ca")}.items()}
        daemon = Gateway(new_daemon(), server.url).start(**settings).daemon
        assert daemon.wait(daemon.send("shop:/pay", "sale", at_most_once=True))["reason"] == "uncertain"
        assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("head", "attempts"), [(b"", 1), (b"Content-Length: 9\r\n", 2), (b"Transfer-Encoding: chunked\r\n", 2)]
)
def test_missing_close_notify_ends_only_a_body_that_has_no_other_end(trusting, certificates, head, attempts):
    with closing(TLSServer(certificates)) as server:
        server.reply = Reply(raw=b"HTTP/1.1 200 OK\r\n" + head + b"\r\n5\r\nhel", close=True)
        daemon = trusting(max_attempts=2)
        job = daemon.wait(daemon.send(server.url, "sale"))
        assert (job["state"] == "delivered", len(server.requests)) == (attempts == 1, attempts)


def test_ca_file_replaces_the_systems_authorities(new_daemon, certificates, folder):
    """The daemon runs in a mount namespace in which the system trusts the tests' authority, by file and by folder."""
    store = folder / "certs"
    store.mkdir()
    shutil.copy(certificates.pem("ca"), store / "ca-certificates.crt")
    subprocess.run(["openssl", "rehash", store], check=True)
    daemon = new_daemon()
    mounts = f"mount --bind {store} /etc/ssl/certs"
    if libraries := daemon.env.get("LD_LIBRARY_PATH"):
        mounts += f" && mount --bind {store}/ca-certificates.crt {libraries}/../ssl/cacert.pem"
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh"]
    if subprocess.run([*wrapper, "true"], capture_output=True, check=False).returncode:
        pytest.skip("this system allows no mount namespace")
    with closing(TLSServer(certificates)) as server:
        upstream = f'[upstream.bank]\nurl = "{server.url}/bank"\nca_file = "{certificates.pem("other_ca")}"\n'
        daemon.configure(upstream).start(env={"SSL_CERT_DIR": str(store)}, wrapper=wrapper)
        # This leaves a connection, a TLS session and a cached store behind, none of which may serve the upstream.
        assert daemon.wait(daemon.send(f"{server.url}/open"))["state"] == "delivered"
        daemon.send("bank:/pay")
        daemon.wait_for_destination(server.url, "untrusted")
        assert [request.target for request in server.requests] == ["/open"]


class HastyServer(TLSServer):
    """Answers as soon as it has a request's first bytes, and closes with the rest unread."""

    def serve(self, peer, number):
        if peer.recv(1000):
            self.requests.append(number)
            peer.sendall(self.reply.raw)

    def serve_plainly(self, listener):
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as peer:
                    self.serve(peer, 0)


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    "answer",
    [
        b"204 No Content\r\n\r\n",
        b"200 OK\r\nContent-Length: 2\r\n\r\nok",
        b"200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
        b"401 Unauthorized\r\nContent-Length: 2\r\n\r\nok",
        b"413 Too Large\r\nConnection: close\r\n\r\nok",
    ],
    ids=["204", "200", "chunked", "401", "413"],
)
def test_answer_before_the_upload_ends_is_the_answer(trusting, certificates, scheme, answer):
    with closing(HastyServer(certificates)) as server, socket.create_server(("127.0.0.1", 0)) as listener:
        server.reply = Reply(raw=b"HTTP/1.1 " + answer)
        threading.Thread(target=server.serve_plainly, args=(listener,), daemon=True).start()
        url = server.url if scheme == "https" else f"http://127.0.0.1:{listener.getsockname()[1]}"
        daemon = trusting()
        for count in range(1, 6):
            job = daemon.wait(daemon.send(url, b"x" * 3_000_000))
            assert (job["attempts"], len(server.requests), job["response"]["status"]) == (1, count, int(answer[:3]))
            assert daemon.call("GET", f"/v1/jobs/{job['id']}/response").body == (b"ok" if b"ok" in answer else b"")
        listener.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize(("lines", "size"), [(1, 72_000), (72, 1000), (1, 150_000), (300, 1000)])
def test_large_head_is_a_502_that_names_the_limit(new_daemon, origin, lines, size):
    origin.answer(Reply(201, "made", [(f"X-{n}", "x" * size) for n in range(lines)]))
    gateway = Gateway(new_daemon(), origin.url).start(resend_unanswered=True)
    fetched = gateway.daemon.call("GET", f"/v1/fetch/{origin.url}/")
    for response in [gateway.get("/"), gateway.call("POST", "/", "sale"), fetched]:
        assert (response.status, "limit" in response.text, "201" in response.text) == (502, True, True)
    assert (len(origin.requests), gateway.daemon.jobs()) == (3, [])


def test_slow_upload_that_moves_is_not_cut(trusting):
    """All of the body fits in the sender's buffers, so only the acknowledgements show that it is moving."""
    size = 60_000

    def read_slowly():
        with listener.accept()[0] as peer:
            received = 0
            while received < size and (piece := peer.recv(1000)):
                received += len(piece)
                time.sleep(0.05)
            peer.sendall(Reply().encode("POST"))

    with socket.socket() as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2048)
        listener.bind(("127.0.0.1", 0))
        listener.listen()
        threading.Thread(target=read_slowly, daemon=True).start()
        daemon = trusting(timeout="1500ms", max_attempts=1)
        job = daemon.wait(daemon.send(f"http://127.0.0.1:{listener.getsockname()[1]}", b"x" * size))
        assert job["state"] == "delivered"


class ForgottenServer(HTTP2Server):
    """Has each of its first 8 connections answer one request, all at the same time, and then go silent."""

    def __init__(self, certificates):
        super().__init__(certificates)
        self.everyone = threading.Barrier(8, timeout=30)
        self.handler = self.take
        self.unanswered = []

    def take(self, stream):
        if stream.connection > 8:
            stream.accept()
        elif stream.id == 1:
            self.everyone.wait()
            stream.accept()
        else:
            self.unanswered.append(stream.connection)

    def serve(self, peer, number):
        if number > 8 or peer.selected_alpn_protocol() == "h2":
            return super().serve(peer, number)
        with peer.makefile("rb") as stream:
            read_request(stream, number, peer)
            self.everyone.wait()
            peer.sendall(Reply().encode("GET"))
            read_request(stream, number, peer)
            self.unanswered.append(number)
            stream.read()


@pytest.mark.parametrize("version", [{}, {"http_version": "1.1"}], ids=["2", "1.1"])
@pytest.mark.parametrize("caller", ["read", "write", "fetch"])
def test_caller_that_gives_up_retires_idle_connections(new_daemon, certificates, caller, version):
    with closing(ForgottenServer(certificates)) as server, ThreadPoolExecutor(8) as threads:
        gateway = Gateway(new_daemon(), server.url).start(ca_file=str(certificates.pem("ca")), **version)
        assert [response.status for response in threads.map(gateway.get, [f"/{n}" for n in range(8)])] == [200] * 8
        if caller == "fetch":
            assert gateway.daemon.run("fetch", "-m", "2", "shop:/lost", check=False).returncode != 0
        else:
            body = ["-d", "sale"] if caller == "write" else []
            command = ["curl", "-s", "--noproxy", "*", "-m", "2", *body, f"{gateway.url}/lost"]
            assert subprocess.run(command, check=False).returncode == 28
        # The daemon may open and close a later connection meanwhile, so these are known by their numbers.
        eventually(lambda: set(range(1, 9)) <= set(server.closed), lambda: server.closed)
        assert gateway.call("POST", "/next", "sale").status == 200
        assert len(server.unanswered) == 1
