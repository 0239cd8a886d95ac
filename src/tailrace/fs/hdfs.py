"""An HDFS client that uses the user's Hadoop settings and Kerberos ticket, and needs no JVM."""

import os
import posixpath
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from secrets import token_hex
from typing import Any, BinaryIO, TypeVar

from tailrace.errors import InvalidInput, TailraceError, needs_extra
from tailrace.fs.filesystem import ByteRange, FileStatus, FileSystem, StorageUnavailable

with needs_extra("hdfs", "An hdfs:// path"):
    from hdfs_native import Client, WriteOptions

T = TypeVar("T")

_REQUEST_TIMEOUT_S = 60
_FIRST_REQUEST_TIMEOUT_S = 10
_WRITE_CHUNK_BYTES = 4 << 20
_DEFAULT_PORT = 8020
# By default the library retries for minutes. These settings try each NameNode once, and leave retries to `FileSystem`.
_QUICK_FAILOVER = {"dfs.client.failover.max.attempts": "6", "dfs.client.failover.sleep.max.millis": "1"}
# The library's errors are the text of Rust values, such as: RPCError("org.apache.hadoop.SomeException", "Why\n\tat …")
_JAVA_ERROR = re.compile(r'\w*RPCError\("[\w.$]*?(\w+)", "(.*?)(?:\\n|"\)$)')
_TRANSIENT = re.compile("Standby|Retriable|SafeMode|NotReplicatedYet|DataTransferError|BlocksNotFound|IOError|Checksum")
_LOGIN_FAILED = re.compile("GSSAPI|SASL|Kerberos|authentication", re.IGNORECASE)


class HdfsFileSystem(FileSystem):
    scheme = "hdfs"

    def __init__(self, host: str) -> None:
        super().__init__(host)
        self._client: Any = None

    def status(self, key: str) -> FileStatus | None:
        try:
            return _file_status(key, self._request(key, lambda client: client.get_file_info(f"/{key}")))
        except FileNotFoundError:
            return None

    def list_folder(self, key: str) -> list[FileStatus]:
        def request() -> list[FileStatus]:
            listing, found = self._with_timeout(lambda client: client.list_status(f"/{key}")), []
            while page := self._with_timeout(lambda _: list(islice(listing, 1000))):
                found += [_file_status(status.path.lstrip("/"), status) for status in page]
            return [entry for entry in found if entry.key != key]  # a file lists itself

        try:
            return self._with_retries(key, request)
        except FileNotFoundError:
            return []

    def read(self, key: str, start: int, length: int) -> ByteRange:
        def request(client: Any) -> ByteRange:
            file = client.read(f"/{key}")
            version = _file_status(key, client.get_file_info(f"/{key}")).version  # now, since reading takes a while
            wanted = min(length, file.size - start)
            return ByteRange(file.read_range(start, wanted) if wanted > 0 else b"", file.size, version)

        return self._request(key, request)

    def upload(self, key: str, file: BinaryIO) -> None:
        temporary_keys = []

        def request() -> None:
            temporary_keys.append(posixpath.join(posixpath.dirname(key), f".{token_hex(8)}._COPYING_"))
            temporary = f"/{temporary_keys[-1]}"
            writer = self._with_timeout(
                lambda client: client.create(temporary, WriteOptions(overwrite=True, create_parent=True))
            )
            file.seek(0)
            while data := file.read(_WRITE_CHUNK_BYTES):
                self._with_timeout(lambda _: writer.write(data))
            self._with_timeout(lambda _: writer.close())
            try:
                self._with_timeout(lambda client: client.rename(temporary, f"/{key}", overwrite=True))
            except FileNotFoundError as error:
                raise ConnectionError("the answer to a rename was lost") from error
            temporary_keys.pop()

        try:
            self._with_retries(key, request)
        finally:
            with suppress(TailraceError):  # a temporary file that stays is hidden, and only takes up space
                for temporary in temporary_keys:
                    self.remove(temporary)

    def remove(self, key: str) -> None:
        self._request(key, lambda client: client.delete(f"/{key}", recursive=True))

    def make_folders(self, key: str) -> None:
        self._request(key, lambda client: client.mkdirs(f"/{key}", create_parent=True))

    def rename(self, key: str, target_key: str) -> None:
        try:
            self._request(key, lambda client: client.rename(f"/{key}", f"/{target_key}"))
        except FileNotFoundError:
            if not self.status(target_key):  # otherwise an earlier attempt succeeded, and its answer was lost
                raise

    def _request(self, key: str, request: Callable[[Any], T]) -> T:
        return self._with_retries(key, partial(self._with_timeout, request))

    def _with_timeout(self, request: Callable[[Any], T]) -> T:
        """Run `request` in a thread that can be abandoned: the library waits for ever, even after Ctrl-C."""
        answer: Future[T] = Future()

        def work() -> None:
            try:
                self._client = client = self._client or self._connect()
                answer.set_result(request(client))
            except BaseException as error:  # a Rust panic is not an Exception
                answer.set_exception(error if isinstance(error, Exception) else RuntimeError(str(error)))

        threading.Thread(target=work, daemon=True).start()
        return answer.result(_REQUEST_TIMEOUT_S if self._has_answered else _FIRST_REQUEST_TIMEOUT_S)

    def _connect(self) -> Any:
        try:
            return Client(f"hdfs://{self._host}" if self._host else None, _QUICK_FAILOVER)
        except RuntimeError as error:
            if self._host and ":" not in self._host and "No NameNode hosts" in str(error):
                return Client(f"hdfs://{self._host}:{_DEFAULT_PORT}", _QUICK_FAILOVER)  # a host, not a name service
            raise InvalidInput(_settings_error(self._host, str(error))) from error

    def _translate_error(self, error: Exception, key: str) -> Exception:
        url = self.url(key)
        if isinstance(error, TailraceError):
            return error
        if isinstance(error, FileNotFoundError):
            return self._not_found(key)
        if isinstance(error, FileExistsError | IsADirectoryError):
            return TailraceError(f"{url}: {'it is a folder' if isinstance(error, IsADirectoryError) else 'it exists'}.")
        java = _JAVA_ERROR.match(str(error))
        cause = f"{java[2].replace(chr(92), '')} ({java[1]})" if java else str(error) or "no answer in time"
        if isinstance(error, OSError) or _TRANSIENT.search(java[1] if java else cause):
            self._client = None
            return StorageUnavailable(f"{url}: HDFS does not answer: {cause}")
        if _LOGIN_FAILED.search(cause.replace(key, "") if key else cause):
            return InvalidInput(f"{url}: HDFS does not accept the login. Run kinit, and check with klist. {cause}")
        return TailraceError(f"{url}: HDFS refused: {cause}")


def _settings_error(host: str, cause: str) -> str:
    folder = os.environ.get("HADOOP_CONF_DIR") or os.environ.get("HADOOP_HOME")
    if not host and not folder:
        return "hdfs:/// names no NameNode. Set HADOOP_CONF_DIR to the folder with core-site.xml, or write hdfs://HOST:PORT/."
    if not host and ("fs.defaultFS" in cause or "schemes" in cause):
        return f"hdfs:/// names no NameNode, and neither does fs.defaultFS in the core-site.xml of {folder}."
    if not host and "No NameNode hosts" in cause:
        return f"fs.defaultFS in {folder} has no port, and is no name service. Add one, or write hdfs://HOST/."
    return f"hdfs://{host}/ cannot be used with the Hadoop settings{f' in {folder}' if folder else ''}: {cause}"


def _file_status(key: str, status: Any) -> FileStatus:
    version = f"{status.modification_time}-{status.length}"
    return FileStatus(key, status.isdir, status.length, status.modification_time * 10**6, version)
