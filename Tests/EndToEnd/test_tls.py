"""TLS, HTTP/2, client certificates and proxies, against nginx."""

import base64
import json
import os
import select
import socket

import pytest

from harness import Reply


def test_jobs_share_one_http2_connection(trusting, nginx, origin):
    daemon = trusting()
    bodies = [b"", b"small", os.urandom(3 << 20), b"small again"]
    origin.answer(lambda request: Reply(body=request.body))
    ids = [daemon.send(f"{nginx.url}/a%2Fb?c=+", body, lane="till") for body in bodies]
    assert daemon.wait(ids[-1])["state"] == "delivered"
    assert [daemon.call("GET", f"/v1/jobs/{job_id}/response").body for job_id in ids] == bodies
    seen = {(r.target, r.header("X-Protocol"), r.header("X-Connection")) for r in origin.requests}
    assert [row[:2] for row in seen] == [("/a%2Fb?c=+", "HTTP/2.0")]


def test_many_jobs_at_once_arrive_once_each(trusting, nginx, origin):
    daemon = trusting()
    for number in range(100):
        daemon.send(f"{nginx.url}/{number}", "sale", at_most_once=number % 10 == 0)
    daemon.wait_for_counts(delivered=100)
    assert len(origin.requests) == 100


@pytest.mark.parametrize("authority", [None, "other_ca"])
def test_unknown_authority_waits_unspent_until_it_is_trusted(new_daemon, nginx, origin, certificates, authority):
    daemon = new_daemon().configure(delivery={"ca_file": certificates.pem(authority)} if authority else {}).start()
    job_id = daemon.send(nginx.url)
    daemon.wait_for_destination(nginx.url, "untrusted")
    assert "certificate" in json.dumps(daemon.status()["problems"])
    assert (daemon.job(job_id)["attempts"], origin.requests) == (0, [])
    daemon.configure(delivery={"ca_file": certificates.pem("ca")}).reload()
    assert daemon.wait(job_id)["state"] == "delivered"


def test_certificate_for_another_host_is_untrusted(trusting, nginx, origin):
    daemon = trusting()
    daemon.send(nginx.wrong_name_url)
    daemon.wait_for_destination(nginx.wrong_name_url, "untrusted")
    assert origin.requests == []


def test_client_certificate_goes_only_with_its_upstream(new_daemon, nginx, origin, certificates):
    upstream = f"""
        [upstream.bank]
        url = "{nginx.mutual_url}/bank"
        client_cert = "{certificates.pem("client")}"
        client_key = "{certificates.key("client")}"
    """
    daemon = new_daemon().configure(upstream, delivery={"ca_file": certificates.pem("ca")}).start()
    assert daemon.wait(daemon.send("bank:/pay"))["state"] == "delivered"
    assert daemon.wait(daemon.send(f"{nginx.mutual_url}/elsewhere"))["reason"] == "rejected"
    assert [(r.target, r.header("X-Client")) for r in origin.requests] == [("/bank/pay", "CN=client")]


def tunnel(request):
    """Serves a CONNECT to a loopback port, as a proxy does."""
    with socket.create_connection(("127.0.0.1", int(request.target.rpartition(":")[2]))) as server:
        request.peer.sendall(b"HTTP/1.1 200 Connected\r\nVia: proxy\r\n\r\n")
        other = {request.peer: server, server: request.peer}
        while True:
            for source in select.select(list(other), [], [])[0]:
                if not (data := source.recv(65536)):
                    return Reply(raw=b"", close=True)
                other[source].sendall(data)


def test_https_is_tunnelled_and_a_refusal_spends_nothing(trusting, nginx, origin, new_origin):
    proxy = new_origin()
    proxy.script(407, 502)
    proxy.answer(tunnel)
    origin.answer(Reply(201, "stored"))
    daemon = trusting(proxy=f"http://till:hunter2@127.0.0.1:{proxy.port}")
    job = daemon.wait(daemon.send(nginx.url, "sale"))
    assert (job["response"]["status"], job["attempts"]) == (201, 1)
    assert proxy.requests[-1].header("Proxy-Authorization") == "Basic " + base64.b64encode(b"till:hunter2").decode()
    assert proxy.requests[-1].key is None
    assert origin.requests[0].header("Proxy-Authorization") is None
    assert "hunter2" not in daemon.log + json.dumps(job)


def test_proxy_in_the_environment_is_used_but_not_for_public_only(new_daemon, origin, new_origin):
    proxy = new_origin()
    daemon = new_daemon().start(env={"http_proxy": proxy.url})
    assert daemon.wait(daemon.send(f"{origin.url}/a?b"))["state"] == "delivered"
    assert daemon.wait(daemon.send(origin.url, public_only=True))["reason"] == "rejected"
    assert (proxy.targets, origin.targets) == ([f"{origin.url}/a?b"], [])
