"""`frozen` gives what `dataclass(frozen=True)` would."""

from dataclasses import replace

from plugman.model.sources import GitSource, InlineSource, RelativeSource

URL = "https://example.test/a.git"


def test_a_field_that_is_not_compared_is_not_hashed_or_shown():
    plain, with_login = GitSource(URL), GitSource(URL, written="https://me:secret@example.test")
    assert (plain, hash(plain), repr(plain)) == (with_login, hash(with_login), repr(with_login))
    assert repr(plain) == f"GitSource(url='{URL}', ref=None, sha=None, path='', plugin=None)"
    assert replace(plain, ref="main") != plain


def test_values_of_two_classes_differ():
    assert len({RelativeSource("{}"), InlineSource("{}"), InlineSource("{}")}) == 2
