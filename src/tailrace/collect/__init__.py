"""`tailrace collect`: a day of logs as typed, joined tables, with every record accounted for.

job, request            the entry point, and the checks of its flags
collection, plan        the collection file's settings, and the plan of tables and joins that they declare
run                     each day from start to end: find the inputs, scan, join, write, publish
locations, readers/     the day's placeholders in paths, and each format's records
casts, writer           text to typed values, and rows to CSV, JSON or Parquet
operators/              scan, join and aggregate, in bounded memory; both engines run these
engine                  the interface of an engine: local/ uses worker processes, and spark/ uses a cluster
reporting, manifest     the verdict on a scan, the warnings, and `_manifest.json`
publishing, committers  replacing a day's folder atomically, from a staging folder (see `folders`)
results                 what the caller gets back
"""
