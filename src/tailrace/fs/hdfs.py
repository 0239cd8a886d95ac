"""HDFS, with the user's Hadoop settings and Kerberos ticket, and without a JVM."""

import errno
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from secrets import token_hex
from typing import Any, BinaryIO, TypeVar

from tailrace.errors import InvalidInput, TailraceError, needs_extra
from tailrace.fs.filesystem import FileSystem, Range, StorageUnavailable
from tailrace.fs.path import FileInfo, RemotePath

with needs_extra("hdfs", "An hdfs:// path"):
    from hdfs_native import Client, WriteOptions

T = TypeVar("T")

_ANSWER_S = 60
_FIRST_ANSWER_S = 10
_WRITTEN_AT_ONCE = 4 << 20
_DEFAULT_PORT = 8020
# The library would go on for minutes. This is enough to ask each NameNode once, and `FileSystem` does the waiting.
_QUICK_FAILOVER = {"dfs.client.failover.max.attempts": "6", "dfs.client.failover.sleep.max.millis": "1"}
# The library's errors are the text of Rust values, such as: RPCError("org.apache.hadoop.SomeException", "Why\n\tat …")
_JAVA_ERROR = re.compile(r'\w*RPCError\("[\w.$]*?(\w+)", "(.*?)(?:\\n|"\)$)')
_PASSING = re.compile("Standby|Retriable|SafeMode|NotReplicatedYet|DataTransferError|BlocksNotFound|IOError|Checksum")
_NO_LOGIN = re.compile("GSSAPI|SASL|Kerberos|authentication", re.IGNORECASE)


class Hdfs(FileSystem):
    def __init__(self, host: str) -> None:
        self._host = host
        self._client: Any = None

    def entry(self, path: RemotePath) -> FileInfo | None:
        try:
            return _entry(path, self._ask(path, lambda client: client.get_file_info(f"/{path.key}")))
        except FileNotFoundError:
            return None

    def entries(self, folder: RemotePath) -> list[FileInfo]:
        def request() -> list[FileInfo]:
            listing, found = self._in_time(lambda client: client.list_status(f"/{folder.key}")), []
            while page := self._in_time(lambda _: [status for _, status in zip(range(1000), listing, strict=False)]):
                found += [_entry(folder.with_key(status.path.lstrip("/")), status) for status in page]
            return [entry for entry in found if entry.path != folder]  # a file lists itself

        try:
            return self._call(folder, request)
        except FileNotFoundError:
            return []

    def read(self, path: RemotePath, start: int, length: int) -> Range:
        def request(client: Any) -> Range:
            file = client.read(f"/{path.key}")
            version = _entry(path, client.get_file_info(f"/{path.key}")).version  # now, since reading takes a while
            wanted = min(length, file.size - start)
            return Range(file.read_range(start, wanted) if wanted > 0 else b"", file.size, version)

        return self._ask(path, request)

    def upload(self, path: RemotePath, file: BinaryIO) -> None:
        drafts = []

        def request() -> None:
            drafts.append(path.parent / f".{token_hex(8)}._COPYING_")
            draft = f"/{drafts[-1].key}"
            writer = self._in_time(
                lambda client: client.create(draft, WriteOptions(overwrite=True, create_parent=True))
            )
            file.seek(0)
            while data := file.read(_WRITTEN_AT_ONCE):
                self._in_time(lambda _: writer.write(data))
            self._in_time(lambda _: writer.close())
            try:
                self._in_time(lambda client: client.rename(draft, f"/{path.key}", overwrite=True))
            except FileNotFoundError as error:
                raise ConnectionError("the answer to a rename was lost") from error
            drafts.pop()

        try:
            self._call(path, request)
        finally:
            with suppress(TailraceError):  # a draft that stays is hidden, and costs only room
                for draft in drafts:
                    self.remove(draft)

    def remove(self, path: RemotePath) -> None:
        self._ask(path, lambda client: client.delete(f"/{path.key}", recursive=True))

    def make_folders(self, folder: RemotePath) -> None:
        self._ask(folder, lambda client: client.mkdirs(f"/{folder.key}", create_parent=True))

    def rename(self, path: RemotePath, target: RemotePath) -> None:
        try:
            self._ask(path, lambda client: client.rename(f"/{path.key}", f"/{target.key}"))
        except FileNotFoundError:
            if not target.exists():  # else an earlier try did it, and its answer was lost
                raise

    def _ask(self, path: RemotePath, request: Callable[[Any], T]) -> T:
        return self._call(path, partial(self._in_time, request))

    def _in_time(self, request: Callable[[Any], T]) -> T:
        """The library waits for a NameNode for ever, even after Ctrl-C. So it has a thread that can be left behind."""
        answer: Future[T] = Future()

        def work() -> None:
            try:
                self._client = client = self._client or self._connect()
                answer.set_result(request(client))
            except BaseException as error:  # a panic is no Exception
                answer.set_exception(error if isinstance(error, Exception) else RuntimeError(str(error)))

        threading.Thread(target=work, daemon=True).start()
        return answer.result(_ANSWER_S if self._has_answered else _FIRST_ANSWER_S)

    def _connect(self) -> Any:
        try:
            return Client(f"hdfs://{self._host}" if self._host else None, _QUICK_FAILOVER)
        except RuntimeError as error:
            if self._host and ":" not in self._host and "No NameNode hosts" in str(error):
                return Client(f"hdfs://{self._host}:{_DEFAULT_PORT}", _QUICK_FAILOVER)  # a machine, not a name service
            raise InvalidInput(_about_settings(self._host, str(error))) from error

    def _explain(self, error: Exception, path: RemotePath) -> Exception:
        if isinstance(error, TailraceError):
            return error
        if isinstance(error, FileNotFoundError):
            return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        if isinstance(error, FileExistsError | IsADirectoryError):
            return TailraceError(
                f"{path}: {'it is a folder' if isinstance(error, IsADirectoryError) else 'it exists'}."
            )
        java = _JAVA_ERROR.match(str(error))
        cause = f"{java[2].replace(chr(92), '')} ({java[1]})" if java else str(error) or "no answer in time"
        if isinstance(error, OSError) or _PASSING.search(java[1] if java else cause):
            self._client = None
            return StorageUnavailable(f"{path}: HDFS does not answer: {cause}")
        if _NO_LOGIN.search(cause.replace(path.key, "") if path.key else cause):
            return InvalidInput(f"{path}: HDFS does not accept the login. Run kinit, and check with klist. {cause}")
        return TailraceError(f"{path}: HDFS refused: {cause}")


def _about_settings(host: str, cause: str) -> str:
    folder = os.environ.get("HADOOP_CONF_DIR") or os.environ.get("HADOOP_HOME")
    if not host and not folder:
        return "hdfs:/// names no NameNode. Set HADOOP_CONF_DIR to the folder with core-site.xml, or write hdfs://HOST:PORT/."
    if not host and ("fs.defaultFS" in cause or "schemes" in cause):
        return f"hdfs:/// names no NameNode, and neither does fs.defaultFS in the core-site.xml of {folder}."
    if not host and "No NameNode hosts" in cause:
        return f"fs.defaultFS in {folder} has no port, and is no name service. Add one, or write hdfs://HOST/."
    return f"hdfs://{host}/ cannot be used with the Hadoop settings{f' in {folder}' if folder else ''}: {cause}"


def _entry(path: RemotePath, status: Any) -> FileInfo:
    version = f"{status.modification_time}-{status.length}"
    return FileInfo(path, status.isdir, status.length, status.modification_time * 10**6, version)
