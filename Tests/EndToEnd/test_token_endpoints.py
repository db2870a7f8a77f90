"""OAuth 2 token endpoints as they really answer, and the rotation of webhook secrets."""

import json
import time
from urllib.parse import parse_qs

import pytest
from standardwebhooks import Webhook

from harness import Reply, eventually, stays

GRANTED = Reply(200, '{"access_token": "fresh"}')


def set_grant(daemon, api_url, token_url, check=True, **members):
    grant = json.dumps({"token_url": token_url, "client_id": "till", "refresh_token": "r0", **members})
    return daemon.run("credential", "set", "shop", "--origin", api_url, "--oauth2", stdin=grant, check=check)


def wait_for_problem(daemon, text):
    return eventually(lambda: [p for p in daemon.status()["problems"] if text in p["cause"]], daemon.status)[0]


@pytest.fixture
def auth(new_origin):
    server = new_origin()
    server.answer(GRANTED)
    return server


@pytest.mark.parametrize(
    "reply",
    [
        Reply(404, "<html>Not Found</html>"),
        Reply(401),
        Reply(302, headers={"Location": "/portal"}),
        Reply(200, "<html>Accept our terms</html>"),
        Reply(200, '{"error": "server_error"}'),
        Reply(400, '{"error": "temporarily_unavailable"}'),
        Reply(503, '{"error": "invalid_grant"}'),
        Reply(200, '{"access_token": "fresh"}', cut=20),
    ],
    ids=lambda reply: f"{reply.status} {reply.body}",
)
def test_an_answer_that_is_no_refusal_is_outlasted(daemon, origin, auth, reply):
    auth.answer(reply)
    set_grant(daemon, origin.url, auth.url)
    job = daemon.send(origin.url, credential="shop")
    assert wait_for_problem(daemon, f"token endpoint, {auth.url}")["kind"] != "login_needed"
    auth.wait_for(2)
    auth.answer(GRANTED)
    assert {"state": "delivered", "attempts": 1}.items() <= daemon.wait(job).items()


@pytest.mark.parametrize(
    ("status", "code"),
    [(400, "invalid_grant"), (200, "invalid_grant"), (401, "invalid_client"), (200, "bad_refresh_token")],
)
def test_an_error_that_names_the_grant_or_the_client_needs_a_login(daemon, origin, auth, status, code):
    auth.answer(Reply(status, json.dumps({"error": code})))
    set_grant(daemon, origin.url, auth.url)
    job = daemon.send(origin.url, credential="shop")
    assert wait_for_problem(daemon, code)["kind"] == "login_needed"
    stays(lambda: len(auth.requests) == 1)
    assert daemon.job(job)["attempts"] == 0


def test_the_token_endpoint_is_asked_ever_less_often(daemon, origin, auth):
    auth.answer(404)
    set_grant(daemon, origin.url, auth.url)
    daemon.send(origin.url, credential="shop")
    times = [request.at for request in auth.wait_for(6)]
    assert times[4] - times[3] >= 0.5
    assert times[5] - times[4] >= 1


def test_retry_after_is_honoured_even_by_a_flush(daemon, origin, auth):
    auth.script(Reply(429, headers={"Retry-After": "2"}))
    set_grant(daemon, origin.url, auth.url)
    job = daemon.send(origin.url, credential="shop")
    auth.wait_for(1)
    daemon.run("flush")
    assert daemon.wait(job)["attempts"] == 1
    first, second = auth.requests
    assert second.at - first.at >= 2


def test_a_token_that_trickles_in_without_end_is_given_up(new_daemon, origin, auth):
    def trickle(request):
        request.peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n")
        while True:
            request.peer.sendall(b" ")
            time.sleep(0.1)

    auth.script(trickle)
    daemon = new_daemon().configure(delivery={"timeout": "1s"}).start()
    set_grant(daemon, origin.url, auth.url)
    assert daemon.wait(daemon.send(origin.url, credential="shop"))["state"] == "delivered"


def test_a_token_request_has_its_params_and_a_user_agent_after_a_restart(daemon, origin, auth):
    set_grant(daemon, origin.url, auth.url, params={"resource": "https://api.example/a&b"})
    daemon.kill()
    daemon.start().wait(daemon.send(origin.url, credential="shop"))
    assert auth.requests[0].header("User-Agent").startswith("netqueue/")
    assert parse_qs(auth.requests[0].body.decode()) == {
        "grant_type": ["refresh_token"],
        "refresh_token": ["r0"],
        "client_id": ["till"],
        "resource": ["https://api.example/a&b"],
    }


def test_a_token_response_can_be_pasted_whole_but_a_typo_is_caught(daemon, origin, auth):
    common = {"access_token": "pasted", "token_type": "Bearer"}
    responses = [
        {"expires_in": "3599", "ext_expires_in": "3599", "expires_on": "1", "resource": "r", "client_info": "e30"},
        {"expires_in": 3599, "scope": "a b", "id_token": "x", "refresh_token_expires_in": 604799},
        {"refresh_expires_in": 1800, "not-before-policy": 0, "session_state": "s"},
        {"scope": "", "code": 0, "team": {"id": 1}, "scopes": "read"},
        {"scope": ["a", "b"]},
    ]
    for response in responses:
        set_grant(daemon, origin.url, auth.url, **common, **response)
        daemon.wait(daemon.send(origin.url, credential="shop"))
    assert [request.header("Authorization") for request in origin.requests] == ["Bearer pasted"] * len(responses)

    mistakes = [
        ({**common, "client_secert": "s3cret"}, "did you mean client_secret"),
        ({**common, "clientSecret": "s3cret"}, "did you mean client_secret"),
        ({**common, "scpoe": "a"}, "did you mean scope"),
        ({**common, "param": {}}, "did you mean params"),
        ({"resource": "s3cret"}, "under params"),
        ({"params": {"resource": 1}}, "object of strings"),
        ({"params": {"refresh_token": "s3cret"}}, "may not set refresh_token"),
    ]
    for members, cause in mistakes:
        done = set_grant(daemon, origin.url, auth.url, check=False, **members)
        assert (done.returncode, cause in done.stderr, "s3cret" in done.stderr) == (2, True, False), done.stderr


def upstream(name, url, certificates, *files):
    paths = {"ca_file": certificates.pem("ca"), "client_cert": certificates.pem("client")}
    lines = [f'{setting} = "{paths[setting]}"' for setting in files]
    if "client_cert" in files:
        lines.append(f'client_key = "{certificates.key("client")}"')
    return "\n".join([f"[upstream.{name}]", f'url = "{url}"', *lines, ""])


def test_a_token_endpoint_is_trusted_by_its_own_settings(new_daemon, nginx, origin, certificates):
    origin.answer(GRANTED)
    shop = upstream("shop", nginx.mutual_url, certificates, "ca_file", "client_cert")
    daemon = new_daemon().configure(shop).start()
    set_grant(daemon, nginx.mutual_url, f"{nginx.url}/oauth/token")
    job = daemon.send("shop:/sale", credential="shop")
    assert "certificate" in wait_for_problem(daemon, "token endpoint")["cause"]
    assert origin.requests == []

    daemon.configure(shop + upstream("auth", f"{nginx.url}/oauth", certificates, "ca_file")).reload()
    assert daemon.wait(job)["state"] == "delivered"


def test_a_client_certificate_goes_only_to_a_token_endpoint_on_its_origin(new_daemon, nginx, origin, certificates):
    origin.answer(GRANTED)
    trust = {"ca_file": certificates.pem("ca")}
    daemon = new_daemon().configure(upstream("shop", nginx.url, certificates, "client_cert"), delivery=trust).start()
    set_grant(daemon, nginx.url, f"{nginx.mutual_url}/token")
    daemon.send("shop:/sale", credential="shop")
    wait_for_problem(daemon, "token endpoint")
    assert origin.requests == []
    daemon.run("remove", "--all")

    daemon.configure(upstream("shop", f"{nginx.mutual_url}/api", certificates, "client_cert"), delivery=trust).reload()
    set_grant(daemon, nginx.mutual_url, f"{nginx.mutual_url}/token")
    assert daemon.wait(daemon.send("shop:/sale", credential="shop"))["state"] == "delivered"
    assert (origin.requests[0].path, origin.requests[0].header("X-Client")) == ("/token", "CN=client")


@pytest.mark.parametrize("table", ["delivery", "upstream"])
def test_a_token_request_takes_the_only_proxy_there_is(new_daemon, origin, auth, new_origin, table):
    proxy = new_origin()
    proxy.answer(GRANTED)
    own = f'proxy = "{proxy.url}"' if table == "upstream" else 'proxy = ""'
    general = {"proxy": proxy.url} if table == "delivery" else {}
    daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\n{own}', delivery=general).start()
    set_grant(daemon, origin.url, f"{auth.url}/token")
    assert daemon.wait(daemon.send("shop:/sale", credential="shop"))["state"] == "delivered"
    assert (proxy.targets[0], auth.requests) == (f"{auth.url}/token", [])


def test_each_line_of_a_webhook_secret_gives_a_signature(daemon, origin):
    secrets = ["whsec_dGhlLW5ldy1zaWduaW5nLWtleQ==", "whsec_dGhlLW9sZC1zaWduaW5nLWtleQ=="]
    command = ["credential", "set", "hook", "--origin", origin.url, "--webhook-secret"]
    daemon.run(*command, stdin=f"\ufeff{secrets[0]}\r\n\r\n {secrets[1]} \r\n\r\n")
    refused = daemon.run(*command, stdin=f"{secrets[0]}\ns3cret\n", check=False)
    assert (refused.returncode, "secret 2 of 2" in refused.stderr, "s3cret" in refused.stderr) == (2, True, False)
    daemon.kill()
    daemon.start().wait(daemon.send(origin.url, '{"sale": 7}', credential="hook"))
    (request,) = origin.requests
    for secret, signature in zip(secrets, request.header("webhook-signature").split(" "), strict=True):
        assert Webhook(secret).verify(request.body, dict(request.headers)) == {"sale": 7}
        assert Webhook(secret).verify(request.body, dict(request.headers) | {"webhook-signature": signature})


def test_a_broken_token_endpoint_holds_back_only_its_own_jobs(new_daemon, origin, auth):
    daemon = new_daemon().configure(delivery={"backoff_min": "1s", "backoff_max": "1h", "probe_max": "1h"}).start()
    auth.answer(404)
    set_grant(daemon, origin.url, auth.url)
    waiting = daemon.send(origin.url, credential="shop")
    assert wait_for_problem(daemon, "token endpoint")["credential"] == "shop"
    release = origin.hold()
    other = daemon.send(origin.url)
    origin.wait_for(1)
    assert [row["state"] for row in daemon.status()["destinations"]] == ["online"]
    eventually(lambda: "token endpoint" in (daemon.job(waiting)["note"] or ""))
    release.set()
    assert daemon.wait(other)["state"] == "delivered"
    auth.answer(GRANTED)
    assert daemon.wait(waiting)["attempts"] == 1
