"""Bytes to batches of records: framing, formats and rejects. One reader serves every input.

reader, inputs      the reader, and files read with it, whole or in spans
text                encodings, byte-order marks and line ends
lines, documents    a record on each line, and JSON that is not
multiline           records of several lines
rows, table         a table's rows, and finding its separator and header
builder, batch      what makes a record or a reject, and the shapes in which they move on
fields, settings    one field of a batch, and the keys that say how to read
"""
