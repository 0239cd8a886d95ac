"""A client for S3 and compatible stores. It finds credentials, region and endpoint as the AWS CLI does."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, BinaryIO, cast

from tailrace.errors import InvalidInput, TailraceError, needs_extra
from tailrace.fs.filesystem import ByteRange, FileStatus, FileSystem, StorageUnavailable, check_guard

with needs_extra("aws", "An s3:// path"):
    import boto3
    from boto3.s3.transfer import TransferConfig
    from botocore import exceptions as failures
    from botocore.config import Config
    from urllib3.exceptions import HTTPError

_MULTIPART_THRESHOLD = 256 << 20
_DELETE_BATCH_SIZE = 1000
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=30,
    # `FileSystem` retries, because boto3 does not when a body is cut off. boto3's one retry saves a multipart upload.
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=32,
)
_CONNECTION_ERRORS = (failures.ConnectionError, failures.HTTPClientError, failures.IncompleteReadError, HTTPError)
_TRANSIENT_CODES = ("RequestTimeout", "SlowDown", "InternalError", "OperationAborted", "BadDigest", "429")
_BAD_KEY_CODES = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
_KEY_HINT = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."


def aws_client(service: str, config: Config, region: str | None = None, endpoint: str | None = None) -> Any:
    """Make a boto3 client. Without `region`, the user's AWS settings choose one."""
    try:
        session = boto3.Session(region_name=region)
        return session.client(service, session.region_name or "us-east-1", endpoint_url=endpoint, config=config)
    except (failures.BotoCoreError, ValueError) as error:
        raise InvalidInput(_without_logins(f"the AWS settings are wrong: {error}")) from None


class S3FileSystem(FileSystem):
    scheme = "s3"

    def __init__(self, bucket: str, region: str | None) -> None:
        super().__init__(bucket)
        self._client = aws_client("s3", _CONFIG, region)
        self._client.meta.events.register("before-send", lambda **_: check_guard())  # covers boto3's own retry too

    def status(self, key: str) -> FileStatus | None:
        if not key:
            self._page(key, "", MaxKeys=1)  # which fails if there is no such bucket
            return FileStatus(key, True)
        found = self._with_retries(key, partial(self._head, key))
        file = _file_status(key, found["ContentLength"], found["LastModified"], found["ETag"]) if found else None
        if not (file and file.size) and self._page(key, _prefix(key), MaxKeys=1).get("Contents"):
            return FileStatus(key, True)  # some tools mark a folder with an empty file of its name
        return file

    def _head(self, key: str) -> Any:
        try:
            return self._client.head_object(Bucket=self._host, Key=key)
        except failures.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status in (400, 403):  # a HEAD response has no body, but a listing's error gives the cause
                self._client.list_objects_v2(Bucket=self._host, Prefix=_prefix(key), MaxKeys=1)
            if status != 404 and (status != 403 or self._is_listed(key)):
                raise
            return None

    def _is_listed(self, key: str) -> bool:
        """Tell an unreadable file from a missing one. Both give 403 to a user who may list only some folders."""
        with suppress(failures.ClientError):
            page = self._client.list_objects_v2(Bucket=self._host, Prefix=key, MaxKeys=1)
            return key in (item["Key"] for item in page.get("Contents", []))
        return False

    def list_folder(self, key: str) -> list[FileStatus]:
        found = list(self._list_prefix(key, _prefix(key)))
        folders = {entry.key for entry in found if entry.is_folder}
        return [entry for entry in found if entry.is_folder or entry.size or entry.key not in folders]

    def _list_prefix(self, key: str, prefix: str) -> Iterator[FileStatus]:
        for page in self._pages(key, prefix, Delimiter="/"):
            for below in (item["Prefix"] for item in page.get("CommonPrefixes", [])):
                if below == f"{prefix}/":  # a folder's name cannot be empty, so a//b is listed in a
                    yield from self._list_prefix(key, below)
                else:
                    yield FileStatus(below[:-1], True)
            for item in page.get("Contents", []):
                if not item["Key"].endswith(("/", "_$folder$")):  # how the console and EMR mark a folder
                    yield _file_status(item["Key"], item["Size"], item["LastModified"], item["ETag"])

    def _pages(self, key: str, prefix: str, **options: Any) -> list[Any]:
        pages = [self._page(key, prefix, **options)]
        while pages[-1]["IsTruncated"]:
            pages.append(self._page(key, prefix, ContinuationToken=pages[-1]["NextContinuationToken"], **options))
        return pages

    def _page(self, key: str, prefix: str, **options: Any) -> Any:
        return self._with_retries(
            key, partial(self._client.list_objects_v2, Bucket=self._host, Prefix=prefix, **options)
        )

    def read(self, key: str, start: int, length: int) -> ByteRange:
        def request() -> ByteRange:
            try:
                got = self._client.get_object(Bucket=self._host, Key=key, Range=f"bytes={start}-{start + length - 1}")
            except failures.ClientError as error:
                if error.response["Error"]["Code"] != "InvalidRange":
                    raise
                head = self._client.head_object(Bucket=self._host, Key=key)
                return ByteRange(b"", head["ContentLength"], head["ETag"])
            size = got["ContentRange"].rpartition("/")[2] if "ContentRange" in got else got["ContentLength"]
            return ByteRange(got["Body"].read(), int(size), got["ETag"])

        return self._with_retries(key, request)

    def upload(self, key: str, file: BinaryIO) -> None:
        def request() -> None:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            if size <= _MULTIPART_THRESHOLD:
                self._client.put_object(Bucket=self._host, Key=key, Body=file)
            else:
                self._client.upload_fileobj(_UnclosableFile(cast(Any, file)), self._host, key)

        self._with_retries(key, request)

    def remove(self, key: str) -> None:
        below = [item["Key"] for page in self._pages(key, _prefix(key)) for item in page.get("Contents", [])]
        for start in range(0, len(below), _DELETE_BATCH_SIZE):
            self._with_retries(key, partial(self._delete, below[start : start + _DELETE_BATCH_SIZE]))
        self._with_retries(key, partial(self._client.delete_object, Bucket=self._host, Key=key))

    def _delete(self, keys: list[str]) -> None:
        batch = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        for error in self._client.delete_objects(Bucket=self._host, Delete=batch).get("Errors", []):
            raise failures.ClientError({"Error": error}, "DeleteObjects")

    def make_folders(self, key: str) -> None:
        """S3 has no folders, only key prefixes."""

    def copy(self, key: str, target_host: str, target_key: str) -> None:
        source = {"Bucket": self._host, "Key": key}
        config = TransferConfig(_MULTIPART_THRESHOLD, multipart_chunksize=_MULTIPART_THRESHOLD, use_threads=False)
        self._with_retries(key, partial(self._client.copy, source, target_host, target_key, Config=config))

    def _translate_error(self, error: Exception, key: str) -> Exception:
        url = self.url(key)
        if isinstance(error, _CONNECTION_ERRORS):
            endpoint = self._client.meta.endpoint_url
            cause = f" ({error})" if isinstance(error, failures.SSLError) else ""
            return StorageUnavailable(
                _without_logins(f"{url}: S3 at {endpoint} does not answer, or cuts the connection{cause}.")
            )
        if isinstance(error, failures.NoCredentialsError):
            return InvalidInput(f"{url}: there are no AWS credentials. {_KEY_HINT}")
        if isinstance(error, failures.BotoCoreError):
            return TailraceError(_without_logins(f"{url}: {' '.join(str(error).split())}"))
        if not isinstance(error, failures.ClientError):
            return error
        code, message = (error.response["Error"].get(field, "") for field in ("Code", "Message"))
        if code in _TRANSIENT_CODES or error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
            return StorageUnavailable(f"{url}: S3 keeps failing: {message} ({code})")
        if code in ("NoSuchKey", "404"):
            return self._not_found(key)
        if code == "NoSuchBucket":
            return InvalidInput(f'{url}: there is no bucket "{self._host}".')
        if code in _BAD_KEY_CODES:
            return InvalidInput(f"{url}: S3 does not accept the credentials ({code}). {_KEY_HINT}")
        return TailraceError(f"{url}: S3 refused: {message} ({code})")


class _UnclosableFile(io.BufferedReader):
    """A file that ignores `close`. boto3 closes what it has uploaded, but a retry needs to read it again."""

    def close(self) -> None:
        pass


def _without_logins(message: str) -> str:
    """An endpoint or a proxy may be written as `https://KEY:SECRET@host`, and a secret may have a slash in it."""
    return re.sub(r"(https?://)\S*@", r"\1", message)


def _prefix(key: str) -> str:
    return f"{key}/" if key else ""


def _file_status(key: str, size: int, modified: datetime, etag: str) -> FileStatus:
    """Round the time down to seconds, because a listing has fractions and a HEAD response does not."""
    return FileStatus(key, False, size, int(modified.timestamp()) * 10**9, etag)
