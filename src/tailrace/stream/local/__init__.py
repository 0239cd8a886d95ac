"""`tailrace stream` without Spark: the driver loop as a Unix filter, from files or a pipe to a file or stdout.

run          one run, from its checks to its last commit; start here
job          what a run is asked to do, and the checks of its files, for both engines
source       the inputs in order, as the driver loop's events
file_reader  local files, whole or from the cursors that a state has for them
live         a pipe or a terminal, with timer ticks
progress     the committed offset in each file
sink         the output and the rejects, and how both engines resume them after a kill
state        the folder that `--state` names
"""
