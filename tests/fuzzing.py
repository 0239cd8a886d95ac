"""What the fuzz tests share. `TAILRACE_FUZZ=50` runs them 50 times as long, on inputs that differ in each run."""

import os

from hypothesis import settings
from hypothesis import strategies as st

_SCALE = int(os.environ.get("TAILRACE_FUZZ", "1"))


def fuzz(examples):
    return settings(max_examples=examples * _SCALE, derandomize=_SCALE == 1)


def soup(words, *others, size=25):
    """Text made of a format's own marks, which gets much further into its parser than random characters do."""
    return st.lists(st.sampled_from([*words.split(), *others]), max_size=size).map(words[:0].join)


def trees(leaves, keys):
    """Nested lists and mappings, as a settings file can hold them."""
    return st.recursive(
        leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4), max_leaves=8
    )


@st.composite
def damaged(draw, document, values):
    """A good document in which one value, at any depth, is replaced by another."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 9)) == 9:
        return draw(values)
    key = draw(st.sampled_from(list(document) if isinstance(document, dict) else range(len(document))))
    copy = document.copy()
    copy[key] = draw(damaged(document[key], values))
    return copy
