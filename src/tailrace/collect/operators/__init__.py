"""The operators that both engines run. Rows are kept in spill files between steps, so memory stays bounded.

scan            input splits to typed rows and rejects, by the rules in `columns`
execution       the order of the steps after the scan, for either engine
bloom           pruning a large catalogue to the keys that a day uses
passes          distinct, join and where, over partitions that fit in memory
relational      the same three operations on a single DataFrame
aggregate       group_by and totals, in DuckDB
spill, workers  rows on disk, and the interface for running tasks
"""
