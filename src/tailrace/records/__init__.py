"""Bytes to batches of records: framing, formats and rejects. One reader serves every input."""
