"""S3, and stores that speak its protocol. Credentials, region and endpoint are found as the AWS CLI finds them."""

import errno
import io
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, BinaryIO

from tailrace.errors import InvalidInput, TailraceError, needs_extra
from tailrace.fs.filesystem import FileSystem, Range, StorageUnavailable, check_guard
from tailrace.fs.path import FileInfo, RemotePath

with needs_extra("aws", "An s3:// path"):
    import boto3
    from boto3.s3.transfer import TransferConfig
    from botocore import exceptions as failures
    from botocore.config import Config
    from urllib3.exceptions import HTTPError

_ONE_REQUEST_BYTES = 256 << 20
_DELETED_AT_ONCE = 1000
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=30,
    # boto3's retries do not cover a body that breaks off, so `FileSystem` has its own. One is left for big uploads.
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=32,
)
_CUT_OFF = (failures.ConnectionError, failures.HTTPClientError, failures.IncompleteReadError, HTTPError)
_PASSING_CODES = ("RequestTimeout", "SlowDown", "InternalError", "OperationAborted", "BadDigest", "429")
_BAD_KEY_CODES = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")
_KEY_HINT = "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."


class S3(FileSystem):
    def __init__(self) -> None:
        try:
            session = boto3.Session()
            self._client = session.client("s3", session.region_name or "us-east-1", config=_CONFIG)
        except (failures.BotoCoreError, ValueError) as error:
            raise InvalidInput(_without_logins(f"the AWS settings are wrong: {error}")) from None
        self._client.meta.events.register("before-send", lambda **_: check_guard())  # also before its own retry

    def entry(self, path: RemotePath) -> FileInfo | None:
        if not path.key:
            self._page(path, "", MaxKeys=1)  # which fails if there is no such bucket
            return FileInfo(path, True)
        found = self._call(path, partial(self._head, path))
        file = _file(path, found["ContentLength"], found["LastModified"], found["ETag"]) if found else None
        if not (file and file.size) and self._page(path, _prefix(path), MaxKeys=1).get("Contents"):
            return FileInfo(path, True)  # some tools mark a folder with an empty file of its name
        return file

    def _head(self, path: RemotePath) -> Any:
        try:
            return self._client.head_object(Bucket=path.host, Key=path.key)
        except failures.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            if status in (400, 403):  # such an answer has no body, but a listing's says what is wrong
                self._client.list_objects_v2(Bucket=path.host, Prefix=_prefix(path), MaxKeys=1)
            if status != 404 and (status != 403 or self._is_listed(path)):
                raise
            return None

    def _is_listed(self, path: RemotePath) -> bool:
        """To those who may list only some folders, a missing file is as forbidden as one that they may not read."""
        with suppress(failures.ClientError):
            page = self._client.list_objects_v2(Bucket=path.host, Prefix=path.key, MaxKeys=1)
            return path.key in (item["Key"] for item in page.get("Contents", []))
        return False

    def entries(self, folder: RemotePath) -> list[FileInfo]:
        found = list(self._entries_under(folder, _prefix(folder)))
        folders = {entry.path for entry in found if entry.is_folder}
        return [entry for entry in found if entry.is_folder or entry.size or entry.path not in folders]

    def _entries_under(self, folder: RemotePath, prefix: str) -> Iterator[FileInfo]:
        for page in self._pages(folder, prefix, Delimiter="/"):
            for below in (item["Prefix"] for item in page.get("CommonPrefixes", [])):
                if below == f"{prefix}/":  # a folder has a name, so a//b is in a
                    yield from self._entries_under(folder, below)
                else:
                    yield FileInfo(folder.with_key(below[:-1]), True)
            for item in page.get("Contents", []):
                if not item["Key"].endswith(("/", "_$folder$")):  # how the console and EMR mark a folder
                    yield _file(folder.with_key(item["Key"]), item["Size"], item["LastModified"], item["ETag"])

    def _pages(self, folder: RemotePath, prefix: str, **options: Any) -> list[Any]:
        pages = [self._page(folder, prefix, **options)]
        while pages[-1]["IsTruncated"]:
            pages.append(self._page(folder, prefix, ContinuationToken=pages[-1]["NextContinuationToken"], **options))
        return pages

    def _page(self, folder: RemotePath, prefix: str, **options: Any) -> Any:
        return self._call(folder, partial(self._client.list_objects_v2, Bucket=folder.host, Prefix=prefix, **options))

    def read(self, path: RemotePath, start: int, length: int) -> Range:
        def request() -> Range:
            try:
                got = self._client.get_object(
                    Bucket=path.host, Key=path.key, Range=f"bytes={start}-{start + length - 1}"
                )
            except failures.ClientError as error:
                if error.response["Error"]["Code"] != "InvalidRange":
                    raise
                head = self._client.head_object(Bucket=path.host, Key=path.key)
                return Range(b"", head["ContentLength"], head["ETag"])
            size = got["ContentRange"].rpartition("/")[2] if "ContentRange" in got else got["ContentLength"]
            return Range(got["Body"].read(), int(size), got["ETag"])

        return self._call(path, request)

    def upload(self, path: RemotePath, file: BinaryIO) -> None:
        def request() -> None:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            if size <= _ONE_REQUEST_BYTES:
                self._client.put_object(Bucket=path.host, Key=path.key, Body=file)
            else:
                self._client.upload_fileobj(_KeptOpen(file), path.host, path.key)

        self._call(path, request)

    def remove(self, path: RemotePath) -> None:
        keys = [item["Key"] for page in self._pages(path, _prefix(path)) for item in page.get("Contents", [])]
        for start in range(0, len(keys), _DELETED_AT_ONCE):
            self._call(path, partial(self._delete, path.host, keys[start : start + _DELETED_AT_ONCE]))
        self._call(path, partial(self._client.delete_object, Bucket=path.host, Key=path.key))

    def _delete(self, bucket: str, keys: list[str]) -> None:
        batch = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
        for error in self._client.delete_objects(Bucket=bucket, Delete=batch).get("Errors", []):
            raise failures.ClientError({"Error": error}, "DeleteObjects")

    def make_folders(self, folder: RemotePath) -> None:
        """A folder on S3 is only the start that some names share."""

    def copy(self, path: RemotePath, target: RemotePath) -> None:
        source = {"Bucket": path.host, "Key": path.key}
        config = TransferConfig(_ONE_REQUEST_BYTES, multipart_chunksize=_ONE_REQUEST_BYTES, use_threads=False)
        self._call(path, partial(self._client.copy, source, target.host, target.key, Config=config))

    def _explain(self, error: Exception, path: RemotePath) -> Exception:
        if isinstance(error, _CUT_OFF):
            endpoint = self._client.meta.endpoint_url
            cause = f" ({error})" if isinstance(error, failures.SSLError) else ""
            return StorageUnavailable(
                _without_logins(f"{path}: S3 at {endpoint} does not answer, or cuts the connection{cause}.")
            )
        if isinstance(error, failures.NoCredentialsError):
            return InvalidInput(f"{path}: there are no AWS credentials. {_KEY_HINT}")
        if isinstance(error, failures.BotoCoreError):
            return TailraceError(_without_logins(f"{path}: {' '.join(str(error).split())}"))
        if not isinstance(error, failures.ClientError):
            return error
        code, message = (error.response["Error"].get(field, "") for field in ("Code", "Message"))
        if code in _PASSING_CODES or error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
            return StorageUnavailable(f"{path}: S3 keeps failing: {message} ({code})")
        if code in ("NoSuchKey", "404"):
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        if code == "NoSuchBucket":
            return InvalidInput(f'{path}: there is no bucket "{path.host}".')
        if code in _BAD_KEY_CODES:
            return InvalidInput(f"{path}: S3 does not accept the credentials ({code}). {_KEY_HINT}")
        return TailraceError(f"{path}: S3 refused: {message} ({code})")


class _KeptOpen(io.BufferedReader):
    """The library closes what it has uploaded, but a retry needs it again."""

    def __init__(self, file: Any) -> None:
        super().__init__(file)

    def close(self) -> None:
        pass


def _without_logins(message: str) -> str:
    """An endpoint or a proxy may be written as `https://KEY:SECRET@host`, and a secret may have a slash in it."""
    return re.sub(r"(https?://)\S*@", r"\1", message)


def _prefix(folder: RemotePath) -> str:
    return f"{folder.key}/" if folder.key else ""


def _file(path: RemotePath, size: int, modified: datetime, etag: str) -> FileInfo:
    """Only a listing has fractions of a second."""
    return FileInfo(path, False, size, int(modified.timestamp()) * 10**9, etag)
