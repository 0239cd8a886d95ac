"""Turning bytes into batches of records. One reader serves every input, so the same bytes give the same records.

formats            recognises a file's format and compression, and refuses input that is not text
splits             reads a file, whole or as input splits
reader, settings   the incremental reader, and the settings that configure it
text               encodings, byte-order marks and line endings
lines, documents   parsers for logs (with multiline records), and for JSON documents that take several lines
rows, table        the CSV parser, and the detection of a table's delimiter and header
messages, objects  Kafka messages as records; dictionaries and data frames as records
builder, batch     the checks that make a record or a reject, and the types in which both travel
episodes           the type in which changes to alert episodes travel
fields             reads or adds one field throughout a batch
redaction/         a bucket's `redact` rules
tracking/          which bytes of which file have been read, for buckets and for `stream --state`
time_formats.json  the timestamp formats that scripts, `time_field` and `collect` read
"""
