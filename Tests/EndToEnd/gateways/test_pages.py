"""The gateway's own pages: the offline page, the page after a queued form, and `/.netqueue/`."""

import shutil
from contextlib import closing

import pytest

from gateways.browser import Browser
from harness import DROP, Reply, eventually

OPENING = {"Sec-Fetch-Mode": "navigate", "Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
PROGRAMS = [{}, {"Accept": "text/html, image/gif, */*"}, OPENING | {"Sec-Fetch-Mode": "cors"}]
needs_chromium = pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium and chromium-driver")


def test_only_a_browser_gets_the_offline_page(gateway, origin, folder):
    origin.stop()
    gateway.start(never_queue=["/login"])
    for browser in [OPENING, {"Accept": OPENING["Accept"]}]:
        page = gateway.get("/new", browser)
        assert (page.status, page.headers["Cache-Control"]) == (504, "no-store")
        assert "<h1>You are offline</h1>" in page.text
    assert "Nothing was sent" in gateway.call("POST", "/login", "pin=1", OPENING | FORM).text
    for program in PROGRAMS:
        assert gateway.get("/new", program).json()["status"] == 504
        assert gateway.call("POST", "/login", "pin=1", program | FORM).json()["status"] == 504

    (folder / "offline.html").write_text("<p>Ask at the desk")
    gateway.configure(offline_page=str(folder / "offline.html")).daemon.reload()
    assert gateway.get("/new", OPENING).text == "<p>Ask at the desk"
    origin.start()
    origin.script(Reply(504, "the server's own"), DROP)
    assert gateway.get("/new", OPENING).text == "the server's own"
    assert "may have acted" in gateway.call("POST", "/sales", "sku=7", OPENING | FORM).text


def test_where_a_queued_form_is_sent_on_to(gateway, origin):
    origin.stop()
    routes = {"/back": '"referer"', "/on": '"/thanks?a=1"'}
    table = '[[upstream.shop.route]]\npath = "{}"\nqueued = {{ redirect = {} }}\n'
    writes = '[[upstream.shop.route]]\npath = "/vote"\nkind = "write"\n'
    gateway.start("".join(table.format(*route) for route in routes.items()) + writes)

    def location(path, headers):
        response = gateway.call("POST", path, "sku=7", FORM | headers)
        assert response.status == 303
        assert gateway.daemon.job(response.headers["Netqueue-Job"])["state"] in ("waiting", "running")
        return response.headers["Location"]

    from_till = {"Referer": f"{gateway.url}/till?tab=2"}
    assert location("/back", from_till) == "/till?tab=2"
    assert location("/on", from_till) == "/thanks?a=1"
    for referer in [{}, {"Referer": "http://elsewhere.invalid/"}, {"Referer": f"{gateway.url}//elsewhere.invalid"}]:
        assert location("/back", referer).startswith("/.netqueue/queued?")
    assert location("/back", {"Referer": f"{gateway.url}/vote?for=1"}).startswith("/.netqueue/queued?")
    queued = location("/sales", OPENING | from_till)
    assert 'href="/till?tab=2"' in gateway.get(queued).text
    assert "elsewhere" not in gateway.get(queued + "&back=//elsewhere.invalid").text
    assert "<b>" not in gateway.get(queued + "&back=/%22%3E%3Cb%3E").text

    gateway.queue("/back", "{}", from_till | {"Content-Type": "application/json"})
    for program in PROGRAMS:
        gateway.queue("/sales", "sku=7", FORM | program)


@pytest.mark.parametrize(
    ("settings", "advice"),
    [({"identity": "till"}, "Sign in to the app again"), ({"identity_from": "cookie:sid"}, "until an operator")],
)
def test_the_queue_page_says_when_a_login_has_ended_during_an_outage(gateway, origin, settings, advice):
    session = {"Cookie": "sid=1"}
    origin.stop()
    gateway.start(**settings).queue("/sales", "sku=7", session)
    gateway.daemon.wait_for_destination(origin.url, "offline")
    assert "<h1>Offline</h1>" in gateway.get("/.netqueue/", session).text
    origin.answer(401)
    origin.start()
    eventually(lambda: advice in gateway.get("/.netqueue/", session).text)
    assert "<h1>Online</h1>" in gateway.get("/.netqueue/", session).text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('identity_from = "jwt"', "jwt:sub"),
        ('identity_check = "/me"', "without identity_from"),
        ('identity_from = "basic"\nidentity = "till"', "remove one"),
        ('prefetch = ["products"]', "prefetch"),
        ('prefetch = ["/a"]\ncache = "off"', "needs the cache"),
        ('prefetch = ["/a"]\nroute = [{ path = "/a", kind = "write" }]', "is a write"),
        ('offline_page = "missing.html"', "missing.html"),
        ('route = [{ path = "/a", kind = "search" }]', "graphql"),
        ('route = [{ path = "/a", queued = { redirect = "//elsewhere.invalid" } }]', "referer"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(gateway, keys, message):
    with pytest.raises(AssertionError, match=message):
        gateway.start(keys + "\n")


@needs_chromium
def test_a_form_and_the_queue_page_in_a_browser(gateway, origin, folder):
    form = '<form method="post" action="/sales"><input name="sku"><button>Sell</button></form>'
    origin.answer(Reply(200, form, {"Content-Type": "text/html"}))
    rule = '[[upstream.shop.answer]]\nstatus = 303\nmeans = "delivered"\n'
    gateway.start(rule, offline_paths=["/"], max_attempts=1)
    hostile = "<img src=x onerror=document.title='run'> is sold out"

    with closing(Browser(folder)) as browser:
        browser.open(f"{gateway.url}/till")
        origin.stop()
        browser.type("[name=sku]", "7")
        browser.click("button")
        browser.wait_for("h1", "Saved")
        browser.reload()
        browser.wait_for("h1", "Saved")
        assert len(gateway.daemon.jobs()) == 1
        browser.click("a.primary")
        browser.wait_for("button", "Sell")
        browser.open(f"{gateway.url}/reports")
        browser.wait_for("h1", "You are offline")

        browser.open(f"{gateway.url}/.netqueue/")
        browser.wait_for("h1, h2", "Offline", "1 waiting")
        refused, doubtful, unwanted = (gateway.queue(path) for path in ["/<b>refused", "/doubtful", "/unwanted"])
        browser.wait_for("#waiting b", "POST /sales", "POST /<b>refused", "POST /doubtful", "POST /unwanted")
        browser.press(f"[data-job='{unwanted}'] [data-action=cancel]")
        browser.answer_dialog(accept=True)
        assert gateway.daemon.wait(unwanted)["state"] == "cancelled"

        origin.script(Reply(303, headers={"Location": "/till"}), Reply(422, hostile), 500)
        origin.start()
        browser.wait_for("h1, h2", "Online", "2 failed", "Waiting")
        assert browser.texts("samp") == [hostile]
        assert browser.texts("img") == []
        assert browser.texts(f"[data-job='{refused}'] .warning") == []

        browser.press(f"[data-job='{doubtful}'] [data-action=retry]")
        assert "could happen twice" in browser.answer_dialog(accept=False)
        browser.press(f"[data-job='{refused}'] [data-action=retry]")
        browser.wait_for("h2", "1 failed", "Waiting")
        assert gateway.daemon.job(doubtful)["state"] == "failed"
        browser.press(f"[data-job='{doubtful}'] [data-action=retry]")
        browser.answer_dialog(accept=True)
        browser.wait_for("h2")
        gateway.daemon.wait_for_counts(delivered=3)

        origin.stop()
        browser.wait_for("h1", "Offline")
        gateway.daemon.stop()
        eventually(lambda: "out of date" in browser.texts("#error")[0])
    assert origin.bodies.count(b"sku=7") == 1
