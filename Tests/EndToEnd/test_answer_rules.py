"""Answer rules, in the queue. Gateways have theirs in gateways/test_answers.py."""

import gzip
import json

import pytest

from harness import Reply, eventually, stays


def rule(table="delivery", **keys):
    return f"[[{table}.answer]]\n" + "".join(f"{key} = {value}\n" for key, value in keys.items())


def ending(job):
    return job["state"], job["reason"], job["attempts"]


def problem(daemon, kind):
    return eventually(lambda: next((p for p in daemon.status()["problems"] if p["kind"] == kind), None), daemon.status)


@pytest.fixture
def start(new_daemon, origin):
    """Starts a daemon with the upstream `shop`, and rules."""

    def start(rules, shop="", **delivery):
        daemon = new_daemon().configure(f'[upstream.shop]\nurl = "{origin.url}"\n{shop}\n', delivery=delivery)
        daemon.config.write_text(daemon.config.read_text() + rules)
        return daemon.start()

    return start


@pytest.mark.parametrize("is_gzipped", [False, True])
def test_a_200_that_says_not_ok_is_retried(start, origin, is_gzipped):
    daemon = start(rule("upstream.shop", status=200, json='{ "/ok" = false }', means='"retry"'))
    body = json.dumps({"ok": False, "detail": "x" * 2_000_000}).encode()
    origin.script(Reply(200, gzip.compress(body), {"Content-Encoding": "gzip"}) if is_gzipped else Reply(200, body))
    origin.answer(Reply(200, '{"ok": true}'))
    job = daemon.wait(daemon.send("shop:/sales", headers={"Accept-Encoding": "br, gzip;q=0.5, zstd"}))
    assert ending(job) == ("delivered", None, 2)
    assert origin.requests[0].header("Accept-Encoding") == "gzip;q=0.5"
    assert "upstream.shop.answer #1" in " ".join(daemon.run("show", job["id"]).stdout.split())


def test_an_upstreams_rules_come_first_and_all_come_before_statuses(start, origin, new_origin):
    rules = rule(status="[200, 404]", means='"rejected"') + rule("upstream.shop", body='"fine"', means='"delivered"')
    daemon = start(rules, success_on=[404])
    other = new_origin()
    for server in origin, other:
        server.answer(lambda request: Reply(404, request.body))
    sent = [("shop:/", "fine"), (origin.url, "fine"), ("shop:/", "bad"), (other.url, "fine")]
    jobs = [daemon.wait(daemon.send(target, body, success_on=404)) for target, body in sent]
    assert [job["state"] for job in jobs] == ["delivered", "delivered", "failed", "failed"]
    assert [job["note"].split("by the rule ")[1] for job in jobs] == (
        2 * ["upstream.shop.answer #1"] + 2 * ["delivery.answer #1"]
    )
    assert daemon.get(f"/v1/jobs/{jobs[0]['id']}")["response"]["size"] == 4


def test_a_retry_rule_never_repeats_what_may_go_only_once(start, origin):
    daemon = start(rule(status=200, means='"retry"'))
    assert ending(daemon.wait(daemon.send("shop:/", at_most_once=True))) == ("failed", "uncertain", 1)
    assert len(origin.requests) == 1


@pytest.mark.parametrize(
    ("expired", "conditions"),
    [
        (Reply(403, "CSRF check failed"), {"status": 403, "body": '"CSRF"'}),
        (Reply(302, headers={"Location": "/login?next=/"}), {"headers": '{ Location = "/login" }'}),
        (Reply(307, headers={"Location": "http://127.0.0.1:1/login"}), {"headers": '{ location = "/login" }'}),
    ],
)
def test_an_expired_login_acts_as_a_401(start, origin, expired, conditions):
    daemon = start(rule(**conditions, means='"login"'))
    daemon.run("credential", "set", "ada", "--origin", origin.url, "--bearer", stdin="old")
    origin.answer(lambda request: 200 if request.header("Authorization") == "Bearer new" else expired)
    job_id = daemon.send("shop:/sales", credential="ada", at_most_once=True)
    assert "delivery.answer #1" in problem(daemon, "login_needed")["cause"]
    assert ending(daemon.wait(daemon.send("shop:/anonymous"))) == ("failed", "rejected", 1)
    daemon.run("credential", "set", "ada", "--origin", origin.url, "--bearer", stdin="new")
    assert ending(daemon.wait(job_id)) == ("delivered", None, 1)
    assert origin.targets == ["/sales", "/anonymous", "/sales"]


def test_a_login_rule_refreshes_a_token(start, origin, new_origin):
    tokens = new_origin()
    tokens.answer(Reply(200, '{"access_token": "new", "expires_in": 3600}'))
    daemon = start(rule(status=403, means='"login"'))
    grant = {"token_url": tokens.url, "client_id": "till", "refresh_token": "r", "access_token": "old"}
    daemon.run("credential", "set", "ada", "--origin", origin.url, "--oauth2", stdin=json.dumps(grant))
    origin.answer(lambda request: 200 if request.header("Authorization") == "Bearer new" else 403)
    assert ending(daemon.wait(daemon.send("shop:/sales", credential="ada"))) == ("delivered", None, 1)
    assert (len(origin.requests), len(tokens.requests)) == (2, 1)


def test_a_login_page_that_sets_a_cookie_causes_no_loop(start, origin):
    daemon = start(rule(status=302, means='"login"'))
    cookies = "127.0.0.1\tFALSE\t/\tFALSE\t0\tsession\told\n"
    daemon.run("credential", "set", "ada", "--origin", origin.url, "--cookies", stdin=cookies)
    origin.answer(lambda r: Reply(302, headers={"Location": "/login", "Set-Cookie": f"session={r.at}"}))
    daemon.send("shop:/sales", credential="ada")
    problem(daemon, "login_needed")
    stays(lambda: len(origin.requests) == 1)


def test_offline_spends_nothing(start, origin):
    daemon = start(rule(status=503, body='"maintenance"', means='"offline"'))
    origin.answer(Reply(503, "down for maintenance"))
    job_id = daemon.send("shop:/sales", max_attempts=1, at_most_once=True)
    origin.wait_for(3)
    assert "delivery.answer #1" in problem(daemon, "offline")["cause"]
    eventually(lambda: "delivery.answer #1" in (daemon.job(job_id)["note"] or ""))
    origin.script(Reply(503, "maintenance", {"Retry-After": "1"}))
    origin.answer(200)
    assert ending(daemon.wait(job_id)) == ("delivered", None, 1)
    assert origin.requests[-1].at - origin.requests[-2].at >= 1


def test_pause_keeps_the_job_and_survives_a_restart(start, origin):
    daemon = start(rule(status=410, means='"pause"'), concurrency=1)
    release = origin.hold(410)
    ids = [daemon.send("shop:/hook", max_attempts=1) for _ in range(5)]
    release.set()
    problem(daemon, "paused")
    daemon.kill()
    paused = problem(daemon.start(), "paused")
    assert "answer rule" in paused["cause"] and "delivery.answer #1" in daemon.job(ids[0])["history"][0]["error"]
    assert len(origin.requests) == 1
    origin.answer(200)
    daemon.run(*paused["command"].split()[1:])
    assert [daemon.wait(job_id)["state"] for job_id in ids] == ["delivered"] * 5


@pytest.mark.parametrize("setting", [rule(status=303, means='"delivered"'), "success_on = [303]"])
@pytest.mark.parametrize("place", ["/thanks", "http://127.0.0.1:1/thanks"])
def test_a_form_that_is_answered_with_303_can_count_as_delivered(start, origin, setting, place):
    daemon = start(setting) if "answer" in setting else start("", shop=setting)
    origin.answer(Reply(303, headers={"Location": place}))
    assert ending(daemon.wait(daemon.send("shop:/sales"))) == ("delivered", None, 1)
    assert origin.targets == ["/sales"]


def test_without_a_rule_status_does_not_offer_to_sell_it_twice(daemon, origin):
    origin.answer(Reply(303, headers={"Location": "/thanks"}))
    daemon.wait(daemon.send(origin.url, lane="till", strict=True))
    failed = problem(daemon, "failed")
    assert all(words in failed["cure"] for words in ["may have acted", "success_on", "answer rule"])
    assert not any("netqueue retry" in found["command"] for found in daemon.status()["problems"])


def test_a_document_that_stalls_before_the_value_is_no_answer(start, origin):
    daemon = start(rule(json='{ "/ok" = false }', means='"rejected"'), timeout="1s")
    head = b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n"
    origin.script(Reply(raw=head + b'{"ok":fa'), Reply(raw=head + b'{"ok":true,"rows":['))
    assert ending(daemon.wait(daemon.send("shop:/sales"))) == ("delivered", None, 2)


@pytest.mark.parametrize("means", ["login", "rejected", "retry"])
def test_fetch_neither_stores_nor_saves_what_a_rule_calls_a_failure(start, origin, means):
    daemon = start(rule(json='{ "/ok" = false }', means=f'"{means}"'), shop='offline_paths = ["/"]')
    origin.script(Reply(200, "tea"), Reply(200, '{"ok": false}'))
    runs = [daemon.run("fetch", "-f", "-o", "menu", "shop:/menu", check=False) for _ in range(2)]
    assert [run.returncode for run in runs] == [0, 1] and "delivery.answer #1" in runs[1].stderr
    assert (daemon.folder / "menu").read_text() == "tea"
    origin.stop()
    assert daemon.run("fetch", "shop:/menu").stdout == "tea"
