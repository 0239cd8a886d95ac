"""The life of a bucket in the service, from its document to its run and status.

admission    validates a document, and returns a version that is ready to run
vetting      finds which grants an editor's document needs, before anything on the host is looked at
masking      hides the secrets in a document or a log
visibility   what a caller may read of a bucket's messages, raw input and rejects
manager      holds all the buckets, and applies the changes that callers, files and other nodes make
served       one bucket: starts it, stops it, replaces its version and takes its posted records
lifecycle    the state machine that says which state a bucket is in, and why
drain        finishes this node's backlog of a bucket that has moved to another node
stored       reads and resets a bucket's store
summary      a store's backlog and failures, whether or not the bucket runs
ingest       parses a posted body into records, with backpressure
playground   runs a script on a bucket's recent input
"""
