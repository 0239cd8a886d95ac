"""Tailrace takes log records from a script to a day's table, and accounts for every one of them.

A map of the package; imports point down this list only:

    cli         one module for each command: parse, call, print
    api         what `import tailrace` offers
    runner      the loops that move records: source, kernel, commit
    bucket      the bucket file, and Aleph2's documents
    harvest, stream, connectors, collect, launch
                the jobs themselves, each unaware of the others
    store       a bucket's stored data and its commits
    records     bytes to batches of records
    config, files, processes, retry
    errors

Every worker process imports this file, so the public names load on first use.
"""

from importlib import import_module

__version__ = "0.1.0"

_HOMES = {
    "TailraceError": "errors",
    "InvalidInput": "errors",
    "check": "api.check",
    "run_buckets": "api.buckets",
    "try_bucket": "api.buckets",
    "replay_bucket": "api.buckets",
    "read_lines": "api.stored",
    "read_records": "api.stored",
    "query": "api.query",
    "run_stream": "api.stream",
    "run_collection": "api.collect",
    "plan_job": "api.launch",
    "run_job": "api.launch",
    **dict.fromkeys(["Job", "Cluster", "Step", "Option", "Options", "Plan", "Launch"], "api.launch"),
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tailrace' has no attribute {name!r}")
    return getattr(import_module(f"tailrace.{_HOMES[name]}"), name)
