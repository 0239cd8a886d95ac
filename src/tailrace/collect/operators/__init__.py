"""The work that both engines spread out. Rows wait in files between steps, so that memory stays bounded.

workers     what runs a task: a pool of processes, or the process that asks
spool       rows on disk
intake      the first pass: inputs to typed rows
lookup      the entries of a large catalogue that a day needs
passes      distinct, joins and conditions, in shares that fit in memory
groups      group_by, in DuckDB
joining     the order of look-ups, passes and groups, wherever the rows are held
"""
