"""Collection files in the served folder, run on their schedule.

settings    the keys that the service reads, and which days a run takes
scheduled   one collection: waiting, running, and keeping each day's account
child       the process that does the work, so that the service loads no table library
"""
