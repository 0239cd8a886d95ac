"""Bucket documents written for Aleph2, and their translation to native settings."""
