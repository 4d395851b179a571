"""Counts the work of rebuilding a tree. Through shared nodes, a few bytes could otherwise stand for any amount."""

from collections import deque
from collections.abc import Callable, Sized
from typing import Any

import numpy as np

from pyws._store.attrs import are_plain
from pyws._store.state.codec import Codec, Fields

ITEM = 8  # work is in bytes, and this is that of a pointer
ALLOWANCE = 64 << 20
ALLOWANCE_PER_BYTE = 8  # of the arrays and the tree
DEEPEST = 256  # hashing a tuple recurses in C, unchecked


class Effort:
    def __init__(self, stored_bytes: Callable[[], int] | None = None) -> None:
        """Without `stored_bytes` it only counts, until `check` is called."""
        self._spent, self._limit, self._stored_bytes = 0, ALLOWANCE, stored_bytes
        self._measures: dict[int, tuple[object, int, int]] = {}  # by id; each object is kept, so no other gets its id
        self._insides: dict[int, tuple[object, Fields]] = {}

    def check(self, stored_bytes: int) -> None:
        self._limit = ALLOWANCE + ALLOWANCE_PER_BYTE * stored_bytes
        if self._spent > self._limit:
            raise ValueError("it repeats shared values so often that rebuilding it is out of proportion to its size")

    def _spend(self, amount: int) -> None:
        self._spent += amount
        if self._stored_bytes and self._spent > self._limit:
            self.check(self._stored_bytes())

    def read(self, value: object) -> None:
        """All of it, as hashing does."""
        self._spend(self._measure(value)[0])

    def build(self, codec: Codec, fields: Fields) -> None:
        for name, value in fields.items():
            if name not in codec.merely_held:
                self.read(value)
            elif isinstance(value, list | dict):
                self._spend(ITEM * len(value))
                if isinstance(value, dict) and not are_plain(value):  # a copy may hash the keys again
                    self.read(list(value))

    def note_inside(self, value: object, fields: Fields) -> None:
        """A user's class may hash its fields."""
        self._insides[id(value)] = value, fields

    def _measure(self, value: Any) -> tuple[int, int]:
        """Its size with each shared part counted every time, and its depth."""
        if isinstance(value, str | bytes | bytearray):
            return ITEM + len(value), 0
        if isinstance(value, int):
            return ITEM + value.bit_length() // 8, 0
        if id(value) in self._measures:
            return self._measures[id(value)][1:]
        if id(value) in self._insides:
            items = list(self._insides[id(value)][1].values())
        elif isinstance(value, dict):
            items = [*value, *value.values()]
        elif isinstance(value, list | tuple | set | frozenset | deque):
            items = list(value)
        elif isinstance(value, np.ndarray):
            if value.dtype != object:
                return ITEM + max(value.nbytes, value.size), 0
            items = value.ravel().tolist()
        elif isinstance(value, range):
            return ITEM * (1 + abs((value.stop - value.start) // value.step)), 0
        else:  # pandas' ranges have a length and no bytes
            return ITEM + (
                len(value) if type(value).__module__.startswith("pandas") and isinstance(value, Sized) else 0
            ), 0
        sizes, depths = ([ITEM * len(items)], [0]) if are_plain(items) else zip(*map(self._measure, items), strict=True)
        if max(depths) >= DEEPEST:
            raise ValueError(f"a key or a field is nested beyond {DEEPEST} levels")
        self._measures[id(value)] = value, ITEM + sum(sizes), 1 + max(depths)
        return self._measures[id(value)][1:]
