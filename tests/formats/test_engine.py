import copy
import fractions
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pyws
from tests.formats.libraries import convert, library, save
from tests.support import MIB, run_python

xr = pytest.importorskip("xarray")
pd = pytest.importorskip("pandas")

CUBE = np.arange(5 * 300 * 70.0).reshape(5, 300, 70)


def weather():
    temperature = np.array([[1.5, np.nan, 3], [4, 5, 6]], "f4")
    return xr.Dataset(
        {"t": (("time", "site"), temperature, {"units": "K"}), "wet": ("time", [True, False]), "total": 7},
        {"time": pd.date_range("2020-01-01", periods=2), "site": ["a", "bc", "d"], "height": ("site", [1, 2, 3])},
        {"title": "weather"},
    )


def test_a_file_opens_by_its_name_with_arrays_state_and_attributes(path):
    arrays = {"u": CUBE, "chars": np.array([b"a"] * 5), "few": np.arange(3, dtype=">i4")}
    save(path, arrays, {"step": 3, "u/units": "m"}, {"net": {"W": -CUBE}, "lr": 0.1})
    with xr.open_dataset(path) as found:
        assert (found.attrs, found.u.attrs) == ({"step": 3, "state/lr": 0.1}, {"units": "m"})
        assert (found.u.dims, found.few.dims) == (("dim_0_5", "dim_1", "dim_2"), ("dim_0_3",))
        assert (found.chars.values.tolist(), found.few.values.tolist()) == ([b"a"] * 5, [0, 1, 2])
        assert np.array_equal(found.u + found["state/net/W"], 0 * CUBE)
    assert list(xr.open_dataset(path, drop_variables=["u", "chars"])) == ["few", "state/net/W"]
    assert [list(xr.open_dataset(path, group=group)) for group in ("net", "/state/net", "net/W")] == [["W"]] * 3
    with pytest.raises(KeyError, match=r"no group 'ne'.*\['net', 'lr'\]"):
        xr.open_dataset(path, group="ne")


def test_a_labelled_group_is_as_it_was_saved(path):
    plain = weather().assign(raw=("time", [1, 2], {"units": "days since 2000-01-01", "range": np.arange(2)}))
    datasets = {"plain": plain, "stacked": plain.stack(z=["time", "site"]), "empty": xr.Dataset()}
    arrays = {"named": plain.t, "unnamed": plain.t.rename(None), "axis": plain.time}
    save(path, state={"deep": datasets | arrays, "model": fractions.Fraction(1, 3)}, allow_pickle=True)
    for name, saved in datasets.items():
        xr.testing.assert_identical(xr.open_dataset(path, group=f"deep/{name}"), saved)
    for name, saved in arrays.items():
        xr.testing.assert_identical(xr.open_dataarray(path, group=f"state/deep/{name}"), saved)
    assert "t" not in xr.open_dataset(path, group="deep/plain", drop_variables="t")


def test_the_whole_file_keeps_the_axes_of_its_datasets_apart_and_names_its_pickles(path):
    state = {"a": weather(), "b": weather().isel(time=[1]), "model": fractions.Fraction(1, 3)}
    with pytest.warns(RuntimeWarning, match="'state/model': it is a pickle"):
        found = xr.open_dataset(save(path, state=state, allow_pickle=True))
    assert found["state/b/t"].sel({"state/b/time": "2020-01-02", "state/b/site": "bc"}) == 5
    assert found["state/a/t"].shape == (2, 3)


def test_a_frame_opens_as_a_dataset(path):
    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0], "c": [5, 6]}, pd.RangeIndex(4, 0, -2))
    found = xr.open_dataset(save(path, state={"log": frame}), group="log")
    assert found.to_dataframe().to_dict() == frame.to_dict()


def test_an_index_with_no_rows_behind_it_is_not_filled_in(path):
    save(path, state={"u": CUBE, "log": pd.DataFrame(index=pd.RangeIndex(1 << 25))})
    with pytest.warns(RuntimeWarning, match="'state/log/index': it is range"):
        assert list(xr.open_dataset(path).variables) == ["state/u"]


def test_a_version_opens_by_number_or_tag_and_outlives_later_saves(path):
    ws = pyws.Workspace()
    for step in range(1, 7):
        ws.arrays["u"] = CUBE + step
        ws.save(path, keep=2, tag="best" if step == 1 else None)
        if step == 3:
            opened = [xr.open_dataset(path, version=version) for version in ("best", 2, -2, None)]
    opened += [pickle.loads(pickle.dumps(opened[1])), copy.deepcopy(opened[3])]
    assert [float((each.u - CUBE).mean()) for each in opened] == [1, 2, 2, 3, 2, 3]


@pytest.mark.parametrize("group", [None, "fields"])
def test_only_what_is_selected_is_read_and_damage_there_is_an_error(path, group):
    u = np.arange(float(MIB)).reshape(64, -1)
    save(path, state={"fields": xr.Dataset({"u": (("row", "x"), u)})})
    data = bytearray(path.read_bytes())
    data[data.index(u[30, :4].tobytes())] ^= 1
    path.write_bytes(data)
    (found,) = xr.open_dataset(path, group=group).values()
    assert np.array_equal(found[[63, 0, 29, 31]], u[[63, 0, 29, 31]])
    with pytest.raises(pyws.StoreCorruptError, match="checksum"):
        found[30].load()


def indexers(length):
    place = st.integers(-length, length - 1)
    return place | st.slices(length) | st.lists(place, min_size=1, max_size=6)


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    arrays = {"c": CUBE.copy(), "f": np.asfortranarray(CUBE), "view": CUBE[::-1].copy()[::-1]}
    path = tmp_path_factory.mktemp("layouts") / "layouts.pyws"
    return save(path, arrays | {"tied": arrays["view"][0]}, compress=True)


@given(st.tuples(*map(indexers, CUBE.shape)), st.sampled_from(["c", "f", "view"]))
def test_any_selection_equals_that_of_the_array_in_memory(layouts, key, name):
    assert np.array_equal(xr.open_dataset(layouts)[name][key], xr.DataArray(CUBE)[key])


def test_dask_computes_from_chunks_here_and_in_another_process(layouts, tmp_path):
    pytest.importorskip("dask.array")
    found = xr.open_dataset(layouts, chunks={"dim_0_5": 2})
    assert found.c.chunks == ((2, 2, 1), (300,), (70,))
    assert float(found.f.sum()) == CUBE.sum()
    (tmp_path / "graph").write_bytes(data := pickle.dumps(found.c.sum()))
    done = run_python("import pickle; print(float(pickle.load(open(sys.argv[1], 'rb'))))", tmp_path / "graph")
    assert float(done.stdout) == CUBE.sum() and len(data) < CUBE.nbytes / 20


@pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:The data type")
@pytest.mark.parametrize("kind", ["zarr 2", "zarr 3", "netCDF"])
def test_a_dataset_that_xarray_wrote_means_the_same_after_each_conversion(path, kind):
    library(".zarr")
    saved = weather().assign(bare=("unlabelled", [1.0, 2.0]), packed=("time", [0.5, np.nan]))
    saved.packed.encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}
    saved.t.encoding = {"_FillValue": -99.0}
    if kind == "netCDF":
        pytest.importorskip("h5netcdf")
        saved.to_netcdf(source := path.with_suffix(".h5"), engine="h5netcdf")
    else:
        saved.to_zarr(source := path.with_suffix(".zarr"), zarr_format=int(kind[-1]))
    assert convert(source, path) == {}
    xr.testing.assert_identical(xr.open_dataset(path), saved)
    assert xr.open_dataset(path, mask_and_scale=False).packed.values.tolist() == [1, -1]
    convert(path, back := path.with_name("back.zarr"))
    xr.testing.assert_identical(xr.open_zarr(back, chunks=None), saved)


def test_xarray_reads_a_dataset_of_the_state_from_zarr(path):
    library(".zarr")
    target = path.with_suffix(".zarr")
    assert convert(save(path, state={"w": weather()}), target) == {}
    xr.testing.assert_equal(xr.open_zarr(target, group="state/w", chunks=None), weather())


def test_a_dataset_of_the_state_has_its_axes_in_hdf5(path):
    h5py = library(".h5")
    target = path.with_suffix(".h5")
    assert convert(save(path, state={"w": weather()}), target) == {}
    with h5py.File(target) as file:
        axes = file["state/w/t"].dims
        assert ([axis.label for axis in axes], axes[1][0].asstr()[1]) == (["time", "site"], "bc")
    convert(target, path, overwrite=True)
    xr.testing.assert_equal(xr.open_dataset(path, group="w"), weather())


def test_looking_for_an_engine_does_not_import_the_store():
    run_python("import xarray; assert 'pyws' in xarray.backends.list_engines() and 'pyws._store' not in sys.modules")
