"""Stream processing: records pass through a user's JavaScript, which enriches them or aggregates them by key.

settings   the `stream:` section of a bucket file
script/    static analysis of a script, and the kernel that runs the script in V8
runtime/   the kernel's JavaScript: watermarks, windows, state and alerts; start at kernel.js
engine/    the driver loop, and the worker processes that host kernels
local/     the `stream` command on one machine: files or a pipe in, JSON lines out
spark/     the `stream` command on Spark
"""
