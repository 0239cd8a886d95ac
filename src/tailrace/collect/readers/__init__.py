"""Reading a table's files and stored records into batches of `Records`.

splits                             cuts files into parts for the workers, and sends each part to its format's reader
json_lines, tables, avro, parquet  one reader for each format (`tables` is CSV)
records                            the batches that the readers return, and access to their fields
values                             far dates, nanoseconds and 32-bit floats, for `avro` and `parquet`
"""
