"""From a document to a running bucket, and what can be learnt of one.

admission    a document becomes a bucket that is ready to run, or is refused
vetting      what an editor's document needs a grant for, judged before anything of the host is looked at
masking      a document or a log without its secrets
hosted       one bucket: starting, stopping, replacing and feeding it
leftovers    what a node still has of a bucket that has moved to another
fleet        all of them, and the changes that callers and files make
status       what is shown of a bucket, with its recent history
showing      that status as a caller gets it
stored       reading a bucket's data for a response
ingest       a request's body as records
playground   a script on a bucket's recent input
"""
