"""The little that a launch does with S3."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tailrace.errors import TailraceError, needs_extra

with needs_extra("aws", "Launching with S3 or EMR"):
    import boto3
    from boto3.exceptions import Boto3Error
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError


def aws_client(service: str, region: str | None, endpoint: str | None, attempts: int) -> Any:
    with explained(f"Reaching {service.upper()}"):
        session = boto3.Session(region_name=region)
        config = Config(retries={"mode": "standard", "total_max_attempts": attempts}, connect_timeout=15)
        return session.client(service, session.region_name or "us-east-1", endpoint_url=endpoint, config=config)


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
        raise TailraceError(f"{action} failed: {error}") from error


class S3:
    def __init__(self, region: str | None = None) -> None:
        self._client = aws_client("s3", region, None, attempts=6)

    def kind_at(self, uri: str) -> str | None:
        bucket, key = split_uri(uri)
        with explained(f"Looking for {uri}"):
            if key and not key.endswith("/") and self._exists(bucket, key):
                return "file"
        return "dir" if next(self.files_under(uri), None) else None

    def files_under(self, uri: str) -> Iterator[str]:
        """Their paths, relative to the folder."""
        bucket, prefix = split_uri(uri.rstrip("/") + "/")
        with explained(f"Listing {uri}"):
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix):
                keys = (found["Key"] for found in page.get("Contents", []))
                yield from (key.removeprefix(prefix) for key in keys if not key.endswith("/"))

    def upload(self, path: Path, uri: str) -> None:
        with explained(f"Uploading to {uri}"):
            self._client.upload_file(str(path), *split_uri(uri))

    def download(self, uri: str, path: Path) -> None:
        with explained(f"Downloading {uri}"):
            self._client.download_file(*split_uri(uri), str(path))

    def copy(self, source: str, uri: str) -> None:
        bucket, key = split_uri(source)
        with explained(f"Copying {source} to {uri}"):
            self._client.copy({"Bucket": bucket, "Key": key}, *split_uri(uri))

    def write(self, uri: str, data: bytes) -> None:
        bucket, key = split_uri(uri)
        with explained(f"Writing {uri}"):
            self._client.put_object(Bucket=bucket, Key=key, Body=data)

    def _exists(self, bucket: str, key: str) -> bool:
        try:
            self._client.head_object(Bucket=bucket, Key=key)
        except ClientError as error:
            if error.response["Error"]["Code"] != "404":
                raise
            return False
        return True


def split_uri(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.partition("://")[2].partition("/")
    return bucket, key
