"""A proxy that refuses or is away holds jobs back, and is named as the cause."""

import json
from contextlib import closing

import pytest

from harness import eventually, free_port
from harness.proxy import Proxy


def expect_held(daemon, url, *words, body=b"sale"):
    """Queues a job that must wait unspent for a cause with these words, and returns its id."""
    job_id = daemon.send(url, body, at_most_once=True)
    eventually(lambda: all(word in json.dumps(daemon.status()) for word in words), daemon.status)
    eventually(lambda: daemon.job(job_id)["attempts"] == 0, lambda: daemon.job(job_id))
    assert Proxy.PASSWORD not in daemon.log + json.dumps(daemon.status())
    return job_id


@pytest.mark.parametrize("body", [b"sale", b"x" * 3_000_000], ids=["small", "large"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_407_holds_jobs_until_the_login_is_set(trusting, certificates, proxy, nginx, origin, scheme, body):
    daemon = trusting(proxy=proxy.anonymous_url)
    job_id = expect_held(daemon, nginx.url if scheme == "https" else origin.url, proxy.address, "407", body=body)
    assert origin.requests == [] and "Check the proxy" in daemon.status()["problems"][0]["cure"]
    daemon.configure(delivery={"ca_file": certificates.pem("ca"), "proxy": proxy.url}).reload()
    job = daemon.wait(job_id)
    assert (job["state"], job["attempts"], origin.bodies) == ("delivered", 1, [body])


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxy_from_the_environment_is_named(new_daemon, proxy, origin, scheme):
    daemon = new_daemon().start(env={f"{scheme}_proxy": proxy.anonymous_url})
    expect_held(daemon, f"{scheme}://127.0.0.1:{origin.port}", proxy.address, "407")


@pytest.mark.parametrize("kind", ["http", "socks5h"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_proxy_that_is_away_is_named(trusting, origin, scheme, kind):
    address = f"127.0.0.1:{free_port()}"
    daemon = trusting(proxy=f"{kind}://till:{Proxy.PASSWORD}@{address}")
    expect_held(daemon, f"{scheme}://127.0.0.1:{origin.port}", f"the proxy {address}", "connection refused")


def test_forbidden_tunnel_is_named(trusting, folder, nginx):
    with closing(Proxy(folder, "ConnectPort 1")) as proxy:
        expect_held(trusting(proxy=proxy.url), nginx.url, proxy.address, "403")


def test_tunnel_to_a_server_that_is_away_is_named(trusting, proxy):
    expect_held(trusting(proxy=proxy.url), f"https://127.0.0.1:{free_port()}", proxy.address, "status 50")


@pytest.mark.parametrize("route", ["direct", "no_proxy", "tunnel"])
def test_407_from_the_server_is_an_answer(new_daemon, certificates, proxy, nginx, origin, route):
    origin.answer(407)
    environment = {
        "direct": {},
        "no_proxy": {"http_proxy": proxy.url, "no_proxy": "127.0.0.1"},
        "tunnel": {"https_proxy": proxy.url},
    }
    daemon = new_daemon().configure(delivery={"ca_file": certificates.pem("ca")}).start(env=environment[route])
    job = daemon.wait(daemon.send(nginx.url if route == "tunnel" else origin.url))
    assert (job["reason"], job["response"]["status"], len(origin.requests)) == ("rejected", 407, 1)
