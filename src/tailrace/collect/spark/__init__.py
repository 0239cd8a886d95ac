"""The engine for a cluster. Spark carries rows, as Arrow files that it never opens, to tasks that run `tasks/`.

deals       which rows go to which task
parcels     rows as the items that Spark carries, and back
shuffles    Spark's shuffle, as the way to carry and to keep them
stages      one step on every executor: rows in, rows dealt out, and a short note for the driver
reading     the first stage: inputs to typed rows, and rejects
passes      look-ups, joins and groups as stages
jobs        several tables' stages at once, with their progress
engine      all of these in order
"""
