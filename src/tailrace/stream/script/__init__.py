"""A user's script: its static analysis, and the kernel that runs it. Only `isolate` and `kernel` load V8.

definition    a script with its settings, tables and traits, as it is sent to a worker
analysis      checks a script and derives its traits, with the next five modules
syntax        scopes and other queries on the syntax tree
flow          where values go, and which code runs
checks/       the mistakes for which a script is refused
parallelism   whether several workers may run the script
fields        which fields of a record the script can read or set
kernel        the calls into ../runtime: a batch in; records, results and rejects out
fast_path     cheaper ways to pass a batch to V8
isolate       the V8 context
output        what a kernel call returns
aleph2        the names that only Aleph2 scripts use
"""
