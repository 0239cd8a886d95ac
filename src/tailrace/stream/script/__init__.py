"""A user's script: its static analysis, and the kernel that runs it in a V8 isolate."""
