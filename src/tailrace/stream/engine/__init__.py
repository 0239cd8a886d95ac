"""The stream engine: it moves events from a source, through kernels in worker processes, to a sink that commits.

events         the events, and the source and sink protocols
driver         the driver loop: ordering, checkpoints, commits and recovery; start here
program        reads a script and its lookup tables, and analyses the script in a worker
worker_group   routes one driver's events to its workers
pool           the worker processes that all drivers share
runaway        decides when a script keeps exceeding its limits
workers/       one worker process, from both sides of its socket
"""
