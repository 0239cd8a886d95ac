"""Running buckets: one task for each in one supervisor, with a task of its own for each stage.

supervisor    all the buckets of a process, and the signals that stop them
bucket        one bucket's tasks, and the order in which they end
options       what a run is asked to do, and what it reports
processing    raw input through the pump, whenever there is some
feed, sink    the pump's two ends, on the store
pieces        raw extents as the pump takes them
days          what a replay needs to know of how each day ended
failures      who hears that something went wrong
hdfs_drops    a drop folder on HDFS
archive       copying segments to the archive
retention     deleting what has expired
trial         `tailrace test`
replay        `tailrace replay`
"""
