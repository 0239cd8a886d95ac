"""Tailrace takes log records from a script to a day's table, and accounts for every one of them.

A map of the package. Imports point down this list only, and docs/architecture.md follows a record through it.

    cli         one module for each command: parse, call api, print
    api         what `import tailrace` offers, and the only way in for cli
    service     the HTTP API, roles, the web page and the cluster
    pipeline    a running bucket
    bucket      the bucket file, and Aleph2's documents
    harvest, connectors, stream, search, collect, launch
                the jobs themselves, each unaware of the others
    store       a bucket's stored data and its commits
    records     bytes to records: formats, input splits, time formats, file tracking
    spark       Spark sessions, and sending Tailrace to executors
    fs          local, S3 and HDFS paths, globs and state files
    clock, config, processes, retry
    errors

Every worker process imports this file, so the public names load on first use.
"""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` for this would slow every start
if TYPE_CHECKING:
    from tailrace.api.buckets import replay_bucket, run_buckets, try_bucket
    from tailrace.api.check import check
    from tailrace.api.collect import run_collection
    from tailrace.api.launch import Cluster, Job, Launch, Option, Options, Plan, Step, plan_job, run_job
    from tailrace.api.query import query
    from tailrace.api.stored import read_lines, read_records
    from tailrace.api.stream import run_stream
    from tailrace.api.verify import verify_bucket
    from tailrace.errors import InvalidInput, TailraceError

__version__ = "0.1.0"

__all__ = [
    "Cluster", "InvalidInput", "Job", "Launch", "Option", "Options", "Plan", "Step", "TailraceError", "check",
    "plan_job", "query", "read_lines", "read_records", "replay_bucket", "run_buckets", "run_collection", "run_job",
    "run_stream", "try_bucket", "verify_bucket",
]  # fmt: skip

_HOMES = {
    "api.buckets": ["replay_bucket", "run_buckets", "try_bucket"],
    "api.check": ["check"],
    "api.collect": ["run_collection"],
    "api.launch": ["Cluster", "Job", "Launch", "Option", "Options", "Plan", "Step", "plan_job", "run_job"],
    "api.query": ["query"],
    "api.stored": ["read_lines", "read_records"],
    "api.stream": ["run_stream"],
    "api.verify": ["verify_bucket"],
    "errors": ["InvalidInput", "TailraceError"],
}


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"tailrace.{home}"), name)
    raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
