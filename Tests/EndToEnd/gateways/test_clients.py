"""Unchanged programs keep working through a gateway while their server is stopped."""

import io
import shutil
import subprocess
import sys
import zipfile
from contextlib import closing, contextmanager

import pytest
import requests

from gateways.browser import Browser
from gateways.gateway import Gateway
from harness import Reply, eventually, free_port
from harness.client import PROJECT, clean_environment, is_listening


def run(*command):
    done = subprocess.run(list(map(str, command)), env=clean_environment(), capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_curl_and_requests(gateway, origin):
    gateway.start()
    origin.answer(Reply(200, '["tea"]', {"Content-Type": "application/json"}))
    with requests.Session() as session:
        session.trust_env = False
        assert run("curl", "-fsS", f"{gateway.url}/products") == '["tea"]'
        origin.stop()
        assert run("curl", "-fsS", f"{gateway.url}/products") == '["tea"]'
        assert session.get(f"{gateway.url}/products").json() == ["tea"]
        for number in range(0, 10, 2):
            run("curl", "-fsS", "--json", number, f"{gateway.url}/sales")
            session.post(f"{gateway.url}/sales", json=number + 1).raise_for_status()
    origin.start()
    gateway.daemon.wait_for_counts(delivered=10)
    assert [request.json() for request in origin.requests[1:]] == list(range(10))


def test_pip(gateway, origin, folder):
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tea.py", "CUPS = 2\n")
        archive.writestr("tea-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tea\nVersion: 1.0\n")
        archive.writestr("tea-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("tea-1.0.dist-info/RECORD", "")
    index = Reply(200, '<a href="/files/tea-1.0-py3-none-any.whl">tea</a>', {"Content-Type": "text/html"})
    origin.answer(lambda request: index if request.path == "/simple/tea/" else Reply(200, wheel.getvalue()))
    gateway.start()
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "install", "--no-cache-dir"]
    for place in ["online", "offline"]:
        run(*pip, "--index-url", f"{gateway.url}/simple", "--target", folder / place, "tea")
        assert (folder / place / "tea.py").read_text() == "CUPS = 2\n"
        origin.stop()


@pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs the packages chromium and chromium-driver")
def test_the_till_in_a_browser(new_daemon, folder):
    port, ledger = free_port(), folder / "ledger"

    @contextmanager
    def shop_running():
        command = [sys.executable, PROJECT / "Examples/Till/shop.py", "--port", str(port)]
        with ledger.open("a") as output, subprocess.Popen(command, stdout=output) as shop:
            try:
                eventually(lambda: is_listening(port))
                yield
            finally:
                shop.kill()

    def log_in(cashier, pin):
        browser.type("[name=cashier]", cashier)
        browser.type("[name=pin]", pin)
        browser.click("#login button")
        browser.wait_for("#notice", f"Serving as {cashier}.")

    def sell(sku):
        count = len(browser.texts("#sales li"))
        browser.click(f"#{sku}")
        eventually(lambda: len(browser.texts("#sales li")) > count)

    gateway = Gateway(new_daemon(), f"http://127.0.0.1:{port}")
    example = (PROJECT / "Examples/Till/netqueue.toml").read_text()
    gateway.daemon.configure(example.replace(":8000", f":{port}").replace(":8080", f":{gateway.address}")).start()
    with closing(Browser(folder)) as browser:
        with shop_running():
            browser.open(gateway.url)
            log_in("ada", "1111")
            sell("tea")

        browser.reload()
        browser.wait_for("#notice", "Serving as ada, offline.")
        sell("coffee")
        sell("cake")

        with shop_running():
            eventually(lambda: "login" in str(gateway.daemon.status()["problems"]))
            log_in("bob", "2222")
            sell("tea")
            browser.wait_for("#sales li", "Coffee: waiting", "Cake: waiting", "Tea: waiting")
            log_in("ada", "1111")
            browser.wait_for("#sales li", "Coffee: delivered", "Cake: delivered", "Tea: delivered")
    assert ledger.read_text().splitlines() == ["ada sold tea", "ada sold coffee", "ada sold cake", "bob sold tea"]
