"""The engine for one machine: worker processes, and files in between so that memory stays bounded.

pool, worker    the processes
spool           rows on disk, between passes
intake          the first pass: inputs to typed rows
cache           that pass's result for catalogues, kept between runs
lookup          the entries of a large catalogue that a day needs
passes          distinct, joins and conditions, in shares that fit in memory
groups          group_by, in DuckDB
engine          all of these in order
"""
