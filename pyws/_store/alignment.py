"""Where an array's runs start. A reader can map several side by side only if each starts on one of its pages."""

from pyws._store.format import ALIGNMENT, BLOCK
from pyws._system.memory import PAGE_SIZE

LARGEST_PAGE = 64 << 10  # of aarch64 and POWER
PORTABLE_FROM = 4 << 20  # a smaller array is cheap to copy, and padding it so far would show in the file's size


def alignment_for(capacity: int) -> int:
    """For an array of so many bytes, slack included."""
    if capacity >= PORTABLE_FROM:
        return max(LARGEST_PAGE, PAGE_SIZE)
    return PAGE_SIZE if capacity > BLOCK else ALIGNMENT


def outgrows_its_runs(nbytes: int, capacity: int) -> bool:
    """Whether an array that grows to this capacity must be written anew, to get the alignment of a large one."""
    return nbytes < PORTABLE_FROM <= capacity
