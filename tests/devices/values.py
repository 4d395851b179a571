import numpy as np


def overwrite(array, value):
    """On the host or a GPU, by a copy: the simulated GPUs run no kernel."""
    if isinstance(array, np.ndarray):
        array.fill(value)
    else:
        array.set(np.full(array.shape, value, array.dtype))


def copyable(array):
    """A view of a contiguous GPU array, whose `copy` needs no kernel."""

    class Copyable(type(array)):
        def copy(self, order):
            copy = type(self).__base__(self.shape, self.dtype)
            copy.data.copy_from_device_async(self.data, self.nbytes)
            return copy

    return array.view(Copyable)
