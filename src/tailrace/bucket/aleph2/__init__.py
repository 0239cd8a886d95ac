"""Bucket documents written for Aleph2. No other package knows their keys.

scripting    the v1 wrapper around a bucket, and the `scripting` block
keys         the keys of a v2 bucket
translation  from a v2 bucket to native settings
"""
