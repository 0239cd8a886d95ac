"""The engine for one machine, which runs `operators/` in worker processes.

engine      schedules the scans and the writes
pool        the worker processes
cache       scanned catalogues, kept between runs
"""
