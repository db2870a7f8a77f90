"""Named credentials and cookie jars, on every backend."""

import json
import time
from urllib.parse import parse_qs

import pytest
from standardwebhooks import Webhook

from harness import Daemon, Origin, Reply, Request, eventually, free_port, stays
from harness.client import call

pytestmark = pytest.mark.parametrize("backend", ["sqlite", "file", "transient"])

WEBHOOK_SECRET = "whsec_c2lnbmluZy1rZXktb2YtdGhlLXRlc3Rz"
COOKIE_FILE = "127.0.0.1\tFALSE\t/\tFALSE\t0\tsession\ts3cret\n"


def set_credential(daemon: Daemon, name: str, secret: str | bytes, *origins: Origin, kind: str = "--bearer") -> None:
    bound = [word for origin in origins for word in ("--origin", origin.url)]
    daemon.run("credential", "set", name, *bound, *kind.split(), stdin=secret)


def restart(daemon: Daemon) -> None:
    """Kill it and start it again, unless it would forget everything."""
    if daemon.backend != "transient":
        daemon.kill()
        daemon.start()


def wait_for_problem(daemon: Daemon, word: str) -> None:
    eventually(lambda: word in json.dumps(daemon.status()["problems"]), daemon.status)


def accept_only(*tokens: str):
    return lambda request: 200 if request.header("Authorization") in [f"Bearer {token}" for token in tokens] else 401


class TokenEndpoint:
    """Each refresh token is good once."""

    def __init__(self, server: Origin) -> None:
        self.granted = 0
        self.grant = json.dumps(
            {"token_url": f"{server.url}/token", "client_id": "till", "refresh_token": "r0", "access_token": "a0"}
        )
        server.answer(self.answer)

    def answer(self, request: Request) -> Reply:
        if parse_qs(request.body.decode())["refresh_token"] != [f"r{self.granted}"]:
            return Reply(400, '{"error": "invalid_grant"}')
        self.granted += 1
        return Reply(200, json.dumps({"access_token": f"a{self.granted}", "refresh_token": f"r{self.granted}"}))


@pytest.mark.parametrize("is_bound", [True, False])
def test_a_backlog_follows_its_upstream_and_the_credential_only_if_bound(daemon, new_origin, is_bound):
    old, new = new_origin(), new_origin()
    old.stop()
    set_credential(daemon, "shop", "s3cret", *([old, new] if is_bound else [old]))
    daemon.configure(f'[upstream.shop]\nurl = "{old.url}"\ncredential = "shop"\n').reload()
    count = 1000 if is_bound else 30
    lines = [json.dumps({"url": f"shop:/{number}", "lane": "till"}) for number in range(count)]
    daemon.run("import", "-", stdin="\n".join(lines))
    daemon.configure(f'[upstream.shop]\nurl = "{new.url}"\ncredential = "shop"\n').reload()
    if not is_bound:
        wait_for_problem(daemon, "not bound")
        assert new.requests == []
        set_credential(daemon, "shop", "s3cret", new)
    daemon.wait_for_counts(delivered=count)
    assert new.targets == [f"/{number}" for number in range(count)]
    assert {request.header("Authorization") for request in new.requests} == {"Bearer s3cret"}


def test_an_expired_token_holds_its_identity_alone_and_a_new_one_drains_it(daemon, origin):
    origin.answer(accept_only("ada-new", "bob"))
    set_credential(daemon, "ada", "ada-old", origin)
    set_credential(daemon, "bob", "bob", origin)
    jobs = [daemon.send(f"{origin.url}/{number}", credential="ada", lane="ada") for number in range(5)]
    wait_for_problem(daemon, "ada")
    assert daemon.wait(daemon.send(f"{origin.url}/bob", credential="bob"))["state"] == "delivered"
    stays(lambda: len(origin.requests) == 2)
    assert [(daemon.job(job)["state"], daemon.job(job)["attempts"]) for job in jobs] == [("waiting", 0)] * 5

    set_credential(daemon, "ada", "ada-new", origin)
    daemon.wait_for_counts(delivered=6)
    assert origin.targets[2:] == [f"/{number}" for number in range(5)]
    assert daemon.status()["problems"] == []


def test_fifty_401s_cost_one_refresh_and_the_rotated_token_survives_a_crash(daemon, origin, new_origin):
    daemon.configure(delivery={"concurrency": 50}).reload()
    auth = new_origin()
    endpoint = TokenEndpoint(auth)
    set_credential(daemon, "shop", endpoint.grant, origin, kind="--oauth2")
    for _ in range(60):  # Concurrency ramps up with success.
        daemon.send(origin.url, credential="shop")
    daemon.wait_for_counts(delivered=60)

    release = origin.hold(401)
    for _ in range(50):
        daemon.send(origin.url, credential="shop")
    origin.wait_for(110)
    origin.answer(accept_only("a1"))
    release.set()
    daemon.wait_for_counts(delivered=110)
    assert len(auth.requests) == 1

    restart(daemon)
    origin.answer(accept_only("a2"))
    assert daemon.wait(daemon.send(origin.url, credential="shop"))["state"] == "delivered"
    assert len(auth.requests) == 2


def test_jobs_wait_unspent_for_a_token_endpoint_that_is_down_or_refuses(daemon, origin, new_origin):
    auth = new_origin()
    endpoint = TokenEndpoint(auth)
    auth.stop()
    origin.answer(accept_only("a1"))
    set_credential(daemon, "shop", endpoint.grant, origin, kind="--oauth2")
    job = daemon.send(origin.url, credential="shop")
    daemon.wait_for_destination(origin.url, "offline")
    auth.script(Reply(400, '{"error": "invalid_grant"}'))
    auth.start()
    wait_for_problem(daemon, "login_needed")
    assert daemon.job(job)["attempts"] == 0
    set_credential(daemon, "shop", endpoint.grant, origin, kind="--oauth2")
    assert daemon.wait(job)["state"] == "delivered"


def test_a_401_to_a_fresh_token_rejects_that_job_alone(daemon, origin, new_origin):
    set_credential(daemon, "shop", TokenEndpoint(new_origin()).grant, origin, kind="--oauth2")
    origin.answer(lambda request: 401 if request.path == "/admin" else 200)
    jobs = [daemon.send(origin.url + path, credential="shop", lane="till") for path in ("/admin", "/sales")]
    assert [daemon.wait(job)["reason"] for job in jobs] == ["rejected", None]


def test_jobs_do_not_pass_to_a_later_credential_of_the_same_name(daemon, origin):
    origin.stop()
    set_credential(daemon, "cashier", "ada", origin)
    job = daemon.send(f"{origin.url}/ada", credential="cashier")
    daemon.run("credential", "remove", "cashier")
    set_credential(daemon, "cashier", "bob", origin)
    origin.start()
    assert daemon.wait(daemon.send(f"{origin.url}/bob", credential="cashier"))["state"] == "delivered"
    wait_for_problem(daemon, "removed")
    restart(daemon)
    stays(lambda: origin.targets == ["/bob"])
    daemon.run("retry", job, "--credential", "cashier")
    assert daemon.wait(job)["state"] == "delivered"


def test_a_cashiers_sales_go_as_that_cashier_or_wait(daemon, origin):
    port = free_port()
    daemon.configure(f'[upstream.shop]\nurl = "{origin.url}"\nlisten = "127.0.0.1:{port}"\n').reload()

    def act(method: str, name: str, token: str) -> int:
        headers = {"Netqueue-Identity": name, "Netqueue-Lane": name, "Authorization": f"Bearer {token}"}
        return call(port, method, f"/{name}", headers=headers).status

    origin.stop()
    assert [act("POST", "ada", "ada-old"), act("POST", "bob", "bob")] == [202, 202]
    origin.answer(accept_only("ada-new", "bob"))
    origin.start()
    daemon.wait_for_counts(delivered=1, waiting=1)
    wait_for_problem(daemon, "Login needed")
    assert act("GET", "ada", "ada-new") == 200
    daemon.wait_for_counts(delivered=2)
    sales = {(request.path, request.header("Authorization")) for request in origin.requests if request.method == "POST"}
    assert sales == {("/ada", "Bearer ada-old"), ("/ada", "Bearer ada-new"), ("/bob", "Bearer bob")}


def test_a_redirect_takes_no_secret_to_another_origin(daemon, origin, new_origin):
    other = new_origin()
    daemon.configure(delivery={"redirect_origins": [other.url]}).reload()
    origin.answer(Reply(307, headers={"Location": other.url}))
    kinds = {
        "--bearer": ("s3cret", "Authorization"),
        "--basic": ("ada:s3cret", "Authorization"),
        "--header Accept-Key": ("s3cret", "Accept-Key"),
        "--cookies": (COOKIE_FILE, "Cookie"),
        "--webhook-secret": (WEBHOOK_SECRET, "webhook-signature"),
    }
    for kind, (secret, header) in kinds.items():
        set_credential(daemon, "shop", secret, origin, kind=kind)
        assert daemon.wait(daemon.send(origin.url, "sale", credential="shop"))["state"] == "delivered"
        assert origin.requests[-1].header(header)
        assert other.requests[-1].header(header) is None
    assert other.bodies == [b"sale"] * len(kinds)
    assert daemon.submit(other.url, credential="shop").status == 400


@pytest.mark.parametrize("size", [10, 3 << 20])
def test_each_attempt_at_a_webhook_verifies_with_its_own_timestamp(daemon, origin, size):
    set_credential(daemon, "hook", WEBHOOK_SECRET + "\n", origin, kind="--webhook-secret")
    origin.script(Reply(503, headers={"Retry-After": "1"}))
    job = daemon.wait(daemon.send(origin.url, json.dumps("é" + "x" * size, ensure_ascii=False), credential="hook"))
    first, second = origin.requests
    for request in (first, second):
        assert len(Webhook(WEBHOOK_SECRET).verify(request.body, dict(request.headers))) == size + 1
        assert request.header("webhook-id") == job["key"]
    assert int(first.header("webhook-timestamp")) < int(second.header("webhook-timestamp")) <= time.time()


def test_cookies_with_old_dates_are_kept_and_a_deletion_survives_a_restart(daemon, origin):
    set_credential(daemon, "jar", "", origin, kind="--cookies")
    lines = [
        "a=1,2; Expires=Wed, 09 Jun 2100 10:18:14 GMT",
        "b=2; expires=Sunday, 06-Nov-67 08:49:37 GMT",
        "c=3; expires=Sun Nov  6 08:49:37 2094",
        "old=4; expires=Sunday, 06-Nov-94 08:49:37 GMT",
    ]
    origin.script(
        Reply(headers=[("Set-Cookie", line) for line in lines]), Reply(headers={"Set-Cookie": "b=; Max-Age=0"})
    )
    for _ in range(2):
        daemon.wait(daemon.send(origin.url, credential="jar"))
    restart(daemon)
    daemon.wait(daemon.send(origin.url, credential="jar"))
    assert [request.header("Cookie") for request in origin.requests] == [None, "a=1,2; b=2; c=3", "a=1,2; c=3"]
    assert [cookie["name"] for cookie in daemon.get("/v1/credentials/jar/cookies")["cookies"]] == ["a", "c"]


def test_a_renewal_in_the_background_keeps_its_cookie(daemon, origin):
    set_credential(daemon, "jar", "", origin, kind="--cookies")
    stale = {"Cache-Control": "max-age=1, stale-while-revalidate=600", "Age": "5"}
    origin.script(Reply(200, "old", stale), Reply(200, "new", {"Set-Cookie": "rotated=1"}))
    for _ in range(2):
        assert daemon.call("GET", f"/v1/fetch/{origin.url}/me", headers={"Netqueue-Credential": "jar"}).text == "old"
    cookies = eventually(lambda: daemon.get("/v1/credentials/jar/cookies")["cookies"])
    assert [cookie["name"] for cookie in cookies] == ["rotated"]


def test_the_hop_after_a_login_carries_its_cookie(daemon, origin):
    set_credential(daemon, "jar", "", origin, kind="--cookies")
    origin.script(Reply(302, headers={"Location": "/home", "Set-Cookie": "session=1"}))
    daemon.wait(daemon.send(f"{origin.url}/login", method="GET", credential="jar"))
    assert [(request.path, request.header("Cookie")) for request in origin.requests] == [
        ("/login", None),
        ("/home", "session=1"),
    ]


def test_a_401_without_a_credential_is_just_a_response(daemon, origin):
    origin.answer(Reply(401, "who?", {"WWW-Authenticate": 'Basic realm="shop"'}))
    response = daemon.call("GET", f"/v1/fetch/{origin.url}/me")
    assert (response.status, response.text) == (401, "who?")
    assert daemon.wait(daemon.send(origin.url))["reason"] == "rejected"
    assert len(origin.requests) == 2


def test_a_new_secret_keeps_the_cache_and_a_removal_drops_it_with_the_cookies(daemon, origin):
    def fetch() -> str:
        return daemon.call("GET", f"/v1/fetch/{origin.url}/me", headers={"Netqueue-Credential": "jar"}).text

    origin.answer(lambda request: Reply(200, request.header("Cookie") or "nobody", {"Cache-Control": "max-age=600"}))
    set_credential(daemon, "jar", COOKIE_FILE, origin, kind="--cookies")
    assert fetch() == "session=s3cret"
    set_credential(daemon, "jar", COOKIE_FILE.replace("s3cret", "rotated"), origin, kind="--cookies")
    assert fetch() == "session=s3cret"
    daemon.run("credential", "remove", "jar")
    assert daemon.get("/v1/cache")["entries"] == []
    set_credential(daemon, "jar", "", origin, kind="--cookies")
    assert fetch() == "nobody"


def test_of_two_exports_of_one_cookie_the_later_counts(daemon, origin):
    lines = [f"127.0.0.1\tFALSE\t/\tFALSE\t0\tsid\t{value}\n" for value in ["old", "new"]]
    set_credential(daemon, "jar", "".join(lines), origin, kind="--cookies")
    daemon.wait(daemon.send(origin.url, credential="jar"))
    assert origin.requests[0].header("Cookie") == "sid=new"


def test_no_secret_is_in_the_state_folder_the_log_or_any_view(daemon, origin, new_origin):
    auth = new_origin()
    auth.answer(Reply(200, '{"access_token": "s3cret-access", "refresh_token": "s3cret-rotated"}'))
    grant = json.dumps({"token_url": auth.url, "refresh_token": "s3cret-refresh"})
    secrets = {"--bearer": "s3cret", "--header X-Key": "s3cret", "--oauth2": grant, "--cookies": COOKIE_FILE}
    origin.answer(
        lambda request: Reply(
            headers={"Cache-Control": "max-age=600"}
            | ({"Set-Cookie": "new=s3cret"} if request.header("Cookie") else {})
        )
    )
    shown = ""
    for number, (kind, secret) in enumerate(secrets.items()):
        set_credential(daemon, f"c{number}", secret, origin, kind=kind)
        job = daemon.wait(daemon.send(origin.url, credential=f"c{number}"))
        daemon.call("GET", f"/v1/fetch/{origin.url}/me", headers={"Netqueue-Credential": f"c{number}"})
        shown += daemon.run("show", "--reveal", "--json", job["id"]).stdout
    assert [b"s3cret" in request.head for request in origin.requests] == [True] * 8
    for command in (["credential", "list"], ["credential", "cookies", "c3"], ["status"], ["cache", "list"]):
        shown += daemon.run(*command).stdout
    exported = daemon.run("export", "--state", "delivered").stdout
    assert len(exported.splitlines()) >= len(secrets)
    daemon.stop()
    assert "s3cret" not in exported + shown + daemon.log
    assert [path for path in daemon.state.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


def test_a_bad_secret_is_refused_and_the_old_one_stays(daemon, origin):
    set_credential(daemon, "shop", "\ufeffgood\r\n".encode("utf-16-le"), origin)
    for kind, secret, cause in [("--cookies", "\nsession=s3cret", "line 2"), ("--basic", "s3cret", "USER:PASSWORD")]:
        done = daemon.run("credential", "set", "shop", "--origin", origin.url, kind, stdin=secret, check=False)
        assert (done.returncode, cause in done.stderr, "s3cret" in done.stderr) == (2, True, False)
    daemon.wait(daemon.send(origin.url, credential="shop"))
    assert origin.requests[0].header("Authorization") == "Bearer good"
