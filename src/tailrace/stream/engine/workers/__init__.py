"""One worker process.

process    spawns or forks the process
handle     the supervisor's side: requests, replies and crashes
main       the worker's side: the request loop, and the watchdog that enforces the limits
protocol   the frames and the shared memory between the two
"""
