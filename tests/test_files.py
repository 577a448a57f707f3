import math

import pytest

from tiletune import InputError
from tiletune.files import parse_json


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1, "b": 2, "a": 3}', "the key 'a' appears twice"),
        ('[{"outer": {"a": {"x": 1}, "a": {"y": 1}}}]', "the key 'a' appears twice"),
        ('{"a": NaN}', "'NaN'; only finite"),
        ("[-Infinity]", "'-Infinity'; only finite"),
        ("[1e999]", "'1e999'; only finite"),
    ],
)
def test_json_that_would_lose_or_spoil_a_value(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_json(text)


def test_a_key_may_be_repeated_with_its_value():
    assert parse_json('{"a": [1.5], "a": [1.5]}') == {"a": [1.5]}


def test_a_file_that_is_not_stored_may_hold_infinity():
    assert parse_json("[0.5, Infinity]", finite=False) == [0.5, math.inf]
