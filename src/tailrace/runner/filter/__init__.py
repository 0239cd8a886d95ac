"""`tailrace stream`: the pump as a Unix filter, with files or a pipe for its feed and a file for its sink."""
