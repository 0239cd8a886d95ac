"""Batch jobs. A job definition resolves to a plan, and a backend runs the plan.

yaml_job, python_job, lemur/  the three languages of a job definition. Each builds the same model
job/                          that model
planner/                      turns the model and a command line into a `plan`
launcher                      what happens when a job fires: checks, hooks, uploads and a backend
local, emr/                   the backends
transfer, uris                copying files between this machine, S3 and the web
report, secrets               printing and saving a plan, with its secrets masked
exits                         exit codes and stop signals
"""
