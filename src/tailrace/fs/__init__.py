"""Files on S3 and HDFS, behind a path that works much as a local one does.

path        `RemotePath`, a value that can be sent to another process, and what works on both kinds of path
server      what a kind of storage must do, and when a failed call is tried again
s3, hdfs    the two kinds. Each loads its library, so each is imported only when a path of its kind is used
download    a remote file as a seekable stream
patterns    globs
settings    paths in settings files
lease       taking turns where there are no file locks
"""

from tailrace.fs.path import AnyPath, FileInfo, RemotePath, is_url, parse_path, real_path, remove, writing

__all__ = ["AnyPath", "FileInfo", "RemotePath", "is_url", "parse_path", "real_path", "remove", "writing"]
