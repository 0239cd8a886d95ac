"""Local, S3 and HDFS files behind one kind of path.

path          `RemotePath`, and the operations that work on both remote and local paths
glob, find    globs, and the input files that a name, a folder or a glob stands for
local         durable writes and locks on the local disk
state_file    versioned JSON state
settings      paths in settings files
lease         mutual exclusion on remote storage
download      pinning and prefetching remote files
range_reader  a remote file as a seekable stream
filesystem    the interface of a remote file system, and its retry policy
s3, hdfs      the two clients. Each loads a large library, so each is imported only when a path needs it
"""

from tailrace.fs.path import AnyPath, FileInfo, RemotePath, is_url, parse_path, real_path, remove, writing

__all__ = ["AnyPath", "FileInfo", "RemotePath", "is_url", "parse_path", "real_path", "remove", "writing"]
