"""The bucket file, and what a bucket needs from the machine that runs it.

settings  the keys of a bucket file, and of config.yaml
load      from a document to a `Bucket` that is ready to run
aleph2/   documents written for Aleph2
"""
