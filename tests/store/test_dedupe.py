from hashlib import blake2b
from types import SimpleNamespace

import pytest

from tailrace.records.batch import Batch
from tailrace.store.change import Change
from tailrace.store.dedupe import Dedupe, without_duplicates


def kept_lines(keys, stored=()):
    batch = Batch("in", "".join(f'{{"k":{key}}}\n' for key in keys).encode(), range(1, len(keys) + 1))
    view = SimpleNamespace(seen_since=lambda digests, _: digests & set(stored))
    return list(without_duplicates(batch, Dedupe(key=("k",)), view, Change()).lines)


@pytest.mark.parametrize(
    "keys", [['"a/b"', r'"a\/b"', r'"\u0061/b"'], ['"é😀"', r'"\u00E9\ud83d\ude00"'], [r'["\n",1]', r'["\u000a",1]']]
)
def test_every_spelling_of_a_string_is_one_key(keys):
    assert kept_lines(keys) == [1]


def test_different_values_stay_different_keys():
    assert kept_lines(['"a/b"', r'"a\\/b"', "1", '"1"']) == [1, 2, 3, 4]


def test_a_key_that_an_earlier_release_stored_still_matches():
    assert kept_lines(['"a/b"', r'"a\/b"', '"c"'], [blake2b(b'"a/b"', digest_size=16).digest()]) == [3]
