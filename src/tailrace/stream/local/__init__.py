"""`tailrace stream`: the pump as a Unix filter, with files or a pipe for its feed and a file for its sink.

run          one run, from its checks to its last commit
places       the files that the inputs' names stand for
feed         the inputs in their order: each a `named_file` or `live`, and small files in a `bundle`
sink         the output and the rejects
state        the folder that `--state` names, which holds the `progress` through files as `marks`
"""
