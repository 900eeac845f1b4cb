"""Finds the selectors that may match a set of labels, without trying them all."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

from streams.model.selectors import Selector

_Item = TypeVar("_Item", bound=Hashable)
_Label = tuple[str, str] | None


class SelectorIndex(Generic[_Item]):
    """Files each item under one label that its selector requires, or under None if it requires none."""

    def __init__(self) -> None:
        self._by_label: dict[_Label, dict[_Item, None]] = {}
        self._labels: dict[_Item, list[_Label]] = {}

    def add(self, item: _Item, selector: Selector) -> None:
        required = (each for each in selector if each.operator == "In")
        choices: list[list[_Label]] = [[(each.key, value) for value in set(each.values)] for each in required]
        self._labels[item] = min(choices, key=self._crowd, default=[None])
        for label in self._labels[item]:
            self._by_label.setdefault(label, {})[item] = None

    def remove(self, item: _Item) -> None:
        for label in self._labels.pop(item):
            del self._by_label[label][item]
            if not self._by_label[label]:
                del self._by_label[label]

    def likely(self, labels: Mapping[str, str]) -> Iterator[_Item]:
        """The items whose selectors may match these labels, in no particular order."""
        for label in (None, *labels.items()):
            yield from self._by_label.get(label, ())

    def _crowd(self, labels: list[_Label]) -> int:
        return sum(len(self._by_label.get(label, ())) for label in labels)
