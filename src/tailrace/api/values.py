"""Parsers for the values that flags share with settings files. Each raises `ValueError` with what to write instead."""

from tailrace.config.values import (
    format_duration,
    parse_count,
    parse_days,
    parse_duration,
    parse_encoding,
    parse_positive_duration,
    parse_regex,
    parse_size,
)

__all__ = [
    "format_duration", "parse_count", "parse_days", "parse_duration", "parse_encoding", "parse_positive_duration",
    "parse_regex", "parse_size",
]  # fmt: skip
