"""Regions find room to grow, however wide the address space is. On aarch64 it may have as few as 39 bits."""

from tests.support import native_memory, run_python

pytestmark = native_memory


def test_many_arrays_grow_in_place_side_by_side():
    run_python("""
        with pyws.workspace():
            arrays = [np.ones(1, "u1") for _ in range(24)]
        places = []
        for size in (2 * MIB, 3 * MIB, 8 * MIB):
            for array in arrays:
                array.resize(size, refcheck=False)
            places.append([array.ctypes.data for array in arrays])
        assert places[0] == places[1] == places[2]
    """)
