"""Running buckets. One supervisor process has an asyncio task for each bucket, and a task for each of its stages.

    scripts, inputs, posts -> raw log -> source -> driver loop -> sink -> records and results -> outputs, archive

supervisor  all the buckets of a process, and the signals that stop them
options     what a run is asked to do, and what it reports
bucket      one bucket's tasks, and the order in which they end
processing  runs the driver loop whenever there is raw input or a timer is due, and commits its output
source      the raw log as the driver loop's source
health      the failures that make a bucket `failing`
rejects     whether most recent records were rejected
failures    reports to `on_failure`
archive     copies segments to the archive
retention   deletes expired segments
trial       `tailrace test`
replay      `tailrace replay`
"""
