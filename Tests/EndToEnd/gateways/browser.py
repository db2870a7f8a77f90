"""Headless Chromium, driven through chromedriver's WebDriver protocol."""

import json
import os
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.client import call, clean_environment, is_listening
from harness.ports import free_port
from harness.waiting import eventually

FLAGS = [
    "--headless=new",
    "--no-sandbox",  # which does not work as root or in a container
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


class Browser:
    """One tab with a profile of its own. Elements are named by CSS selectors."""

    def __init__(self, folder: Path) -> None:
        self._port = free_port()
        self._path = "/session"
        self._driver = subprocess.Popen(
            ["chromedriver", f"--port={self._port}", "--silent"],
            env=clean_environment() | {"HOME": str(folder), "TMPDIR": str(folder)},
            stdout=subprocess.DEVNULL,
            process_group=0,
        )
        try:
            eventually(lambda: is_listening(self._port), "chromedriver's start")
            options = {"alwaysMatch": {"goog:chromeOptions": {"args": FLAGS}}}
            self._path += "/" + self._post("", capabilities=options)["sessionId"]
        except BaseException:
            self.close()
            raise

    def open(self, url: str) -> None:
        self._post("/url", url=url)

    def reload(self) -> None:
        self._post("/refresh")

    def click(self, selector: str) -> None:
        self._post(f"{self._element(selector)}/click")

    def type(self, selector: str, text: str) -> None:
        self._post(f"{self._element(selector)}/value", text=text)

    def press(self, selector: str, fields: Mapping[str, str] | None = None) -> None:
        """Fill in fields and click, from a script. It is far quicker than `type` and `click`, and finds the element
        even on a page that is replacing it.
        """
        script = """
            for (const [field, text] of Object.entries(arguments[1])) document.querySelector(field).value = text;
            document.querySelector(arguments[0]).click();
        """
        self._post("/execute/sync", script=script, args=[selector, fields or {}])

    def answer_dialog(self, accept: bool) -> str:
        """Press OK or Cancel in the dialog that the page has opened, and return its text."""
        path = f"{self._path}/alert/text"
        eventually(lambda: call(self._port, "GET", path).status == 200, "a dialog")
        text = str(call(self._port, "GET", path).json()["value"])
        self._post("/alert/accept" if accept else "/alert/dismiss")
        return text

    def texts(self, selector: str) -> list[str]:
        script = "return [...document.querySelectorAll(arguments[0])].map((element) => element.textContent)"
        return list(self._post("/execute/sync", script=script, args=[selector]))

    def wait_for(self, selector: str, *texts: str) -> None:
        eventually(lambda: self.texts(selector) == list(texts), lambda: f"{texts}; the page has {self.texts(selector)}")

    def close(self) -> None:
        try:
            call(self._port, "DELETE", self._path)
        finally:
            os.killpg(self._driver.pid, signal.SIGKILL)
            self._driver.wait()

    def _element(self, selector: str) -> str:
        (reference,) = self._post("/element", using="css selector", value=selector).values()
        return f"/element/{reference}"

    def _post(self, command: str, **parameters: object) -> Any:
        response = call(self._port, "POST", self._path + command, json.dumps(parameters))
        assert response.status == 200, response.text[:1000]
        return response.json()["value"]
