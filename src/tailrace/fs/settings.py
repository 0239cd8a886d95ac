"""Paths in settings files."""

from typing import TYPE_CHECKING, Annotated, Any

from tailrace.config.settings import BesideFile, FromText
from tailrace.fs.path import AnyPath, RemotePath, parse_path

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler
    from pydantic_core import CoreSchema


class _BesideFileOrRemote(BesideFile):
    def __get_pydantic_core_schema__(self, source: Any, handler: "GetCoreSchemaHandler") -> "CoreSchema":
        from pydantic_core import core_schema

        return core_schema.with_info_after_validator_function(
            lambda text, info: parse_path(text, info.context["folder"]), core_schema.str_schema(min_length=1)
        )


def _parse_hdfs_path(text: str) -> RemotePath:
    if isinstance(path := parse_path(text), RemotePath) and path.scheme == "hdfs":
        return path
    raise ValueError(f'"{text}" is not on HDFS. Write it like hdfs:///app/aleph2/data.')


AnyPathSetting = Annotated[AnyPath, _BesideFileOrRemote()]
"""An S3 or HDFS URL, or a local path that is relative to the settings file's folder."""
HdfsPath = Annotated[RemotePath, FromText(_parse_hdfs_path)]
