"""The loops that move records: from a source, through the kernel, to a commit."""
