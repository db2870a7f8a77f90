"""AWS signatures, checked by an S3 server and by botocore, and an unchanged boto3 behind a gateway."""

import base64
import json
import os
import time
import zlib
from contextlib import closing
from datetime import UTC, datetime
from email.utils import formatdate
from urllib.parse import quote

import pytest

from gateways.gateway import Gateway
from harness import Relay, Reply, eventually
from harness.s3 import REGION, S3Server, aws_client, set_aws_credential

# isort: split
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

SIGNED_BY_CALLER = {"Authorization": "AWS4-HMAC-SHA256 Credential=old", "X-Amz-Security-Token": "callers-token"}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with closing(S3Server(tmp_path_factory.mktemp("s3"))) as server:
        yield server


def error(status, code, **headers):
    return Reply(status, f"<Error><Code>{code}</Code></Error>", headers)


def is_signed_rightly(request, service="s3", token=None):
    """Whether botocore comes to the same signature."""
    fields = dict(field.strip().split("=") for field in request.header("Authorization").split(" ", 1)[1].split(","))
    again = AWSRequest(request.method, f"http://{request.header('Host')}{request.target}", data=request.body)
    for name, value in request.headers:
        if name.lower() in fields["SignedHeaders"].split(";"):
            again.headers[name] = value
    again.context["timestamp"] = request.header("X-Amz-Date")
    signer = (S3SigV4Auth if service == "s3" else SigV4Auth)(Credentials("AKID", "secret", token), service, REGION)
    return signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again) == fields["Signature"]


def test_a_real_server_takes_the_right_secret_and_refuses_a_wrong_one(daemon, s3):
    bucket = s3.new_bucket()
    set_aws_credential(daemon, s3.url, **s3.key | {"secret_access_key": "wrong"})
    job = daemon.send(f"{s3.url}/{bucket}/first", "body", "PUT", credential="bucket")
    assert daemon.wait(job)["state"] == "failed"
    assert "SignatureDoesNotMatch" in daemon.run("response", job, check=False).stdout

    set_aws_credential(daemon, s3.url, **s3.key)
    daemon.run("retry", job)
    assert daemon.wait(job)["state"] == "delivered"
    for key, body in {"a b+c/é//d=&%": b"small", "empty": b"", "large": os.urandom(2 << 20)}.items():
        job = daemon.send(f"{s3.url}/{bucket}/{quote(key, safe='/+=&')}", body, "PUT", credential="bucket")
        assert daemon.wait(job)["state"] == "delivered"
        assert s3.read(bucket, key) == body
    assert daemon.run("fetch", "--credential", "bucket", f"{s3.url}/{bucket}/first").stdout == "body"


def test_boto3_works_through_a_gateway_online_and_offline(new_daemon, s3):
    bucket, body = s3.new_bucket(), os.urandom(300_000)
    with Relay(s3.port) as link:
        gateway = Gateway(new_daemon(), link.url).start(credential="bucket")
        set_aws_credential(gateway.daemon, link.url, **s3.key)
        client = aws_client(gateway.url)
        assert client.put_object(Bucket=bucket, Key="on line", Body=body, Metadata={"camera": "7"})["ETag"]
        assert s3.client.head_object(Bucket=bucket, Key="on line")["Metadata"] == {"camera": "7"}
        assert client.get_object(Bucket=bucket, Key="on line")["Body"].read() == body

        link.stop()
        assert client.get_object(Bucket=bucket, Key="on line")["Body"].read() == body
        queued = client.put_object(Bucket=bucket, Key="off line", Body=body)["ResponseMetadata"]
        with pytest.raises(client.exceptions.ClientError):
            client.create_multipart_upload(Bucket=bucket, Key="never queued")
        link.start()
        assert gateway.daemon.wait(queued["HTTPHeaders"]["netqueue-job"])["state"] == "delivered"
    assert s3.read(bucket, "off line") == body
    assert len(gateway.daemon.jobs()) == 1
    assert "AWS4" not in gateway.daemon.run("export", "--state", "delivered").stdout


@pytest.mark.parametrize("service", ["s3", "execute-api"])
def test_botocore_agrees_on_awkward_requests(daemon, origin, service):
    set_aws_credential(daemon, origin.url, service=service, session_token="to/ken==")
    headers = [("X-Amz-Meta-A", "two   words"), ("x-amz-meta-a", "again"), *SIGNED_BY_CALLER.items()]
    targets = ["/", "/a%20b/c:d//e/", "/x?b=2&a-b=1&a=3&a=1&flag", "/x?q=a+b/c%2b&%C3%A9=~", "/x?X-Amz-Signature=1&k=v"]
    for target in targets:
        daemon.wait(daemon.send(origin.url + target, "body", headers=headers, credential="bucket"))
    assert [is_signed_rightly(request, service, "to/ken==") for request in origin.requests] == [True] * len(targets)
    assert origin.targets[-2:] == ["/x?q=a%20b%2Fc%2B&%C3%A9=~", "/x?k=v"]
    assert origin.requests[0].values("X-Amz-Security-Token") == ["to/ken=="]


def test_a_wrong_clock_is_corrected_from_the_servers_date(daemon, origin):
    ahead = 3 * 86400

    def check_time(request):
        signed = datetime.strptime(request.header("X-Amz-Date"), "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC).timestamp()
        now = time.time() + ahead
        return 200 if abs(signed - now) < 900 else error(403, "RequestTimeTooSkewed", Date=formatdate(now, usegmt=True))

    origin.answer(check_time)
    set_aws_credential(daemon, origin.url)
    for requests_so_far in 2, 3:
        assert (
            daemon.wait(daemon.send(origin.url, "a", "PUT", credential="bucket", max_attempts=1))["state"]
            == "delivered"
        )
        assert len(origin.requests) == requests_so_far
    ahead = 0
    daemon.run("fetch", "-I", "--credential", "bucket", origin.url)
    assert all(map(is_signed_rightly, origin.requests))


def test_an_expired_token_waits_for_a_login(new_daemon, origin):
    gateway = Gateway(new_daemon(), origin.url).start(credential="bucket")
    daemon = gateway.daemon
    origin.answer(
        lambda request: 200 if request.header("X-Amz-Security-Token") == "new" else error(400, "ExpiredToken")
    )
    set_aws_credential(daemon, origin.url, session_token="old")
    daemon.send(origin.url, "a", "PUT", credential="bucket", max_attempts=1)
    eventually(lambda: "netqueue credential set bucket" in daemon.run("status", check=False).stdout)
    assert aws_client(gateway.url).put_object(Bucket="b", Key="k")["ResponseMetadata"]["HTTPStatusCode"] == 202
    set_aws_credential(daemon, origin.url, session_token="new")
    daemon.wait_for_counts(delivered=2)


def test_a_gateway_decodes_aws_chunked_bodies(new_daemon, origin):
    gateway = Gateway(new_daemon(), origin.url).start(credential="bucket")
    set_aws_credential(gateway.daemon, origin.url)
    body = os.urandom(700_000)
    checksum = base64.b64encode(zlib.crc32(body).to_bytes(4)).decode()

    # boto3 puts its checksum in a trailer when its endpoint is https, as it is behind a proxy that ends TLS.
    client = aws_client(gateway.url.replace("http:", "https:"))
    client.meta.events.register("before-send", lambda request, **_: setattr(request, "url", f"{gateway.url}/b/k"))
    client.put_object(Bucket="b", Key="k", Body=body, ContentEncoding="gzip")
    [sent] = origin.requests
    assert (sent.body, sent.header("x-amz-checksum-crc32"), sent.header("Content-Encoding")) == (body, checksum, "gzip")
    assert not any(map(sent.header, ["X-Amz-Trailer", "X-Amz-Decoded-Content-Length", "Transfer-Encoding", "Expect"]))
    assert is_signed_rightly(sent)

    headers = SIGNED_BY_CALLER | {"X-Amz-Decoded-Content-Length": "5", "Prefer": "respond-async"}
    signed_chunks = "2;chunk-signature=aa\r\nhe\r\n3;chunk-signature=bb\r\nllo\r\n0;chunk-signature=cc\r\n\r\n"
    assert gateway.call("PUT", "/b/k", signed_chunks, headers).status == 202
    assert origin.wait_for(2)[1].body == b"hello"
    assert origin.requests[1].header("X-Amz-Security-Token") is None
    for broken in "5\r\nhel", "5\r\nhello\r\n", "2\r\nhe\r\n0\r\n\r\n", "4\r\nhello\r\n0\r\n\r\n", "-1\r\n", "f" * 9000:
        assert gateway.call("PUT", "/b/k", broken, headers).status == 400
    assert len(gateway.daemon.jobs()) == 1


def test_bad_keys_are_refused_without_being_quoted(daemon):
    good = {"access_key_id": "AKID", "secret_access_key": "hunter2", "region": "r", "service": "s3"}
    for text, cause in [
        ("hunter2", "must be a JSON object"),
        (json.dumps(good | {"region": ""}), "needs region"),
        (json.dumps(good | {"service": 3}), "service must be a string"),
        (json.dumps(good | {"SessionToken": "hunter2"}), "did you mean session_token?"),
        (json.dumps(good | {"hunter2": ""}), "only the members"),
        (json.dumps(good | {"session_token": "hunter2\r\nX: y"}), "control character"),
        (json.dumps(good | {"region": "a/b"}), "no space, comma or slash"),
    ]:
        done = daemon.run(
            "credential", "set", "b", "--origin", "https://s3.example", "--aws-sigv4", stdin=text, check=False
        )
        assert done.returncode != 0
        assert cause in done.stderr
        assert "hunter2" not in done.stderr + daemon.log
    set_aws_credential(daemon, "https://s3.example")
    daemon.stop()
    assert [row["kind"] for row in daemon.start().get("/v1/credentials")["credentials"]] == ["aws_sigv4"]
