"""A day of logs as typed, joined tables, with every record accounted for.

collection, plan    the collection file, and the tables that it declares
locations           which files or stored records make a table's day
reading/            those inputs as batches of records
columns, casts      the column rules: records to typed rows, and rejects
steps               what happens to rows: distinct, join, where
writer              rows to CSV, JSON or Parquet
tasks/              that work in pieces that fit in memory
engine              what spreads the pieces out: embedded/ on one machine, spark/ on a cluster
run, manifest, publishing
                    a day from start to end: when it fails, its account and its swap
backfill            days through an engine, the small ones several at a time
"""
