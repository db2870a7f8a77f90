"""S3 multipart uploads, to a real server over a link that breaks, and to a scripted one for rare faults."""

import hashlib
import os
import re
import signal
import threading
from contextlib import closing
from urllib.parse import parse_qs

import pytest

from gateways.gateway import Gateway
from harness import DROP, Relay, Reply, eventually
from harness.s3 import S3Server, aws_client, set_aws_credential

PART = 5 << 20
BODY = os.urandom(2 * PART + 1000)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with closing(S3Server(tmp_path_factory.mktemp("s3"))) as server:
        yield server


def error(status, code):
    return Reply(status, f"<?xml version='1.0'?>\n  <Error><Code>{code}</Code></Error>")


class ScriptedS3:
    """Holds one object. `faults` maps a step to the answers that come in place of its own, one each.

    A step is "create", "part N", "complete", "head", "abort" or "put". A callable fault gets the step's own action.
    """

    def __init__(self, origin):
        self.url = f"{origin.url}/clips/clip.mp4"
        self.steps, self.faults, self.requests, self.uploads = [], {}, {}, {}
        self.object, self.tag = None, None
        origin.answer(self.answer)

    def answer(self, request):
        query = {name: values[0] for name, values in parse_qs(request.target.partition("?")[2], True).items()}
        step = {"POST": "complete", "HEAD": "head", "DELETE": "abort", "PUT": "put"}[request.method]
        step = "create" if "uploads" in query else f"part {query['partNumber']}" if "partNumber" in query else step
        self.requests[step] = request
        self.steps.append(step)
        fault = self.faults[step].pop(0) if self.faults.get(step) else lambda act: act()
        return fault(lambda: self.act(step, query, request)) if callable(fault) else fault

    def act(self, step, query, request):
        if step == "create":
            self.uploads[f"a&b+/={len(self.steps)}"] = {}
            return Reply(200, f"<R><UploadId>a&amp;b+/={len(self.steps)}</UploadId></R>")
        if step == "head":
            return Reply(200, headers={"ETag": self.tag}) if self.tag else 404
        if step == "put":
            self.object = request.body
            return 200
        if query["uploadId"] not in self.uploads:
            return error(404, "NoSuchUpload")
        if step.startswith("part"):
            tag = f'"{hashlib.md5(request.body).hexdigest()}"'
            self.uploads[query["uploadId"]][query["partNumber"], tag] = request.body
            return Reply(200, headers={"ETag": tag})
        stored = self.uploads.pop(query["uploadId"])
        if step == "abort":
            return 204
        parts = [stored[named] for named in re.findall(r"Number>(\d+)<.*?<ETag>(.*?)<", request.body.decode())]
        self.object = b"".join(parts)
        self.tag = f'"{hashlib.md5(b"".join(hashlib.md5(part).digest() for part in parts)).hexdigest()}-{len(parts)}"'
        return Reply(200, f"<CompleteMultipartUploadResult><ETag>{self.tag}</ETag></CompleteMultipartUploadResult>")


@pytest.fixture
def scripted(origin):
    return ScriptedS3(origin)


WHOLE_UPLOAD = ["create", "part 1", "part 2", "part 3", "complete"]


@pytest.mark.parametrize("backend", ["sqlite", "file", "transient", "postgres"])
def test_an_upload_outlasts_cuts_and_a_crash(new_daemon, s3, backend, request):
    bucket, body = s3.new_bucket(), os.urandom(4 * PART + 1)
    daemon = new_daemon()
    if backend == "postgres":
        request.getfixturevalue("database").join(daemon)
    daemon.start()
    with Relay(s3.port, cut_every=6_000_000) as link:
        set_aws_credential(daemon, link.url, **s3.key)
        (daemon.folder / "clip.mp4").write_bytes(body)
        flags = ["--upload", "s3", "--credential", "bucket", "-H", "Content-Type: video/mp4", "-T", "clip.mp4"]
        job = daemon.run("send", *flags, f"{link.url}/{bucket}/").stdout.strip()
        if backend != "transient":
            eventually(lambda: link.cuts >= 2)
            # In a shared queue, a killed daemon's claim would first have to lapse.
            daemon.stop(signal.SIGTERM if backend == "postgres" else signal.SIGKILL)
            daemon.start()
        assert daemon.wait(job)["state"] == "delivered"
    assert s3.read(bucket, "clip.mp4") == body
    assert s3.client.head_object(Bucket=bucket, Key="clip.mp4")["ContentType"] == "video/mp4"
    assert s3.unfinished_uploads(bucket) == []


def test_a_gateways_large_put_becomes_multipart(new_daemon, s3):
    bucket = s3.new_bucket()
    with Relay(s3.port, cut_every=7_000_000) as link:
        route = '[[upstream.shop.route]]\npath = "/"\nupload = "s3"\n'
        gateway = Gateway(new_daemon(), link.url).start(route, credential="bucket")
        set_aws_credential(gateway.daemon, link.url, **s3.key)
        client = aws_client(gateway.url)
        client.put_object(Bucket=bucket, Key="on", Body=BODY, Metadata={"camera": "7"})
        gateway.daemon.wait_for_counts(delivered=1)
        link.stop()
        queued = client.put_object(Bucket=bucket, Key="off", Body=BODY, Metadata={"camera": "7"})
        assert queued["ResponseMetadata"]["HTTPStatusCode"] == 202
        link.start()
        gateway.daemon.wait_for_counts(delivered=2)

        link.cut_every = None
        (gateway.daemon.folder / "file").write_bytes(BODY)
        client.upload_file(str(gateway.daemon.folder / "file"), bucket, "own parts")
    for key in "on", "off":
        stored = s3.client.get_object(Bucket=bucket, Key=key)
        assert (stored["Body"].read() == BODY, stored["ETag"][-3:], stored["Metadata"]) == (
            True,
            '-3"',
            {"camera": "7"},
        )
    assert s3.read(bucket, "own parts") == BODY


def test_a_cancelled_upload_is_aborted_once_the_link_is_back(daemon, s3):
    bucket = s3.new_bucket()
    with Relay(s3.port, cut_every=1_000_000) as link:
        set_aws_credential(daemon, link.url, **s3.key)
        job = daemon.send(
            f"{link.url}/{bucket}/a%20b", BODY, "PUT", upload="s3", credential="bucket", max_attempts=1000
        )
        eventually(lambda: link.cuts)
        link.stop()
        daemon.run("cancel", job)
        assert daemon.wait(job)["state"] == "cancelled"
        assert len(s3.unfinished_uploads(bucket)) == 1
        link.start()
        eventually(lambda: s3.unfinished_uploads(bucket) == [])


def test_a_small_body_is_one_put_and_each_step_gets_its_own_headers(daemon, scripted):
    daemon.wait(daemon.send(scripted.url, BODY[:PART], "PUT", upload="s3"))
    assert (scripted.steps, scripted.object) == (["put"], BODY[:PART])

    key = "x-amz-server-side-encryption-customer-key"
    names = ["content-type", "x-amz-meta-a", key, "if-none-match", "content-md5", "x-amz-checksum-crc32"]
    daemon.wait(daemon.send(scripted.url, BODY, "PUT", dict.fromkeys(names, "*"), upload="s3"))
    assert (scripted.steps[1:], scripted.object == BODY) == (WHOLE_UPLOAD, True)
    sent = {step: [name for name in names if scripted.requests[step].header(name) == "*"] for step in WHOLE_UPLOAD}
    assert (sent["create"], sent["part 2"], sent["complete"]) == (names[:3], [key], [key, "if-none-match"])


def test_a_presigned_url_is_one_put_unless_something_signs_anew(daemon, origin, scripted):
    url = scripted.url + "?X-Amz-Signature=1"
    assert daemon.wait(daemon.send(url, BODY, "PUT", upload="s3"))["state"] == "delivered"
    assert scripted.steps == ["put"]

    scripted.faults["create"] = [error(403, "SignatureDoesNotMatch")]
    daemon.run("credential", "set", "jar", "--origin", origin.url, "--cookies")
    assert daemon.wait(daemon.send(url, BODY, "PUT", upload="s3", credential="jar"))["state"] == "delivered"
    assert scripted.steps[1:] == ["create", "put"]

    set_aws_credential(daemon, origin.url)
    assert daemon.wait(daemon.send(url, BODY, "PUT", upload="s3", credential="bucket"))["state"] == "delivered"
    assert scripted.steps[3:] == WHOLE_UPLOAD


def test_parts_overlap_only_on_a_link_that_has_proved_good(daemon, scripted):
    body = os.urandom(6 * PART + 1)
    sixth_has_come = threading.Event()
    scripted.faults["part 5"] = [lambda act: act() if sixth_has_come.wait(30) else 400]
    scripted.faults["part 6"] = [lambda act: sixth_has_come.set() or act()]
    assert daemon.wait(daemon.send(scripted.url, body, "PUT", upload="s3"))["state"] == "delivered"
    assert scripted.steps[:5] == ["create", "part 1", "part 2", "part 3", "part 4"]
    assert scripted.object == body


def test_a_crash_or_a_break_costs_one_part_and_no_attempt(daemon, scripted):
    scripted.faults = {"part 2": [DROP], "part 3": [Reply(hold=threading.Event())]}
    job = daemon.send(scripted.url, BODY, "PUT", upload="s3", max_attempts=1)
    eventually(lambda: "part 3" in scripted.steps)
    daemon.kill()
    assert daemon.start().wait(job)["state"] == "delivered"
    assert scripted.steps == ["create", "part 1", "part 2", "part 2", "part 3", "part 3", "complete"]
    assert scripted.object == BODY


def test_an_error_inside_a_200_is_not_a_delivery(daemon, scripted):
    scripted.faults["complete"] = [error(200, "InternalError"), Reply(200, "  "), error(200, "InvalidPart")]
    assert daemon.wait(daemon.send(scripted.url, BODY, "PUT", upload="s3"))["state"] == "delivered"
    assert scripted.steps == [*WHOLE_UPLOAD, "complete", "complete", *WHOLE_UPLOAD[1:]]
    assert scripted.object == BODY

    scripted.faults["complete"] = [error(200, "AccessDenied")]
    job = daemon.send(scripted.url, BODY, "PUT", upload="s3")
    assert daemon.wait(job)["state"] == "failed"
    assert "AccessDenied" in daemon.run("show", job).stdout
    assert len(scripted.uploads) == 1
    assert daemon.call("DELETE", f"/v1/jobs/{job}").status < 300
    eventually(lambda: scripted.uploads == {})


@pytest.mark.parametrize("found", ["ours", "another", "none"])
def test_after_a_lost_completion_only_our_object_counts(daemon, scripted, found):
    def lose_the_answer(act):
        act()
        if found != "ours":
            scripted.object, scripted.tag = None, f'"{"0" * 32}-3"' if found == "another" else None
        return DROP

    scripted.faults["complete"] = [lose_the_answer]
    assert daemon.wait(daemon.send(scripted.url, BODY, "PUT", upload="s3"))["state"] == "delivered"
    assert scripted.steps[scripted.steps.index("head") + 1 :] == ([] if found == "ours" else WHOLE_UPLOAD)
    assert scripted.object == BODY


def test_an_upload_that_the_server_has_lost_starts_again(daemon, scripted):
    scripted.faults = {"part 1": [error(400, "RequestTimeout")], "part 2": [error(404, "NoSuchUpload")]}
    assert daemon.wait(daemon.send(scripted.url, BODY, "PUT", upload="s3"))["state"] == "delivered"
    assert scripted.steps == ["create", "part 1", "part 1", "part 2", *WHOLE_UPLOAD]
    assert scripted.object == BODY
