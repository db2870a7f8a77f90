"""Work that a crash has caught midway, which Tests/Fixtures records and its test finishes: a batch that the server has
seen, half of a download and of an upload, a job with two parents, and one that waits for an unmetered link."""

from dataclasses import replace

from harness.daemon import Daemon
from harness.messages import HANG, Reply, Request
from harness.origin import Origin
from harness.s3 import set_aws_credential
from harness.samples import LARGE, SHOP
from harness.transfers import ranged_reply
from harness.tus import ScriptedTus
from harness.waiting import eventually

POINTS = ["a=1", "b=2", "c=3"]
SETTINGS = f"""
[upstream.shop]
url = "{SHOP}"
[[upstream.shop.route]]
path = "/write"
batch = {{ format = "lines" }}
"""


class Shop:
    """Plays `SHOP` through a proxy. Until `is_well`, it lets each piece of work get only part of the way."""

    def __init__(self, origin: Origin, is_well: bool) -> None:
        self.origin = origin
        self.is_well = is_well
        self.tus = ScriptedTus(origin)
        origin.answer(self.answer)

    def seen(self, path: str) -> list[Request]:
        return [request for request in self.origin.requests if request.path == SHOP + path]

    def serve(self, daemon: Daemon, encrypt: bool) -> Daemon:
        daemon.env["http_proxy"] = self.origin.url
        return daemon.configure(SETTINGS, storage={"keep_delivered": "36500d", "encrypt": encrypt})

    def answer(self, request: Request) -> Reply:
        request = replace(request, target=request.target.removeprefix(SHOP))
        if request.path.startswith("/files/"):
            if self.is_well or request.method != "PATCH":
                return self.tus.answer(request)
            return (
                self.tus.answer(replace(request, body=LARGE[:100_000]))
                if request.header("Upload-Offset") == "0"
                else HANG
            )
        if request.path == "/firmware":
            if self.is_well:
                return ranged_reply(request, LARGE)
            return HANG if request.header("Range") else replace(ranged_reply(request, LARGE), cut=len(LARGE) // 2)
        return Reply() if self.is_well else HANG


def begin(daemon: Daemon, shop: Shop) -> dict[str, object]:
    """Starts all the work, and returns what the server has of it."""
    daemon.run("pause")
    daemon.run("link", "metered")
    set_aws_credential(daemon, SHOP)
    for point in POINTS:
        daemon.send("shop:/write", point, lane="points")
    download = daemon.send("shop:/firmware", method="GET", download=True, key="download")
    upload = daemon.send("shop:/files/", LARGE, upload="tus", key="upload")
    daemon.send("shop:/both", needs=f"{upload},{download}", credential="bucket")
    daemon.send("shop:/cheap", metered="wait")
    daemon.run("resume")
    eventually(lambda: shop.seen("/write") and len(shop.seen("/firmware")) == 2 and len(shop.seen("/files/1")) == 2)
    return {"batch_key": shop.seen("/write")[0].key, "uploaded": len(shop.tus.uploads["/files/1"])}
