"""Small numbers for the values that buckets have in common, so that an array can say which bucket has which."""

from collections import Counter
from collections.abc import Hashable
from typing import Generic, TypeVar

_Value = TypeVar("_Value", bound=Hashable)


class SharedValues(Generic[_Value]):
    """Numbers start at 1. One is used again once the last bucket with its value has gone."""

    def __init__(self) -> None:
        self.by_number: dict[int, _Value] = {}
        self._numbers: dict[_Value, int] = {}
        self._users = Counter[int]()
        self._vacant: list[int] = []

    def add(self, value: _Value) -> tuple[int, bool]:
        """Gives its number, and whether the value is new."""
        if is_new := (number := self._numbers.get(value, 0)) == 0:
            number = self._numbers[value] = self._vacant.pop() if self._vacant else len(self._numbers) + 1
            self.by_number[number] = value
        self._users[number] += 1
        return number, is_new

    def remove(self, number: int) -> None:
        self._users[number] -= 1
        if not self._users[number]:
            del self._users[number], self._numbers[self.by_number.pop(number)]
            self._vacant.append(number)
