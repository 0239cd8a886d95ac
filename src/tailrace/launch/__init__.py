"""Batch jobs: a job definition resolves to a plan, and a backend carries the plan out.

yaml_job, clojure/, objects   three ways to write a job, which all fill in a `definition`
command_line, layers, options what a key's value is, and where it came from
resolve                       a definition becomes a `plan`, with `steps`, `cluster` and `uploads`
local, emr/                   the backends
launcher                      what happens when a definition fires: hooks, a backend, waiting
"""
