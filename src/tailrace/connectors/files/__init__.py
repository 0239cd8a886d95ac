"""Following the files that a glob matches.

A name says little about a log file, since rotation renames, copies, truncates and compresses it. So a cursor belongs
to content: it remembers the bytes at the start and just before its offset, and goes on in the file that has them.

cursor     how far a file has been read, and whether a file has what a cursor has read
names      what rotation makes of a file's name
listing    which files and cursors are an input's, and what a folder holds
survey     which cursor belongs to which file, now. It uses:
  claims     the pairs made so far
  search     a cursor's file under a new name, or a copy of it
  newcomers  the files that are left, and whether each is really new
  compare    what the content of files says about them
handles    keeping files open, to finish one that is deleted
follower   reading files from their cursors
last_line  whether a last line with no newline is complete
input      when to look, and reporting files that cannot be read
"""
