"""What a bucket reads besides its scripts, and where it sends what it stores.

settings   the entries of `inputs`, `outputs` and `on_failure`
secrets    `${ENV.NAME}` in a setting, and keeping its value out of messages
glob       finding the files that a pattern matches
check      what must be true of this machine before a connector starts
context    what a connector is given: its bucket's journal, and a way to report trouble
marks      the names under which positions are stored
trouble    failures in a row: backoff, reporting, giving up
threads    blocking calls, kept apart from the threads that commit
kafka      what Kafka's input and output share
inputs/    followed files, Kafka, other buckets
outputs/   the delivery loop, and files, webhooks, Kafka and notifications
"""
