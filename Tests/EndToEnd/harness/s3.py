"""moto's S3 server with authentication on, so that it checks every signature, and boto3 clients for it."""

import contextlib
import json
import os
import subprocess
import sys
from itertools import count
from pathlib import Path
from typing import Any

import boto3  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]

from harness.client import call, clean_environment
from harness.daemon import Daemon
from harness.ports import free_port
from harness.waiting import eventually

REGION = "us-east-1"

# Without this, boto3 may ask the cloud's metadata address for keys or a region.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def aws_client(url: str, key_id: str = "unused", secret: str = "unused", service: str = "s3") -> Any:
    """boto3 as it comes, except that it takes no proxy from the environment and tries each call once."""
    config = Config(proxies={}, retries={"total_max_attempts": 1})
    keys = {"aws_access_key_id": key_id, "aws_secret_access_key": secret}
    return boto3.client(service, endpoint_url=url, region_name=REGION, config=config, **keys)


def set_aws_credential(daemon: Daemon, origin: str, **members: str) -> None:
    """Set the credential `bucket`. Keyword arguments replace members of its JSON."""
    key = {"access_key_id": "AKID", "secret_access_key": "secret", "region": REGION, "service": "s3", **members}
    daemon.run("credential", "set", "bucket", "--origin", origin, "--aws-sigv4", stdin=json.dumps(key))


class S3Server:
    """It has one user, who may do anything. `key` has that user's members of a credential."""

    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._bucket_numbers = count(1)
        # The three calls that make the user are the only ones that go unchecked.
        settings = {"INITIAL_NO_AUTH_ACTION_COUNT": "3", "AWS_EC2_METADATA_DISABLED": "true", "TMPDIR": str(folder)}
        with (folder / "moto.log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)],
                env=clean_environment() | settings,
                stdout=log,
                stderr=log,
            )
        try:
            eventually(self._is_ready, "the start of the S3 server", timeout=90)
            self.key = self._create_user()
        except BaseException:
            self.close()
            raise
        self.client = aws_client(self.url, self.key["access_key_id"], self.key["secret_access_key"])

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def new_bucket(self) -> str:
        name = f"clips{next(self._bucket_numbers)}"
        self.client.create_bucket(Bucket=name)
        return name

    def read(self, bucket: str, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket=bucket, Key=key)["Body"].read())

    def unfinished_uploads(self, bucket: str) -> list[str]:
        return [upload["UploadId"] for upload in self.client.list_multipart_uploads(Bucket=bucket).get("Uploads", [])]

    def _is_ready(self) -> bool:
        with contextlib.suppress(OSError):
            return call(self.port, "GET", "/moto-api/data.json").status == 200
        return False

    def _create_user(self) -> dict[str, str]:
        iam = aws_client(self.url, service="iam")
        policy = {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}
        iam.create_user(UserName="camera")
        iam.put_user_policy(UserName="camera", PolicyName="all", PolicyDocument=json.dumps(policy))
        key = iam.create_access_key(UserName="camera")["AccessKey"]
        return {"access_key_id": key["AccessKeyId"], "secret_access_key": key["SecretAccessKey"]}
