"""A bucket's stored data: compressed JSON lines in day folders, and one SQLite index that says what is committed.

A commit appends zstd frames to segment files, syncs them, and then lists them in the index. An extent is the index's
entry for one frame. A position numbers a record within its stream, as an offset does in Kafka.

    names         bucket names, and the addresses of their streams
    index         the SQLite file and its format version
    commit_log    a second copy of the index, with checksums
    change        what one commit holds
    segments      appending frames to segment files
    sealing       closing a segment for good, and compacting small frames
    writer        commits
    extents       finding and reading committed frames, also past damage
    reading       a read-only view of a bucket, for any process
    journal       the asyncio front of the writer, with group commits and back-pressure
    group         the batches that wait for the next group commit
    dedupe        dropping records whose key was seen before
    log           an entry of a bucket's log
    epochs        what makes record ids unique
    episodes      open and past alerts
    sources       the open sources, for the buckets that read this one
    health        how a part of a bucket says that it is failing

When something has gone wrong:

    damage        what a reader says about a file that it cannot read
    integrity     whether an index can be trusted
    recovery      what a writer does at its start, after a crash
    monitor       a full disk or damage as a failure of the running bucket
    verification  checking every file
    repair        setting damage aside
    rebuilding    an index from the segments alone
"""
