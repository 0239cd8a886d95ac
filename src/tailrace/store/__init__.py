"""A bucket's stored data: compressed JSON lines in day folders, and one SQLite index that says what is committed.

A commit appends zstd frames to segment files, syncs them, and then lists them in the index. An extent is the index's
entry for one frame. A position numbers a record within its stream, as an offset does in Kafka.

    names     bucket names, and the addresses of their streams
    index     the SQLite file and its format version
    change    what one commit holds
    segments  appending frames to segment files
    sealing   closing a segment for good, and compacting small frames
    writer    commits, and recovery after a crash
    extents   finding and reading committed frames
    reading   a read-only view of a bucket, for any process
    journal   the asyncio front of the writer, with group commits and back-pressure
    group     the batches that wait for the next group commit
    dedupe    dropping records whose key was seen before
    log       an entry of a bucket's log
"""
