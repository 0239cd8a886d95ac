"""The engine for one machine: it runs `tasks/` in worker processes.

pool, worker    the processes
reading         cutting inputs so that every worker is busy
cache           catalogues as they were read, kept between runs
engine          all of these in order
"""
