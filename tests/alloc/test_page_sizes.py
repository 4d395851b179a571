"""The allocator with pages of 16 and 64 KiB."""

import pytest


@pytest.mark.parametrize("size", [16, 64])
@pytest.mark.parametrize("location", ["RAM", "MMAP"])
def test_giving_pages_back_spares_the_arrays_that_share_them(run_with_pages, size, location):
    code = """
        ws, rng, live = pyws.Workspace(policy_location=sys.argv[1]), np.random.default_rng(0), {}
        for step, length in enumerate(np.exp(rng.uniform(5, 14, 400)).astype(int)):
            array = live[rng.integers(30)] = ws.zeros(length, "u1")
            assert not array.any()
            array.resize(length + step % 3 * 5000 - 100, refcheck=False)
            array.fill(array.size % 251 + 1)
            if step % 20 == 0:
                ws.trim()
                assert ws._pool.is_sound() and all((each == each.size % 251 + 1).all() for each in live.values())
    """
    run_with_pages(size, code, location)


@pytest.mark.parametrize(("size", "folio"), [(4, 2), (16, 32), (64, 128)])
def test_scratch_has_no_hole_in_a_folio_that_is_in_use(run_with_pages, path, size, folio):
    """A write to the folio would need disk space for the hole, and without that it is a SIGBUS."""
    code = """
        path, folio = sys.argv[1], int(sys.argv[2]) * MIB
        ws = pyws.Workspace(policy_location="MMAP", temp_file_path=path, initial_size=3 * folio)
        array, pin = ws.empty(folio * 11 // 4, "u1"), ws.empty(100 * KIB, "u1")
        del array
        ws.trim()
        status = os.stat(path)
        assert status.st_size % folio <= status.st_blocks * 512 < status.st_size % folio + folio // 4
    """
    run_with_pages(size, code, path, folio)
