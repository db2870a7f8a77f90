"""An unchanged app on a real server shows, while offline, what it would have shown online."""

import base64
import json
import shutil
from contextlib import closing

import pytest

from gateways.browser import Browser
from gateways.gateway import Gateway
from harness import Relay, eventually
from harness.client import call
from harness.kinto import Kinto

PASSWORDS = {"owner": "keys", "ada": "tea", "bob": "cake"}
ACCOUNTS = """
kinto.includes = kinto.plugins.accounts gateways.notebook
kinto.account_create_principals = system.Everyone
multiauth.policies = account
multiauth.policy.account.use = kinto.plugins.accounts.AccountsPolicy
"""
ROUTE = """
[[upstream.shop.route]]
path = "/v1/buckets/*/collections/*/records"
collection = { items = "/data", record = "/data" }
ignore_query = ["_"]
"""

BEFORE = [
    ("ada", "#login", ""),
    ("ada", "#add-list", "Home"),
    ("ada", "#Home .add", "Sweep"),
    ("ada", "#Home .add", "Dust"),
    ("bob", "#login", ""),
    ("bob", "#add-list", "Yard"),
    ("bob", "#Yard .add", "Rake"),
]
OUTAGE = [
    ("ada", "#login", ""),
    ("ada", "#add-list", "Shop"),
    ("ada", "#Shop .add", "Tee"),
    ("ada", "#Tee .rename", "Tea"),
    ("ada", "#Sweep .rename", "Mop"),
    ("ada", "#Mop .move", "Shop"),
    ("ada", "#Dust .delete", ""),
    ("bob", "#login", ""),
    ("bob", "#Rake .finish", ""),
    ("bob", "#add-list", "Shed"),
    ("bob", "#Shed .add", "Oil"),
]
AFTER_RESTART = [
    ("bob", "#Shed .add", "Paint"),
    ("bob", "#Oil .delete", ""),
    ("bob", "#Rake .move", "Shed"),
    ("ada", "#login", ""),
    ("ada", "#Tea .finish", ""),
]
# The page was not reloaded, so it still has the ids and the versions that it was given during the outage.
BACK_ONLINE = [("ada", "#Mop .rename", "Polish"), ("ada", "#Shop .add", "Milk"), ("bob", "#login", "")]


class Shop(Kinto):
    def call(self, method, path, body=None, user="owner"):
        login = base64.b64encode(f"{user}:{PASSWORDS[user]}".encode()).decode() if user else None
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Basic {login}"} if user else {})
        response = call(self.port, method, "/v1" + path, json.dumps(body) if body else "", headers)
        assert response.status < 300, response.text
        return response.json()

    def add_accounts(self):
        for user, password in PASSWORDS.items():
            self.call("PUT", f"/accounts/{user}", {"data": {"password": password}}, user=None)

    def start_afresh(self):
        """Anybody may add a record, and sees only their own."""
        self.call("DELETE", "/buckets")
        self.call("PUT", "/buckets/shop")
        for name in ["lists", "tasks"]:
            permissions = {"record:create": ["system.Authenticated"]}
            self.call("PUT", f"/buckets/shop/collections/{name}", {"permissions": permissions})

    def contents(self):
        """Whose each record is, and its fields, with a list's title in place of its id."""
        titles, found = {}, []
        for name in ["lists", "tasks"]:
            path = f"/buckets/shop/collections/{name}/records"
            own = {user: self.call("GET", path, user=user)["data"] for user in ["ada", "bob"]}
            for record in self.call("GET", path)["data"]:
                writers = [user for user, records in own.items() if record in records]
                titles[record.pop("id")] = record["title"]
                del record["last_modified"]
                found.append((writers, record | ({"list": titles[record["list"]]} if "list" in record else {})))
        return sorted(found, key=lambda pair: pair[1]["title"])


@pytest.fixture
def kinto(folder):
    with closing(Shop(folder, ACCOUNTS)) as server:
        yield server


def sign_in(browser, user):
    browser.press("form button", {"[name=user]": user, "[name=password]": PASSWORDS[user]})


def perform(browser, steps):
    """Takes the steps, and returns what the screen shows after each."""
    screens = []
    for user, control, text in steps:
        (done,) = eventually(lambda: [count for count in browser.texts("#steps") if count != "0"])
        if control == "#login":
            sign_in(browser, user)
        else:
            browser.press(control, {"#text": text})
        browser.wait_for("#steps", str(int(done) + 1))
        screens.append(browser.texts("#who, .line"))
        assert browser.texts("#error") == [""], (user, control, text)
    return screens


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs the packages chromium and chromium-driver")
@pytest.mark.timeout(300)
def test_two_people_work_offline_across_a_restart(kinto, new_daemon, folder):
    kinto.add_accounts()
    with closing(Browser(folder)) as browser, Relay(kinto.port) as link:
        kinto.start_afresh()
        browser.open(f"http://127.0.0.1:{kinto.port}/v1/notebook")
        online = perform(browser, BEFORE + OUTAGE + AFTER_RESTART + BACK_ONLINE)
        expected = kinto.contents()

        kinto.start_afresh()
        gateway = Gateway(new_daemon(), link.url)
        gateway.start(ROUTE, identity_from="basic", identity_check="/v1/accounts", offline_paths=["/"])
        browser.open(f"{gateway.url}/v1/notebook")
        screens = perform(browser, BEFORE)
        before = kinto.contents()
        link.stop()
        screens += perform(browser, OUTAGE)
        gateway.daemon.kill()
        gateway.daemon.start()
        browser.reload()
        screens += perform(browser, AFTER_RESTART)
        assert kinto.contents() == before

        link.start()
        gateway.daemon.wait_for_counts(waiting=0, running=0)
        assert [job["note"] for job in gateway.daemon.jobs("state=failed")] == []
        screens += perform(browser, BACK_ONLINE)

        browser.open(f"{gateway.url}/.netqueue/")
        link.stop()
        gateway.queue("/v1/note", headers={"Authorization": "Basic " + base64.b64encode(b"bob:cake").decode()})
        for user, headings in [("bob", ["1 waiting"]), ("ada", [])]:
            sign_in(browser, user)
            browser.wait_for("header b, h2", user, *headings)

    assert screens == online
    assert screens[-1] == ["bob", "Shed", "[ ] Paint", "[x] Rake", "Yard"]
    assert kinto.contents() == expected
    ada, bob = ["ada"], ["bob"]
    assert [(writers, record["title"], record.get("list")) for writers, record in expected] == [
        (ada, "Home", None),
        (ada, "Milk", "Shop"),
        (bob, "Paint", "Shed"),
        (ada, "Polish", "Shop"),
        (bob, "Rake", "Shed"),
        (bob, "Shed", None),
        (ada, "Shop", None),
        (ada, "Tea", "Shop"),
        (bob, "Yard", None),
    ]
