"""Random whole functions give what they give undecorated, on both back ends."""

import warnings

import pytest

from tests.fusion.comparing import assert_same, defined, logged, operations_in
from tests.fusion.writer import UNSEEN, Writer, arguments
from tests.support import FIRST_SEED

BATCH = 40


def outcome(source, seed, call):
    """All that the function leaves behind, and its passes."""
    namespace = defined(source, **UNSEEN)
    a, b, c, holder, kept = arguments(seed, namespace)
    with warnings.catch_warnings(action="ignore"):
        results, runs = call(namespace["program"], a, b, c, holder, kept)
    arrays = [*results, a, b, c, holder.u, holder.items["u"], namespace["shared"]]
    return [arrays, kept, [[one is other for other in arrays] for one in arrays]], runs


def operations_of_an_equal_program(seed):
    source = Writer(seed).program()
    plain, _ = outcome(source, seed, lambda function, *arguments: (function(*arguments), None))
    try:
        ours, runs = outcome(source, seed, logged)
        assert_same(ours, plain)
    except Exception as error:
        error.add_note(f"seed {seed}:{source[source.index('def program') - 1 :]}")
        raise
    return len(operations_in(runs))


@pytest.mark.parametrize("batch", range(40 if FIRST_SEED else 3))
def test_any_program(back_end, batch):
    first = FIRST_SEED + BATCH * (2 * batch + (back_end == "generated"))
    assert sum(operations_of_an_equal_program(seed) for seed in range(first, first + BATCH)) > 5 * BATCH
