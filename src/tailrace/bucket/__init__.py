"""The bucket file, native or Aleph2's, and what it needs of the machine that runs it.

settings               the native keys
scripting              Aleph2's v1 wrapper, and its `scripting` block
aleph2_keys, aleph2    Aleph2's v2 keys, and the native settings that they stand for
load                   from a document to a bucket that is ready to run
"""
