"""Processes and threads: finding and stopping a process tree, what child processes share, and blocking calls."""
