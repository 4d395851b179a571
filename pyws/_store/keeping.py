"""Which versions a file keeps, and the other settings that it remembers from one save to the next."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

MOST_VERSIONS = 100_000


class Numbered(Protocol):
    number: int


Version = TypeVar("Version", bound=Numbered)


class Keeping(NamedTuple):
    keep: int = 1
    tags: dict[str, int] = {}  # noqa: RUF012
    abandoned: frozenset[int] = frozenset()  # the versions that a run went back from
    compress: bool = False

    def going_back(self, number: int, versions: Sequence[Numbered]) -> "Keeping":
        later = itertools.takewhile(lambda each: each.number > number, reversed(versions))
        return self._replace(abandoned=(self.abandoned | {each.number for each in later}) - {number})

    def evict(self, versions: list[Version]) -> tuple["Keeping", list[Version]]:
        """Abandoned versions go first, and then the oldest. A tagged one whose turn has come stays, beyond `keep`."""
        excess = len(versions) - self.keep
        if excess <= 0:
            return self, versions
        in_turn = sorted(versions, key=lambda each: each.number not in self.abandoned) if self.abandoned else versions
        leaving = {each.number for each in in_turn[:excess]}.difference(self.tags.values())
        staying = [each for each in versions if each.number not in leaving]
        return self._replace(abandoned=self.abandoned - leaving), staying
