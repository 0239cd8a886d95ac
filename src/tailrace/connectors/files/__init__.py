"""The `file` input, which follows the files that a glob matches, and the `file` output.

The input relies on `records.tracking` to know which bytes of which file it has read.

connector  declares both kinds
input      decides when to scan and read, and reports files that cannot be read
follower   reads files from their cursors, and decides when a last line is complete
file_set   the files and cursors of one input, and the files that it holds open
output     appends records to a file
"""
