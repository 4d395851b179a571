import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from pyws._arena import Ranges

RANGES = {1000: 200, 1200: 64, 5000: 100}  # the first two touch, and still must not coalesce


class ArenaAgainstAListOfUnits(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.arena, self.blocks = Ranges(), {}
        for start, size in RANGES.items():
            self.arena.add(start, size)

    def first_fit(self, size, lowest):
        taken = {unit for start, length in self.blocks.items() for unit in range(start, start + length)}
        for start, length in RANGES.items():
            for candidate in range(max(start, lowest), start + length - size + 1):
                if taken.isdisjoint(range(candidate, candidate + size)):
                    return candidate, start
        return None

    @rule(size=st.integers(1, 8) | st.integers(1, 70), lowest=st.just(0) | st.integers(1000, 1300))
    def allocate(self, size, lowest):
        found = self.arena.allocate(size, lowest)
        assert found == self.first_fit(size, lowest)
        if found:
            self.blocks[found[0]] = size

    @precondition(lambda self: self.blocks)
    @rule(data=st.data())
    def free(self, data):
        start = data.draw(st.sampled_from(sorted(self.blocks)))
        del self.blocks[start]
        self.arena.free(start)

    @invariant()
    def is_sound(self):
        assert self.arena.is_sound()

    def teardown(self):
        for start in self.blocks:
            self.arena.free(start)
        assert [self.arena.allocate(size) for size in RANGES.values()] == [(start, start) for start in RANGES]


TestArenaIsFirstFit = ArenaAgainstAListOfUnits.TestCase


def test_a_range_can_be_removed_only_when_unused():
    arena = Ranges()
    arena.add(64, 64)
    start, _ = arena.allocate(1)
    with pytest.raises(ValueError, match="in use"):
        arena.remove(64)
    arena.free(start)
    arena.remove(64)
    assert arena.allocate(1) is None
