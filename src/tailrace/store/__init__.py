"""A bucket's stored data: compressed JSON lines in day folders, and one SQLite index that says what is committed.

names     bucket names, and the addresses of their streams
index     the SQLite file and its format version
change    what one commit holds
extents   runs of committed records, and reading their bytes
segments  appending frames to the files
sealing   ending a segment, and merging a slow source's frames
writer    commits, and recovery after a crash
reading   committed data, as a snapshot or after a position
group     what sources have added since the last commit
shapes    the fields and types that records have
sql       a stream as a DuckDB view
journal   the writer as the supervisor's tasks use it: group commits, back-pressure, the log
log       an entry of the log
dedupe    dropping records that were seen before
"""
