"""The engine for a cluster. Spark schedules tasks and shuffles opaque Arrow bytes, and each task runs `operators/`.

engine          runs each table's jobs concurrently, and reports their progress
scan            the first stage: input splits to typed rows and rejects
operators       joins and aggregates: which side is shuffled or broadcast
stages          one stage: read a shuffle into spill files, run a function, and write the next shuffle
partitioners    which partition each row goes to
shuffle         spill files as shuffle blocks, and Spark's shuffle itself
"""
