"""The file tracker: it knows which bytes of which file have been read.

A bucket's file input, `stream --state` and Spark's followed folder all use it. A name says little about a log file,
because rotation renames, copies, truncates and compresses it. So an offset is stored with a fingerprint of the content
before it, and reading resumes in whichever file has that content.

fingerprint  hashes that identify content up to an offset, and reading a file while computing them
cursor       the stored offset of one file, and its earlier formats
saved_text   takes a file's text out of its stored reader, and reads it back
rotation     the names that rotation gives to a log, and how to recognise a copy
file_set     the files and cursors of one reader
scan         matches cursors to the files that are on disk now. Start here
untracked    decides whether a file without a cursor is really new
"""
