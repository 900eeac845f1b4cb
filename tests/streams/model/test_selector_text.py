"""Label selectors as they are typed."""

import pytest

from streams.model import Invalid
from streams.model.selector_text import read_selector
from streams.model.selectors import selects

LABELS = {"pool": "a100", "example.com/gpus": "8", "spot": ""}


@pytest.mark.parametrize(
    ("typed", "matches"),
    [
        *(
            (each, True)
            for each in ("pool=a100", " pool == a100 ", "pool", "spot=", "!zone", "zone!=b", "zone notin (b)")
        ),
        *((each, True) for each in ("pool in (h100, a100),spot", "example.com/gpus>4", "pool in(a100)")),
        *((each, False) for each in ("pool=a10", "pool=a100,zone", "!spot", "pool!=a100", "example.com/gpus<8")),
        *((each, False) for each in ("pool notin (a100,h100)", "zone=", "pool=A100")),
    ],
)
def test_it_selects_as_kubectl_does(typed, matches):
    assert selects(read_selector(typed), LABELS) == matches


@pytest.mark.parametrize("typed", ["", " ", "a=b,", "pool: a100", "a in b", "a in (b", "a=b=c", "a>x", "!a=b", "a='b'"])
def test_a_typo_is_refused(typed):
    with pytest.raises(Invalid, match="is not a label selector"):
        read_selector(typed)
