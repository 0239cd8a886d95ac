"""What every job on Spark shares.

target      which master, with which settings, checked before anything starts
driver      Spark's own process, from its start to its end
archives    Tailrace and its libraries, packed for executors
executors   getting those to them, and checking that they can run them
failures    Spark's errors as one line
session     all of these in order: `open_spark`

Only `session` and what it imports need PySpark.
"""
