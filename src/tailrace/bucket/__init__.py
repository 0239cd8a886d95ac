"""The bucket file, native or Aleph2's, and what it needs of the machine that runs it."""
