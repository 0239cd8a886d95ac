"""Runs the collection files of the served folder on their schedule.

settings    the keys that the service reads, and which days a run collects
scheduled   one collection: its schedule, its runs, and the report of each stream and day
child       the process that collects, so that the service itself loads no table library
"""
