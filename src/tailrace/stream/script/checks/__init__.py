"""Finds the mistakes that make a script certain not to do what it says. A script that may work is never refused.

subject        the script under check, as the other modules see it
entry_points   functions that Tailrace would never call, or cannot call
names          globals, helpers, tables and params that do not exist
arguments      `map`'s text used as a record, `enrich`'s record as text, a count as an object, and an absent window
results        functions that never return what Tailrace needs
"""
