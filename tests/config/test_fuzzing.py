"""Any text gives a value, or an error in the user's words."""

from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailrace.config import values
from tailrace.config.document import parse_document
from tailrace.config.patterns import limited_search, parse_regex
from tailrace.errors import InvalidInput
from tests.fuzzing import fuzz, soup

WORDS = "0 1 12 2027 9999 0000 . .. - / _ e ٣ ² ms m M h day w kb GiB today inf utf-16 idna"
VALUES = soup(WORDS, " ", "\n", "\0", "9" * 400, "9" * 5000, size=7)
PATTERNS = soup(r"a . * + ? ( ) [ ] { } {2} {9,} {e<1} | ^ \ \1 \N (?i) (?x) (?a) (?u) (?L) (?P<n> (?<= [:", size=8)
YAML = soup(
    r"""a: b - ? [ ] { } , &x *x <<: ! !!int !<x> | > |9 " ' \ \U \UFFFFFFFF \ud800 # --- ... % ~""",
    *(" ", " ", ": ", "\n", "\n  ", "\t", "\xa0", "\0", "\x85", "%YAML 1.1\n", "%YAML 1.7\n---\n", "%TAG "),
)
PARSERS = [getattr(values, f"parse_{kind}") for kind in ("positive_duration", "size", "count", "days", "encoding")]


@pytest.mark.parametrize("parse", PARSERS, ids=lambda parse: parse.__name__)
@fuzz(200)
@given(text=VALUES)
def test_a_value_is_read_or_quoted_in_the_refusal(parse, text):
    try:
        assert parse(text) is not None
    except ValueError as error:
        assert str(error).startswith('"')


@given(st.integers(0, 10**12))
def test_a_duration_that_was_printed_reads_back(milliseconds):
    duration = timedelta(milliseconds=milliseconds)
    assert abs(values.parse_duration(values.format_duration(duration)) - duration) <= timedelta(microseconds=1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@fuzz(400)
@given(PATTERNS)
def test_a_pattern_that_is_accepted_can_be_run(text):
    try:
        parse_regex(text)
    except ValueError as error:
        assert "regular expression" in str(error) or "repeats" in str(error)
    else:
        limited_search(text)("aa")


@pytest.mark.filterwarnings("error")
@fuzz(600)
@given(YAML)
def test_a_document_is_read_or_refused_by_name(text):
    try:
        assert () in parse_document(text, Path("b.yaml")).lines
    except InvalidInput as error:
        assert str(error).startswith("b.yaml")
